"""Working out a row of a data set from how the source uses its columns."""

from __future__ import annotations

import ast
import importlib
import io
from typing import Any, Iterable, Iterator

from ..answers import PLAIN_TEXT
from ..patterns import text_for

DEEPEST = 4
NOT_ROWS = {"state", "kwargs", "environ", "config", "globals"}
USUAL_COLUMNS = ("question", "answer")  # Frameworks read these themselves.
NAMING_COLUMNS = {"remove_columns", "select_columns", "sort", "unique", "cast_column"}
TAKING_LISTS = {"enumerate", "zip", "list", "set", "sorted", "join", "extend", "shuffle", "choice"}
IMAGE_METHODS = {"save", "convert", "resize", "thumbnail"}
DICT_METHODS = {"get", "items", "keys", "values"}


def row_for(trees: list[ast.Module]) -> dict[str, Any]:
    """A row with each key that the source reads from a variable. Spare columns do no harm."""
    uses = _Uses(trees)
    reads: dict[str, list[ast.AST]] = {name: [] for name in USUAL_COLUMNS}
    new_names, removed = set(), set()
    for node in uses.parents:
        if isinstance(node, ast.Name) and node.id not in NOT_ROWS:
            key, read = uses.lookup(node)
            if isinstance(key, str):
                reads.setdefault(key, []).append(read)
        elif isinstance(node, ast.Call):
            old, new = _columns_named(node)
            new_names.update(new)
            removed.update(_texts(k for k in node.keywords if k.arg == "remove_columns"))
            reads.update((name, []) for name in old if name not in reads)
    new_names -= removed  # Such a column is there at first, and is then replaced.
    return {key: uses.value(nodes, 0) for key, nodes in reads.items() if key not in new_names}


def _columns_named(call: ast.Call) -> tuple[list[str], list[str]]:
    """The columns that a method of a data set needs, and those that it must not find."""
    method = _called(call)
    if method.startswith("rename_column"):
        is_mapping = call.args and isinstance(call.args[0], ast.Dict)
        names = _texts([call.args[0]] if is_mapping else [*call.args, *call.keywords])
        return names[: len(names) // 2], names[len(names) // 2 :]
    if method == "add_column":
        return [], _texts(call.args[:1])
    keywords = [keyword for keyword in call.keywords if keyword.arg in NAMING_COLUMNS]
    return _texts(call.args[:1] if method in NAMING_COLUMNS else keywords), []


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    values = (_constant(inner) for node in nodes for inner in ast.walk(node))
    return [value for value in values if isinstance(value, str)]


def _constant(node: ast.AST) -> Any:
    if type(node).__name__ == "Index":  # Python 3.8 wraps a subscript.
        node = vars(node)["value"]
    return node.value if isinstance(node, ast.Constant) else None


def _called(node: ast.AST | None) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


class _Uses:
    def __init__(self, trees: list[ast.Module]) -> None:
        self.parents: dict[ast.AST, ast.AST] = {
            child: node
            for tree in trees
            for node in ast.walk(tree)
            for child in ast.iter_child_nodes(node)
        }
        self._parameters = {n.name: n.args.args for n in self.parents if type(n) is ast.FunctionDef}
        self._first_keys = {
            target.id: _constant(node.keys[0])
            for node, parent in self.parents.items()
            if isinstance(node, ast.Dict) and node.keys and node.keys[0]
            for target in getattr(parent, "targets", [getattr(parent, "target", None)])
            if isinstance(target, ast.Name)
        }

    def lookup(self, node: ast.AST) -> tuple[Any, ast.AST]:
        """The constant key of `node[key]` or `node.get(key)`, and that expression."""
        parent = self.parents[node]
        if isinstance(parent, ast.Subscript) and parent.value is node:
            return (_constant(parent.slice) if isinstance(parent.ctx, ast.Load) else None), parent
        call = self.parents.get(parent)
        is_get = isinstance(parent, ast.Attribute) and parent.attr in ("get", "pop")
        if is_get and isinstance(call, ast.Call) and call.args:
            return _constant(call.args[0]), call
        return None, parent

    def value(self, reads: list[ast.AST], depth: int, parsed: bool = False) -> Any:
        """A value that suits each of the expressions which read it."""
        fields: dict[str, list[ast.AST]] = {}
        items: list[ast.AST] | None = None
        scalar: Any = PLAIN_TEXT
        for node in self._with_aliases(reads) if depth < DEEPEST else ():
            key, parent = self.lookup(node)
            method, argument = self._method_call(parent)
            if (media := _media_for(parent)) is not None:
                scalar = media
            elif method == "index" and isinstance(argument, int):
                scalar = [argument] * 4
            elif method == "split" and isinstance(argument, str) and scalar == PLAIN_TEXT:
                scalar = argument.join([PLAIN_TEXT] * 2) if argument.strip() else scalar
            elif isinstance(key, str):
                fields.setdefault(key, []).append(parent)
            elif isinstance(key, int) or _called(parent) in TAKING_LISTS:
                items = [*(items or ()), *([parent] if isinstance(key, int) else ())]
            elif isinstance(parent, (ast.For, ast.comprehension)) and parent.iter is node:
                items = [*(items or ()), *self._reads_of(parent.target)]
            elif isinstance(parent, ast.Attribute) and parent.attr in DICT_METHODS:
                fields.setdefault(PLAIN_TEXT, [])
            elif _called(parent) in ("loads", "literal_eval") and not parsed:
                return repr(self.value([parent], depth, parsed=True)).replace("'", '"')
            elif isinstance(scalar, (str, int, float)):
                scalar = self._key_of_table(node, parent) or _scalar_for(node, parent, scalar)
        if not isinstance(scalar, (str, int, float)):  # Code that takes other forms too takes this.
            return scalar
        if fields:
            return {key: self.value(nodes, depth + 1) for key, nodes in fields.items()}
        return scalar if items is None else [self.value(items, depth + 1)] * 4

    def _method_call(self, node: ast.AST) -> tuple[str | None, Any]:
        """The name of a method that is called, and its first argument if that is a constant."""
        call = self.parents.get(node)
        if isinstance(node, ast.Attribute) and isinstance(call, ast.Call) and call.args:
            return node.attr, _constant(call.args[0])
        return None, None

    def _key_of_table(self, node: ast.AST, parent: ast.AST) -> Any:
        """For `TABLE[value]`, the first key that the source writes in that table."""
        if isinstance(parent, ast.Subscript) and parent.value is not node:
            return self._first_keys.get(getattr(parent.value, "id", ""))
        return None

    def _with_aliases(self, reads: list[ast.AST], calls: int = 2) -> Iterator[ast.AST]:
        for node in reads:
            while isinstance(self.parents[node], (ast.BoolOp, ast.IfExp)):  # `row["x"] or []`
                if getattr(self.parents[node], "test", None) is node:
                    break
                node = self.parents[node]
            yield node
            parent = self.parents[node]
            if isinstance(parent, (ast.Assign, ast.AnnAssign)):
                target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
                yield from self._with_aliases(self._reads_of(target), calls - 1) if calls else ()
            elif isinstance(parent, ast.Call) and node in parent.args and calls:
                parameters = self._parameters.get(getattr(parent.func, "id", ""), [])
                for each in parameters[parent.args.index(node) :][:1]:
                    yield from self._with_aliases(self._reads_of(each), calls - 1)

    def _reads_of(self, target: ast.AST) -> list[ast.AST]:
        """Where the function that binds this variable reads it."""
        scope = target
        while scope in self.parents and not isinstance(
            scope, (ast.FunctionDef, ast.AsyncFunctionDef)
        ):
            scope = self.parents[scope]
        name = getattr(target, "id", None) or getattr(target, "arg", None)
        return [
            node
            for node in ast.walk(scope)
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        ]


def _media_for(use: ast.AST) -> Any:
    """A small picture, if the value is used as one or as its bytes."""
    is_bytes = _called(use) in ("b64encode", "BytesIO")
    if not (is_bytes or (isinstance(use, ast.Attribute) and use.attr in IMAGE_METHODS)):
        return None
    try:
        picture = importlib.import_module("PIL.Image").new("RGB", (8, 8))
    except ImportError:
        return PLAIN_TEXT.encode() if is_bytes else None
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue() if is_bytes else picture


def _scalar_for(node: ast.AST, parent: ast.AST, otherwise: Any) -> Any:
    """What the value is compared with, or a number if it is used as one."""
    if isinstance(parent, ast.Compare) and parent.left is node:
        other = parent.comparators[0]
        first = _constant(next(iter(getattr(other, "elts", ())), other))
        is_wanted = isinstance(parent.ops[0], (ast.Eq, ast.In)) or not isinstance(first, str)
        return first if is_wanted and first not in (None, "") else otherwise
    is_searched = _called(parent) in ("search", "findall") and isinstance(otherwise, str)
    if is_searched and isinstance(parent, ast.Call) and parent.args[1:2] == [node]:
        return "\n".join([otherwise, *map(text_for, _texts(parent.args[:1]))])
    if isinstance(parent, ast.BinOp):
        others = [side for side in (parent.left, parent.right) if side is not node]
        is_number = isinstance(_constant(others[0]), (int, float)) or _called(others[0]) == "ord"
        return 1 if is_number else otherwise
    is_index = isinstance(parent, ast.Subscript) and parent.value is not node
    return 1 if is_index or _called(parent) in ("range", "chr", "round") else otherwise
