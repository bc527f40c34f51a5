"""fickling's decompiled code and opinion, as evidence. No verdict depends on it.

Only its parser and analyses are used here. `fickling.load` and `fickling.loads` really unpickle.
"""

import ast
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles.objects import shorten

_INPUT = Cap(128 * 1024, Effect.HARMLESS, "fickling is given only the start of a pickle.")
_CALLS = Cap(400_000, Effect.HARMLESS, "fickling is stopped on this pickle.")
_CALLS_IN_SCAN = Cap(2_000_000, Effect.HARMLESS, "fickling has used up its share of the scan.")
_NODES = Cap(50_000, Effect.HARMLESS, "The decompiled code is too large to write out.")
_LINES = Cap(10, Effect.HARMLESS, "Only a few lines of decompiled code are shown.")
_LINE_LENGTH = Cap(160, Effect.HARMLESS, "A line of evidence is shown in part.")
_OPINIONS = Cap(2, Effect.HARMLESS, "Only fickling's gravest reasons are shown.")
# Raising inside these modules would skip the code that removes the trace function.
_UNCOUNTED = ("contextlib", __name__)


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
        shown = len(_LINES.first(self.code))
        first = min(first, len(self.code) - shown)
        after = len(self.code) - first - shown
        lines = [f"# ... {first} lines before"] * (first > 0)
        lines += self.code[first : first + shown]
        lines += [f"# ... {after} lines more"] * (after > 0)
        return tuple(shorten(line, _LINE_LENGTH) for line in (*lines, *self.opinion))


class Decompiler:
    """Runs fickling, which writes shared objects out in full and so can take for ever.

    Its function calls are counted, which unlike a clock gives the same report on every machine.
    """

    def __init__(self) -> None:
        self._calls = 0

    def describe(self, data: memoryview) -> Decompiled:
        """The pickle at the start of `data`."""
        result = Decompiled()
        try:
            pickled_type, check_safety = _fickling()
            with self._bounded():
                pickled = pickled_type.load(io.BytesIO(_INPUT.first(data)))
                result.code = _source_lines(pickled.ast)
                result.opinion = _opinion(check_safety(pickled))
        except _TooLarge:
            result.opinion = ["fickling: stopped, as it had used up its share of the scan"]
        except Exception as error:  # It raises many kinds, also on ordinary files.
            cause = (
                "in its size limit" if _INPUT.exceeded(len(data)) else f"({type(error).__name__})"
            )
            result.opinion = [f"fickling: could not read this pickle {cause}"]
        return result

    @contextmanager
    def _bounded(self) -> Iterator[None]:
        before = self._calls

        def count(frame: FrameType, event: str, argument: object) -> None:
            self._calls += 1
            is_over = _CALLS.exceeded(self._calls - before) or _CALLS_IN_SCAN.exceeded(self._calls)
            if is_over and frame.f_globals.get("__name__") not in _UNCOUNTED:
                raise _TooLarge

        previous = sys.gettrace()
        # fickling prints its warnings, even to stdout, where they would spoil a JSON report.
        sink = io.StringIO()
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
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
        if _NODES.exceeded(count):
            raise _TooLarge
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = _LINE_LENGTH.first(node.value)
    return ast.unparse(module).splitlines()


def _opinion(analysis: Any) -> list[str]:
    results = sorted(analysis.results, key=lambda result: result.severity, reverse=True)
    reasons = [f"fickling: {each.message}" for each in _OPINIONS.first(results) if each.message]
    return [f"fickling: rates it {analysis.severity.name}", *reasons]
