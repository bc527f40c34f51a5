"""Rewriting one module, keeping every byte that is not part of a fix."""

import ast
import re
import warnings

from envaudit.fix import FixedSource, UnfixableError

# LibCST is slow to import and to run, and most files have nothing for it to do.
_MENTIONS_EVAL = re.compile(rb"(?:(?<![\w.])|(?<=builtins\.))eval\b")
_MENTIONS_LIBRARY = re.compile(rb"\b(?:yaml|torch)\b")
_MENTIONS_LOAD = re.compile(rb"\b(?:full_|unsafe_)?load(?:_all)?\b")


def fix_source(content: bytes, *, assume_literals: bool = False) -> FixedSource:
    may_load = _MENTIONS_LIBRARY.search(content) and _MENTIONS_LOAD.search(content)
    if not may_load and not _MENTIONS_EVAL.search(content):
        return FixedSource(content)

    from envaudit.fix.rewrites import transform

    try:
        with warnings.catch_warnings(action="ignore"):
            _check_depth(content)
            return transform(content, assume_literals=assume_literals)
    except (RecursionError, MemoryError) as error:
        raise UnfixableError("It nests too deeply to be rewritten.") from error


def _check_depth(content: bytes) -> None:
    """Python's parser raises an error on deep nesting, where LibCST's would overflow its stack."""
    try:
        ast.parse(content)
    except (SyntaxError, ValueError) as error:
        # Other errors may be syntax newer than this Python, which LibCST knows.
        if "too many" in str(error):
            raise RecursionError from error
