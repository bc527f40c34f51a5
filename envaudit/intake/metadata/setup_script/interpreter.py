"""Follows a script's statements in order, taking both sides of a condition that is not known."""

import ast
import builtins
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from envaudit.intake import syntax
from envaudit.intake.metadata.setup_script.library import (
    NOT_MODELLED,
    Library,
    MissingFile,
    TooMuchWork,
)
from envaudit.intake.metadata.setup_script.values import (
    ABSENT,
    ROOT,
    Either,
    Function,
    Method,
    OpenFile,
    Unknown,
    Unordered,
    both,
    is_exact,
    is_settled,
    leaves,
    maybe,
)

REQUIREMENT_KEYWORDS = ("install_requires", "setup_requires", "extras_require")

# scikit-build and numpy pass the requirements on as they are. A bare `setup` was star-imported.
_SETUP = re.compile(r"(?:(?:setuptools|(?:numpy\.)?distutils\.core|skbuild)\.)?setup")
_PLATFORM = re.compile(
    r"sys\.(?:version_info|version|hexversion|platform|maxsize|implementation)|os\.name"
    r"|platform\.(?:system|machine|processor|architecture|mac_ver|python_\w+)"
    r"|sysconfig\.get_(?:platform|python_version)"
)
# These keep no argument, change none, and write no file.
_HARMLESS = re.compile(
    r"builtins\.(?:print|len|str|repr|int|float|bool|isinstance|hasattr|any|all|Exception)"
    r"|builtins\.(?:\w+Error|SystemExit)"
    r"|(?:logging|warnings|pprint|re|os\.path|sys\.std(?:out|err))\.\w+|json\.dumps"
    r"|setuptools\.find_\w+|packaging\.version\.\w+|pkg_resources\.parse_version"
)
_WHOLE_SCRIPT = ("sys.modules", "sys._getframe", "inspect.currentframe", "__main__")
_MAX_DEPTH = 20
_MAX_COMBINATIONS = 32

Scope = dict[Any, Any]


@dataclass
class SetupCall:
    line: int
    keywords: dict[Any, Any]
    condition: Unknown | None
    is_wrapped: bool
    """It goes to a function that is not followed, which may change the arguments."""


class _Jump(Exception):
    """`return`, `break`, `continue`, or `raise` for anything that ends the script."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


@dataclass
class _Frame:
    """One call of a function, or the module."""

    scopes: list[Scope]
    outer_names: set[str] = field(default_factory=set)
    returned: list[Any] = field(default_factory=list)
    yielded: list[Any] = field(default_factory=list)
    jumps: dict[str, Unknown] = field(default_factory=dict)
    """The jumps that may have been taken. What follows them runs only if they were not."""


class Interpreter:
    """Collects the calls of `setup()`. The method `_If` handles an `ast.If`, and so on."""

    def __init__(self, library: Library, path: str) -> None:
        self.library = library
        self.calls: list[SetupCall] = []
        self.has_unfollowed_code = False
        self._path = path
        self._frames = [self._module_frame()]
        self._methods: list[Function] = []
        self._escaped: set[ast.AST] = set()
        self._try_depth = 0

    def _module_frame(self) -> _Frame:
        return _Frame([{"__name__": "__main__", "__file__": f"{ROOT}/{self._path}"}])

    def run(self, module: ast.Module) -> None:
        """Raises TooMuchWork or RecursionError for a script that cannot be followed to its end."""
        with suppress(_Jump):
            self._block(module.body)
        if not self.calls:
            self._escape(self._methods)

    def run_alone(self, call: ast.Call) -> None:
        """Take what is written out in one call, as if the rest of the script were unknown."""
        self._frames = [self._module_frame()]
        with suppress(_Jump, TooMuchWork, RecursionError):
            self.calls.append(SetupCall(call.lineno, self._keywords(call), None, is_wrapped=False))

    # Conditions.

    @contextmanager
    def _assuming(self, condition: Unknown | None) -> Iterator[None]:
        before = self.library.condition
        self.library.condition = both(before, condition)
        try:
            yield
        finally:
            self.library.condition = before

    def _branch(self, truth: bool | Unknown, *sides: Callable[[], object]) -> None:
        """Run the first side if `truth` holds and the second if not, or else each in turn."""
        if not isinstance(truth, Unknown):
            sides[not truth]()
            return
        frame = self._frames[-1]
        scope = frame.scopes[-1]
        before, outcomes, jumps = dict(scope), [], []
        for side in sides:
            self.library.spend(1 + len(scope) // 20)
            is_fatal = False
            try:
                with self._assuming(truth):
                    side()
            except _Jump as jump:
                jumps.append(jump.kind)
                is_fatal = jump.kind == "raise" and not self._try_depth
            if not is_fatal:
                outcomes.append(dict(scope))
            scope.clear()
            scope.update(before)
        for name in {name: None for outcome in outcomes for name in outcome}:
            values = tuple(outcome.get(name, ABSENT) for outcome in outcomes)
            is_same = all(value is values[0] for value in values)
            scope[name] = values[0] if is_same else Either(values, truth)
        if len(jumps) == len(sides) and len(set(jumps)) == 1:
            raise _Jump(jumps[0])
        for kind in jumps:
            # Nothing is installed after an error, so what follows one needs no condition.
            if kind != "raise":
                frame.jumps[kind] = both(frame.jumps.get(kind), truth) or truth
            self.library.unknowns += kind == "raise"

    def _each(self, operation: Callable[..., Any], *values: Any) -> Any:
        """Apply an operation to every combination of what the values can be."""
        choices = [self.library.options(value) for value in values]
        combinations = list(itertools.islice(itertools.product(*choices), _MAX_COMBINATIONS + 1))
        if not 0 < len(combinations) <= _MAX_COMBINATIONS:
            return self._escape(values)
        results, overall = [], None
        for combination in combinations:
            condition = None
            for _, needed in combination if len(combinations) > 1 else ():
                condition = both(condition, needed)
            overall = both(overall, condition)
            with self._assuming(condition):
                results.append(operation(*(value for value, _ in combination)))
        if len(results) > 1 and all(is_exact(r) and r == results[0] for r in results):
            # Lists that the script can still reach are not one list just because they are equal.
            scopes = [frame.scopes for frame in self._frames]
            held = self.library.parts(scopes) if isinstance(results[0], list) else []
            if set(map(id, held)).isdisjoint(map(id, results)):
                return results[0]
        if overall is None and any(isinstance(value, Either) for value in values):
            for _, needed in combinations[0]:
                overall = both(overall, needed)
        return Either(tuple(results), overall) if overall else results[0]

    def _modelled(self, model: Callable[..., Any], *values: Any) -> Any:
        """The result of an operation that changes nothing. It may be a part of an operand."""

        def apply(*operands: Any) -> Any:
            try:
                return self.library.counted(model(*operands))
            except NOT_MODELLED:
                return self.library.unknown(*operands)

        return self._each(apply, *values)

    def _escape(self, values: Any, callee: str = "") -> Unknown:
        """Code that is not followed gets these values. It may change or call any of them."""
        library = self.library
        self.has_unfollowed_code |= bool(values)
        result = library.unknown(values)
        parts = library.parts(values)
        # An unknown value may be one of the lists that it was computed from.
        for unknown in [part for part in parts if isinstance(part, Unknown)]:
            parts += [p for p in library.parts(unknown.inputs) if isinstance(p, list | dict)]
        library.hand_out(callee, parts)
        mark = Unknown(library.line, tuple(item for item, _ in leaves(values) if type(item) is str))
        for part in parts:
            if isinstance(part, list) and part is not values:
                part.append(mark)
            elif isinstance(part, dict):
                part[mark] = mark
            elif isinstance(part, Function) and part.node not in self._escaped:
                self._escaped.add(part.node)
                with self._assuming(mark), suppress(_Jump):
                    returned = self._call_function(part, [], {mark: mark}, is_spread=True)
                    self._escape((returned,))
                self._escaped.discard(part.node)
        library.line = result.line
        return result

    # Statements.

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            with self._assuming(self._not_jumped("return", "break", "continue")):
                self._value(statement)

    def _not_jumped(self, *kinds: str) -> Unknown | None:
        condition = None
        for kind in kinds:
            condition = both(condition, self._frames[-1].jumps.get(kind))
        return condition

    def _value(self, node: ast.AST | None) -> Any:
        if node is None:
            return None
        self.library.spend()
        self.library.line = getattr(node, "lineno", self.library.line)
        return getattr(self, f"_{type(node).__name__}", self._other)(node)

    def _other(self, node: ast.AST) -> Any:
        """Syntax that is not followed may do anything with what it names."""
        if isinstance(node, ast.stmt):
            literals = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            return self._escape((*self._frames[-1].scopes, *literals))
        children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self._escape(tuple(map(self._value, children)))

    def _Pass(self, node: ast.stmt) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self._value(node.value)

    def _Assert(self, node: ast.Assert) -> None:
        self.library.unknowns += self.library.truth(self._value(node.test)) is not True

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._frames[-1].outer_names.update(node.names)

    _Nonlocal = _Global

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias.asname or name, self._imported(name))
        self.library.unknowns += 1

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        self._imported(module)
        for alias in node.names:
            if alias.name != "*":
                self._bind(alias.asname or alias.name, self._imported(f"{module}.{alias.name}"))
            elif not re.match(r"(?:setuptools|distutils|os)\b", module):
                self._other(node)
        self.library.unknowns += 1

    def _imported(self, name: str) -> Unknown:
        if name in _WHOLE_SCRIPT:
            scope = self._frames[0].scopes[0]
            self._escape(tuple(v for v in scope.values() if isinstance(v, list | dict | Either)))
        return Unknown(self.library.line, is_platform=bool(_PLATFORM.match(name)), name=name)

    def _Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, self._value(node.value))

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._assign(node.target, value := self._value(node.value))
        return value

    def _AugAssign(self, node: ast.AugAssign) -> None:
        def change(old: Any, operand: Any) -> Any:
            if isinstance(old, list | dict) and isinstance(node.op, ast.Add | ast.BitOr):
                self._call_one(Method(old, "update"), [operand], {})
                return old
            if isinstance(old, list | dict | Unknown):
                return self._escape((old, operand))
            return self._modelled(partial(self.library.binary, node.op), old, operand)

        old, operand = self._value(node.target), self._value(node.value)
        new = self._each(lambda each: change(each, operand), old)
        if new is not old:
            self._assign(node.target, new)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                pop = self._each(lambda owner: Method(owner, "pop"), self._value(target.value))
                self._call(pop, [self._value(target.slice)], {})
            elif isinstance(target, ast.Name):
                self._bind(target.id, ABSENT)

    def _bind(self, name: str, value: Any) -> None:
        frame = self._frames[-1]
        scope, condition = frame.scopes[-1], self._not_jumped("break", "continue")
        if name in frame.outer_names:
            scope = next((s for s in frame.scopes[-2::-1] if name in s), frame.scopes[0])
            condition = self.library.condition
        self.library.changes += isinstance(scope.get(name), list | tuple | dict)
        scope[name] = maybe(value, condition, scope.get(name, ABSENT))

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                is_plain = not any(isinstance(each, ast.Starred) for each in targets)
                for position, each in enumerate(targets):
                    part = partial(_unpacked, position, len(targets) if is_plain else -1)
                    name_node = each.value if isinstance(each, ast.Starred) else each
                    self._assign(name_node, self._modelled(part, value))
            case ast.Subscript(owner, key):
                self._each(partial(self._store, self._value(key), value), self._value(owner))
            case ast.Attribute(owner):
                self._escape((self._value(owner), value))

    def _store(self, key: Any, value: Any, owner: Any) -> None:
        if isinstance(owner, dict):
            self.library.store(owner, key, value)
        else:
            self._escape((owner, value))

    def _If(self, node: ast.If) -> None:
        truth = self.library.truth(self._value(node.test))
        self._branch(truth, partial(self._block, node.body), partial(self._block, node.orelse))

    def _With(self, node: ast.With) -> None:
        values = [self._value(item.context_expr) for item in node.items]
        for item, value in zip(node.items, values, strict=True):
            if item.optional_vars:
                self._assign(item.optional_vars, value)
        if all(isinstance(value, OpenFile) for value in values):
            self._block(node.body)
        else:  # It may swallow an error, as `contextlib.suppress` does.
            self._guarded(node.body, [], [lambda: None])

    def _Try(self, node: ast.Try) -> None:
        def handle(handler: ast.ExceptHandler) -> None:
            if handler.name:
                self._bind(handler.name, self.library.unknown())
            self._block(handler.body)

        try:
            self._guarded(node.body, node.orelse, [partial(handle, h) for h in node.handlers])
        except _Jump:
            self._block(node.finalbody)
            raise
        self._block(node.finalbody)

    def _guarded(
        self, body: list[ast.stmt], after: list[ast.stmt], handlers: list[Callable[[], None]]
    ) -> None:
        """Run `body`. From the first statement that may fail, a handler may run instead."""
        if not handlers:
            self._block(body)
            return
        for position, statement in enumerate(body):
            unknowns, jump = self.library.unknowns, None
            before = dict(self._frames[-1].scopes[-1])
            self.library.spend(len(before) // 20)
            self._try_depth += 1
            try:
                self._block([statement])
            except _Jump as error:
                jump = error
            finally:
                self._try_depth -= 1
            failed = Unknown(statement.lineno)
            if jump and jump.kind == "raise":
                self._branch(len(handlers) == 1 or failed, *handlers)
                return
            if self.library.unknowns != unknowns:
                rest = (
                    partial(_raise, jump)
                    if jump
                    else partial(self._block, [*body[position + 1 :], *after])
                )
                recoveries = [partial(self._recover, before, failed, each) for each in handlers]
                self._branch(failed, rest, *recoveries)
                return
            if jump:
                raise jump
        self._block(after)

    def _recover(self, before: Scope, failed: Unknown, handler: Callable[[], None]) -> None:
        """The statement that failed may not have got as far as setting its variables."""
        scope = self._frames[-1].scopes[-1]
        for name, value in before.items():
            scope[name] = maybe(scope.get(name, ABSENT), failed, value)
        handler()

    def _Raise(self, node: ast.Raise) -> None:
        self._value(node.exc)
        raise _Jump("raise")

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        raise _Jump(type(node).__name__.lower())

    _Continue = _Break

    def _For(self, node: ast.For) -> None:
        def turn(item: Any) -> None:
            self._assign(node.target, item)
            self._block(node.body)

        source = self._value(node.iter)
        items = self.library.items(source)
        length = len(source) if isinstance(source, list) else 0
        self._loop(items, turn, node.orelse)
        if isinstance(source, list) and len(source) > length:  # It grew, so there are more turns.
            self._loop([self.library.unknown(source[length:])], turn, [])

    def _While(self, node: ast.While) -> None:
        def turn(_: Any) -> None:
            self._value(node.test)
            self._block(node.body)

        self._loop([self.library.unknown()], turn, node.orelse)

    def _loop(self, items: list[Any], turn: Callable[[Any], None], after: list[ast.stmt]) -> None:
        jumps = self._frames[-1].jumps
        outer = {kind: jumps.pop(kind) for kind in list(jumps) if kind != "return"}
        try:
            for item, condition in self._turns(items):
                try:
                    self._branch(condition or True, partial(turn, item), lambda: None)
                except _Jump as jump:
                    if jump.kind == "break":
                        return
                    if jump.kind != "continue":
                        raise
                finally:
                    jumps.pop("continue", None)
            self._block(after)
        finally:
            jumps.pop("break", None)
            jumps.update(outer)

    def _turns(self, items: list[Any]) -> Iterator[tuple[Any, Unknown | None]]:
        for item, condition in (pair for each in items for pair in self.library.options(each)):
            if isinstance(item, Unknown):
                # Any number of turns. The second sees what the first may have changed.
                yield from [(item, Unknown(item.line))] * 2
            else:
                yield item, condition

    # Functions and classes.

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        function = self._Lambda(node)
        for decorator in reversed(node.decorator_list):
            function = self._call(self._value(decorator), [function], {})
        self._bind(node.name, function)

    def _Lambda(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        parameters = node.args
        positional = [*parameters.posonlyargs, *parameters.args]
        pairs = [
            *zip(positional[::-1], parameters.defaults[::-1], strict=False),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self._value(default) for name, default in pairs if default}
        return Function(node, self._frames[-1].scopes, defaults)

    def _ClassDef(self, node: ast.ClassDef) -> None:
        """Objects are not followed, so any method may have been called by the time of `setup()`."""
        scope: Scope = {}
        outer = self._frames[-1].scopes
        self._frames.append(_Frame([*outer, scope]))
        try:
            self._block(node.body)
        finally:
            self._frames.pop()
        self._methods += [value for value in scope.values() if isinstance(value, Function)]
        held = tuple(value for value in scope.values() if isinstance(value, list | dict))
        self._bind(node.name, self._escape(held))

    def _Return(self, node: ast.Return) -> None:
        value = self._value(node.value)
        self._frames[-1].returned.append(value)
        raise _Jump("return")

    def _Yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        value = self._value(node.value)
        items = self.library.items(value) if isinstance(node, ast.YieldFrom) else [value]
        self._frames[-1].yielded += [maybe(item, self.library.condition) for item in items]

    _YieldFrom = _Yield

    def _call_function(
        self, function: Function, arguments: list[Any], named: dict[Any, Any], *, is_spread: bool
    ) -> Any:
        """With `is_spread`, it is not known which parameter each argument is for."""
        if len(self._frames) > _MAX_DEPTH:
            raise TooMuchWork
        node, line = function.node, self.library.line
        positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        names = [*positional, *(each.arg for each in node.args.kwonlyargs)]
        scope: Scope = dict(zip(positional, arguments, strict=False))
        for name in names:
            if is_spread:
                scope[name] = Unknown(line, (*arguments, function.defaults.get(name)))
            elif name not in scope:
                scope[name] = self.library.lookup(named, name, function.defaults.get(name, ABSENT))
        if node.args.vararg:
            rest = [Unknown(line, tuple(arguments))] if is_spread else arguments[len(positional) :]
            scope[node.args.vararg.arg] = tuple(rest)
        if node.args.kwarg:
            scope[node.args.kwarg.arg] = {k: v for k, v in named.items() if k not in names}
        self._frames.append(frame := _Frame([*function.scopes, scope]))
        try:
            if isinstance(node, ast.Lambda):
                return self._value(node.body)
            self._block(node.body)
            frame.returned.append(None)
        except _Jump as jump:
            if jump.kind == "raise" and not frame.returned:
                raise
        finally:
            self._frames.pop()
            self.library.line = line
        nodes = list(ast.walk(node))
        self.library.spend(len(nodes) // 20)
        if any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes):
            return self.library.lazy(frame.yielded)
        if len(frame.returned) == 1:
            return frame.returned[0]
        return Either(tuple(frame.returned), frame.jumps.get("return") or Unknown(line))

    # Calls.

    def _Call(self, node: ast.Call) -> Any:
        callee = self._value(node.func)
        arguments, named = self._List(node.args), self._keywords(node)
        self.library.line = node.lineno
        is_spread = any(isinstance(each, ast.Starred) for each in node.args)
        return self._call(callee, arguments, named, is_spread and not is_settled(arguments))

    def _keywords(self, node: ast.Call) -> dict[Any, Any]:
        values = [(keyword.arg, self._value(keyword.value)) for keyword in node.keywords]
        return self.library.merged(*({name: value} if name else value for name, value in values))

    def _call(
        self, callee: Any, arguments: list[Any], named: dict[Any, Any], is_spread: bool = False
    ) -> Any:
        def call(one: Any) -> Any:
            if isinstance(one, Function):
                return self._call_function(one, arguments, named, is_spread=is_spread)
            if is_spread or (isinstance(one, Method) and isinstance(one.owner, list | dict)):
                return self._call_one(one, arguments, named)
            return self._each(lambda *each: self._call_one(one, list(each), named), *arguments)

        return self._each(call, callee)

    def _call_one(self, callee: Any, arguments: list[Any], named: dict[Any, Any]) -> Any:
        library = self.library
        name = callee.name if isinstance(callee, Unknown) else ""
        if name.startswith("builtins.str.") and arguments:
            callee, arguments = Method(arguments[0], name.rpartition(".")[2]), arguments[1:]
        if name in ("sys.exit", "builtins.exit", "builtins.quit"):
            raise _Jump("raise")
        try:
            if isinstance(callee, Method):
                return library.counted(
                    library.method(callee.owner, callee.name, *arguments, **named)
                )
            if (result := self._call_with_scope(name, arguments, named)) is not ABSENT:
                return result
            return library.counted(library.function(name, *arguments, **named))
        except MissingFile:
            if self._try_depth:
                raise _Jump("raise") from None
            return library.unknown()
        except NOT_MODELLED:
            return self._call_unknown(callee, name, arguments, named)

    def _call_unknown(
        self, callee: Any, name: str, arguments: list[Any], named: dict[Any, Any]
    ) -> Any:
        library = self.library
        is_setup = bool(_SETUP.fullmatch(name))
        if is_setup or name.endswith(".setup") or named.keys() & set(REQUIREMENT_KEYWORDS):
            line, methods, self._methods = library.line, self._methods, []
            self._escape(methods)
            library.parts(named)
            self.calls.append(SetupCall(line, named, library.condition, is_wrapped=not is_setup))
            if len(self.calls) > _MAX_COMBINATIONS:
                raise TooMuchWork
            return Unknown(line)
        values = (*arguments, *named.values())
        if isinstance(callee, Method):
            if not isinstance(callee.owner, str | bytes):
                return self._escape((callee, *values), callee.name)
            values = (callee.owner, *values)
        elif not _HARMLESS.fullmatch(name):
            return self._escape((callee, *values), name)
        is_platform = library.unknown(values).is_platform and not name.startswith("os.")
        texts = [part for part in library.parts(values) if isinstance(part, str)]
        return Unknown(library.line, tuple(texts), is_platform)

    def _call_with_scope(self, name: str, arguments: list[Any], named: dict[Any, Any]) -> Any:
        """The built-in functions that need the interpreter. ABSENT for any other."""
        library, scopes = self.library, self._frames[-1].scopes
        match name.removeprefix("builtins."), arguments:
            case "globals" | "locals" | "vars", []:
                return scopes[0] if name.endswith("globals") else scopes[-1]
            case "getattr", [Unknown() as owner, str(attribute)]:
                return self._attribute(attribute, owner)
            case "compile", [str(text), _, "exec"]:
                return text
            case "exec" | "eval", [code, *namespaces]:
                return self._execute(code, [*namespaces, *named.values()] or scopes, name)
            case "map", [function, values]:
                turns = self._turns(library.items(values))
                return library.lazy([maybe(self._call(function, [v], {}), c) for v, c in turns])
            case "filter", [function, values]:
                kept = []
                for item, condition in self._turns(library.items(values)):
                    truth = library.truth(self._call(function, [item], {}) if function else item)
                    if truth:
                        kept.append(maybe(item, both(condition, None if truth is True else truth)))
                return library.lazy(kept)
        return ABSENT

    def _execute(self, code: Any, scopes: list[Any], name: str) -> Any:
        """`exec` of a file of the submission is how many scripts get their version."""
        source = code.encode() if isinstance(code, str) else code
        module = syntax.parse(source) if isinstance(source, bytes) else None
        is_plain = name.endswith("exec") and all(isinstance(scope, dict) for scope in scopes)
        if module is None or not is_plain or len(self._frames) > _MAX_DEPTH:
            return self._escape(tuple(scopes))
        self.library.spend(len(source) // 10)
        for node in ast.walk(module):  # A gap must point at a line of the script itself.
            node.lineno = self.library.line  # type: ignore[attr-defined]
        self._frames.append(_Frame(scopes))
        try:
            self._block(module.body)
        finally:
            self._frames.pop()
        return None

    # Expressions.

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        if hasattr(builtins, node.id) and not node.id.startswith("__"):
            value: Any = Unknown(node.lineno, name=f"builtins.{node.id}")
        else:
            value = Unknown(node.lineno, name="setup" if node.id == "setup" else "")
        for scope in self._frames[-1].scopes:
            # Reading a variable that was never set is an error, so that option does not count.
            is_set = scope.get(node.id, ABSENT) is not ABSENT
            value = self.library.lookup(scope, node.id, ABSENT if is_set else value)
        return value

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self._each(partial(self._attribute, node.attr), self._value(node.value))

    def _attribute(self, name: str, owner: Any) -> Any:
        if isinstance(owner, Unknown) and owner.name:
            return self._imported(f"{owner.name}.{name}")
        if isinstance(owner, Unknown):
            return Unknown(owner.line, owner.inputs, owner.is_platform)
        if isinstance(owner, Function):  # Such as `__globals__`.
            return self._escape((owner, *owner.scopes))
        return self._modelled(self.library.attribute, owner, name)

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self._modelled(
            self.library.subscript, self._value(node.value), self._value(node.slice)
        )

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(*map(self._value, (node.lower, node.upper, node.step)))

    def _List(self, node: ast.List | ast.Tuple | ast.Set | list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for each in node if isinstance(node, list) else node.elts:
            if isinstance(each, ast.Starred):
                items += self.library.items(self._value(each.value))
            else:
                items.append(self._value(each))
        return items

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._List(node))

    def _Set(self, node: ast.Set) -> Any:
        return Unordered(self._List(node))

    def _Dict(self, node: ast.Dict) -> Any:
        pairs = zip(node.keys, node.values, strict=True)
        return self.library.merged(
            *([(self._value(k), self._value(v))] if k else self._value(v) for k, v in pairs)
        )

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        def join(*parts: Any) -> Any:
            return self.library.method("", "join", parts)

        return self._modelled(join, *map(self._value, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, form = self._value(node.value), self._value(node.format_spec)
        return value if node.conversion == -1 and form is None else self.library.unknown(value)

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self._value(node.left), self._value(node.right)
        if isinstance(node.op, ast.Add) and isinstance(left, list):
            return self.library.counted(self.library.binary(node.op, left, right))
        return self._modelled(partial(self.library.binary, node.op), left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self._value(node.operand)
        if isinstance(node.op, ast.Not):
            truth = self.library.truth(value)
            return truth if isinstance(truth, Unknown) else not truth
        is_number = isinstance(node.op, ast.USub) and isinstance(value, int)
        return -value if is_number else self.library.unknown(value)

    def _Compare(self, node: ast.Compare) -> Any:
        values = [self._value(each) for each in (node.left, *node.comparators)]

        def compare(*operands: Any) -> Any:
            try:
                return all(map(self.library.compare, node.ops, operands, operands[1:]))
            except NOT_MODELLED:
                return Unknown(node.lineno, is_platform=self.library.unknown(operands).is_platform)

        return self._each(compare, *values)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        passed, condition = [], None
        for each in node.values:
            with self._assuming(condition):
                value = self._value(each)
            truth = self.library.truth(value)
            if each is node.values[-1] or truth is isinstance(node.op, ast.Or):
                break
            if isinstance(truth, Unknown):
                condition = both(condition, truth)
                passed.append(value if isinstance(node.op, ast.Or) else False)
        return Either((*passed, value), condition) if condition else value

    def _IfExp(self, node: ast.IfExp) -> Any:
        truth = self.library.truth(self._value(node.test))
        if not isinstance(truth, Unknown):
            return self._value(node.body if truth else node.orelse)
        with self._assuming(truth):
            return Either((self._value(node.body), self._value(node.orelse)), truth)

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Any:
        element = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
        self._frames.append(_Frame([*self._frames[-1].scopes, {}]))
        try:
            items = self._generate(node.generators, element, None)
        finally:
            inner = self._frames.pop().scopes[-1]
        for each in ast.walk(node):  # `:=` sets a variable of the enclosing scope.
            if isinstance(each, ast.NamedExpr) and each.target.id in inner:
                self._bind(each.target.id, self.library.unknown(inner[each.target.id]))
        if isinstance(node, ast.DictComp):
            return self.library.merged(items)
        if isinstance(node, ast.GeneratorExp):
            return self.library.lazy(items)
        return Unordered(items) if isinstance(node, ast.SetComp) else items

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _generate(
        self, generators: list[ast.comprehension], element: ast.expr, condition: Unknown | None
    ) -> list[Any]:
        if not generators:
            with self._assuming(condition):
                return [maybe(self._value(element), condition)]
        found = []
        for item, needed in self._turns(self.library.items(self._value(generators[0].iter))):
            self._assign(generators[0].target, item)
            for test in generators[0].ifs:
                if not (truth := self.library.truth(self._value(test))):
                    break
                needed = both(needed, truth if isinstance(truth, Unknown) else None)
            else:
                found += self._generate(generators[1:], element, both(condition, needed))
        return found


def _unpacked(position: int, count: int, value: Any) -> Any:
    if type(value) not in (list, tuple) or len(value) != count:
        raise ValueError
    if isinstance(value, list) and not is_settled(value):
        raise ValueError
    return value[position]


def _raise(jump: _Jump) -> None:
    raise jump
