"""The Harbor tasks in a submission, and the files that run only in their containers."""

import posixpath
from contextlib import suppress

from envaudit.formats.harbor import HarborTask, parse_task
from envaudit.model.snapshot import FileKind
from envaudit.model.vocabulary import Phase
from envaudit.static.caps import recording
from envaudit.static.package.container_files import TASK
from envaudit.static.package.submission import Submission

_CONTAINER_FOLDERS = ("environment", "solution", "steps", "tests")


class Tasks:
    def __init__(self, submission: Submission) -> None:
        self._submission, self._files = submission, submission.snapshot.files
        self.by_folder: dict[str, HarborTask] = {}
        for file in submission.named(TASK):
            folder = posixpath.dirname(file.path)
            with recording(), suppress(ValueError):  # `containers.check` reports the gaps.
                self.by_folder[folder] = parse_task(submission.text(file), folder)

    def of(self, path: str) -> HarborTask | None:
        """The task that puts this file in a container. A Python package cannot pose as one."""
        folder = path
        while folder and self.by_folder:
            folder, name = posixpath.split(folder)
            if name in _CONTAINER_FOLDERS and folder in self.by_folder:
                is_package = folder and f"{folder}/__init__.py" in self._files
                return None if is_package else self.by_folder[folder]
        return None

    def contained_python(self) -> frozenset[str]:
        """The tasks' Python files that nothing on the host loads."""
        code = self._submission.snapshot.of_kind(FileKind.PYTHON, FileKind.NOTEBOOK)
        in_tasks = (file.path for file in code if self.of(file.path))
        return frozenset(p for p in in_tasks if self._submission.phase_of(p) is Phase.UNUSED)
