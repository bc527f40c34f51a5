"""fickling's decompiled code and opinion, as evidence. No verdict depends on it.

Only its parser and analyses are used here. `fickling.load` and `fickling.loads` really unpickle.
"""

import ast
import contextlib
import io
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

from envaudit.static.pickles.values import shorten

MAX_BYTES = 128 * 1024
MAX_PICKLES = 20
_MAX_CALLS = 1_000_000
_MAX_NODES = 50_000
_MAX_LINES = 20
_MAX_OPINIONS = 3


class _TooLarge(BaseException):
    """Not an `Exception`, so that nothing in fickling swallows it."""


class Decompiler:
    """Describes the first few pickles of a scan that need it."""

    def __init__(self) -> None:
        self._left = MAX_PICKLES

    def describe(self, data: memoryview) -> tuple[str, ...]:
        """Lines about the pickle at the start of `data`."""
        if self._left <= 0:
            return (f"fickling: not run, as it reads only {MAX_PICKLES} pickles in a scan",)
        self._left -= 1
        lines: list[str] = []
        try:
            pickled_type, check_safety = _fickling()
            with _bounded():
                pickled = pickled_type.load(io.BytesIO(data[:MAX_BYTES]))
                lines += _source_lines(pickled.ast)
                lines += _opinion(check_safety(pickled))
        except _TooLarge:
            lines.append("fickling: stopped, as the pickle is too intricate")
        except Exception as error:  # It raises many kinds, also on ordinary files.
            large = len(data) > MAX_BYTES
            cause = f"in {MAX_BYTES // 1024} KiB" if large else f"({type(error).__name__})"
            lines.append(f"fickling: could not read this pickle {cause}")
        return tuple(shorten(line, 200) for line in lines)


@cache
def _fickling() -> tuple[Any, Any]:
    from fickling import fickle
    from fickling.analysis import check_safety

    # Defining a subclass registers it. fickling lacks these two, which ordinary files use.
    for name in ("FLOAT", "BYTEARRAY8"):
        if name not in fickle.OPCODES_BY_NAME:
            type(name, (fickle.Opcode,), {"name": name, "run": _push_argument})
    return fickle.Pickled, check_safety


def _push_argument(opcode: Any, interpreter: Any) -> None:
    value = bytes(opcode.arg) if isinstance(opcode.arg, bytearray) else opcode.arg
    interpreter.stack.append(ast.Constant(value))


@contextlib.contextmanager
def _bounded() -> Iterator[None]:
    """fickling writes shared objects out in full, which can take for ever. Count its calls."""
    calls = 0

    def count(frame: FrameType, event: str, argument: object) -> None:
        nonlocal calls
        calls += 1
        if calls > _MAX_CALLS:
            raise _TooLarge

    previous = sys.gettrace()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        sys.settrace(count)
        try:
            yield
        finally:
            sys.settrace(previous)


def _source_lines(module: ast.Module) -> list[str]:
    for count, node in enumerate(ast.walk(module)):
        if count > _MAX_NODES:
            raise _TooLarge
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = node.value[:200]
    lines = ast.unparse(module).splitlines()
    hidden = len(lines) - _MAX_LINES
    return lines[:_MAX_LINES] + [f"# ... and {hidden} more lines"] * (hidden > 0)


def _opinion(analysis: Any) -> list[str]:
    results = sorted(analysis.results, key=lambda result: result.severity, reverse=True)
    reasons = [
        f"fickling: {result.message}" for result in results[:_MAX_OPINIONS] if result.message
    ]
    return [f"fickling: rates it {analysis.severity.name}", *reasons]
