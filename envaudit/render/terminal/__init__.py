"""The report for a terminal."""

from collections.abc import Sequence

from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.render.display import Display
from envaudit.render.outline.findings import Fact, FindingGroup, change_marks, rule_of
from envaudit.render.terminal import findings, overview
from envaudit.render.terminal.page import Page

_SECTIONS = (
    overview.write_header,
    overview.write_changes,
    overview.write_capabilities,
    findings.write_open_findings,
    findings.write_gaps,
    findings.write_waivers,
    findings.write_notes,
    overview.write_trial,
    overview.write_ending,
)
_ONE_SCREEN = 22


def document(reports: Sequence[Report], display: Display) -> str:
    page = Page(display)
    for index, report in enumerate(reports):
        if index:
            page.blank()
            page.cut(page.glyph("═", "=") * display.width)
        for write in _SECTIONS:
            write(page, report)
    if len(reports) > 1:
        page.heading("All targets")
    elif page.height > _ONE_SCREEN and display.suggest_commands:
        page.blank()
    else:
        return page.finish()
    for report in reports:
        overview.write_verdict_line(page, report)
    return page.finish()


def render_finding(finding: Finding, report: Report, display: Display) -> str:
    """One finding with all that a reviewer needs in order to decide on it."""
    page = Page(display)
    rule = rule_of(finding, report)
    findings.write_group_title(page, FindingGroup(rule, (finding,)))
    findings.write_finding(page, finding, change_marks(report).get(finding.fingerprint))
    if rule.explanation:
        findings.write_facts(page, [Fact("Risk", (rule.explanation,))])
    return page.finish()


def render_gap(gap: Gap, report: Report, display: Display) -> str:
    page = Page(display)
    findings.write_gap(page, gap)
    return page.finish()
