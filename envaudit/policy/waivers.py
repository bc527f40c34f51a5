"""Applying waivers to findings and gaps."""

from collections.abc import Iterable
from datetime import date

from msgspec.structs import replace

from envaudit.model.decisions import Waiver, WaiverStatus
from envaudit.model.finding import Finding, Gap
from envaudit.model.names import normal_name
from envaudit.model.vocabulary import Action


def can_waive(item: Finding | Gap) -> bool:
    """A `reject` is for the policy to change, and a trial that never started is for `doctor`."""
    return item.kind != "no-trial" if isinstance(item, Gap) else item.action == Action.REVIEW


def is_open(item: Finding | Gap) -> bool:
    """Whether this stands in the way of approval."""
    return item.waiver is None if isinstance(item, Gap) else item.action != Action.NOTE


def apply_waivers(
    findings: Iterable[Finding],
    gaps: Iterable[Gap],
    waivers: Iterable[Waiver],
    *,
    project: str | None,
    today: date,
    tried: bool,
) -> tuple[list[Finding], list[Gap], WaiverStatus]:
    # Of several for one fingerprint, the one that lasts longest counts.
    latest = {
        waiver.fingerprint: waiver
        for waiver in sorted(waivers, key=lambda waiver: waiver.expires)
        if waiver.project is None or normal_name(waiver.project) == normal_name(project or "")
    }
    live = {mark: waiver for mark, waiver in latest.items() if waiver.expires >= today}
    waived_findings = [
        _waive_finding(finding, live.get(finding.fingerprint)) for finding in findings
    ]
    waived_gaps = [
        replace(gap, waiver=live.get(gap.fingerprint)) if can_waive(gap) else gap for gap in gaps
    ]
    used = {finding.waiver for finding in waived_findings} | {gap.waiver for gap in waived_gaps}
    status = WaiverStatus(
        expired=tuple(waiver for mark, waiver in latest.items() if mark not in live),
        unused=tuple(w for w in live.values() if w not in used and (tried or not w.from_trial)),
    )
    return waived_findings, waived_gaps, status


def _waive_finding(finding: Finding, waiver: Waiver | None) -> Finding:
    if waiver is None or finding.action == Action.NOTE:
        return finding
    if not can_waive(finding):
        refusal = "A waiver names this finding, but no waiver lifts a reject."
        return replace(finding, action_reason=f"{finding.action_reason or ''} {refusal}".strip())
    reason = f"Waived by {waiver.reviewer} until {waiver.expires}: {waiver.reason}"
    return replace(finding, action=Action.NOTE, action_reason=reason, waiver=waiver)
