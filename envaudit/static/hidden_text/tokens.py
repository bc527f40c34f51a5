"""Asking LibCST what lies at an offset: code, a string, a docstring or a comment."""

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Set

from envaudit.static.caps import Cap, Effect
from envaudit.static.hidden_text.candidates import SourceText, TokenKind

_SIZE = Cap(500_000, Effect.CAUTIOUS, "In a large file, every candidate is a finding.")
_DEPTH = Cap(80, Effect.CAUTIOUS, "In deeply nested code, every candidate is a finding.")

Position = tuple[int, int]


def token_kinds(text: SourceText, offsets: Set[int]) -> dict[int, TokenKind]:
    """The kind at each offset, or nothing for a file that LibCST cannot safely be given."""
    if not offsets:
        return {}
    source = re.sub(r"\r\n?", "\n", text.content)
    if not _is_safe_to_parse(source) or (tokens := _tokens(source)) is None:
        return {}
    starts = [start for start, _, _ in tokens]
    kinds = {}
    for offset in offsets:
        position = text.position(offset)
        index = bisect_right(starts, position) - 1
        inside = index >= 0 and position < tokens[index][1]
        kinds[offset] = tokens[index][2] if inside else TokenKind.CODE
    return kinds


def _is_safe_to_parse(source: str) -> bool:
    """LibCST's native parser overflows the stack on deep nesting, which would end the process."""
    if _SIZE.exceeded(len(source)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            level: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    depth = 0
    while level:
        depth += 1
        # `a or b or c` is flat for `ast`, and nested for LibCST.
        chains = (len(node.values) for node in level if isinstance(node, ast.BoolOp))
        if _DEPTH.exceeded(max([depth, *chains])):
            return False
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return True


def _tokens(source: str) -> list[tuple[Position, Position, TokenKind]] | None:
    import libcst  # Slow to import, and honest files do not get this far.
    from libcst.metadata import MetadataWrapper, PositionProvider

    try:
        module = libcst.parse_module(source)
        if module.code.rstrip("\n") != source.rstrip("\n"):  # Its positions would be off.
            return None
        ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError):
        return None

    docstrings = {node.value for node in ranges if isinstance(node, libcst.Expr)}
    tokens = []
    for node, where in ranges.items():
        if isinstance(node, libcst.Comment):
            kind = TokenKind.COMMENT
        elif isinstance(node, libcst.SimpleString | libcst.FormattedStringText):
            kind = TokenKind.DOCSTRING if node in docstrings else TokenKind.STRING
        else:
            continue
        # A string's opening quote is code: what pushes it off screen is not inside it.
        start = where.start.column + isinstance(node, libcst.SimpleString)
        tokens.append(((where.start.line, start), (where.end.line, where.end.column), kind))
    return sorted(tokens)
