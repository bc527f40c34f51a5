"""Examines all that can act without being Python source or a pickle.

Each module has a `check`, which takes the `Submission` and yields findings and gaps.
"""

import logging
from collections import Counter
from collections.abc import Set

from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.snapshot import Snapshot
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.index import SourceIndex
from envaudit.static.package import (
    compiled,
    containers,
    dependencies,
    installation,
    scripts,
    shadowing,
    specs,
)
from envaudit.static.package.submission import Submission
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

_TOO_MANY = "This file has more than {limit} findings of one rule, and the rest are not shown."
_ALIKE = Cap(200, Effect.GAP, _TOO_MANY, kind="too-many-findings", remedy="Read the file.")
_MODULES = (installation, dependencies, shadowing, compiled, scripts, specs, containers)


def scan_package(snapshot: Snapshot, source: SourceIndex, also_loaded: Set[str]) -> Observations:
    submission = Submission(snapshot, source, also_loaded)
    findings: list[Finding] = []
    gaps: list[Gap] = []
    counts: Counter[tuple[str, str | None]] = Counter()
    with timed(log, "The package scan"), recording() as recorder:
        for item in (item for module in _MODULES for item in module.check(submission)):
            if isinstance(item, Gap):
                gaps.append(item)
                continue
            counts[item.rule, item.path] += 1
            if not _ALIKE.exceeded(counts[item.rule, item.path], item.path):
                findings.append(item)
    return Observations(findings=tuple(findings), gaps=(*gaps, *recorder.gaps))


def paths_named_by_data(snapshot: Snapshot, source: SourceIndex) -> frozenset[str]:
    """The modules that environment specs among the data files would have a framework import."""
    with recording():  # `scan_package` searches the same files, and reports the gaps.
        return specs.named_paths(Submission(snapshot, source, frozenset()))
