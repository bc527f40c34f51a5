"""The static scan: source, pickles and packaging. It reads the snapshot and runs none of it."""

from collections.abc import Set

from envaudit.model.finding import Finding, Observations
from envaudit.model.inventory import Inventory
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.static.package import contained_paths, paths_named_by_data, scan_package
from envaudit.static.pickles import scan_pickles
from envaudit.static.source import analyse_source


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
        self._snapshot = snapshot
        self._source = analyse_source(snapshot, jobs=jobs, use_cache=use_cache, progress=progress)
        self._pickles = scan_pickles(snapshot, self._source, limits, progress, use_cache=use_cache)
        self._named = self._pickles.loaded_paths | paths_named_by_data(snapshot, self._source)
        self.inventory = Inventory(
            environments=self._source.environments,
            pickles=self._pickles.files,
            imports=self._source.external_imports,
            checkout_names=self._source.checkout_names,
            contained=contained_paths(snapshot, self._source, self._named),
        )

    def flagged_calls(self) -> tuple[Finding, ...]:
        return self._source.observations(self._named).findings

    def loadable(self, also_loaded: Set[str] = frozenset()) -> list[str]:
        """The files that something can load."""
        loaded, files = also_loaded | self._named, self._snapshot.files
        return [path for path in files if self._source.phase_of(path, loaded) is not Phase.UNUSED]

    def observations(self, also_loaded: Set[str] = frozenset()) -> Observations:
        """The findings and gaps, given further paths that are known to be loadable."""
        loaded = also_loaded | self._named
        package = scan_package(self._snapshot, self._source, loaded)
        # The source comes last, since the questions of the other scans can leave gaps in it.
        source = self._source.observations(loaded)
        return Observations.merge([source, self._pickles.observations, package])
