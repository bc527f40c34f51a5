"""`--only-new`: which of a report's open findings and gaps the base commit had too."""

import re
from collections import Counter
from collections.abc import Set

from msgspec.structs import replace

from envaudit.model.finding import Gap
from envaudit.model.report import Report
from envaudit.policy.baseline import compare
from envaudit.policy.verdict import verdict_of
from envaudit.policy.waivers import is_open

# These say that code was not run. The scan has still read it, so it may change meanwhile.
_NOT_RUN = re.compile(r"(build|environment|import|load)-failed|no-environment|dependency-\w+")
_DOCUMENT = re.compile(r".*\.(md|rst)|(.*/)?(README|LICENSE|CHANGELOG|NOTICE)(\.txt)?", re.I)


def mark_preexisting(report: Report, base: Report, changed: Set[str]) -> Report:
    """`changed` are the paths, as in the report, whose bytes differ between the two."""
    before = {item.fingerprint for item in base.items if is_open(item)}
    findings = tuple(
        replace(finding, preexisting=is_open(finding) and finding.fingerprint in before)
        for finding in report.findings
    )
    # The fingerprint of a gap in no one file changes with any byte of the submission.
    same_code = all(map(_DOCUMENT.fullmatch, changed))
    left = Counter(_likeness(gap) for gap in base.gaps if is_open(gap))

    def was_there(gap: Gap) -> bool:
        is_same = _NOT_RUN.fullmatch(gap.kind) or (same_code and gap.path not in changed)
        left[_likeness(gap)] -= 1
        return gap.fingerprint in before or bool(is_same and left[_likeness(gap)] >= 0)

    gaps = tuple(replace(gap, preexisting=is_open(gap) and was_there(gap)) for gap in report.gaps)
    return replace(report, findings=findings, gaps=gaps, changes=compare(base, report))


def exit_code_for_new(report: Report) -> int:
    findings = (finding for finding in report.findings if not finding.preexisting)
    gaps = (gap for gap in report.gaps if not gap.preexisting)
    return replace(report, verdict=verdict_of(findings, gaps)).exit_code


def _likeness(gap: Gap) -> tuple[object, ...]:
    """Less the numbers in its reason, such as times and addresses, which differ by run."""
    reason = re.sub(r"0x[0-9a-f]+|\d+", "", gap.reason)
    return gap.kind, gap.package, gap.path, gap.environments, reason
