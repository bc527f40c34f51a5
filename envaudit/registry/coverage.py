"""Whether a decision on one report also settles another."""

from collections import Counter

from envaudit.model.report import Report
from envaudit.model.vocabulary import Action


def covers(seen: Report, report: Report) -> bool:
    """Whether a reviewer who read `seen` saw all that is open in `report`.

    The two are of the same bytes, or differ only in their documents.
    """
    same_bytes = seen.subject.sha256 == report.subject.sha256
    return _open_points(report, same_bytes) <= _open_points(seen, same_bytes)


def same_lock(one: Report, other: Report) -> bool:
    def lock(report: Report) -> set[tuple[str | None, ...]]:
        locked = (*report.dependencies, *report.other_dependencies)
        images = {(each.name, each.digest) for each in report.trial.images} if report.trial else ()
        return {*((d.name, d.version, d.sha256, d.needed_for) for d in locked), *images}

    return lock(one) == lock(other)


def _open_points(report: Report, same_bytes: bool) -> Counter[object]:
    findings = (f for f in report.findings if f.action is not Action.NOTE)
    # A trial's gap is fingerprinted with every byte of the submission, the documents' too.
    gaps = (
        (g.kind, g.fingerprint if same_bytes or g.package else (g.path, g.line, g.environments))
        for g in report.gaps
    )
    return Counter([*((f.fingerprint, f.severity) for f in findings), *gaps])
