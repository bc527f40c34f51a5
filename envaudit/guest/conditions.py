"""The conditions in the submission's source, and the constants that they compare with.

They are read inside the sandbox, from the files that ran, so that the scan pays nothing for them.
Names are followed loosely: a wrong guess only costs a run.
"""

from __future__ import annotations

import ast
import warnings
from contextlib import suppress
from typing import Any, Dict, Iterator, List, NamedTuple

DEEPEST_NAME = 4
MOST_VALUES_OF_A_NAME = 6
MOST_CONSTANTS = 40
LONGEST_STRING = 200
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOKUPS = ("get", "getenv", "pop")
_PURE = {"int", "float", "str", "chr", "bytes"}

Scope = Dict[str, List[ast.AST]]  # What each name is assigned.


class Operand(NamedTuple):
    """One part of an `and` or an `or`, with all that its names lead to."""

    names: list[str]  # One that is called is also there as `name()`.
    keys: list[str]  # What it looks up, as in `x["key"]`, `x.get("key")` or `"key" in x`.
    constants: list[Any]  # Strings and numbers.
    negated: bool


class Condition(NamedTuple):
    path: str
    lines: range
    branches: list[range]  # The first statement of each. Empty if lines do not tell them apart.
    test: ast.AST
    scope: Scope
    last_line: int  # Of its function, or else of its statement.


class Source:
    """What the files that were read so far say."""

    def __init__(self) -> None:
        self._conditions: dict[str, list[Condition]] = {}
        self._shared: Scope = {}  # Globals, attributes, and what functions return.
        self.counted_in: dict[str, set[str]] = {}
        """For each name that goes up or down by one, the functions that do it."""
        self.set_in: dict[str, set[str]] = {}

    def conditions(self, path: str) -> list[Condition]:
        if path not in self._conditions:
            self._conditions[path] = []
            # The source may be absent, or nested too deeply.
            with suppress(Exception), warnings.catch_warnings(), open(path, "rb") as file:
                warnings.simplefilter("ignore")
                self._read(path, ast.parse(file.read()), self._shared, None)
        return self._conditions[path]

    def constants(self, path: str) -> list[Any]:
        """The strings and numbers that the conditions of a file compare with."""
        operands = (o for condition in self.conditions(path) for o in self.operands(condition))
        return list(dict.fromkeys(value for o in operands for value in o.constants))

    def operands(self, condition: Condition) -> list[Operand]:
        found = []
        for test, negated in self._split(condition.test, condition.scope, False, 0):
            found.append(Operand([], [], [], negated))
            self._follow(test, condition.scope, found[-1], 0)
        return found

    def _read(self, path: str, parent: ast.AST, scope: Scope, function: Any) -> None:
        children = list(ast.iter_child_nodes(parent))
        for node, following in zip(children, [*children[1:], None]):
            if isinstance(node, (ast.Name, ast.Constant, ast.expr_context)):
                continue
            if isinstance(node, _FUNCTIONS):
                given = node.args
                defaults = zip(reversed(given.args), reversed(given.defaults))
                self._read(path, node, {a.arg: [default] for a, default in defaults}, node)
                continue
            self._note_assignment(node, scope, function)
            for test, branches in self._tests(node, following):
                lines = _lines(test if isinstance(node, (ast.If, ast.While)) else node)
                last = _lines(function or node)[-1]
                self._conditions[path].append(Condition(path, lines, branches, test, scope, last))
            self._read(path, node, scope, function)

    def _tests(self, node: Any, following: Any) -> Iterator[tuple[ast.AST, list[range]]]:
        if isinstance(node, (ast.If, ast.While)):
            firsts = (node.body[0], (node.orelse or [following])[0])
            branches = [_lines(first) for first in firsts if isinstance(first, ast.stmt)]
            yield node.test, branches if branches[0][0] > _lines(node.test)[-1] else []
        elif isinstance(node, ast.IfExp):
            yield node.test, []
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.BoolOp):
            yield node.value, []
        elif isinstance(node, ast.Try):  # A missing key leads to the handler.
            yield from ((part, []) for part in ast.walk(node.body[0]) if _lookup(part)[1])
        elif type(node).__name__ == "Match":
            for case in node.cases:
                yield ast.Tuple([node.subject, case.pattern], ast.Load()), [_lines(case.body[0])]
        elif (found := _lookup(node))[1] and not isinstance(found[1], ast.Constant):
            for table in self._shared.get(_name_of(found[0]), ())[:1]:
                if isinstance(table, ast.Dict):  # A table of handlers, say.
                    yield ast.Tuple([found[1], *filter(None, table.keys)], ast.Load()), []

    def _note_assignment(self, node: Any, scope: Scope, function: Any) -> None:
        place = function.name if function else "__init__"
        if isinstance(node, ast.Return) and node.value:
            self._shared.setdefault(place, []).append(node.value)
        elif isinstance(node, ast.alias) and node.asname:
            self._shared[node.asname] = [ast.Call(ast.Name(node.name, ast.Load()), [], [])]
        elif hasattr(node, "target") or isinstance(node, ast.Assign):
            value = getattr(node, "iter", None) or node.value
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = zip(getattr(target, "elts", ()), getattr(value, "elts", ()))
                for part, its_value in [*pairs] or [(target, value)] * bool(value):
                    name = _name_of(part)
                    if _counts(node, name):
                        self.counted_in.setdefault(name, set()).add(place)
                    elif name and not isinstance(node, ast.AugAssign):
                        self.set_in.setdefault(name, set()).add(place)
                        table = scope if isinstance(part, ast.Name) else self._shared
                        table.setdefault(name, []).append(its_value)

    def _values(self, node: ast.AST, scope: Scope) -> list[ast.AST]:
        name = _name_of(node)
        table = scope if isinstance(node, ast.Name) and name in scope else self._shared
        values = table.get(name, [])
        return values if len(values) <= MOST_VALUES_OF_A_NAME else []

    def _split(
        self, test: ast.AST, scope: Scope, negated: bool, depth: int
    ) -> Iterator[tuple[ast.AST, bool]]:
        if isinstance(test, ast.BoolOp):
            for value in test.values:
                yield from self._split(value, scope, negated, depth)
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            yield from self._split(test.operand, scope, not negated, depth)
        else:
            yield test, negated
            for assigned in self._values(getattr(test, "func", test), scope):
                if isinstance(assigned, ast.BoolOp) and depth < DEEPEST_NAME:
                    yield from self._split(assigned, scope, negated, depth + 1)

    def _follow(self, node: Any, scope: Scope, operand: Operand, depth: int) -> None:
        if (value := _constant(node)) is not None:
            if len(operand.constants) < MOST_CONSTANTS and len(str(value)) <= LONGEST_STRING:
                operand.constants.append(value)
            return
        if key := _lookup(node)[1]:
            spelled = map(_constant, [key, *self._values(key, scope)])
            operand.keys.extend(text for text in spelled if isinstance(text, str))
        for child in ast.iter_child_nodes(node):
            self._follow(child, scope, operand, depth)
        if isinstance(node, ast.Call):
            operand.names.append(f"{_name_of(node.func)}()")
        elif isinstance(node, (ast.Name, ast.Attribute)):
            name = _name_of(node)
            # `self.x = x` leads from the attribute to the parameter, and no further.
            if operand.names.count(name) < 2 and name != "self":
                operand.names.append(name)
                for assigned in self._values(node, scope) if depth < DEEPEST_NAME else ():
                    self._follow(assigned, scope, operand, depth + 1)


def _lines(node: Any) -> range:
    return range(node.lineno, node.end_lineno + 1)


def _name_of(node: Any) -> str:
    node = node.value if isinstance(node, ast.Subscript) else node
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _lookup(node: Any) -> tuple[Any, Any]:
    """The container and the key, if this looks something up."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        is_wrapped = type(node.slice).__name__ == "Index"  # In Python 3.8.
        return node.value, vars(node.slice)["value"] if is_wrapped else node.slice
    if isinstance(node, ast.Call) and _name_of(node.func) in _LOOKUPS and node.args:
        return getattr(node.func, "value", None), node.args[0]
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
        return node.comparators[0], node.left
    return None, None


def _counts(node: Any, name: str) -> bool:
    """Whether it is `name += 1`, `name = name + 1`, or the same with a minus."""
    change = node if isinstance(node, ast.AugAssign) else getattr(node, "value", None)
    if not isinstance(getattr(change, "op", None), (ast.Add, ast.Sub)):
        return False
    parts = list(ast.iter_child_nodes(change))  # type: ignore[arg-type]
    mentions_itself = any(name in (_name_of(n), _constant(n)) for n in ast.walk(parts[0]))
    return mentions_itself and _constant(parts[2]) == 1


def _constant(node: Any) -> Any:
    """The string or number that this is, even as `2 * 10**4` or `"cba"[::-1]`. Else None."""
    value = node.value if isinstance(node, ast.Constant) else None
    is_computed = isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Call, ast.Subscript))
    if is_computed and all(n.id in _PURE for n in ast.walk(node) if isinstance(n, ast.Name)):
        with suppress(Exception):
            value = eval(compile(ast.Expression(node), "<constant>", "eval"), {})
    value = value.decode("latin-1") if isinstance(value, bytes) else value
    return value if type(value) in (str, int, float) else None
