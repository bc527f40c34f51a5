"""Whether the code that `torch.jit.save` put in an archive only computes.

TorchScript is printed in Python's syntax, and can call nothing but operators and its own code.
The same text could be unpacked and imported, so it must also be harmless as Python.
"""

import ast
import re
import warnings
from collections.abc import Iterator

from envaudit.knowledge.pickles import torchscript
from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect

_SIZE = Cap(2 * MIB, Effect.CAUTIOUS, "Longer TorchScript is left as code that was not examined.")
_MEMBER = re.compile(r"[^/]+/code/__torch__(?:/\w+)*\.py")
# Other bytes, such as a carriage return, could end a string or a line for only one of the parsers.
_AS_PRINTED = re.compile(rb"(?:class|def) [ -~\n]*")
_SYNTAX = (
    *(ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.Pass, ast.If, ast.For, ast.While),
    *(ast.With, ast.withitem, ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Subscript),
    *(ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.UnaryOp, ast.BinOp, ast.arguments, ast.arg),
    *(ast.expr_context, ast.unaryop, ast.operator),
)


def is_code(name: str) -> bool:
    return _MEMBER.fullmatch(name) is not None


def first_doubt(data: memoryview) -> str | None:
    """What it uses that is not known to be harmless, if anything."""
    if _SIZE.exceeded(len(data)):
        return "too much text to check"
    if not _AS_PRINTED.fullmatch(data):
        return "text that torch does not write"
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(bytes(data)).body
        return next((doubt for node in body for doubt in _definition(node)), None)
    except (SyntaxError, RecursionError, MemoryError):
        return "a Python operator, or other syntax that cannot be checked"


def _definition(node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.ClassDef(decorator_list=[], keywords=[]):
            yield from (doubt for base in node.bases for doubt in _doubts(base, set()))
            yield from (doubt for member in node.body for doubt in _definition(member))
        case ast.FunctionDef(decorator_list=[]):
            for part in filter(None, (node.args, node.returns)):
                yield from _doubts(part, set())
            inner = (part for statement in node.body for part in ast.walk(statement))
            variables = {n.id for n in inner if type(n) is ast.Name and type(n.ctx) is ast.Store}
            variables |= {argument.arg for argument in node.args.args}
            variables -= {"torch", "ops", "__torch__", "getattr"}
            yield from (doubt for part in node.body for doubt in _doubts(part, variables))
        case _:
            yield from _doubts(node, set())


def _doubts(node: ast.AST, variables: set[str]) -> Iterator[str]:
    known = torchscript()
    match node:
        case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))], []):
            yield from _doubts(ast.Attribute(owner, name, ast.Load()), variables)
        case ast.Name(ctx=ast.Store()):
            pass
        case ast.Name() | ast.Attribute():
            path: list[str] = []
            while type(node) is ast.Attribute:
                path, node = [node.attr, *path], node.value
            is_value = type(node) is not ast.Name or node.id in variables
            dotted = ".".join([node.id if type(node) is ast.Name else "", *path])
            is_operator = not is_value and known.operators.fullmatch(dotted)
            if any(known.refused.fullmatch(part) for part in path) or not (
                is_operator or all(map(known.attributes.fullmatch, path))
            ):
                yield dotted
            elif type(node) is not ast.Name:
                yield from _doubts(node, variables)
            elif not (is_value or is_operator or known.names.fullmatch(dotted)):
                yield dotted
        case _ if isinstance(node, _SYNTAX):
            for child in ast.iter_child_nodes(node):
                yield from _doubts(child, variables)
        case _:
            yield f"Python's {type(node).__name__} syntax"
