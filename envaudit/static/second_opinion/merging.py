"""Joining bandit's remarks to envaudit's findings, so that one problem is reported once."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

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
    positions = _Positions()
    for index, finding in enumerate(findings):
        positions.add(index, finding)

    gaps = []
    for opinion in opinions:
        path = opinion.path
        if opinion.failure:
            gaps.append(_gap(opinion))
        for remark in opinion.remarks:
            nearby = [
                (_distance(findings[index], remark), index)
                for index in positions.nearest(path, remark)
                if _same_problem(findings[index], remark)
            ]
            if nearby:
                _, index = min(nearby)
                findings[index] = _backed(findings[index], remark)
            elif rule_id := _rule_alone(remark):
                findings.append(_finding(rule_id, path, remark, phase_at(path, remark.line)))
                positions.add(len(findings) - 1, findings[-1])
    return Observations(findings=tuple(findings), gaps=tuple(gaps))


class _Positions:
    """Findings by line and column, under each trait by which `_same_problem` can match them.

    One line can hold thousands, so a remark is compared only with the nearest of each trait.
    """

    def __init__(self) -> None:
        self._columns: dict[object, list[tuple[int, int]]] = defaultdict(list)

    def add(self, index: int, finding: Finding) -> None:
        traits: list[object]
        if finding.rule == "bandit-weakness":
            traits = ["weakness", ("weakness", finding.api)]
        elif finding.rule == "bandit-capability":
            traits = ["any"]
        elif finding.rule == "bandit-test-failed":
            traits = []
        else:
            traits = ["any", ("api", finding.api), finding.capability, finding.action]
        for trait in traits:
            insort(self._columns[finding.path, finding.line, trait], (finding.column or 0, index))

    def nearest(self, path: str, remark: Remark) -> Iterator[int]:
        if remark.failed:
            return
        traits = ["any", ("api", remark.callee), "weakness", ("weakness", remark.callee)]
        for trait in (*traits, chosen_tests()[remark.test].capability, Action.REJECT):
            for line in range(remark.line, remark.end_line + 1):
                row = self._columns.get((path, line, trait), [])
                after = bisect_left(row, (remark.column, 0))
                for column, _ in row[max(after - 1, 0) : after + 1]:
                    yield row[bisect_left(row, (column, 0))][1]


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
