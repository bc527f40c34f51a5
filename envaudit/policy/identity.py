"""Giving each finding and gap a fingerprint of its own, so that one waiver accepts one thing."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from envaudit.model.finding import Finding, Gap, Location, fingerprint
from envaudit.model.snapshot import Snapshot, SubjectKind
from envaudit.model.trial import TrialOutcome

_COPIES_SHOWN = 5


def distinguish_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Number the findings that share a fingerprint, so that a copy of waived code is open."""
    groups: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=_position):
        groups[finding.fingerprint].append(finding)
    return [
        _numbered(group, position) for group in groups.values() for position in range(len(group))
    ]


def identify_gaps(
    gaps: Iterable[Gap], snapshot: Snapshot, waiver_file: Path | None, trial: TrialOutcome | None
) -> list[Gap]:
    """Tie each gap to its file's bytes, or else to the whole submission's.

    A gap that the examination of a dependency left is tied to that package's bytes already.
    """
    seen: Counter[str] = Counter()
    whole = _submission_digest(snapshot, waiver_file)
    of_trial = {gap.kind for gap in trial.observations.gaps} if trial else set()
    identified = []
    for gap in sorted(dict.fromkeys(gaps), key=lambda g: (g.path or "", g.line or 0, g.reason)):
        # Any file can change what would have happened in the part of a trial that did not run.
        in_one_file = not gap.environments and gap.kind not in of_trial
        file = snapshot.files.get(gap.path or "") if in_one_file and not gap.package else None
        content = file.sha256 if file else f"{whole}/{gap.path or ''}"
        # The reason stays out, because it may quote a time or an address that differs by run.
        mark = fingerprint("gap", gap.kind, content, str(gap.line), *sorted(gap.environments))
        if gap.package and gap.fingerprint:
            mark = gap.fingerprint
        seen[mark] += 1
        identified.append(replace(gap, fingerprint=_copy(mark, seen[mark]), waiver=None))
    return identified


def _submission_digest(snapshot: Snapshot, waiver_file: Path | None) -> str:
    """A waiver file inside the submission is left out, or writing a waiver would void it."""
    subject = snapshot.subject
    if waiver_file is None or subject.kind != SubjectKind.FOLDER:
        return subject.sha256
    # Not resolved: the submitter could make the waiver file a link to the code.
    folder, file = Path(os.path.abspath(subject.target)), Path(os.path.abspath(waiver_file))
    if not file.is_relative_to(folder):
        return subject.sha256
    own = file.relative_to(folder).as_posix()
    return fingerprint(
        *(f"{f.sha256} {f.executable} {f.path}" for f in snapshot.files.values() if f.path != own)
    )


def _position(finding: Finding) -> tuple[bool, str, int, int, int]:
    # Unused copies come last, so that adding one leaves the waivers of loadable ones in place.
    place = (finding.line or 0, finding.column or 0, finding.offset or 0)
    return (finding.phase == "unused", finding.path or "", *place)


def _numbered(group: list[Finding], position: int) -> Finding:
    finding = group[position]
    if len(group) == 1:
        return finding
    # The open copy need not be the one that was added, so the reviewer is shown the others.
    others = [other for other in group[: _COPIES_SHOWN + 1] if other is not finding]
    copies = tuple(
        Location(path=other.path, line=other.line, label="the same code", package=other.package)
        for other in others[:_COPIES_SHOWN]
        if position and other.path and (other.path, other.line) != (finding.path, finding.line)
    )
    mark = _copy(finding.fingerprint, position + 1)
    return replace(finding, fingerprint=mark, related=finding.related + copies)


def _copy(mark: str, number: int) -> str:
    return mark if number == 1 else fingerprint(mark, str(number))
