"""The submission and its dependencies laid out as one tree, much as an installer would.

Nothing is installed or run. The tree is a `Snapshot`, so the scans read it as they read any other.
"""

import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from envaudit.index.errors import UnusableFile
from envaudit.intake import open_snapshot
from envaudit.model.dependencies import Distribution, DistributionFiles
from envaudit.model.errors import EnvauditError, TargetError
from envaudit.model.finding import Location, Observations
from envaudit.model.limits import InputLimits
from envaudit.model.snapshot import Snapshot, SnapshotFile, SubjectKind

# A wheel's `data` folder is unpacked over the Python installation, which holds site-packages.
_WHEEL_DATA = re.compile(
    r"[^/]+\.data/(?:(purelib|platlib|data/lib(?:64)?/(?:python[^/]*/)?site-packages)/)?", re.I
)


_MODULE = re.compile(r"([^.]+)(?:\.py[cw]?|(?:\.[^/]*)?\.(?:so|pyd))", re.I)


@dataclass(frozen=True, eq=False)
class Archive:
    """An unpacked wheel or source distribution."""

    distribution: Distribution
    snapshot: Snapshot
    is_installed: bool
    """False for sources that were built, since then the built wheel is what gets installed."""

    @property
    def is_wheel(self) -> bool:
        return self.snapshot.subject.kind is SubjectKind.WHEEL

    def installed_path(self, path: str) -> str | None:
        """Where the file comes to lie inside site-packages, if it does."""
        if not self.is_installed:
            return None
        if self.is_wheel:
            data = _WHEEL_DATA.match(path)
            return path if data is None else path[data.end() :] if data[1] else None
        roots = [root for root in self.snapshot.project.import_roots if path.startswith(f"{root}/")]
        return path.removeprefix(f"{max(roots, key=len)}/") if roots else path


def unpack(
    distribution: Distribution, files: DistributionFiles, limits: InputLimits, stack: ExitStack
) -> list[Archive]:
    """The distribution's own archive, then the wheel that it built. They last as `stack` does."""
    own = _open(files.archive, distribution.is_source, limits, stack)
    archives = [Archive(distribution, own, is_installed=files.built_wheel is None)]
    if files.built_wheel:
        built = _open(files.built_wheel, False, limits, stack)
        archives.append(Archive(distribution, built, is_installed=True))
    return archives


def _open(file: Path, is_source: bool, limits: InputLimits, stack: ExitStack) -> Snapshot:
    try:
        snapshot = stack.enter_context(open_snapshot(str(file), limits, everything=True))
    except TargetError as error:
        if getattr(error.__cause__, "errno", None):  # The machine's fault, such as a full disk.
            raise
        raise UnusableFile(error.message, error.remedy) from error
    kinds = (SubjectKind.SDIST, SubjectKind.ARCHIVE) if is_source else (SubjectKind.WHEEL,)
    if snapshot.subject.kind not in kinds:
        raise UnusableFile(f"It is not a {'source distribution' if is_source else 'wheel'}.")
    return snapshot


class Member(NamedTuple):
    """A file of the tree, by where it came from."""

    archive: Archive | None
    """None for the submission's own."""
    path: str

    @property
    def package(self) -> str | None:
        return self.archive.distribution.name if self.archive else None


class Installation:
    """Wheels share one folder, so that a file which one drops into another's package is found.

    A source distribution keeps its own folder, where its build scripts find their neighbours.
    """

    def __init__(self, submission: Snapshot, archives: Sequence[Archive], root: Path) -> None:
        self.submission, self.archives, self._root = submission, archives, root
        self.members: dict[str, Member] = {}
        """By path in the tree."""
        self.paths: dict[Member, str] = {}
        self.installed: dict[str, list[str]] = defaultdict(list)
        """For each path inside site-packages, the files that lay claim to it."""
        self._files: dict[str, SnapshotFile] = {}
        self._taken: set[str] = set()
        self._folders: set[str] = set()

        project = submission.project
        # Were the root itself a package, every dependency would be a part of that package.
        home = project.root_package or ""
        for path in submission.files:
            self._add(posixpath.join(home, path), Member(None, path))
        self.folder = next(filter(self._is_free, _numbered("site-packages")))
        """Holds all that comes from dependencies."""
        self._roots = ["", *(_inside(home, root) for root in project.import_roots)]
        self._roots = [*self._roots[0 if home else 1 :], self.folder]
        for archive in archives:
            self._add_archive(archive)
        self.snapshot = Snapshot(
            root=root,
            subject=submission.subject,
            project=replace(
                project,
                import_roots=tuple(dict.fromkeys(self._roots)),
                root_package=None,
                build_scripts=tuple(posixpath.join(home, p) for p in project.build_scripts),
            ),
            files=dict(sorted(self._files.items())),
            observations=Observations(),
        )

    def paths_of(self, archive: Archive | None, paths: Iterable[str]) -> list[str]:
        """The paths in the tree of those that are files of this archive, or of the submission."""
        members = (Member(archive, path) for path in paths)
        return [self.paths[member] for member in members if member in self.paths]

    def locate(self, location: Location) -> Location:
        """From a place in the tree to the same place in the submission or in its package."""
        member = self.members.get(location.path)
        return replace(location, path=member.path, package=member.package) if member else location

    def installed_path(self, path: str) -> str | None:
        archive, inside = self.members[path]
        return archive.installed_path(inside) if archive else None

    def rivals_of(self, path: str) -> list[str]:
        """The other files that would be installed in the place of this file of a wheel."""
        archive = self.members[path].archive
        if archive is None or not archive.is_wheel:
            return []
        return [p for p in self.installed.get(self.installed_path(path) or "", ()) if p != path]

    @cached_property
    def modules(self) -> list[str]:
        """The files that some import can name."""
        own = [path for path, member in self.members.items() if member.archive is None]
        installed = [(name, path) for name, paths in self.installed.items() for path in paths]
        return [
            *(path for path in own if module_name(posixpath.basename(path))),
            *(path for name, path in installed if module_name(name)),
        ]

    @cached_property
    def top_level_modules(self) -> set[str]:
        """Those of the dependencies."""
        return {name.partition(".")[0] for name in map(module_name, self.installed) if name}

    def _add_archive(self, archive: Archive) -> None:
        # No import can name this folder, because of the hyphen.
        stem = f"{self.folder}/{archive.distribution.name}-files"
        own = next(filter(self._is_free, _numbered(stem)))
        self._folders.add(own.lower())
        if archive.is_installed and not archive.is_wheel:
            self._roots += [_inside(own, root) for root in archive.snapshot.project.import_roots]
        for path in archive.snapshot.files:
            installed = archive.installed_path(path)
            place = f"{self.folder}/{installed}"
            if not (installed and archive.is_wheel and self._is_free(place)):
                place = next(filter(self._is_free, (f"{f}/{path}" for f in _numbered(own))))
            self._add(place, Member(archive, path))
            if installed:
                self.installed[installed].append(place)

    def _is_free(self, path: str) -> bool:
        """Case is ignored, as some file systems do."""
        name = path.lower()
        is_used = name in self._taken or name in self._folders
        return not is_used and self._taken.isdisjoint(_parents(name))

    def _add(self, path: str, member: Member) -> None:
        source = member.archive.snapshot if member.archive else self.submission
        self.members[path], self.paths[member] = member, path
        self._files[path] = replace(source.files[member.path], path=path)
        self._taken.add(path.lower())
        self._folders.update(_parents(path.lower()))
        try:
            (self._root / path).parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(source.root / member.path, self._root / path)
        except OSError as error:
            raise EnvauditError(
                f"The dependencies could not be unpacked: {error.strerror}.",
                "Set TMPDIR to a writable folder with enough space.",
            ) from error


def module_name(path: str) -> str | None:
    """The dotted name that imports a file of site-packages, if it is source or machine code."""
    found = _MODULE.fullmatch(path)
    return found[1].replace("/", ".").removesuffix(".__init__") if found else None


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def _inside(folder: str, path: str) -> str:
    return posixpath.join(folder, path).rstrip("/")
