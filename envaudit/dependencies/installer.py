"""From wanted packages to a folder that holds them."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envaudit.dependencies.cache import PackageCache, Resolution
from envaudit.dependencies.requirements import Wanted
from envaudit.dependencies.uv import UvError
from envaudit.knowledge.environments import Constraint
from envaudit.knowledge.trial import runtime
from envaudit.model.errors import EnvauditError, SandboxError
from envaudit.model.finding import Finding
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.system.temporary import temporary_folder
from envaudit.system.timing import timed

if TYPE_CHECKING:
    from envaudit.dependencies.source_builds import SourceBuilder

log = logging.getLogger(__name__)

DEEPEST_BUILD = 3  # A build tool may itself have to be built.


@dataclass(frozen=True)
class Packages:
    folder: Path
    resolution: Resolution


class Installer:
    """Resolves requirements, and installs them into the cache without running any of them."""

    def __init__(self, cache: Path, runsc: Runsc, limits: TrialLimits, progress: Progress) -> None:
        self._cache = PackageCache(cache)
        self._runsc = runsc
        self._limits = limits
        self._progress = progress
        self._depth = 0
        self.findings: list[Finding] = []
        """What dependencies did while they were built."""

    def install(self, wanted: Wanted, factories: Collection[str] = ()) -> Packages:
        """Never fails for a package's fault: `resolution.missing` says what could not be had."""
        constraints = [c for c in runtime().constraints if c.when_factory in (None, *factories)]
        try:
            resolution = self._resolution(wanted, constraints)
            return Packages(self._cache.folder_with(resolution.pins, self._progress), resolution)
        except SandboxError:
            raise
        except (UvError, EnvauditError) as error:
            missing = f"The dependencies could not be installed: {str(error)[:600]}"
            return Packages(
                self._cache.folder_with((), self._progress), Resolution(missing=(missing,))
            )

    def _resolution(self, wanted: Wanted, constraints: list[Constraint]) -> Resolution:
        if not wanted.requirements:
            return Resolution()
        key = (wanted, constraints)
        if recent := self._cache.load_resolution(key):
            log.debug("Cache hit: the resolution of %s", wanted.requirements)
            return recent
        from envaudit.dependencies.resolver import Resolver  # The index client is slow to import.

        self._progress("Choosing versions of the dependencies")
        with temporary_folder("wheels") as links, timed(log, "Resolving %s", wanted):
            resolver = Resolver(self._cache, self._builder.wheel_of, wanted, constraints, links)
            try:
                resolution = resolver.resolve()
            except (UvError, EnvauditError):
                if earlier := self._cache.load_resolution(key, however_old=True):
                    return earlier  # The index may be out of reach.
                raise
        # A cached resolution would skip the builds, and so lose their findings.
        if not resolution.missing and not self.findings:
            self._cache.save_resolution(key, resolution)
        return resolution

    @cached_property
    def _builder(self) -> "SourceBuilder":
        from envaudit.dependencies.source_builds import SourceBuilder

        wheels = self._cache.wheels
        return SourceBuilder(
            self._runsc, self._limits, wheels, self._tools, self.findings, self._progress
        )

    def _tools(self, requirements: tuple[str, ...]) -> Path:
        self._depth += 1
        try:
            wanted = Wanted(requirements=requirements if self._depth <= DEEPEST_BUILD else ())
            return self.install(wanted).folder
        finally:
            self._depth -= 1
