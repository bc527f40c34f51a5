"""Decides what of a working checkout is left out. The folder may be dressed up to hide code."""

import os
import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path

from envaudit.formats import bytecode
from envaudit.intake.checkout.git_index import TrackedPaths
from envaudit.intake.folder import Entry, read_small
from envaudit.intake.names import reportable
from envaudit.knowledge.checkout import ToolFolder, tool_folders

_CODE_SUFFIXES = (".py", ".pyw", ".pyc", ".pth", ".so", ".pyd", ".ipynb")
_MAX_TOOL_FOLDERS = 500  # Each costs a search of the code that is kept.
_CACHE = "__pycache__"


class Checkout:
    """Ask `leaves_out` about each entry, in order: a folder comes before what is in it.

    A tool folder is one that a tool made, such as `.git` or `.venv`. See `rules/checkout.toml`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._tool_folders: dict[str, ToolFolder] = {}
        self._tracked_only: dict[str, str] = {}
        """Folders in which only what git tracks is kept, each with its tool folder."""
        self._repositories: dict[Path, TrackedPaths | None] = {}
        self._caches: set[str] = set()
        self.hidden: set[str] = set()
        """The tool folders that something was left out of."""

    @property
    def left_out(self) -> tuple[str, ...]:
        caches = self._caches if len(self._caches) < 3 else {f"**/{_CACHE}"}
        return tuple(reportable(f"{path}/") for path in [*sorted(self.hidden), *sorted(caches)])

    def leaves_out(self, entry: Entry) -> bool:
        parent, name = posixpath.split(entry.path)
        owner = self._tracked_only.get(parent)
        if (tool := self._tool_folders.get(parent)) and _is_left_by(tool, entry):
            owner = parent
        if owner is not None:
            if posixpath.basename(owner) == ".git" or not self._is_tracked(entry.path):
                self.hidden.add(owner)
                return True
            self._tracked_only[entry.path] = owner
        elif entry.is_folder and len(self._tool_folders) < _MAX_TOOL_FOLDERS:
            if tool := self._recognise(name, entry):
                self._tool_folders[entry.path] = tool
        elif name == ".git" and _points_to_repository(entry):
            self.hidden.add(entry.path)
            return True
        elif entry.is_file and self._is_harmless_cache(entry):
            self._caches.add(parent)
            return True
        return False

    def _recognise(self, name: str, folder: Entry) -> ToolFolder | None:
        parent = os.path.dirname(folder.location)
        if "/" in folder.path and name.isidentifier() and os.path.lexists(f"{parent}/__init__.py"):
            return None  # It can be imported as part of a package.
        for tool in tool_folders():
            if (
                any(fnmatchcase(name, pattern) for pattern in tool.names)
                and any(os.path.lexists(f"{folder.location}/{item}") for item in tool.markers)
                and not os.path.lexists(f"{folder.location}/__init__.py")
                and (not tool.only_under_git or self._repositories_above(folder.path))
            ):
                return tool
        return None

    def _is_harmless_cache(self, entry: Entry) -> bool:
        """Bytecode that Python wrote for itself, as opposed to some that overrides its source."""
        if not bytecode.is_cache(entry.path) or self._is_tracked(entry.path):
            return False
        source = self._root / bytecode.source_path(entry.path)
        if not os.path.lexists(source):
            return True
        try:
            content = read_small(entry.location, bytecode.MAX_BYTES)
            text = read_small(source, bytecode.MAX_BYTES)
        except (OSError, ValueError):
            return False
        header = bytecode.read_header(content)
        if header is None:
            return True
        if not header.is_hash_based:
            stamp = (int(source.lstat().st_mtime) & 0xFFFFFFFF, len(text))
            is_stale = (header.source_time, header.source_size) != stamp
            if (
                is_stale
                or not header.is_for_this_python
                or "-pytest-" in entry.path.rpartition("/")[2]
            ):
                return True
        return header.is_for_this_python and bytecode.matches_source(entry.path, content, text)

    def _is_tracked(self, path: str) -> bool:
        location = self._root / path
        return any(
            tracked.covers(location.relative_to(top).as_posix())
            for top, tracked in self._repositories_above(path)
        )

    def _repositories_above(self, path: str) -> list[tuple[Path, TrackedPaths]]:
        """All of them, so that a planted inner `.git` cannot disown what an outer one tracks."""
        found = []
        for folder in (self._root / path).parents:
            if folder not in self._repositories:
                is_top = os.path.lexists(folder / ".git")
                self._repositories[folder] = TrackedPaths(folder) if is_top else None
            if tracked := self._repositories[folder]:
                found.append((folder, tracked))
        return found


def _points_to_repository(entry: Entry) -> bool:
    """In a worktree or a submodule, `.git` is a file of one line."""
    try:
        return (
            re.fullmatch(rb"gitdir: [^\0-\x1f]+\r?\n?", read_small(entry.location, 4096))
            is not None
        )
    except ValueError:
        return False


def _is_left_by(tool: ToolFolder, entry: Entry) -> bool:
    name = posixpath.basename(entry.path)
    return (
        any(fnmatchcase(name, pattern) for pattern in tool.leaves)
        and not name.lower().endswith(_CODE_SUFFIXES)
        and not (entry.is_folder and os.path.lexists(f"{entry.location}/__init__.py"))
    )
