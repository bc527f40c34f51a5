"""Joining bandit's remarks to envaudit's findings, so that one problem is reported once."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.vocabulary import Action, Phase
from envaudit.static.second_opinion.choice import chosen_tests
from envaudit.static.second_opinion.opinion import Opinion, Remark

PhaseAt = Callable[[str, int], Phase]
"""When the code at a path and line runs."""


def merge(own: Iterable[Finding], opinions: Iterable[Opinion], phase_at: PhaseAt) -> Observations:
    """`own` with bandit's agreement as evidence, then what only bandit saw, and its failures."""
    findings = list(own)
    by_place: dict[tuple[str | None, int | None], list[int]] = defaultdict(list)
    for index, finding in enumerate(findings):
        by_place[finding.path, finding.line].append(index)

    gaps = []
    for opinion in opinions:
        path = opinion.path
        if opinion.failure:
            gaps.append(_gap(opinion))
        for remark in opinion.remarks:
            nearby = [
                index
                for line in range(remark.line, remark.end_line + 1)
                for index in by_place.get((path, line), ())
                if _same_problem(findings[index], remark)
            ]
            if nearby:
                index = min(nearby, key=lambda index: _distance(findings[index], remark))
                findings[index] = _backed(findings[index], remark)
            elif rule_id := _rule_alone(remark):
                by_place[path, remark.line].append(len(findings))
                findings.append(_finding(rule_id, path, remark, phase_at(path, remark.line)))
    return Observations(findings=tuple(findings), gaps=tuple(gaps))


def _same_problem(finding: Finding, remark: Remark) -> bool:
    if remark.failed or finding.rule == "bandit-test-failed":
        return False
    same_call = finding.api == remark.callee or _distance(finding, remark) == (0, 0)
    if finding.rule == "bandit-weakness":
        return same_call and _rule_alone(remark) == finding.rule
    if finding.rule == "bandit-capability":
        return _distance(finding, remark) == (0, 0)
    same_capability = finding.capability is chosen_tests()[remark.test].capability
    return same_call or same_capability or finding.action is Action.REJECT


def _distance(finding: Finding, remark: Remark) -> tuple[int, int]:
    return abs((finding.line or 0) - remark.line), abs((finding.column or 0) - remark.column)


def _backed(finding: Finding, remark: Remark) -> Finding:
    evidence = f"bandit reports this too ({remark.test}).{_explanation(remark)}"
    if evidence in finding.evidence:
        return finding
    return replace(finding, evidence=(*finding.evidence, evidence))


def _explanation(remark: Remark) -> str:
    """bandit's words on a capability assume a trusted author, as in "seems safe"."""
    return f" {remark.text}" if chosen_tests()[remark.test].alone == "bandit-weakness" else ""


def _rule_alone(remark: Remark) -> str | None:
    if remark.failed:
        return "bandit-test-failed"
    return None if remark.shadowed else chosen_tests()[remark.test].alone


def _finding(rule_id: str, path: str, remark: Remark, phase: Phase) -> Finding:
    if remark.failed:
        message, details = f"bandit's {remark.test} test failed here: {remark.text}", {}
    else:
        message = f"bandit reports this call of `{remark.callee}` ({remark.test})."
        message += _explanation(remark)
        details = {"capability": chosen_tests()[remark.test].capability}
    return rule(rule_id).finding(
        message,
        identity=(path, remark.test, remark.callee, remark.code_sha256, phase),
        path=path,
        line=remark.line,
        end_line=remark.end_line,
        column=remark.column,
        api=remark.callee or None,
        phase=phase,
        **details,
    )


def _gap(opinion: Opinion) -> Gap:
    return Gap(
        path=opinion.path,
        kind="no-second-opinion",
        reason=f"bandit could not examine this file ({opinion.failure}).",
        remedy="Read the file. If every such file fails, reinstall envaudit.",
    )
