"""fickling's decompiled code and opinion, as evidence. No verdict depends on it.

Only its parser and analyses are used here. `fickling.load` and `fickling.loads` really unpickle.
"""

import ast
import contextlib
import io
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from envaudit.static.pickles.values import shorten

MAX_BYTES = 128 * 1024
_MAX_CALLS = 400_000  # For one pickle.
_MAX_CALLS_IN_SCAN = 2_000_000
_MAX_NODES = 50_000
_LINES_SHOWN = 10
_MAX_OPINIONS = 2
_UNCOUNTED = ("contextlib", __name__)  # Stopping in these would skip the way out.


class _TooLarge(BaseException):
    """Not an `Exception`, so that nothing in fickling swallows it."""


@dataclass
class Decompiled:
    code: list[str] = field(default_factory=list)
    opinion: list[str] = field(default_factory=list)

    def evidence_for(self, api: str | None) -> tuple[str, ...]:
        """The code from where `api` is imported, and the opinion."""
        ending = f" import {api.rpartition('.')[2]}" if api else "\n"
        first = next((n for n, line in enumerate(self.code) if line.endswith(ending)), 0)
        first = max(0, min(first, len(self.code) - _LINES_SHOWN))
        after = len(self.code) - first - _LINES_SHOWN
        lines = [f"# ... {first} lines before"] * (first > 0)
        lines += self.code[first : first + _LINES_SHOWN]
        lines += [f"# ... {after} lines more"] * (after > 0)
        return tuple(shorten(line, 160) for line in (*lines, *self.opinion))


class Decompiler:
    """fickling writes shared objects out in full, which can take for ever. So its function calls
    are counted, which unlike a clock gives the same report on every machine.
    """

    def __init__(self) -> None:
        self._calls_left = _MAX_CALLS_IN_SCAN

    def describe(self, data: memoryview) -> Decompiled:
        """The pickle at the start of `data`."""
        result = Decompiled()
        try:
            pickled_type, check_safety = _fickling()
            with self._bounded():
                pickled = pickled_type.load(io.BytesIO(data[:MAX_BYTES]))
                result.code = _source_lines(pickled.ast)
                result.opinion = _opinion(check_safety(pickled))
        except _TooLarge:
            result.opinion = ["fickling: stopped, as it had used up its share of the scan"]
        except Exception as error:  # It raises many kinds, also on ordinary files.
            large = len(data) > MAX_BYTES
            cause = f"within {MAX_BYTES // 1024} KiB" if large else f"({type(error).__name__})"
            result.opinion = [f"fickling: could not read this pickle {cause}"]
        return result

    @contextlib.contextmanager
    def _bounded(self) -> Iterator[None]:
        floor = max(0, self._calls_left - _MAX_CALLS)

        def count(frame: FrameType, event: str, argument: object) -> None:
            self._calls_left -= 1
            if self._calls_left < floor and frame.f_globals.get("__name__") not in _UNCOUNTED:
                raise _TooLarge

        previous = sys.gettrace()
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            sys.settrace(count)
            try:
                yield
            finally:
                sys.settrace(previous)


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


def _source_lines(module: ast.Module) -> list[str]:
    for count, node in enumerate(ast.walk(module)):
        if count > _MAX_NODES:
            raise _TooLarge
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = node.value[:200]
    return ast.unparse(module).splitlines()


def _opinion(analysis: Any) -> list[str]:
    results = sorted(analysis.results, key=lambda result: result.severity, reverse=True)
    reasons = [
        f"fickling: {result.message}" for result in results[:_MAX_OPINIONS] if result.message
    ]
    return [f"fickling: rates it {analysis.severity.name}", *reasons]
