"""Which of the dependencies' source files are worth parsing.

A large package is mostly tests and parts that nothing imports. The guess that is made here need
not be right: a file that was left out, and is then reached, is read in another round.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind
from envaudit.static.caps import Cap, Effect
from envaudit.static.dependencies.installation import Archive, Installation, module_name

_SMALL = Cap(MIB // 4, Effect.HARMLESS, "Past {limit} bytes of source, only what is used is read.")
_SEARCHED = Cap(MIB, Effect.HARMLESS, "The imports in a file's first {limit} bytes are guessed at.")
_PARTS = Cap(12, Effect.HARMLESS, "Imports are guessed at to a depth of {limit}.")
_IMPORT = re.compile(
    rb"^[ \t]*+(?:from[ \t]++([.\w]++)[ \t]++)?import[ \t]*+(\([^()]*+\)|[^\n]*+)", re.M
)
_NAME = re.compile(r"[\w.]+")


class Selection:
    def __init__(self, installation: Installation, starts: Iterable[str]) -> None:
        self._installation = installation
        by_archive: dict[Archive, list[str]] = defaultdict(list)
        files = installation.snapshot.files
        for path, (archive, _) in installation.members.items():
            is_source = files[path].kind in (FileKind.PYTHON, FileKind.NOTEBOOK)
            if archive and is_source and not path.lower().endswith(".pth"):
                by_archive[archive].append(path)
        self.unread: set[str] = {
            path
            for paths in by_archive.values()
            if _SMALL.exceeded(sum(files[path].size for path in paths))
            for path in paths
        }
        self._by_name: dict[str | None, list[str]] = defaultdict(list)
        for installed, paths in installation.installed.items():
            self._by_name[module_name(installed)] += paths
        self._searched: set[str] = set()
        self.add(starts)

    def add(self, paths: Iterable[str]) -> None:
        """Select these, and all that they seem to import."""
        pending = list(paths)
        while pending and self.unread:
            path = pending.pop()
            if path not in self._searched:
                self._searched.add(path)
                self.unread.discard(path)
                pending += (p for name in self._imports(path) for p in self._by_name.get(name, ()))

    def _imports(self, path: str) -> Set[str]:
        snapshot = self._installation.snapshot
        if snapshot.files[path].kind is not FileKind.PYTHON:
            return set()
        folder = posixpath.dirname(self._installation.installed_path(path) or "").split("/")
        with (snapshot.root / path).open("rb") as file:
            statements = _IMPORT.findall(file.read(_SEARCHED.setting))
        names: set[str] = set()
        for origin, imported in statements:
            module = origin.decode().lstrip(".")
            level = len(origin) - len(module)
            start = [*(folder[: len(folder) - level + 1] if level else ()), module]
            for name in ("", *_NAME.findall(imported.decode("latin-1"))):
                names.update(self._packages(".".join(filter(None, (*start, name)))))
        return names

    def _packages(self, name: str) -> Iterator[str]:
        """The name, and those of the packages around it."""
        parts = _PARTS.first(name.split("."))
        return (".".join(parts[: length + 1]) for length in range(len(parts)))
