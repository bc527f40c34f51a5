"""The releases that this Python can install, and what each of them requires."""

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags, sys_tags
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envaudit.dependencies.requirements import index_requirement, spelled
from envaudit.dependencies.target import other_interpreter, target_version, thread_pool
from envaudit.index.client import Index, IndexFile, uploaded_by
from envaudit.index.errors import UnconfirmedAbsence, UnknownProject, UnusableFile
from envaudit.intake import open_snapshot
from envaudit.model.dependencies import Distribution
from envaudit.model.errors import TargetError
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.record import Record
from envaudit.model.snapshot import Snapshot

T = TypeVar("T")

PARALLEL_REQUESTS = 8
LARGEST_FILE = 4096 * MIB


class Metadata(Record, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    """As in `Requires-Dist`, so those of an extra carry a marker."""
    requires_python: str | None = None
    build_requirements: tuple[str, ...] = ()
    conditional: tuple[str, ...] = ()
    """Those that its `setup.py` asks for only in some cases."""

    @classmethod
    def declared_in(cls, source: Path) -> "Metadata":
        """What a source distribution says without being built."""
        with open_source(source) as snapshot:
            project = snapshot.project
        parsed = [(r, item) for item in project.requirements if (r := index_requirement(item.text))]
        return cls(
            requirements=tuple(_for_extra(r, i.extra) for r, i in parsed if not i.conditional),
            conditional=tuple(_for_extra(r, i.extra) for r, i in parsed if i.conditional),
            requires_python=project.requires_python,
            build_requirements=tuple(item.text for item in project.build_requirements),
        )

    @classmethod
    def parse(cls, content: bytes) -> "Metadata":
        fields, undecoded = parse_email(content)
        return cls(
            requirements=tuple(fields.get("requires_dist") or undecoded.get("requires-dist", ())),
            requires_python=fields.get("requires_python"),
        )


@dataclass(frozen=True, eq=False)
class Release:
    version: Version
    file: IndexFile
    """The one of its files that an installer would take."""
    lacks_our_wheel: bool = False
    """It has no wheel for this Python, and this or a later release shows that it is compiled."""

    @property
    def is_source(self) -> bool:
        return self.file.kind == "sdist"


class Releases:
    """Asks the index once for each thing, and ahead of need where it is told what comes next."""

    def __init__(
        self,
        index: Index,
        known: frozenset[str],
        as_of: Callable[[str], date | None],
        read_source: Callable[[IndexFile], Metadata] | None = None,
        only: Mapping[str, IndexFile] | None = None,
        prefer_as_of: date | None = None,
    ) -> None:
        """`read_source` builds a source distribution. With `only`, no other files exist."""
        self._index, self._known, self._read_source = index, known, read_source
        self._as_of, self._only, self._prefer_as_of = as_of, only, prefer_as_of
        self._pool = thread_pool(PARALLEL_REQUESTS)
        self._answers: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def installable(self, name: str) -> list[Release]:
        """The newest first, unless those of an earlier day are preferred."""
        day = self._prefer_as_of
        return self._once(
            ("installable", name), lambda: _nearest_first(_installable(self._files(name)), day)
        )

    def for_any_platform(self, name: str) -> list[Release]:
        """The newest first. A wheel stands for its release, if there is one."""
        files = sorted(self._files(name), key=lambda file: (not file.yanked, file.kind == "wheel"))
        by_version = {Version(file.version): file for file in files}
        return [Release(*release) for release in sorted(by_version.items(), reverse=True)]

    def why_none(self, name: str) -> str:
        """Why `installable` is empty."""
        files = self._files(name)
        if self._only is not None:
            return "it is not in the lock"
        if not files:
            day = self._as_of(name)
            return f"the index had no release of it on {day}" if day else "it is not on the index"
        if not runs_here(files[-1].requires_python):
            return f"it needs Python {files[-1].requires_python}"
        return "it has no release for this Python"

    def metadata(self, release: Release) -> Metadata:
        """Raises `UnusableFile`, which for a failed build is a `BuildError`."""
        file = release.file

        def read() -> Metadata:
            if not release.is_source:
                return Metadata.parse(self._index.metadata(file))
            if self._read_source:
                return self._read_source(file)
            return Metadata.declared_in(self._index.fetch(file, LARGEST_FILE))

        return self._once(("metadata", file.filename), read)

    def prefetch(self, name: str, specifier: SpecifierSet) -> None:
        """Fetch in the background what the resolver will most likely ask for."""

        def fetch() -> None:
            best = next(iter(matching(self.installable(name), specifier)), None)
            if best and not best.is_source:
                self.metadata(best)

        with suppress(RuntimeError):  # The pool has been closed.
            self._pool.submit(fetch)

    def _files(self, name: str) -> list[IndexFile]:
        if self._only is not None:
            return [self._only[name]] if name in self._only else []
        try:
            return uploaded_by(self._index.files(name), self._as_of(name))
        except UnknownProject:
            return []
        except UnconfirmedAbsence:
            if name in self._known:  # An index without numpy is more likely a wrong URL.
                raise
            return []

    def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, or its error, from whichever thread asked first."""
        mine: Future[T] = Future()
        with self._lock:
            answer: Future[T] = self._answers.setdefault(key, mine)
        if answer is mine:
            try:
                answer.set_result(work())
            except BaseException as error:
                answer.set_exception(error)
        return answer.result()


def index_file(distribution: Distribution) -> IndexFile:
    return IndexFile(
        project=distribution.name,
        version=distribution.version,
        filename=distribution.filename,
        kind="sdist" if distribution.is_source else "wheel",
        url=distribution.url,
        hashes={"sha256": distribution.sha256},
    )


@contextmanager
def open_source(archive: Path) -> Iterator[Snapshot]:
    """A source distribution is as untrusted as a submission, and is unpacked as one."""
    with ExitStack() as stack:
        try:
            snapshot = stack.enter_context(
                open_snapshot(str(archive), InputLimits(), everything=True)
            )
        except TargetError as error:
            if isinstance(error.__cause__, OSError):  # The machine's fault, such as a full disk.
                raise
            raise UnusableFile(error.message) from error
        yield snapshot


def matching(releases: Iterable[Release], specifier: SpecifierSet) -> list[Release]:
    """A pre-release counts if it is asked for or nothing else fits, and a yanked one if pinned."""
    fitting = list(specifier.filter(releases, key=lambda release: release.version))
    current = [release for release in fitting if not release.file.yanked]
    return current or (fitting if is_pinned(specifier) else [])


def is_pinned(specifier: SpecifierSet) -> bool:
    return any(item.operator in ("==", "===") and "*" not in item.version for item in specifier)


def runs_here(requires_python: str | None) -> bool:
    try:
        return SpecifierSet(requires_python or "").contains(target_version(), True)
    except InvalidSpecifier:  # Installers ignore it too.
        return True


def _for_extra(requirement: Requirement, extra: str | None) -> str:
    markers = [f"({requirement.marker})"] if requirement.marker else []
    markers += [f"extra == {re.sub(r'[^A-Za-z0-9._-]', '-', extra)!r}"] if extra else []
    return f"{spelled(requirement)}; {' and '.join(markers)}" if markers else spelled(requirement)


def _installable(files: Iterable[IndexFile]) -> list[Release]:
    """As pip chooses: by version, then the wheel that fits best, then the source distribution."""
    ranked: dict[Version, list[tuple[tuple[bool, int, BuildTag], IndexFile]]] = {}
    compiled = set()
    for file in files:
        version = Version(file.version)
        if file.kind == "wheel" and not file.filename.endswith("-any.whl"):
            compiled.add(version)
        if (fit := _fit(file)) and runs_here(file.requires_python):
            ranked.setdefault(version, []).append(((not file.yanked, *fit), file))
    releases, newest_compiled = [], max(compiled, default=None)
    for version in sorted(ranked, reverse=True):
        file = max(ranked[version], key=lambda choice: choice[0])[1]
        is_compiled = newest_compiled is not None and version <= newest_compiled
        releases.append(Release(version, file, file.kind == "sdist" and is_compiled))
    return sorted(releases, key=lambda release: release.file.priority)


def _nearest_first(releases: list[Release], day: date | None) -> list[Release]:
    """Those up to that day, then later ones from the oldest: it may predate this Python."""
    if day is None:
        return releases
    later = [r for r in releases if r.file.uploaded and r.file.uploaded.date() > day]
    ordered = [release for release in releases if release not in later] + later[::-1]
    return sorted(ordered, key=lambda release: (release.file.priority, release.lacks_our_wheel))


def _fit(file: IndexFile) -> tuple[int, BuildTag] | None:
    """Greater is better. None if it cannot be installed here."""
    ranks = _tag_ranks(other.minor if (other := other_interpreter()) else None)
    if file.kind == "sdist":
        return -len(ranks), ()
    try:
        _, _, build, tags = parse_wheel_filename(file.filename)
    except InvalidWheelFilename:
        return None
    rank = min((ranks[tag] for tag in tags if tag in ranks), default=None)
    return None if rank is None else (-rank, build)


@cache
def _tag_ranks(other_python: str | None) -> dict[Tag, int]:
    tags: Iterable[Tag] = sys_tags()
    if other_python:
        version, name = tuple(map(int, other_python.split("."))), other_python.replace(".", "")
        tags = [*cpython_tags(version, [f"cp{name}"]), *compatible_tags(version, f"cp{name}")]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(tags))}
