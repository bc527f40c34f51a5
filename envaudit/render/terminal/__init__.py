"""The report for a terminal."""

from collections.abc import Sequence

from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.render.display import Display
from envaudit.render.text import inert, place


def document(reports: Sequence[Report], display: Display) -> str:
    parts = []
    for report in reports:
        verdict = "incomplete" if report.failure else report.verdict
        parts.append(f"{verdict.upper()}  {inert(report.subject.name)}\n")
        parts += [render_finding(finding, report, display) for finding in report.findings]
        parts += [render_gap(gap, report, display) for gap in report.gaps]
    return "".join(parts)


def render_finding(finding: Finding, report: Report, display: Display) -> str:
    where = place(finding.path, finding.line)
    return inert(f"{finding.action} {finding.rule} {where} {finding.message}") + "\n"


def render_gap(gap: Gap, report: Report, display: Display) -> str:
    return inert(f"gap {gap.kind} {place(gap.path, gap.line)} {gap.reason}") + "\n"
