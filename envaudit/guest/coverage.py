"""Which of the submission's functions ran."""

from __future__ import annotations

import sys
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any

from .channel import say
from .frames import Origins

# Tracing slows code down, and must not be what breaches a deadline.
CALLS_WATCHED = 50_000
LINES_PER_MESSAGE = 300


class Coverage:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._seen: dict[int, CodeType] = {}
        self._new: list[CodeType] = []

    def watch(self) -> None:
        """Record the next `CALLS_WATCHED` calls on this thread."""
        seen, new, left = self._seen, self._new, CALLS_WATCHED

        def on_call(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal left
            code = frame.f_code
            if id(code) not in seen:
                seen[id(code)] = code
                new.append(code)
            left -= 1
            if not left:
                sys.settrace(None)

        sys.settrace(on_call)

    def report(self) -> None:
        sys.settrace(None)
        lines: dict[str, list[int]] = {}
        for code in self._new:
            is_function = code.co_flags & CO_OPTIMIZED and not code.co_name.startswith("<")
            if is_function and self._origins.is_submission(code.co_filename):
                lines.setdefault(code.co_filename, []).append(code.co_firstlineno)
        self._new.clear()
        for path, found in lines.items():
            for start in range(0, len(found), LINES_PER_MESSAGE):
                say("ran", path=path, lines=found[start : start + LINES_PER_MESSAGE])
