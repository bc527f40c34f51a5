"""Asking LibCST what lies at an offset: code, a string, a docstring or a comment."""

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Set

from envaudit.static.hidden_text.suspect import Place, Text

_MOST_CHARACTERS = 500_000
_DEEPEST = 80

Position = tuple[int, int]


def place(text: Text, offsets: Set[int]) -> dict[int, Place]:
    """The place of each offset, or nothing for a file that LibCST cannot safely be given."""
    if not offsets:
        return {}
    source = re.sub(r"\r\n?", "\n", text.content)
    if not _is_safe_to_parse(source) or (spans := _spans(source)) is None:
        return {}
    starts = [start for start, _, _ in spans]
    places = {}
    for offset in offsets:
        position = text.position(offset)
        index = bisect_right(starts, position) - 1
        inside = index >= 0 and position < spans[index][1]
        places[offset] = spans[index][2] if inside else Place.CODE
    return places


def _is_safe_to_parse(source: str) -> bool:
    """LibCST's native parser overflows the stack on deep nesting, which would end the process."""
    if len(source) > _MOST_CHARACTERS:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            level: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for _ in range(_DEEPEST):
        if any(_chain_length(node) > _DEEPEST for node in level):
            return False
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return not level


def _chain_length(node: ast.AST) -> int:
    """`a or b or c` is flat for `ast`, and nested for LibCST."""
    return len(node.values) if isinstance(node, ast.BoolOp) else 0


def _spans(source: str) -> list[tuple[Position, Position, Place]] | None:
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
    spans = []
    for node, where in ranges.items():
        if isinstance(node, libcst.Comment):
            kind = Place.COMMENT
        elif isinstance(node, libcst.SimpleString | libcst.FormattedStringText):
            kind = Place.DOCSTRING if node in docstrings else Place.STRING
        else:
            continue
        # A string's opening quote is code: what pushes it off screen is not inside it.
        start = where.start.column + isinstance(node, libcst.SimpleString)
        spans.append(((where.start.line, start), (where.end.line, where.end.column), kind))
    return sorted(spans)
