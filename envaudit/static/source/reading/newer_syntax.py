"""Rewriting syntax that is newer than this Python into syntax that it can parse.

Every expression survives, on its own line, so that there is one analysis for all versions.
"""

from collections.abc import Sequence
from typing import Any

import libcst as cst

_MODULE = cst.Module([])
_STRINGS = (cst.ConcatenatedString, cst.FormattedString, cst.TemplatedString)


def lower(text: str) -> str | None:
    """The same code in older syntax, or None if it is not Python of any version."""
    try:
        return cst.parse_module(text).visit(_Lowering()).code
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
            term = f"({_code(part.expression.visit(_Lowering()))})"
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


class _Lowering(cst.CSTTransformer):
    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, _STRINGS):
            return _on_same_lines(_sum(node), original_node)
        if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.type_parameters:
            return self._without_type_parameters(node, node.type_parameters)
        if isinstance(node, cst.TypeAlias):
            parts = [f"({_code(node.value)})", *_bounds(node.type_parameters)]
            value = _on_same_lines(", ".join(parts), original_node)
            return cst.Assign([cst.AssignTarget(node.name)], value, semicolon=node.semicolon)
        if isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler) and node.type:
            return node.with_changes(type=_on_same_lines(_code(node.type), node.type))
        if type(node).__name__ in ("LazyImport", "LazyImportFrom"):
            statement: Any = cst.parse_statement(_code(node).removeprefix("lazy").lstrip())
            return statement.body[0].with_changes(semicolon=node.semicolon)
        if type(node).__name__ == "StarredDictComp":
            return _on_same_lines(f"[{_code(node.value)} {_code(node.for_in)}]", original_node)
        if isinstance(node, cst.BaseSimpleComp) and isinstance(node.elt, cst.StarredElement):
            return node.with_changes(elt=node.elt.value)
        return node

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, _STRINGS)

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        pass

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        pass

    @staticmethod
    def _without_type_parameters(
        node: cst.FunctionDef | cst.ClassDef, parameters: cst.TypeParameters
    ) -> cst.CSTNode:
        """Move the bounds to where an expression is allowed and means nothing."""
        kept = _on_same_lines(", ".join(_bounds(parameters)), parameters)
        if isinstance(node, cst.ClassDef):
            keyword = cst.Arg(kept, keyword=cst.Name("type_parameters"))
            return node.with_changes(type_parameters=None, keywords=[*node.keywords, keyword])
        if node.returns:
            kept = cst.parse_expression(f"({_code(node.returns.annotation)}, {_code(kept)})")
        return node.with_changes(type_parameters=None, returns=cst.Annotation(kept))
