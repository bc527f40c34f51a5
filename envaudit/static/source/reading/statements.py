"""Turning the statements of a syntax tree into facts: scopes, bindings and imports."""

import ast
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from envaudit.static.source import facts as f
from envaudit.static.source.reading.expressions import ExpressionReader, span_of
from envaudit.static.source.reading.loops import is_endless
from envaudit.static.source.reading.mentions import keep_mentions

_NO_BLOCK = 0
"""The block of a binding that may not have happened, and so hides nothing."""
_DELETED = f.Operation("Deleted", ())


def extract_facts(tree: ast.Module) -> f.Facts:
    reader = _StatementReader()
    reader.block(tree.body)
    reader.facts.block_ends[1] = f.AT_THE_END
    keep_mentions(reader.facts, reader.uses, reader.looks)
    facts = reader.facts
    vars(reader).clear()  # It is in a cycle with its tables, and would keep the whole tree alive.
    return facts


class _StatementReader(ExpressionReader):
    def __init__(self) -> None:
        super().__init__()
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
        elif isinstance(target, ast.Attribute):
            store = f.Store(self.chain(target.value), target.attr, value, False, span_of(target))
            self.scope.stores.append(store)
        elif isinstance(target, ast.Subscript):
            owner, key = self.chain(target.value), self.read(target.slice)
            self.scope.stores.append(f.Store(owner, key, value, True, span_of(target)))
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
            self.assign(node.target, self.read(node.value))
        elif not isinstance(node.target, ast.Name):
            self.chain(node.target)
        elif self.scope.kind is f.ScopeKind.CLASS:
            field = f.Operation("Field", (annotation,))
            self._bind(node.target.id, field, node.lineno, certain=False)

    def _annotation(self, node: ast.expr | None) -> f.Expr:
        """`typing.get_type_hints` evaluates one that is written as a string."""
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
        while True:
            self.read_test(node.test)
            if self.scope_index == 0 and _is_main_guard(node.test):
                with self._inside(f.ScopeKind.MAIN, "__main__", node.lineno):
                    self.block(node.body)
            else:
                self.block(node.body)
            if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
                break
            node = node.orelse[0]
        if node.orelse:
            self.block(node.orelse)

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
        self.read_all([keyword.value for keyword in node.keywords])
        self.read_all(getattr(node, "type_params", []))
        with self._inside(f.ScopeKind.CLASS, node.name, node.lineno) as definition:
            self.scope.decorators, self.scope.bases = decorators, bases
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
