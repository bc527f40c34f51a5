"""Turning the expressions of a syntax tree into facts. This is the hot path of a cold scan."""

import ast
import hashlib
import re
from collections.abc import Callable
from typing import Any

from envaudit.static.source import facts as f
from envaudit.static.source.reading.forwarding import FORWARDERS, forwarded_call

_LONGEST_TEXT = 20_000
_LONGEST_WORD = 200
_MOST_LITERALS = 600
_FILE_LIKE = re.compile(r"[\w~$./\\-]*[\w~][./\\][\w./\\-]*\w")
INSPECTORS = frozenset({"isinstance", "issubclass", "hasattr", "getattr"})
_REPEATABLE = {f.Sequence, str, f.Bytes}
_NAMESPACES = {"__dict__", "__builtins__", "__globals__", "vars", "globals"}
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "add", "insert", "update", "setdefault"}
    | {"write", "writelines", "put", "put_nowait"}
)


def span_of(node: ast.expr | ast.stmt) -> f.Span:
    return f.Span(node.lineno, node.end_lineno or node.lineno, node.col_offset)


class ExpressionReader:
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

    def assign(self, target: ast.expr, value: f.Expr) -> None:
        raise NotImplementedError

    def read_walrus(self, node: ast.NamedExpr) -> f.Expr:
        raise NotImplementedError

    def read_lambda(self, node: ast.Lambda) -> f.Expr:
        raise NotImplementedError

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
            return f.Item(self.look_at(node.value), self.look_at(node.slice))
        return self.read(node)

    def read_test(self, node: ast.expr) -> None:
        if isinstance(node, ast.UnaryOp):
            self.read_test(node.operand)
        elif isinstance(node, ast.BoolOp):
            for part in node.values:
                self.read_test(part)
        else:
            self.look_at(node)

    def add_call(self, call: f.Call) -> f.Result:
        index = len(self.facts.calls)
        self.facts.calls.append(call)
        self.scope.calls.append(index)
        return f.Result(index)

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
        named = self.facts.calls[owner.call].function if type(owner) is f.Result else owner
        name = f.last_name(named)
        if name == "environ":
            self.scope.variables_read.append(f.Located(key, span_of(node)))
        elif name in _NAMESPACES:
            self.scope.mentions.append(f.Located(item, span_of(node)))
        return item

    def _constant(self, node: ast.Constant) -> f.Expr:
        value = node.value
        if isinstance(value, str):
            return self._text(value, node.lineno)
        if isinstance(value, int):
            return _storable(value)
        if isinstance(value, bytes):
            return f.Bytes(value) if len(value) <= _LONGEST_TEXT else _literal(value)
        return value if value is None or isinstance(value, float) else f.OPAQUE

    def _text(self, text: str, line: int) -> str:
        if not text.isascii():
            text = text.encode("utf-8", "replace").decode()
        if len(text) > _LONGEST_TEXT:
            digest = hashlib.sha256(text.encode()).hexdigest()
            return f"{text[:2000]}{f.HOLE}{digest}{f.HOLE}{text[-2000:]}"
        if 2 < len(text) <= _LONGEST_WORD:
            if " " not in text:
                self.scope.words.setdefault(text, line)
            elif "." in text or "/" in text:
                for word in _FILE_LIKE.findall(text):
                    self.scope.words.setdefault(f" {word}", line)  # The space marks a part.
        return text

    def _call(self, node: ast.Call) -> f.Expr:
        function = self.chain(node.func)
        if type(function) is f.Name and function.id in INSPECTORS:
            arguments = (*map(self.look_at, node.args[:2]), *self.read_all(node.args[2:]))
        else:
            arguments = self.read_all(node.args)
        keywords: dict[str, f.Expr] = {}
        for keyword in node.keywords:
            name, value = keyword.arg or "**", self.read(keyword.value)
            keywords[name] = f.Either((keywords[name], value)) if name in keywords else value
        call = f.Call(function, arguments, keywords, span_of(node), self.scope_index)
        leaf = f.last_name(function) or ""
        if leaf in _MUTATORS and arguments and isinstance(function, f.Attribute):
            self._add_to(function, call)
        if leaf == "update" and isinstance(function, f.Attribute):
            self.scope.stores += [
                f.Store(function.owner, k, v, True, call.span) for k, v in keywords.items()
            ]
        if leaf in FORWARDERS and (implied := forwarded_call(leaf, call)):
            self.add_call(implied)
        return self.add_call(call)

    def _add_to(self, method: f.Attribute, call: f.Call) -> None:
        added = call.arguments[-1]
        if method.name in ("extend", "update", "writelines"):
            added = f.Each(added)
        key = call.arguments[0] if method.name in ("insert", "setdefault") else f.OPAQUE
        self.scope.stores.append(f.Store(method.owner, key, added, True, call.span))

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
        return f.Either((self.read(node.body), self.read(node.orelse)))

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
        if len(items) > _MOST_LITERALS:
            numbers = [item for item in items if type(item) in (int, float)]
            others = [item for item in items if type(item) not in (int, float)]
            items = (*others, f.Each(_literal(repr(numbers).encode())))
        return f.Sequence(items)

    def _mapping(self, node: ast.Dict) -> f.Expr:
        keys, values = list(self.read_all(node.keys)), list(self.read_all(node.values))
        for index, key in enumerate(node.keys):
            if key is None:
                keys[index], values[index] = f.OPAQUE, f.Each(values[index])
        return f.Mapping(tuple(keys), tuple(values))

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> f.Expr:
        value = self.read(node.value)
        self.scope.returns.append(f.Sequence((value,)) if isinstance(node, ast.Yield) else value)
        return f.OPAQUE

    def _comprehension(self, node: ast.ListComp | ast.DictComp) -> f.Expr:
        outer, sources = self.renamed, []
        for loop in node.generators:
            sources.append(self.read(loop.iter))
            own = [n.id for n in ast.walk(loop.target) if _is_stored_name(n)]  # type: ignore[attr-defined]
            self.renamed = self.renamed | {name: f"{name}#{self.position}" for name in own}
            self.assign(loop.target, f.Each(sources[-1]))
            self.read_all(loop.ifs)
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


def _is_generic(node: ast.expr) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    return name in ("list", "dict", "tuple", "set", "type") or name.istitle()


def _is_stored_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _storable(number: int) -> int | float:
    if number.bit_length() < 63:
        return number
    return float(number) if number.bit_length() < 1000 else 1e300


def _literal(content: bytes) -> f.Expr:
    """Stands for a literal that is too long to keep."""
    return f.Operation("Literal", (hashlib.sha256(content).hexdigest(),))
