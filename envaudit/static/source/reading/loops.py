"""Loops that nothing in them can end."""

import ast

_LEAVING = (ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# `next` and `pop` end a loop by raising, which is how some loops are meant to end.
_ENDING_CALLS = {"exit", "_exit", "quit", "next", "pop", "popleft", "get_nowait", "load", "input"}


def is_endless(loop: ast.For | ast.While) -> bool:
    if not _never_runs_out(loop):
        return False
    pending: list[tuple[ast.AST, bool]] = [(node, True) for node in loop.body]
    while pending:
        node, breaks_out = pending.pop()
        if isinstance(node, _LEAVING) or (breaks_out and isinstance(node, ast.Break)):
            return False
        if isinstance(node, ast.Call) and _last_name(node.func) in _ENDING_CALLS:
            return False
        if isinstance(node, ast.If) and _truth(node.test) is False:
            pending += [(child, breaks_out) for child in node.orelse]
        elif isinstance(node, _LOOPS):
            pending += [(child, False) for child in node.body]
            pending += [(child, breaks_out) for child in node.orelse]
        elif not isinstance(node, _SCOPES):
            pending += [(child, breaks_out) for child in ast.iter_child_nodes(node)]
    return True


def _never_runs_out(loop: ast.For | ast.While) -> bool:
    if isinstance(loop, ast.While):
        return _truth(loop.test) is True
    match loop.iter:
        case ast.Call(ast.Attribute(ast.Name("itertools"), "count" | "cycle")):
            return True
        case ast.Call(ast.Name("count" | "cycle")):
            return True
    return False


def _truth(test: ast.expr) -> bool | None:
    match test:
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), ast.Constant(value)):
            return not value
        case ast.Compare(ast.Constant(left), [ast.Eq()], [ast.Constant(right)]):
            return left == right
    return None


def _last_name(node: ast.expr) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)
