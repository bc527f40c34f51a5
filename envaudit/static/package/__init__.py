"""Examines all that can act without being Python source or a pickle.

Each module has a `check`, which takes the `Submission` and yields findings, gaps and what is
external.
"""

import logging
from collections import Counter
from collections.abc import Set
from types import ModuleType

from envaudit.model.external import External
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.snapshot import FileKind, Snapshot
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.index import SourceIndex
from envaudit.static.package import (
    compiled,
    dependencies,
    installation,
    shadowing,
    specs,
)
from envaudit.static.package.container_files import TASK, has_container_files
from envaudit.static.package.submission import Submission
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

_TOO_MANY = "This file has more than {limit} findings of one rule, and the rest are not shown."
_ALIKE = Cap(200, Effect.GAP, _TOO_MANY, kind="too-many-findings", remedy="Read the file.")
_MODULES = (installation, dependencies, shadowing, compiled, specs)


def scan_package(snapshot: Snapshot, source: SourceIndex, also_loaded: Set[str]) -> Observations:
    submission = Submission(snapshot, source, also_loaded)
    findings: list[Finding] = []
    gaps: list[Gap] = []
    external: list[External] = []
    counts: Counter[tuple[str, str | None]] = Counter()
    with timed(log, "The package scan"), recording() as recorder:
        for item in (item for module in _modules(submission) for item in module.check(submission)):
            if isinstance(item, Gap):
                gaps.append(item)
                continue
            if isinstance(item, External):
                external.append(item)
                continue
            counts[item.rule, item.path] += 1
            if not _ALIKE.exceeded(counts[item.rule, item.path], item.path):
                findings.append(item)
    gaps += recorder.gaps
    return Observations(findings=tuple(findings), gaps=tuple(gaps), external=tuple(external))


def _modules(submission: Submission) -> tuple[ModuleType, ...]:
    if not (submission.snapshot.of_kind(FileKind.SCRIPT) or has_container_files(submission)):
        return _MODULES
    # These are slow to import, and most submissions have nothing for them.
    from envaudit.static.package import commands, containers

    return (*_MODULES, commands, containers)


def contained_paths(snapshot: Snapshot, source: SourceIndex, loaded: Set[str]) -> frozenset[str]:
    """The Python files that run only inside a task's container."""
    submission = Submission(snapshot, source, loaded)
    if not any(submission.named(TASK)):
        return frozenset()
    from envaudit.static.package.tasks import Tasks

    return Tasks(submission).contained_python()


def paths_named_by_data(snapshot: Snapshot, source: SourceIndex) -> frozenset[str]:
    """The modules that environment specs among the data files would have a framework import."""
    with recording():  # `scan_package` searches the same files, and reports the gaps.
        return specs.named_paths(Submission(snapshot, source, frozenset()))
