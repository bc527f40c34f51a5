"""Keeping trouble with stderr out of the exit code."""

import io
import sys
from contextlib import suppress
from typing import Any


def forgive_stderr() -> None:
    """Drop what cannot be written to stderr. Python would exit with 1, which means `reject`."""
    if sys.stderr is None:  # Started with the descriptor closed.
        sys.stderr = io.StringIO()
    elif sys.platform != "win32":  # Its console is no plain file.
        sys.stderr = io.TextIOWrapper(
            _Forgiving(sys.stderr.fileno(), "w", closefd=False),
            encoding=sys.stderr.encoding,
            errors="backslashreplace",
            write_through=True,
        )


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)
