"""One pass over a syntax tree, which gives its facts. This is the hot path of a cold scan."""

import ast
import builtins
import hashlib
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from envaudit.knowledge.apis import is_sensitive_module, may_be_api
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.documents import CALLING_KEYS
from envaudit.static.source import facts as f
from envaudit.static.source.reading.loops import is_endless

_NO_BLOCK = 0
"""The block of a binding that may not have happened, and so hides nothing."""
_DELETED = f.Operation("Deleted", ())

_TEXT = Cap(20_000, Effect.DEFERRED, "Of a literal of over {limit} characters, the ends are kept.")
_END_CHARACTERS: Final = 2000
_ITEMS = Cap(600, Effect.DEFERRED, "A list of over {limit} items loses its numbers.")
_PROSE = Cap(200, Effect.HARMLESS, "A text of over {limit} characters with spaces is prose.")
_PATH_CHARACTERS: Final = 4096  # No longer text names a file.
_FLOAT_BITS: Final = 1000
_FILE_LIKE = re.compile(r"[\w~$./\\-]*[\w~][./\\][\w./\\-]*\w")
INSPECTORS = frozenset({"isinstance", "issubclass", "hasattr", "getattr"})
_HOLDS = {True: (ast.In, ast.Eq), False: (ast.NotIn, ast.NotEq)}
_ALL_NAMES = {"environ", "globals", "vars", "dir"}
"""To be among these is only to exist."""
_REPEATABLE = {f.Sequence, str, f.Bytes}
_NAMESPACES = {"__dict__", "__builtins__", "__globals__", "vars", "globals"}
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "add", "insert", "update", "setdefault"}
    | {"write", "writelines", "put", "put_nowait"}
)

Use = tuple[f.Scope, f.Name | f.Attribute, ast.expr]

_BUILTINS = frozenset(dir(builtins)) - {"__builtins__", "getattr", "vars", "globals"}
_NOTED = {"__annotations__", *CALLING_KEYS}
_DEFINED = {f.Import, f.Definition}
_READS_ANNOTATIONS = {"__annotations__", "get_type_hints", "get_annotations", "annotation"}
_DOCUMENT = re.compile(r"\{[{%]|\$\{|<%|python/|_target_|ext://|\(\)[\"']? *[:=]|class[\"']? *[:=]")
_SHORTEST_DOCUMENT: Final = 4
# By the last part of their names: calls whose arguments may be put together from harmless pieces.
_TAKE_DOCUMENTS = {"Template", "from_string", "render_template_string", "instantiate", "dictConfig"}
_GENERICS = {"Optional", "Union", "Annotated", "List", "Dict", "Tuple", "list", "dict", "tuple"}
_TAKE_ANNOTATIONS = {"ForwardRef", "NamedTuple", "TypedDict", "make_dataclass", "TypeVar"}
_TYPES_IN_LOWER_CASE = {"spawn", "modules"}

# Calls that call their argument: `Thread(target=f, args=(x,))` implies `f(x)`. For each, by the
# last part of its name, the position of the callable.
_THEN_ARGUMENTS = {"partial": 0, "submit": 0, "to_thread": 0, "call_soon": 0, "run_in_executor": 1}
_THEN_ITERABLES = {"map": 0, "imap": 0, "imap_unordered": 0, "filter": 0}
_THEN_TUPLE = {"Thread": 1, "Process": 1, "Timer": 1, "apply_async": 0, "start_new_thread": 0}

FORWARDERS = frozenset({*_THEN_ARGUMENTS, *_THEN_ITERABLES, *_THEN_TUPLE})


def extract_facts(tree: ast.Module) -> f.Facts:
    reader = _Extractor()
    reader.block(tree.body)
    reader.facts.block_ends[1] = f.AT_THE_END
    keep_mentions(reader.facts, reader.uses, reader.looks)
    facts = reader.facts
    vars(reader).clear()  # Its dispatch tables refer back to it, and would keep the tree alive.
    return facts


class _Extractor:
    """Statements give scopes and bindings. Expressions give values, calls and mentions."""

    def __init__(self) -> None:
        self.facts = f.Facts(scopes=[f.Scope(f.ScopeKind.MODULE, "<module>", -1, 1)])
        self.scope = self.facts.scopes[0]
        self.scope_index = 0
        self.position = 0
        self.renamed: dict[str, str] = {}
        """Comprehension variables get names of their own, since they hide nothing outside."""
        self.uses: list[tuple[f.Scope, f.Name | f.Attribute, ast.expr]] = []
        self.looks = self.uses[:]
        """Uses that hand nothing on: in annotations, tests of identity and `isinstance`."""
        self._readers: dict[type, Callable[[Any], f.Expr]] = {
            ast.Constant: self._constant,
            ast.Name: self._name,
            ast.Attribute: self._attribute,
            ast.Call: self._call,
            ast.Subscript: self._item,
            ast.BinOp: self._binary,
            ast.UnaryOp: self._unary,
            ast.BoolOp: lambda node: f.Either(self.read_all(node.values)),
            ast.IfExp: self._conditional,
            ast.Compare: self._comparison,
            ast.Slice: lambda node: self._operation("Slice", [node.lower, node.upper, node.step]),
            ast.JoinedStr: lambda node: self._operation("Format", node.values),
            ast.FormattedValue: self._formatted,
            ast.Dict: self._mapping,
            ast.Starred: lambda node: f.Each(self.read(node.value)),
            ast.Await: lambda node: self.read(node.value),
            ast.Yield: self._yield,
            ast.YieldFrom: self._yield,
            ast.NamedExpr: self.read_walrus,
            ast.Lambda: self.read_lambda,
            type(None): lambda node: None,
            **dict.fromkeys((ast.List, ast.Tuple, ast.Set), self._sequence),
            **dict.fromkeys(
                (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), self._comprehension
            ),
        }
        self.facts.block_ends.append(-1)
        self._block = _NO_BLOCK
        self._usual_home = 0
        """The scope that names are bound in. A main guard binds the module's."""
        self._homes: dict[str, int] = {}
        """The scopes of the names that are declared `global` or `nonlocal`."""
        self._statements: dict[type, Callable[[Any], object]] = {
            ast.Expr: self._expression,
            ast.Assign: self._assignment,
            ast.AugAssign: self._augmented,
            ast.AnnAssign: self._annotated,
            ast.Return: lambda node: self.scope.returns.append(self.read(node.value)),
            ast.If: self._if,
            ast.Assert: self._assert,
            ast.ClassDef: self._class,
            ast.Import: self._import,
            ast.ImportFrom: self._import_from,
            ast.Delete: lambda node: self._delete(ast.Tuple(node.targets)),
            ast.Match: self._match,
            **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), self._function),
            **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), self._loop),
            **dict.fromkeys((ast.With, ast.AsyncWith), self._with),
            **dict.fromkeys((ast.Try, ast.TryStar), self._try),
            **dict.fromkeys((ast.Global, ast.Nonlocal), self._declaration),
        }

    def block(self, body: list[ast.stmt], first: Callable[[], None] | None = None) -> None:
        outer, ends = self._block, self.facts.block_ends
        self._block = own = len(ends)
        ends.append(0)
        if first:
            first()
        for node in body:
            (self._statements.get(type(node)) or self._other)(node)
        ends[own] = self.position
        self.position += 1
        self._block = outer

    def assign(self, target: ast.expr, value: f.Expr) -> None:
        if isinstance(target, ast.Name):
            self._bind(self.renamed.get(target.id, target.id), value, target.lineno)
            if target.id in _NOTED:
                self._note_entry(target.id, value, target)
        elif isinstance(target, ast.Attribute):
            store = f.Mutation(self.chain(target.value), target.attr, value, False, span_of(target))
            self.scope.stores.append(store)
            self._note_entry(target.attr, value, target)
        elif isinstance(target, ast.Subscript):
            owner, key = self.chain(target.value), self.read(target.slice)
            self.scope.stores.append(f.Mutation(owner, key, value, True, span_of(target)))
            self._note_entry(key, value, target)
            self._note_entry(f.last_name(owner), value, target)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, f.Sequence((value, f.Each(f.OPAQUE))))
        elif isinstance(target, ast.Tuple | ast.List):
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            for index, part in enumerate(target.elts):
                if starred:
                    self.assign(part, f.Each(value))
                elif isinstance(value, f.Sequence) and _is_plain(value, len(target.elts)):
                    self.assign(part, value.items[index])
                else:
                    self.assign(part, f.Item(value, index))

    def _note_entry(self, key: f.Expr, value: f.Expr, node: ast.expr) -> None:
        """Keep a value that its key, keyword or attribute makes code."""
        if key == "__annotations__":
            self.scope.annotations.append(f.Located(value, span_of(node)))
        elif key in CALLING_KEYS:
            self.scope.documents.append(f.Located(f.Mapping((key,), (value,)), span_of(node)))

    def read_walrus(self, node: ast.NamedExpr) -> f.Expr:
        value = self.read(node.value)
        self._bind(node.target.id, value, node.lineno, certain=False)
        return f.Name(node.target.id, self.position)

    def read_lambda(self, node: ast.Lambda) -> f.Expr:
        parameters = self._parameters(node.args)
        with self._inside(f.ScopeKind.FUNCTION, "<lambda>", node.lineno) as definition:
            self._bind_parameters(parameters)
            self.scope.returns.append(self.read(node.body))
        return definition

    def _bind(self, name: str, value: f.Expr, line: int, certain: bool = True) -> None:
        self.position += 1
        home = self._homes.get(name, self._usual_home)
        block = self._block if certain and home == self.scope_index else _NO_BLOCK
        binding = f.Binding(value, self.scope_index, self.position, block, line)
        self.facts.scopes[home].bindings.setdefault(name, []).append(binding)

    @contextmanager
    def _inside(self, kind: f.ScopeKind, name: str, line: int) -> Iterator[f.Definition]:
        outer = self.scope, self.scope_index, self._usual_home, self._homes, self.renamed
        self.scope = f.Scope(kind, name, self.scope_index, line)
        self.scope_index, self._homes = len(self.facts.scopes), {}
        self._usual_home = 0 if kind is f.ScopeKind.MAIN else self.scope_index
        self.facts.scopes.append(self.scope)
        yield f.Definition(self.scope_index)
        self.scope, self.scope_index, self._usual_home, self._homes, self.renamed = outer

    def _expression(self, node: ast.Expr) -> None:
        if type(node.value) is not ast.Constant:
            self.read(node.value)

    def _assignment(self, node: ast.Assign) -> None:
        value = self.read(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _augmented(self, node: ast.AugAssign) -> None:
        operands = (self.chain(node.target), self.read(node.value))
        self.assign(node.target, f.Operation(type(node.op).__name__, operands))

    def _annotated(self, node: ast.AnnAssign) -> None:
        annotation = self._annotation(node.annotation)
        if node.value is not None:
            value = self.read(node.value)
            if f.is_imported_field(annotation):
                value = f.Either((value, f.Operation("Field", (annotation,))))
            self.assign(node.target, value)
        elif not isinstance(node.target, ast.Name):
            self.chain(node.target)
        elif self.scope.kind is f.ScopeKind.CLASS:
            field = f.Operation("Field", (annotation,))
            self._bind(node.target.id, field, node.lineno, certain=False)

    def _annotation(self, node: ast.expr | None) -> f.Expr:
        """`typing.get_type_hints` evaluates one that is written as a string."""
        if node is None:
            return None
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "(" in node.value:
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                written = ast.parse(node.value.strip(), mode="eval").body
                for part in ast.walk(written):
                    ast.copy_location(part, node)
                return self.look_at(written)
        return self.look_at(node)

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._delete(part)
        else:
            self.assign(target, _DELETED)

    def _declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        scopes = self.facts.scopes
        for name in node.names:
            home = 0 if isinstance(node, ast.Global) else max(self.scope.parent, 0)
            while home > 0 and name not in scopes[home].bindings and scopes[home].parent > 0:
                home = scopes[home].parent
            self._homes[name] = home

    def _if(self, node: ast.If) -> None:
        # A loop, since a long chain of `elif` nests as deep as it is long.
        all_leave = True
        while True:
            self.read_test(node.test)
            if self.scope_index == 0 and _is_main_guard(node.test):
                with self._inside(f.ScopeKind.MAIN, "__main__", node.lineno):
                    self.block(node.body)
            else:
                self._narrow(node.test, True, len(self.facts.block_ends))
                self.block(node.body)
            all_leave = all_leave and _leaves_or_replaces(node)
            if all_leave:
                self._narrow(node.test, False, self._block)
            if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
                break
            node = node.orelse[0]
        if node.orelse:
            self._narrow(node.test, False, len(self.facts.block_ends))
            self.block(node.orelse)

    def _assert(self, node: ast.Assert) -> None:
        self._other(node)
        self._narrow(node.test, True, self._block)

    def _narrow(self, test: ast.expr, outcome: bool, block: int) -> None:
        """Note which values a test with this outcome holds to a table, from here on."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                self._narrow(inner, not outcome, block)
                return
            case ast.BoolOp(operator, parts) if isinstance(operator, ast.And) == outcome:
                for part in parts:
                    self._narrow(part, outcome, block)
                return
            case ast.Compare(subject, [relation], [table]) if type(relation) in _HOLDS[outcome]:
                pass
            case ast.Call(ast.Attribute(subject, "isdigit" | "isdecimal" | "isnumeric")) if outcome:
                table = ast.Constant(0)
            case ast.Call(ast.Attribute(subject, "startswith"), [table]) if outcome:
                block = _NO_BLOCK  # This filters a loop's items, but fixes no value.
            case _:
                return
        source = getattr(table, "func", table)
        names = (getattr(source, "id", ""), getattr(source, "attr", ""))
        is_fixed = _ALL_NAMES.isdisjoint((*names, getattr(getattr(source, "value", 0), "attr", "")))
        if is_fixed and self.scope.kind is f.ScopeKind.FUNCTION and (named := self._plain(subject)):
            self.position += 1
            self.scope.narrowings.append(
                f.Narrowing(named, self._plain(table), self.position, block)
            )

    def _plain(self, node: ast.expr) -> f.Expr:
        """A name with its attributes and constant keys, read without noting a use. Else None."""
        match node:
            case ast.Name():
                return self.chain(node)
            case ast.Attribute(owner, name) if inner := self._plain(owner):
                return f.Attribute(inner, name)
            case ast.Subscript(owner, ast.Constant(str(key))) if key.isascii():
                return (inner := self._plain(owner)) and f.Item(inner, key)
        return None

    def _loop(self, node: ast.For | ast.While) -> None:
        if isinstance(node, ast.While):
            self.position += 1
            start = self.position
            self.read(node.test)
            self.block(node.body)
        else:
            item = f.Each(self.read(node.iter))
            self.position += 1
            start = self.position
            self.block(node.body, lambda: self.assign(node.target, item))
        self.scope.loops.append((start, self.position))
        self.position += 1
        if is_endless(node):
            self.scope.endless_loops.append(span_of(node))
        if node.orelse:
            self.block(node.orelse)

    def _with(self, node: ast.With) -> None:
        for item in node.items:
            value = self.read(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, value)
        self.block(node.body)

    def _try(self, node: ast.Try) -> None:
        self.block(node.body + node.orelse)
        for handler in node.handlers:
            self.look_at(handler.type)
            if handler.name:
                self._bind(handler.name, _DELETED, handler.lineno, certain=False)
            self.block(handler.body)
        self.block(node.finalbody)

    def _match(self, node: ast.Match) -> None:
        subject = self.read(node.subject)
        for case in node.cases:
            self._pattern(case.pattern, subject)
            self.read(case.guard)
            options = case.pattern.patterns if type(case.pattern) is ast.MatchOr else [case.pattern]
            if all(type(option) is ast.MatchValue for option in options):
                test = ast.Compare(node.subject, [ast.Eq()], [ast.Constant(0)])
                self._narrow(test, True, len(self.facts.block_ends))
            self.block(case.body)

    def _pattern(self, node: ast.pattern, subject: f.Expr) -> None:
        if name := getattr(node, "name", None) or getattr(node, "rest", None):
            self._bind(name, subject, node.lineno, certain=False)
        if isinstance(node, ast.MatchClass):
            for attribute, part in zip(node.kwd_attrs, node.kwd_patterns, strict=True):
                self._pattern(part, f.Attribute(subject, attribute))
        inner = subject if isinstance(node, ast.MatchAs | ast.MatchOr) else f.Each(subject)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.pattern) and child not in getattr(node, "kwd_patterns", ()):
                self._pattern(child, inner)

    def _function(self, node: ast.FunctionDef) -> None:
        decorators = [self.chain(decorator) for decorator in node.decorator_list]
        parameters = self._parameters(node.args)
        self._annotation(node.returns)
        self.read_all(getattr(node, "type_params", []))
        with self._inside(f.ScopeKind.FUNCTION, node.name, node.lineno) as definition:
            self.scope.decorators = decorators
            self.block(node.body, lambda: self._bind_parameters(parameters))
        self._define(node, definition, decorators)

    def _class(self, node: ast.ClassDef) -> None:
        decorators = [self.chain(decorator) for decorator in node.decorator_list]
        bases = [self.chain(_without_subscript(base, self.read)) for base in node.bases]
        keywords = self.read_all([keyword.value for keyword in node.keywords])
        self.read_all(getattr(node, "type_params", []))
        with self._inside(f.ScopeKind.CLASS, node.name, node.lineno) as definition:
            self.scope.decorators, self.scope.bases = decorators, bases
            self.scope.class_keywords = list(keywords)
            self.block(node.body)
        self._define(node, definition, decorators)

    def _define(
        self, node: ast.FunctionDef | ast.ClassDef, value: f.Expr, decorators: list[f.Expr]
    ) -> None:
        results = [
            self.add_call(f.Call(decorator, (value,), {}, span_of(written), self.scope_index))
            for decorator, written in zip(decorators, node.decorator_list, strict=True)
        ]
        bound = f.Operation("Decorated", (value, *results)) if results else value
        self._bind(node.name, bound, node.lineno)

    def _parameters(self, node: ast.arguments) -> list[f.Parameter]:
        def parameter(argument: ast.arg, stars: str, positional: bool, default: Any) -> f.Parameter:
            value = f.OPAQUE if default is None else self.read(default)
            annotation = self._annotation(argument.annotation)
            return f.Parameter(stars + argument.arg, positional, value, annotation)

        ordered = node.posonlyargs + node.args
        defaults = [None] * (len(ordered) - len(node.defaults)) + node.defaults
        found = [parameter(a, "", True, d) for a, d in zip(ordered, defaults, strict=True)]
        named = zip(node.kwonlyargs, node.kw_defaults, strict=True)
        found += [parameter(argument, "", False, default) for argument, default in named]
        for stars, rest in (("*", node.vararg), ("**", node.kwarg)):
            if rest:
                found.append(parameter(rest, stars, False, None))
        return found

    def _bind_parameters(self, parameters: list[f.Parameter]) -> None:
        self.scope.parameters = parameters
        for index, parameter in enumerate(parameters):
            self._bind(parameter.name.lstrip("*"), f.Passed(index), self.scope.line)

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.scope.imports.append(f.Located(f.Import(alias.name), span_of(node)))
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias.asname or module, f.Import(module), node.lineno)

    def _import_from(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            imported = f.Import(node.module or "", node.level, alias.name)
            self.scope.imports.append(f.Located(imported, span_of(node)))
            self._bind(alias.asname or alias.name, imported, node.lineno)

    def read(self, node: ast.AST | None) -> f.Expr:
        return (self._readers.get(type(node)) or self._other)(node)

    def read_all(self, nodes: list[Any]) -> tuple[f.Expr, ...]:
        readers, values = self._readers, []
        for node in nodes:  # A comprehension costs a call of its own before Python 3.12.
            values.append((readers.get(type(node)) or self._other)(node))
        return tuple(values)

    def look_at(self, node: ast.expr | None) -> f.Expr:
        """Read something that is only inspected. The calls in it still run."""
        if node is None:
            return None
        if type(node) is ast.Name or type(node) is ast.Attribute:
            uses, self.uses = self.uses, self.looks
            value = self.read(node)
            self.uses = uses
            return value
        if isinstance(node, ast.Tuple):
            return f.Sequence(tuple(map(self.look_at, node.elts)))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            return f.Operation("BitOr", (self.look_at(node.left), self.look_at(node.right)))
        if isinstance(node, ast.Subscript) and _is_generic(node.value):
            item = f.Item(self.look_at(node.value), self.look_at(node.slice))
            self._note_forward_references(item, node)
            return item
        return self.read(node)

    def read_test(self, node: ast.expr) -> None:
        if isinstance(node, ast.UnaryOp):
            self.read_test(node.operand)
        elif isinstance(node, ast.BoolOp):
            for part in node.values:
                self.read_test(part)
        else:
            self.look_at(node)

    def add_call(self, call: f.Call) -> f.CallResult:
        index = len(self.facts.calls)
        self.facts.calls.append(call)
        self.scope.calls.append(index)
        return f.CallResult(index)

    def chain(self, node: ast.expr) -> f.Expr:
        """Read something that is called or stored into, as opposed to handed on."""
        if type(node) is ast.Name:
            return f.Name(self.renamed.get(node.id, node.id), self.position)
        if type(node) is ast.Attribute:
            return f.Attribute(self.chain(node.value), node.attr)
        return self.read(node)

    def _attribute(self, node: ast.Attribute) -> f.Expr:
        use = f.Attribute(self.chain(node.value), node.attr)
        self.uses.append((self.scope, use, node))
        return use

    def _name(self, node: ast.Name) -> f.Expr:
        use = f.Name(self.renamed.get(node.id, node.id), self.position)
        self.uses.append((self.scope, use, node))
        return use

    def _item(self, node: ast.Subscript) -> f.Expr:
        owner, key = self.read(node.value), self.read(node.slice)
        item = f.Item(owner, key)
        named = self.facts.calls[owner.call].function if type(owner) is f.CallResult else owner
        name = f.last_name(named)
        if name in _GENERICS:
            self._note_forward_references(item, node)
        if name == "environ":
            self.scope.variables_read.append(f.Located(key, span_of(node)))
        elif name in _NAMESPACES:
            self.scope.mentions.append(f.Located(item, span_of(node)))
        return item

    def _note_forward_references(self, generic: f.Item, node: ast.expr) -> None:
        parts = generic.key.items if type(generic.key) is f.Sequence else (generic.key,)
        name = f.last_name(generic.owner)
        for part in () if name == "Literal" else parts[:1] if name == "Annotated" else parts:
            if type(part) is str and "(" in part:
                self._note_entry("__annotations__", part, node)

    def _constant(self, node: ast.Constant) -> f.Expr:
        value = node.value
        if isinstance(value, str):
            text = self._text(value, node.lineno)
            is_plain = len(value) < _SHORTEST_DOCUMENT or (
                value.isidentifier() and "_target_" not in value
            )
            if not is_plain and _DOCUMENT.search(value):
                whole = value.encode("utf-8", "replace").decode() if f.HOLE in text else text
                self.scope.documents.append(f.Located(whole, span_of(node)))
            return text
        if isinstance(value, int):
            return value if value < f.ROUNDED_FROM else _rounded(value)  # A literal has no sign.
        if isinstance(value, bytes):
            if b"python/" in value or b"_target_" in value:
                self.scope.documents.append(f.Located(value.decode("latin-1"), span_of(node)))
            return _literal(value) if _TEXT.exceeded(len(value)) else f.Bytes(value)
        return value if value is None or isinstance(value, float) else f.OPAQUE

    def _text(self, text: str, line: int) -> str:
        if not text.isascii():
            text = text.encode("utf-8", "replace").decode()
        if _TEXT.exceeded(len(text)):
            digest = hashlib.sha256(text.encode()).hexdigest()
            return f"{text[:_END_CHARACTERS]}{f.HOLE}{digest}{f.HOLE}{text[-_END_CHARACTERS:]}"
        if 2 < len(text) <= _PATH_CHARACTERS:
            if " " not in text:
                self.scope.words.setdefault(text, line)
            elif ("." in text or "/" in text) and not _PROSE.exceeded(len(text)):
                for word in _FILE_LIKE.findall(text):
                    self.scope.words.setdefault(f" {word}", line)  # The space marks a mere mention.
        return text

    def _call(self, node: ast.Call) -> f.Expr:
        function = self.chain(node.func)
        if type(function) is f.Name and function.id in INSPECTORS:
            arguments = (*map(self.look_at, node.args[:2]), *self.read_all(node.args[2:]))
        else:
            arguments = self.read_all(node.args) if node.args else ()
        keywords: dict[str, f.Expr] = {}
        for keyword in node.keywords:
            name, value = keyword.arg or "**", self.read(keyword.value)
            keywords[name] = f.Either((keywords[name], value)) if name in keywords else value
            if name in _NOTED:
                self._note_entry(name, value, node)
        call = f.Call(function, arguments, keywords, span_of(node), self.scope_index)
        leaf = f.last_name(function) or ""
        if leaf in _TAKE_DOCUMENTS and arguments:
            self.scope.documents.append(f.Located(arguments[0], call.span))
        elif leaf in _TAKE_ANNOTATIONS or (
            type(function) is f.Attribute and f.last_name(function.owner) == "__annotations__"
        ):
            given = f.Sequence((*arguments, *keywords.values()))
            self.scope.annotations.append(f.Located(given, call.span))
        elif leaf in ("setattr", "setdefault", "update") and len(arguments) > 1:
            self._note_entry(arguments[-2], arguments[-1], node)
        if leaf in _MUTATORS and arguments and isinstance(function, f.Attribute):
            self._add_to(function, call)
        if leaf == "update" and isinstance(function, f.Attribute):
            self.scope.stores += [
                f.Mutation(function.owner, k, v, True, call.span) for k, v in keywords.items()
            ]
        if leaf in FORWARDERS and (implied := forwarded_call(leaf, call)):
            self.add_call(implied)
        return self.add_call(call)

    def _add_to(self, method: f.Attribute, call: f.Call) -> None:
        added = call.arguments[-1]
        if method.name in ("extend", "update", "writelines"):
            added = f.Each(added)
        key = call.arguments[0] if method.name in ("insert", "setdefault") else f.OPAQUE
        self.scope.stores.append(f.Mutation(method.owner, key, added, True, call.span))

    def _binary(self, node: ast.BinOp) -> f.Expr:
        # A long sum nests to the left. One flat operation keeps the facts shallow.
        kind, rights, first = type(node.op), [node.right], node.left
        while isinstance(first, ast.BinOp) and type(first.op) is kind:
            rights.append(first.right)
            first = first.left
        operation = f.Operation(kind.__name__, self.read_all([first, *reversed(rights)]))
        if kind is ast.Mult and not _REPEATABLE.isdisjoint(map(type, operation.operands)):
            self.scope.repeats.append(f.Located(operation, span_of(node)))
        return operation

    def _unary(self, node: ast.UnaryOp) -> f.Expr:
        operand = self.read(node.operand)
        if isinstance(node.op, ast.USub) and isinstance(operand, int | float):
            return -operand
        return f.Operation(type(node.op).__name__, (operand,))

    def _conditional(self, node: ast.IfExp) -> f.Expr:
        self.read_test(node.test)
        ends, before = self.facts.block_ends, len(self.scope.narrowings)
        self._narrow(node.test, True, block := len(ends))
        if len(self.scope.narrowings) == before:
            return f.Either((self.read(node.body), self.read(node.orelse)))
        ends.append(0)
        body = self.read(node.body)
        ends[block], self.position = self.position, self.position + 1
        return f.Either((body, self.read(node.orelse)))

    def _comparison(self, node: ast.Compare) -> f.Expr:
        is_identity = type(node.ops[0]) in (ast.Is, ast.IsNot)
        if len(node.ops) == 1 and (is_identity or type(node.ops[0]) in (ast.In, ast.NotIn)):
            left = self.look_at(node.left) if is_identity else self.read(node.left)
            return f.Operation("Compare", (left, self.look_at(node.comparators[0])))
        if isinstance(node.left, ast.Call) and getattr(node.left.func, "id", None) == "type":
            return f.Operation(
                "Compare", (self.read(node.left), *map(self.look_at, node.comparators))
            )
        return self._operation("Compare", [node.left, *node.comparators])

    def _operation(self, operator: str, nodes: list[Any]) -> f.Expr:
        return f.Operation(operator, self.read_all(nodes))

    def _formatted(self, node: ast.FormattedValue) -> f.Expr:
        value = self.read(node.value)
        if node.format_spec is None and node.conversion in (-1, ord("s")):
            return value
        return f.Operation("Formatted", (value, self.read(node.format_spec)))

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set) -> f.Expr:
        items = self.read_all(node.elts)
        if _ITEMS.exceeded(len(items)):
            numbers = [item for item in items if type(item) in (int, float)]
            others = [item for item in items if type(item) not in (int, float)]
            items = (*others, f.Each(_literal(repr(numbers).encode())))
        return f.Sequence(items)

    def _mapping(self, node: ast.Dict) -> f.Expr:
        before = len(self.scope.documents)
        keys, values = list(self.read_all(node.keys)), list(self.read_all(node.values))
        for index, key in enumerate(node.keys if None in keys else ()):
            if key is None:  # `**other`
                keys[index], values[index] = f.OPAQUE, f.Each(values[index])
        if "__annotations__" in keys or any(key in keys for key in CALLING_KEYS):
            for name, value, place in zip(keys, values, node.values, strict=True):
                if type(name) is str:
                    self._note_entry(name, value, place)
        mapping = f.Mapping(tuple(keys), tuple(values))
        inner = self.scope.documents[before:]
        if inner and any(type(d.value) is str and "${" in d.value for d in inner):
            # An interpolation can refer to any dictionary around it.
            self.scope.documents.append(f.Located(mapping, span_of(node)))
        return mapping

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> f.Expr:
        value = self.read(node.value)
        self.scope.returns.append(f.Sequence((value,)) if isinstance(node, ast.Yield) else value)
        return f.OPAQUE

    def _comprehension(self, node: ast.ListComp | ast.DictComp) -> f.Expr:
        outer, sources = self.renamed, []
        for loop in node.generators:
            sources.append(self.read(loop.iter))
            parts: Any = [loop.target] if type(loop.target) is ast.Name else ast.walk(loop.target)
            own = [part.id for part in parts if _is_stored_name(part)]
            self.renamed = self.renamed | {name: f"{name}#{self.position}" for name in own}
            self.assign(loop.target, f.Each(sources[-1]))
            self.read_all(loop.ifs)
            for test in loop.ifs:
                self._narrow(test, True, _NO_BLOCK)
        result: f.Expr
        if isinstance(node, ast.DictComp):
            result = f.Mapping((self.read(node.key),), (self.read(node.value),))
        else:
            loop, variable = node.generators[0], None
            if len(sources) == 1 and not loop.ifs and isinstance(loop.target, ast.Name):
                variable = self.renamed[loop.target.id]
            result = f.Comprehension(self.read(node.elt), variable, sources[0])
        self.renamed = outer
        return result

    def _other(self, node: Any) -> f.Expr:
        """Syntax that this version does not know is still searched for calls."""
        return self._operation(type(node).__name__, list(ast.iter_child_nodes(node)))


def _leaves_or_replaces(node: ast.If) -> bool:
    """Whether a value that meets the test goes no further, as after `if a not in b: a = "c"`."""
    match node.test, node.body[-1]:
        case ast.Compare(ast.Name(tested)), ast.Assign([ast.Name(name)], ast.Constant()):
            return tested == name
    return isinstance(node.body[-1], ast.Raise | ast.Return | ast.Continue | ast.Break)


def _is_plain(sequence: f.Sequence, length: int) -> bool:
    items = sequence.items
    return len(items) == length and not any(isinstance(item, f.Each) for item in items)


def _without_subscript(base: ast.expr, read: Callable[[ast.expr], f.Expr]) -> ast.expr:
    """`Env[Observation, Action]` is `Env`, but `[a, b][0]` is itself."""
    if isinstance(base, ast.Subscript) and isinstance(base.value, ast.Name | ast.Attribute):
        read(base.slice)
        return base.value
    return base


def _is_main_guard(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
        case ast.Compare(ast.Constant("__main__"), [ast.Eq()], [ast.Name("__name__")]):
            return True
    return False


def span_of(node: ast.expr | ast.stmt) -> f.SourceRange:
    return f.SourceRange(node.lineno, node.end_lineno or node.lineno, node.col_offset)


def _is_generic(node: ast.expr) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    return name in ("list", "dict", "tuple", "set", "type") or name.istitle()


def _is_stored_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _rounded(number: int) -> float:
    return float(number) if number.bit_length() < _FLOAT_BITS else 1e300


def _literal(content: bytes) -> f.Expr:
    """Stands for a literal that is too long to keep."""
    return f.Operation("Literal", (hashlib.sha256(content).hexdigest(),))


def keep_mentions(facts: f.Facts, uses: list[Use], looks: list[Use]) -> None:
    """Choose the uses of names that are worth resolving. Most are of plain local variables."""
    variables, defined = _kinds_of_names(facts)
    plain = {name for name in variables | (_BUILTINS - defined) if not may_be_api(name)}
    data = {store.key for scope in facts.scopes for store in scope.stores if type(store.key) is str}
    used = {use.id if isinstance(use, f.Name) else use.name for _, use, _ in uses}
    bound = variables | defined | facts.scopes[0].bindings.keys()
    reads_annotations = bool(used & _READS_ANNOTATIONS or bound & INSPECTORS)
    uses += [use for use in looks if reads_annotations or not _is_harmless_to_look_at(use[1])]

    seen = set()
    for scope, use, node in uses:
        if isinstance(use, f.Name):
            key = name = use.id
            if key in plain:
                continue
        else:
            (root, key), name = _root(use), use.name
            if root == "self" and type(use.owner) is f.Name:
                wanted = name not in data
            else:
                wanted = root is not None and root not in variables
            if not wanted and not may_be_api(name):
                continue
        # One mention a scope is enough for an edge, but each use of an API is its own finding.
        if (id(scope), key) not in seen or may_be_api(name):
            seen.add((id(scope), key))
            scope.mentions.append(f.Located(use, span_of(node)))


def _kinds_of_names(facts: f.Facts) -> tuple[set[str], set[str]]:
    """The variables of functions, and the names that an import, a `def` or a `class` binds."""
    variables: set[str] = set()
    defined = set()
    for scope in facts.scopes:
        if scope.kind is f.ScopeKind.FUNCTION:
            variables.update(scope.bindings)
        for name, bindings in scope.bindings.items():
            for binding in bindings:
                value = binding.value
                if type(value) in _DEFINED or (
                    type(value) is f.Operation and value.operator == "Decorated"
                ):
                    defined.add(name)
    return variables - defined, defined


def _root(use: f.Attribute) -> tuple[str | None, str]:
    """The name that a chain of attributes starts with, if any, and the chain as text."""
    owner, text = use.owner, use.name
    while type(owner) is f.Attribute:
        text = f"{owner.name}.{text}"
        owner = owner.owner
    return (owner.id, f"{owner.id}.{text}") if type(owner) is f.Name else (None, text)


def _is_harmless_to_look_at(use: f.Name | f.Attribute) -> bool:
    """A type or a module, as opposed to a function."""
    name = use.id if isinstance(use, f.Name) else use.name
    return (
        not (name.islower() and may_be_api(name))
        or name in _TYPES_IN_LOWER_CASE
        or is_sensitive_module(name)
    )


def forwarded_call(name: str, call: f.Call) -> f.Call | None:
    position = (_THEN_ARGUMENTS | _THEN_ITERABLES | _THEN_TUPLE)[name]
    function, *rest = call.arguments[position:] or [None]
    keywords: dict[str, f.Expr] = {}
    if name in _THEN_ARGUMENTS:
        arguments, keywords = tuple(rest), call.keywords
    elif name in _THEN_ITERABLES:
        arguments = tuple(f.Each(iterable) for iterable in rest)
    else:
        function = call.keywords.get("target", function)
        packed = call.keywords.get("args", rest[0] if rest else f.Sequence(()))
        arguments = packed.items if isinstance(packed, f.Sequence) else (f.Each(packed),)
        if "kwargs" in call.keywords:
            keywords = {"**": call.keywords["kwargs"]}
    if not isinstance(function, f.Name | f.Attribute | f.Definition | f.CallResult | f.Item):
        return None
    return f.Call(function, arguments, keywords, call.span, call.scope, deferred=True)
