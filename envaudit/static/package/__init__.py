"""The rest of the package: all that can act without being Python source or a pickle."""

from collections.abc import Callable, Iterable, Set

from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.snapshot import Snapshot
from envaudit.static.index import SourceIndex
from envaudit.static.package import (
    binaries,
    bytecode,
    containers,
    dependencies,
    entry_points,
    installation,
    scripts,
    shadowing,
    specs,
)
from envaudit.static.package.submission import Submission

_CHECKS: tuple[Callable[[Submission], Iterable[Finding | Gap]], ...] = (
    installation.check,
    dependencies.check,
    entry_points.check,
    shadowing.check,
    binaries.check,
    bytecode.check,
    scripts.check,
    specs.check,
    containers.check,
)


def scan_package(snapshot: Snapshot, source: SourceIndex, also_loaded: Set[str]) -> Observations:
    submission = Submission(snapshot, source, also_loaded)
    seen = [item for check in _CHECKS for item in check(submission)]
    return Observations(
        findings=tuple(item for item in seen if isinstance(item, Finding)),
        gaps=tuple(item for item in seen if isinstance(item, Gap)),
    )


def paths_named_by_data(snapshot: Snapshot, source: SourceIndex) -> frozenset[str]:
    """The modules that environment specs among the data files would have a framework import."""
    return specs.named_paths(Submission(snapshot, source, frozenset()))
