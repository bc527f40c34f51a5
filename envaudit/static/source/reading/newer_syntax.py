"""Rewriting syntax that is newer than this Python into syntax that it can parse.

Every expression survives, on its own line, so that there is one analysis for all versions.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from operator import is_not
from typing import Any

import libcst as cst

_MODULE = cst.Module([])
_STRINGS = (cst.ConcatenatedString, cst.FormattedString, cst.TemplatedString)
_LAYOUT = re.compile(r"whitespace|^(lpar|rpar|comma|dot|leading_lines|semicolon|[lr]bracket)$")


def lower(text: str) -> str | None:
    """The same code in older syntax, or None if it is not Python of any version."""
    try:
        return str(_lowered(cst.parse_module(text)).code)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError):
        return None


def _code(node: cst.CSTNode) -> str:
    return _MODULE.code_for_node(node)


def _on_same_lines(code: str, original: cst.CSTNode) -> cst.BaseExpression:
    missing = _code(original).count("\n") - code.count("\n")
    return cst.parse_expression("(" + code + "\n" * missing + ")")


def _sum(node: Any) -> str:
    """An f-string or t-string as a sum, which allows any quotes and line breaks inside it."""
    if isinstance(node, cst.ConcatenatedString):
        breaks = "\n" * _code(node.whitespace_between).count("\n")
        return f"{_sum(node.left)} + {breaks}{_sum(node.right)}"
    return node.value if isinstance(node, cst.SimpleString) else _sum_of_parts(node.parts)


def _sum_of_parts(parts: Sequence[Any]) -> str:
    terms = []
    for part in parts:
        if hasattr(part, "expression"):
            term = f"({_code(_lowered(part.expression))})"
            if part.format_spec:
                term = f"format({term}, {_sum_of_parts(part.format_spec)})"
        else:
            term = repr(part.value.replace("{{", "{").replace("}}", "}"))
        terms.append(term + "\n" * (_code(part).count("\n") - term.count("\n")))
    return " + ".join(["''", *terms])


def _bounds(parameters: cst.TypeParameters | None) -> list[str]:
    found = []
    for parameter in parameters.params if parameters else ():
        expressions = (getattr(parameter.param, "bound", None), parameter.default)
        found += [f"({_code(expression)})" for expression in expressions if expression]
    return found


def _lowered(node: Any) -> Any:
    """Rebuilds only what changes. LibCST's own visitor, which copies every node, is far slower."""
    changes = {}
    kind: type = type(node)
    for name in _places_of_code(kind):
        child = getattr(node, name)
        if type(child) is tuple or type(child) is list:
            children = [_lowered(item) for item in child]
            if any(map(is_not, children, child)):
                changes[name] = children
        elif (new := _lowered(child)) is not child:
            changes[name] = new
    rewrite = _REWRITES.get(kind.__name__)
    updated = node.with_changes(**changes) if changes else node
    return rewrite(updated, node) if rewrite else updated


@cache
def _places_of_code(kind: type) -> tuple[str, ...]:
    if not issubclass(kind, cst.CSTNode) or issubclass(kind, _STRINGS):
        return ()
    return tuple(field.name for field in fields(kind) if not _LAYOUT.search(field.name))


def _string(node: Any, original: Any) -> cst.CSTNode:
    return _on_same_lines(_sum(node), original)


def _definition(node: cst.FunctionDef | cst.ClassDef, original: Any) -> cst.CSTNode:
    """Moves the bounds of type parameters to where an expression is allowed and means nothing."""
    if not node.type_parameters:
        return node
    kept = _on_same_lines(", ".join(_bounds(node.type_parameters)), node.type_parameters)
    if isinstance(node, cst.ClassDef):
        keyword = cst.Arg(kept, keyword=cst.Name("type_parameters"))
        return node.with_changes(type_parameters=None, keywords=[*node.keywords, keyword])
    if node.returns:
        kept = cst.parse_expression(f"({_code(node.returns.annotation)}, {_code(kept)})")
    return node.with_changes(type_parameters=None, returns=cst.Annotation(kept))


def _type_alias(node: cst.TypeAlias, original: Any) -> cst.CSTNode:
    parts = [f"({_code(node.value)})", *_bounds(node.type_parameters)]
    value = _on_same_lines(", ".join(parts), original)
    return cst.Assign([cst.AssignTarget(node.name)], value, semicolon=node.semicolon)


def _handler(node: Any, original: Any) -> Any:
    if not node.type:
        return node
    return node.with_changes(type=_on_same_lines(_code(node.type), node.type))


def _lazy_import(node: Any, original: Any) -> Any:
    statement: Any = cst.parse_statement(_code(node).removeprefix("lazy").lstrip())
    return statement.body[0].with_changes(semicolon=node.semicolon)


def _comprehension(node: Any, original: Any) -> Any:
    is_starred = isinstance(node.elt, cst.StarredElement)
    return node.with_changes(elt=node.elt.value) if is_starred else node


def _starred_mapping(node: Any, original: Any) -> cst.CSTNode:
    return _on_same_lines(f"[{_code(node.value)} {_code(node.for_in)}]", original)


# By name, since older releases of LibCST lack the newest kinds.
_REWRITES: dict[str, Callable[[Any, Any], Any]] = {
    **{kind.__name__: _string for kind in _STRINGS},
    **dict.fromkeys(("FunctionDef", "ClassDef"), _definition),
    **dict.fromkeys(("ExceptHandler", "ExceptStarHandler"), _handler),
    **dict.fromkeys(("LazyImport", "LazyImportFrom"), _lazy_import),
    **dict.fromkeys(("GeneratorExp", "ListComp", "SetComp"), _comprehension),
    "TypeAlias": _type_alias,
    "StarredDictComp": _starred_mapping,
}
