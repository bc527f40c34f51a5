"""Joining bandit's issues to envaudit's findings, so that one problem is reported once."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.vocabulary import Action, Phase
from envaudit.static.second_opinion.model import Issue, Opinion, chosen_tests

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
        for issue in opinion.issues:
            nearby = [
                (_distance(findings[index], issue), index)
                for index in positions.nearest(path, issue)
                if _same_problem(findings[index], issue)
            ]
            if nearby:
                _, index = min(nearby)
                findings[index] = _with_agreement(findings[index], issue)
            elif rule_id := _rule_alone(issue):
                findings.append(_finding(rule_id, path, issue, phase_at(path, issue.line)))
                positions.add(len(findings) - 1, findings[-1])
    return Observations(findings=tuple(findings), gaps=tuple(gaps))


class _Positions:
    """Findings by line and column, under each trait by which `_same_problem` can match them.

    One line can hold thousands, so an issue is compared only with the nearest of each trait.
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

    def nearest(self, path: str, issue: Issue) -> Iterator[int]:
        if issue.failed:
            return
        traits = ["any", ("api", issue.callee), "weakness", ("weakness", issue.callee)]
        for trait in (*traits, chosen_tests()[issue.test].capability, Action.REJECT):
            for line in range(issue.line, issue.end_line + 1):
                row = self._columns.get((path, line, trait), [])
                after = bisect_left(row, (issue.column, 0))
                for column, _ in row[max(after - 1, 0) : after + 1]:
                    yield row[bisect_left(row, (column, 0))][1]


def _same_problem(finding: Finding, issue: Issue) -> bool:
    if issue.failed or finding.rule == "bandit-test-failed":
        return False
    same_call = finding.api == issue.callee or _distance(finding, issue) == (0, 0)
    if finding.rule == "bandit-weakness":
        return same_call and _rule_alone(issue) == finding.rule
    if finding.rule == "bandit-capability":
        return _distance(finding, issue) == (0, 0)
    same_capability = finding.capability is chosen_tests()[issue.test].capability
    return same_call or same_capability or finding.action is Action.REJECT


def _distance(finding: Finding, issue: Issue) -> tuple[int, int]:
    return abs((finding.line or 0) - issue.line), abs((finding.column or 0) - issue.column)


def _with_agreement(finding: Finding, issue: Issue) -> Finding:
    evidence = f"bandit reports this too ({issue.test}).{_explanation(issue)}"
    if evidence in finding.evidence:
        return finding
    return replace(finding, evidence=(*finding.evidence, evidence))


def _explanation(issue: Issue) -> str:
    """bandit's words on a capability assume a trusted author, as in "seems safe"."""
    return f" {issue.text}" if chosen_tests()[issue.test].alone == "bandit-weakness" else ""


def _rule_alone(issue: Issue) -> str | None:
    """The rule for an issue that no finding of envaudit's covers, if it is worth one."""
    if issue.failed:
        return "bandit-test-failed"
    return None if issue.shadowed else chosen_tests()[issue.test].alone


def _finding(rule_id: str, path: str, issue: Issue, phase: Phase) -> Finding:
    if issue.failed:
        message, details = f"bandit's {issue.test} test failed here: {issue.text}", {}
    else:
        message = f"bandit reports this call of `{issue.callee}` ({issue.test})."
        message += _explanation(issue)
        details = {"capability": chosen_tests()[issue.test].capability}
    return rule(rule_id).finding(
        message,
        identity=(path, issue.test, issue.callee, issue.code_sha256, phase),
        path=path,
        line=issue.line,
        end_line=issue.end_line,
        column=issue.column,
        api=issue.callee or None,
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
