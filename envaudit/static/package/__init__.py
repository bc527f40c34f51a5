"""The rest of the package: all that can act without being Python source or a pickle."""

from collections import Counter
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

_MAX_ALIKE = 200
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
    findings: list[Finding] = []
    gaps: list[Gap] = []
    counts: Counter[tuple[str, str | None]] = Counter()
    for item in (item for check in _CHECKS for item in check(submission)):
        if isinstance(item, Gap):
            gaps.append(item)
            continue
        counts[item.rule, item.path] += 1
        if counts[item.rule, item.path] <= _MAX_ALIKE:
            findings.append(item)
    for (rule_id, path), count in counts.items():
        if count > _MAX_ALIKE:
            reason = f"This file has {count:,} findings of {rule_id}, and {_MAX_ALIKE} are shown."
            gaps.append(
                Gap(path=path, kind="too-many-findings", reason=reason, remedy="Read the file.")
            )
    return Observations(findings=tuple(findings), gaps=tuple(gaps))


def paths_named_by_data(snapshot: Snapshot, source: SourceIndex) -> frozenset[str]:
    """The modules that environment specs among the data files would have a framework import."""
    return specs.named_paths(Submission(snapshot, source, frozenset()))
