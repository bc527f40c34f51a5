"""Parses small Python files for intake's own questions. The real analysis is in `static`."""

import ast
import warnings

MAX_BYTES = 256 * 1024


def parse(source: bytes) -> ast.Module | None:
    if len(source) > MAX_BYTES:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
