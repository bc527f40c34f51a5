"""Locking requirements, and installing a lock into the cache without running any of it."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envaudit import __version__
from envaudit.dependencies.build_system import BuildError
from envaudit.dependencies.cache import DAY, PackageCache, link_tree
from envaudit.dependencies.requirements import Wanted
from envaudit.dependencies.target import target_version, thread_pool
from envaudit.index.errors import IndexFault, UnconfirmedAbsence, UnknownProject, UnusableFile
from envaudit.index.setting import index_identity, index_is_local, is_offline
from envaudit.knowledge.dependencies import known_libraries
from envaudit.knowledge.trial import runtime
from envaudit.model.dependencies import DependencyRequest, Distribution, DistributionFiles, Lock
from envaudit.model.finding import Finding
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.system.cache import cache_folder
from envaudit.system.temporary import temporary_folder
from envaudit.system.timing import timed

if TYPE_CHECKING:  # The index client is slow to import, and a repeat run does not need it.
    from envaudit.dependencies.source_builds import SourceBuilder
    from envaudit.index.client import Index, IndexFile

log = logging.getLogger(__name__)

DEEPEST_BUILD = 3  # A build tool may itself have to be built.
PARALLEL_INSTALLS = 4


@dataclass(frozen=True)
class Packages:
    folder: Path
    lock: Lock
    """What the folder holds."""


@dataclass(kw_only=True)
class Installer:
    """What a package is to blame for ends up in `Lock.missing`. All else is an `EnvauditError`."""

    folder: Path
    limits: TrialLimits
    progress: Progress
    request: DependencyRequest = field(default_factory=DependencyRequest)
    known: frozenset[str] = field(default_factory=known_libraries)
    builds: bool = True
    """Whether source distributions are built in the sandbox, or only read."""
    reuses_locks: bool = True
    findings: list[Finding] = field(default_factory=list)
    """What dependencies did while they were built."""
    _depth: int = 0

    def lock(self, wanted: Wanted) -> Lock:
        if not (wanted.requirements or wanted.others or self.request.locked):
            return Lock()
        request = DependencyRequest(as_of=self.request.as_of or _excluded_after())
        if not wanted.for_build:
            request = replace(request, locked=self.request.locked)
        constraints = [
            c for c in runtime().constraints if c.when_factory in (None, *wanted.factories)
        ]
        machine = (__version__, target_version(), index_identity(), self.builds)
        key = (wanted, constraints, request.as_of, sorted(self.known), machine)
        if not request.locked and (lock := self._cache.load(Lock, key, self.lock_seconds())):
            log.debug("Cache hit: the lock of %s", wanted.requirements)
            return lock
        from envaudit.dependencies.locking import Locker

        self.progress("Choosing versions of the dependencies")
        read_source = self._builder.metadata_of if self.builds else None
        with timed(log, "Resolving %s", wanted.requirements):
            lock = Locker(self._index, request, self.known, read_source).lock(wanted, constraints)
        # A cached lock would skip the builds that failed, and so lose what they did.
        if not (request.locked or lock.missing or self.findings):
            with _cache_faults():
                self._cache.save(key, lock)
        return lock

    def install(self, lock: Lock) -> Packages:
        """One folder that holds exactly these files' packages, as links to their own folders."""

        def assemble(target: Path) -> None:
            self.progress(f"Installing {len(lock.distributions)} packages")
            for distribution in lock.distributions:
                if distribution.is_source:  # One at a time: each build may use the memory limit.
                    self._unpacked(distribution)
            pool = thread_pool(PARALLEL_INSTALLS)
            try:
                for package in pool.map(self._unpacked, lock.distributions):
                    link_tree(package, target)
            finally:
                pool.shutdown(cancel_futures=True)

        try:
            with _cache_faults():
                hashes = [distribution.sha256 for distribution in lock.distributions]
                return Packages(self._cache.folder("sets", hashes, assemble), lock)
        except _NotInstalled as error:
            rest = tuple(d for d in lock.distributions if d.name != error.name)
            missing = (*lock.missing, f"The dependency {error.name} was not installed: {error}")
            return self.install(replace(lock, distributions=rest, missing=missing))

    def build_tools(self, requirements: tuple[str, ...]) -> Path:
        self._depth += 1
        try:
            allowed = requirements if self._depth <= DEEPEST_BUILD else ()
            return self.install(self.lock(Wanted(requirements=allowed, for_build=True))).folder
        finally:
            self._depth -= 1

    def files_of(self, distribution: Distribution) -> DistributionFiles:
        from envaudit.dependencies.releases import LARGEST_FILE, index_file

        file = index_file(distribution)
        archive = self._index.fetch(file, LARGEST_FILE)
        if distribution.is_source and self.builds and distribution.needed_for is None:
            return DistributionFiles(archive, self._builder.wheel_of(file))
        return DistributionFiles(archive)

    def files_on_index(self, name: str) -> "list[IndexFile] | None":
        """None if the index cannot tell. No verdict rests on the answer."""
        try:
            return self._index.files(name)
        except (UnknownProject, UnconfirmedAbsence):
            return []
        except IndexFault:
            return None

    def _unpacked(self, distribution: Distribution) -> Path:
        def fill(target: Path) -> None:
            from envaudit.dependencies.uv import unpack

            files = self.files_of(distribution)
            unpack(files.built_wheel or files.archive, target)

        try:
            return self._cache.folder("packages", distribution.sha256, fill)
        except UnusableFile as error:
            raise _NotInstalled(distribution, error) from error

    def lock_seconds(self) -> float:
        if is_offline():
            return float("inf")
        # An index on this machine costs next to nothing to ask again.
        return DAY if self.reuses_locks and not index_is_local() else 0

    @cached_property
    def _cache(self) -> PackageCache:
        return PackageCache(self.folder)

    @cached_property
    def _index(self) -> "Index":
        from envaudit.index.client import Index

        return Index(cache_folder("index") or self.folder / "index")

    @cached_property
    def _builder(self) -> "SourceBuilder":
        from envaudit.dependencies.source_builds import SourceBuilder

        return SourceBuilder(
            self._index, self._cache, self.limits, self.build_tools, self.findings, self.progress
        )


@contextmanager
def dependency_cache() -> Iterator[Path]:
    """The `folder` of an `Installer`. Without a writable cache, it lasts for this run alone."""
    with ExitStack() as stack:
        yield cache_folder("dependencies") or stack.enter_context(temporary_folder("dependencies"))


class _NotInstalled(Exception):
    def __init__(self, distribution: Distribution, cause: UnusableFile) -> None:
        did_not_build = f"{distribution.filename} did not build ({cause.message})."
        super().__init__(did_not_build if isinstance(cause, BuildError) else cause.message)
        self.name = distribution.name


@contextmanager
def _cache_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IndexFault(
            f"The cache of dependencies cannot be used: {error}.",
            "Free some space, delete the cache, or name another folder in ENVAUDIT_CACHE_DIR.",
        ) from error


def _excluded_after() -> date | None:
    """uv's own setting is the default of `--as-of`."""
    text = os.environ.get("UV_EXCLUDE_NEWER", "")
    try:
        return date.fromisoformat(text[:10]) if text else None
    except ValueError as error:
        raise IndexFault("UV_EXCLUDE_NEWER is not a date.", "Write it as YYYY-MM-DD.") from error
