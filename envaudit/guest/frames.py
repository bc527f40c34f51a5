"""Telling the submission's code from its dependencies', by file name."""

from __future__ import annotations

import re
from types import FrameType
from typing import Any


class Origins:
    """Whose code a file or a frame is. The guest's own files are nobody's, so they are skipped."""

    def __init__(self, submission: list[str], dependencies: list[str]) -> None:
        self.submission = tuple(f"{folder}/" for folder in submission)
        self.dependencies = tuple(f"{folder}/" for folder in dependencies)

    def is_submission(self, filename: str | None) -> bool:
        return filename is not None and filename.startswith(self.submission)

    def dependency_of(self, filename: str) -> str | None:
        for folder in self.dependencies:
            if filename.startswith(folder):
                return re.split(r"[/.]", filename[len(folder) :])[0]
        return None

    def caller(self, frame: FrameType | None) -> dict[str, Any]:
        """The submission's nearest line, and the dependency that acted on its behalf."""
        dependency = None
        while frame is not None:
            filename = _file_of(frame)
            if self.is_submission(filename):
                return {"path": filename, "line": frame.f_lineno, "dependency": dependency}
            dependency = dependency or self.dependency_of(filename)
            frame = frame.f_back
        return {"dependency": dependency}

    def describe(self, error: BaseException) -> dict[str, Any]:
        """An exception as JSON, with the submission's line and what the host needs for advice."""
        try:
            text = str(error).strip()
        except Exception:
            text = ""
        described: dict[str, Any] = {"error": type(error).__name__, "text": text}
        entry = error.__traceback__
        while entry is not None:
            filename = _file_of(entry.tb_frame)
            if self.is_submission(filename):
                described.update(path=filename, line=entry.tb_lineno)
            entry = entry.tb_next
        cause: BaseException | None = error
        for _ in range(10):  # A chain of causes can be a circle.
            if cause is None:
                break
            if isinstance(cause, ModuleNotFoundError) and isinstance(cause.name, str):
                described["missing_module"] = cause.name
            if isinstance(cause, MemoryError):
                described["out_of_memory"] = True
            cause = cause.__cause__ or cause.__context__
        return described


def _file_of(frame: FrameType) -> str:
    filename = frame.f_code.co_filename
    if filename == "<string>":  # setuptools runs setup.py as a string.
        script = frame.f_globals.get("__file__")
        if isinstance(script, str) and script.endswith("/setup.py"):
            return script
    return filename
