"""The static scan: source, pickles and packaging. It reads the snapshot and runs none of it.

Its answers are cached, so the examiners are imported and run only when one is missing.
"""

import logging
from collections.abc import Callable, Set
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import msgspec

from envaudit.model.finding import Finding, Observations
from envaudit.model.inventory import Inventory, PickleScan
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import SHARED, Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.static.cache import Cache, snapshot_key

if TYPE_CHECKING:
    from envaudit.static.source.analysis import SourceAnalysis

T = TypeVar("T")

log = logging.getLogger(__name__)


class StaticScan:
    def __init__(
        self,
        snapshot: Snapshot,
        limits: InputLimits,
        *,
        jobs: int | None,
        use_cache: bool,
        progress: Progress,
    ) -> None:
        self._snapshot, self._limits = snapshot, limits
        self._jobs, self._use_cache, self._progress = jobs, use_cache, progress
        self._cache, self._key = Cache(enabled=use_cache), f"{snapshot_key(snapshot)} {limits}"
        self._has_unread_files = False
        """A reader of data or scripts left a gap, whose cause may be a crash or a full disk."""
        self.inventory = self._cached("inventory", Inventory, self._inventory)

    def flagged_calls(self) -> tuple[Finding, ...]:
        return self._cached(
            "calls", Observations, lambda: self._source.observations(self._named)
        ).findings

    def loadable(self, also_loaded: Set[str] = frozenset()) -> list[str]:
        """The files that something can load."""
        loaded, files = also_loaded | self._named, self._snapshot.files
        return [path for path in files if self._source.phase_of(path, loaded) is not Phase.UNUSED]

    def of_intake(self, also_loaded: Set[str]) -> Observations:
        """What intake noticed, less the gaps for Git LFS pointers to data that nothing loads."""
        noticed = self._snapshot.observations
        if not any(gap.kind == "lfs-pointer" for gap in noticed.gaps):
            return noticed
        from envaudit.static.package.pointers import without_idle_pointers
        from envaudit.static.package.submission import Submission

        submission = Submission(self._snapshot, self._source, also_loaded | self._named)
        return without_idle_pointers(submission, noticed, self._source.is_named)

    def observations(self, also_loaded: Set[str] = frozenset()) -> Observations:
        """The findings and gaps, given further paths that are known to be loadable."""
        question = f"observations {sorted(also_loaded)!a}"
        return self._cached(question, Observations, lambda: self._observations(also_loaded))

    def _cached(self, question: str, shape: type[T], work_out: Callable[[], T]) -> T:
        key = f"{self._key} {question}"
        if encoded := self._cache.get(key):
            log.debug("The scan's answer is in the cache: %.80s", question)
            return msgspec.msgpack.decode(encoded, type=shape)
        answer = work_out()
        if self._cache.enabled and self._source.is_repeatable and not self._has_unread_files:
            with suppress(UnicodeEncodeError):  # Submitted text can hold half a character.
                self._cache.put(key, msgspec.msgpack.encode(answer))
            self._cache.trim()
        return answer

    @cached_property
    def _source(self) -> "SourceAnalysis":
        from envaudit.static.source.analysis import analyse_source

        return analyse_source(
            self._snapshot, jobs=self._jobs, use_cache=self._use_cache, progress=self._progress
        )

    @cached_property
    def _pickles(self) -> PickleScan:
        return self._cached("pickles", PickleScan, self._scan_pickles)

    @cached_property
    def _named(self) -> frozenset[str]:
        from envaudit.static.package import paths_named_by_data

        shared = {f"{SHARED}/{path}" for path in self._snapshot.subject.shared}
        return (
            self._pickles.loaded_paths | paths_named_by_data(self._snapshot, self._source) | shared
        )

    def _scan_pickles(self) -> PickleScan:
        from envaudit.static.pickles import scan_pickles

        pickles = scan_pickles(self._snapshot, self._source, self._limits, self._progress)
        self._has_unread_files |= bool(pickles.observations.gaps)
        return pickles

    def _inventory(self) -> Inventory:
        from envaudit.static.package import contained_paths

        return Inventory(
            environments=self._source.environments,
            pickles=self._pickles.files,
            imports=self._source.external_imports,
            checkout_names=(*self._source.checkout_names, *self._snapshot.project.checkout_names),
            contained=contained_paths(self._snapshot, self._source, self._named),
        )

    def _observations(self, also_loaded: Set[str]) -> Observations:
        from envaudit.static.package import scan_package

        loaded = also_loaded | self._named
        package = scan_package(self._snapshot, self._source, loaded)
        self._has_unread_files |= bool(package.gaps)
        # The source comes last, since the questions of the other scans can leave gaps in it.
        source = self._source.observations(loaded)
        return Observations.merge([source, self._pickles.observations, package])
