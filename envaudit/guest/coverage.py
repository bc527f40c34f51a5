"""Which of the submission's functions and lines ran."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any, Callable

from .channel import say
from .frames import Origins

# Tracing slows code down, and must not be what breaches a deadline.
SECONDS_WATCHED = 1.0
CALLS_BETWEEN_CHECKS = 4096
REPEATED_LINES_WATCHED = 1000  # A function's lines are no longer traced after this many old ones.
LINES_PER_MESSAGE = 300

Tracer = Callable[[FrameType, str, Any], Any]


class Coverage:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._foreign_files: set[str] = set()
        self._seen: dict[int, CodeType] = {}  # By id, because code objects are slow to hash.
        self._new: list[CodeType] = []
        self._lines_left: dict[int, int] = {}
        self._deadline = 0.0
        self._calls = 0
        self.own_calls = 0
        self.lines: dict[str, set[int]] = {}

    def watch(self) -> None:
        """Record what this thread, and those that it starts, run in the next `SECONDS_WATCHED`."""
        self._deadline = time.monotonic() + SECONDS_WATCHED
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def watch_all_lines(self) -> None:
        """As `watch`, and look again at the functions that had stopped giving new lines."""
        self._lines_left.clear()
        self.watch()

    def pause(self) -> None:
        self._deadline = 0.0
        sys.settrace(None)

    def report(self) -> None:
        self.pause()
        lines: dict[str, list[int]] = {}
        for code in self._new:
            if code.co_flags & CO_OPTIMIZED and not code.co_name.startswith("<"):
                lines.setdefault(code.co_filename, []).append(code.co_firstlineno)
        self._new.clear()
        for path, found in lines.items():
            for start in range(0, len(found), LINES_PER_MESSAGE):
                say("ran", path=path, lines=found[start : start + LINES_PER_MESSAGE])

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        self._calls += 1
        if not self._calls % CALLS_BETWEEN_CHECKS and time.monotonic() > self._deadline:
            sys.settrace(None)
        code = frame.f_code
        if code.co_filename in self._foreign_files:
            return None
        if id(code) not in self._seen:
            if not self._origins.is_submission(code.co_filename):
                self._foreign_files.add(code.co_filename)
                return self._skip_import() if code.co_name == "<module>" else None
            self._seen[id(code)] = code
            self._new.append(code)
        self.own_calls += 1
        left = self._lines_left.setdefault(id(code), REPEATED_LINES_WATCHED)
        return self._on_line if left > 0 else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        code = frame.f_code
        lines = self.lines.setdefault(code.co_filename, set())
        left = self._lines_left.get(id(code), REPEATED_LINES_WATCHED) - 1
        if frame.f_lineno not in lines and event == "line":
            lines.add(frame.f_lineno)
            left = REPEATED_LINES_WATCHED
        self._lines_left[id(code)] = left
        frame.f_trace_lines = left > 0
        return self._on_line

    def _skip_import(self) -> Tracer:
        """Stop tracing while a library is imported. Its frame drops this tracer when it ends."""

        def tracer(frame: FrameType, event: str, argument: Any) -> None:
            pass

        weakref.finalize(tracer, lambda: self.watch() if self._deadline else None).atexit = False
        sys.settrace(None)
        return tracer
