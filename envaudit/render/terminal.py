"""The report for a terminal. Where findings or gaps are many, most are folded."""

from collections.abc import Sequence

from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.model.snapshot import SHARED
from envaudit.model.trial import ResourceUse
from envaudit.render.display import Display
from envaudit.render.outline import causes, changes, trial, verdict
from envaudit.render.outline.code import code_lines, flagged_code
from envaudit.render.outline.commands import next_commands
from envaudit.render.outline.dependencies import dependency_facts
from envaudit.render.outline.external import external_facts
from envaudit.render.outline.findings import (
    Fact,
    FindingGroup,
    change_marks,
    commonest_calls,
    describe_waiver,
    finding_facts,
    gap_facts,
    group_findings,
    group_gaps,
    idle_waivers,
    label,
    most_varied,
    rule_of,
    where,
)
from envaudit.render.terminal_page import COLORS, FAINT, PLACE, Page, Styled
from envaudit.render.text import count, listing

_ONE_SCREEN = 22
_MOST_REPORTS = 10
_MOST_CHANGES = 25
_BAR_WIDTH = 16
_ALL_IN_FULL = 6
"""With more open findings than this, only the first of each group is shown in full."""
_MOST_LISTED = 12
_MOST_GAPS_OF_A_KIND = 5
_MOST_NOTES_LISTED = 4
_LABEL_WIDTH = 10


def document(reports: Sequence[Report], display: Display) -> str:
    page = Page(display)
    in_full = display.verbose or len(reports) <= _MOST_REPORTS
    for index, report in enumerate(reports if in_full else ()):
        if index:
            page.blank()
            page.cut(page.glyph("═", "=") * display.width)
        _write_header(page, report)
        _write_changes(page, report)
        _write_capabilities(page, report)
        _write_open_findings(page, report)
        _write_gaps(page, report)
        _write_waivers(page, report)
        _write_notes(page, report)
        _write_dependencies(page, report)
        _write_trial(page, report)
        _write_ending(page, report)
    if len(reports) > 1:
        page.heading("All targets")
    elif page.height > _ONE_SCREEN and display.suggest_commands:
        page.blank()
    else:
        return page.finish()
    for report in reports:
        _write_verdict_line(page, report)
    if len(reports) > 1:
        _write_summary(page, causes.summarise(reports, display))
    if not in_full:
        page.wrap(("--verbose shows each target's report.", FAINT), lead="")
    return page.finish()


def _write_summary(page: Page, summary: causes.Summary) -> None:
    page.heading("By cause" if summary.causes else "Summary")
    page.wrap(summary.tally)
    for cause in summary.causes:
        page.wrap((cause.label, "bold"), lead=f"{len(cause.targets):>5}  ")
        page.wrap((cause.detail, FAINT), lead=" " * 7)
    _write_folded(page, summary.further_causes)
    if summary.policy_lines:
        page.blank()
        page.wrap(summary.policy_effect)
        for line in summary.policy_lines:
            page.whole(f"    {line}", "bold")
    if summary.command:
        page.blank()
        page.wrap("Review them together, deciding a repeated finding once:")
        page.whole(f"    {summary.command}", "bold")


def render_finding(finding: Finding, report: Report, display: Display) -> str:
    """One finding with all that a reviewer needs in order to decide on it."""
    page = Page(display)
    rule = rule_of(finding, report)
    _write_group_title(page, FindingGroup(rule, (finding,)))
    _write_finding(page, finding, change_marks(report).get(finding.fingerprint))
    if rule.explanation:
        write_facts(page, [Fact("Risk", (rule.explanation,))])
    return page.finish()


def render_gap(gap: Gap, report: Report, display: Display) -> str:
    page = Page(display)
    _write_gap(page, gap)
    return page.finish()


def _badge(page: Page, report: Report) -> Styled:
    word = verdict.standing(report)
    if page.display.color:
        return f" {word.upper()} ", f"bold reverse {COLORS[word]}"
    return word.upper()


def _write_header(page: Page, report: Report) -> None:
    page.wrap(_badge(page, report), "  ", (verdict.name(report), "bold"), lead="")
    page.wrap(verdict.reason(report), " ", verdict.basis(report), lead="")
    if failure := report.failure:
        page.wrap((f"{failure.message} {failure.remedy or ''}", COLORS["incomplete"]), lead="")
    page.wrap((page.glyph(" · ", ", ").join(verdict.identity(report)), FAINT), lead="")
    if left_out := report.subject.left_out:
        most = None if page.display.verbose else 4
        page.wrap((f"Left out: {listing(left_out, most)}", FAINT), lead="")
    if shared := report.subject.shared:
        names = listing(shared, None if page.display.verbose else 4)
        page.wrap((f"From its repository, shown under {SHARED}/: {names}", FAINT), lead="")


def _write_changes(page: Page, report: Report) -> None:
    if report.changes is None:
        return
    page.heading(changes.title(report.changes))
    page.wrap(changes.summary(report.changes))
    listed = changes.listed(report.changes)
    shown = listed if page.display.verbose else listed[:_MOST_CHANGES]
    for change in shown:
        page.wrap(
            (f"{change.subject}  ", FAINT),
            (f"{change.where}  " if change.where else "", PLACE),
            change.summary,
            lead=(f"  {change.kind:<9}", f"bold {COLORS[change.kind]}"),
        )
        for word, text in (("was", change.before), ("now", change.after)):
            if text:
                page.wrap(text, lead=(f"{word:>14} ", FAINT))
    _write_folded(page, len(listed) - len(shown))


def _write_capabilities(page: Page, report: Report) -> None:
    found = verdict.capabilities(report)
    if not found:
        return
    page.heading("Capabilities")
    for capability, tally in found.items():
        when = ", ".join(tally.phases) + "; seen in the trial" * tally.seen_in_trial
        gravest, *others = tally.summary.split(", ")
        page.wrap(
            (gravest, COLORS[tally.state]),
            (f" ({when.removeprefix('; ')})" if when else "", FAINT),
            (", ".join(["", *others]), FAINT),
            lead=(f"  {capability:<14}", "" if tally.state == "note" else "bold"),
        )


def _write_dependencies(page: Page, report: Report) -> None:
    if facts := dependency_facts(report, verbose=page.display.verbose):
        page.heading("Dependencies")
        write_facts(page, facts)
    if facts := external_facts(report, verbose=page.display.verbose):
        page.heading("External")
        write_facts(page, facts)


def _write_trial(page: Page, report: Report) -> None:
    if report.trial is None:
        return
    page.heading("Trial")
    write_facts(page, trial.trial_facts(report, report.trial, verbose=page.display.verbose))
    resources = (
        report.trial.resources if page.display.verbose else trial.pressing_uses(report.trial)
    )
    if report.trial.resources and not resources:
        write_facts(page, [trial.nearest_limits(report.trial)])
    width = max((len(use.name) for use in resources), default=0)
    for index, use in enumerate(resources):
        _write_use(page, use, "" if index else "Limits", width)
    if page.display.verbose:
        lines = [
            f"{env.id}: {env.reason or env.status}" for env in report.environments if not env.steps
        ]
        write_facts(page, [Fact("Unstepped", tuple(lines))])


def _write_use(page: Page, use: ResourceUse, heading: str, width: int) -> None:
    style = COLORS["reject"] if use.breached else ""
    filled = round(trial.share_of_limit(use) * _BAR_WIDTH)
    empty = page.glyph("·", ".") if use.limit else " "
    page.wrap(
        f"{use.name:<{width}}  ",
        (page.glyph("■", "#") * filled, style),
        (empty * (_BAR_WIDTH - filled), FAINT),
        (f"  {trial.describe_use(use)}{', BREACHED' * use.breached}", style),
        lead=(f"  {heading:<10}", FAINT),
    )


def _write_ending(page: Page, report: Report) -> None:
    if caveat := trial.caveat(report):
        page.blank()
        page.wrap((caveat, FAINT), lead="")
    if commands := next_commands(report, page.display, offer_html=True):
        page.heading("Next")
    for command in commands:
        page.wrap(f"{command.purpose}:")
        page.whole(f"    {command.line}", "bold")


def _write_verdict_line(page: Page, report: Report) -> None:
    """For the end of a long report, whose top has scrolled away."""
    name = (verdict.name(report), "bold")
    page.wrap(_badge(page, report), "  ", name, f": {verdict.reason(report)}", lead="")


def _write_open_findings(page: Page, report: Report) -> None:
    findings = verdict.open_findings(report)
    if not findings:
        return
    page.heading(f"Findings ({len(findings):,})")
    marks = change_marks(report)
    everything = page.display.verbose or len(findings) <= _ALL_IN_FULL
    first_at: dict[str, Finding] = {}
    for group in group_findings(findings, report):
        _write_group_title(page, group)
        in_full = len(group.findings) if everything else 1
        for finding in group.findings[:in_full]:
            earlier = first_at.setdefault(where(finding), finding)
            repeats = earlier is not finding and finding.line and not page.display.verbose
            _write_finding(
                page, finding, marks.get(finding.fingerprint), earlier if repeats else None
            )
            page.blank()
        listed, folded = most_varied(group.findings, in_full + _MOST_LISTED)
        for finding in listed[in_full:]:
            _write_briefly(page, finding, marks.get(finding.fingerprint))
        _write_folded(page, len(folded), commonest_calls(folded))


def _write_group_title(page: Page, group: FindingGroup) -> None:
    first = group.findings[0]
    state = verdict.state(first)
    about = [group.rule.id, first.severity.value]
    if len(group.findings) > 1:
        about.append(count(len(group.findings), "place"))
    page.blank()
    page.wrap(
        (group.rule.title, "bold"),
        (f"  ({', '.join(about)})", FAINT),
        lead=(f"{state.upper()}  ", f"bold {COLORS[state]}"),
    )


def _write_finding(
    page: Page, finding: Finding, mark: str | None = None, earlier: Finding | None = None
) -> None:
    """What an `earlier` finding on the same line has shown is not repeated."""
    if finding.path or mark:
        page.wrap((where(finding), PLACE), *_marked(mark))
    page.wrap(finding.message)
    _write_code(page, finding, with_context=earlier is None)
    known = finding_facts(earlier) if earlier else []
    facts = finding_facts(finding, verbose=page.display.verbose)
    write_facts(page, [fact for fact in facts if fact not in known])


def _write_briefly(page: Page, finding: Finding, mark: str | None) -> None:
    about = [finding.phase.value] if finding.phase else []
    about += ["seen in the trial"] * verdict.seen_in_trial(finding)
    page.wrap((where(finding), PLACE), (f"  {', '.join(about)}", FAINT), *_marked(mark))
    # Code that was cut short could end before the call that matters.
    indent, code = "      ", flagged_code(finding)
    page.cut(indent, code if code and page.fits(indent, code) else finding.message)


def _marked(mark: str | None) -> list[Styled]:
    return [(f"  {mark.upper()}", f"bold {COLORS[mark]}")] if mark else []


def _write_code(page: Page, finding: Finding, *, with_context: bool) -> None:
    lines = code_lines(finding)
    digits = max((len(str(line.number)) for line in lines), default=0)
    bar = (f" {page.glyph('│', '|')} ", FAINT)
    for line in lines:
        number = f"{line.number:>{digits}}"
        if line.flagged:
            pointer = (f"  > {number}", f"bold {COLORS[verdict.state(finding)]}")
            page.fold(line.text, "bold", [pointer, bar], [" " * (4 + digits), bar])
        elif with_context:
            page.cut((f"    {number}", FAINT), bar, (line.text, FAINT))


def write_facts(page: Page, facts: Sequence[Fact]) -> None:
    for fact in facts:
        style = COLORS["review"] if fact.warns else ""
        for index, line in enumerate(fact.lines):
            lead = f"  {'' if index else fact.label:<{_LABEL_WIDTH}}"
            page.wrap((line, style), lead=(lead, style or FAINT), hang=2 * (len(fact.lines) > 1))


def _write_folded(page: Page, number: int, among_them: str = "") -> None:
    if number > 0:
        among_them = f", with {among_them}" * bool(among_them)
        page.wrap((f"... and {number:,} more{among_them}. --verbose shows them all.", FAINT))


def _write_gaps(page: Page, report: Report) -> None:
    gaps = verdict.open_gaps(report)
    if not gaps:
        return
    page.heading(f"Not examined ({len(gaps):,})")
    for group in group_gaps(gaps):
        shown = group if page.display.verbose else group[:_MOST_GAPS_OF_A_KIND]
        for gap in shown:
            _write_gap(page, gap)
        _write_folded(page, len(group) - len(shown))


def _write_gap(page: Page, gap: Gap) -> None:
    page.blank()
    place: list[Styled] = [(where(gap), PLACE), "  "] if where(gap) else []
    page.wrap(*place, (f"({gap.kind})", FAINT), lead=("GAP  ", f"bold {COLORS['gap']}"))
    page.wrap(gap.reason)
    write_facts(page, gap_facts(gap, verbose=page.display.verbose))


def _write_notes(page: Page, report: Report) -> None:
    notes = verdict.notes(report)
    if not notes:
        return
    page.heading(f"Notes ({len(notes):,}), which need no decision")
    marks = change_marks(report)
    if page.display.verbose:
        for group in group_findings(notes, report):
            _write_group_title(page, group)
            for finding in group.findings:
                _write_finding(page, finding, marks.get(finding.fingerprint))
                page.blank()
    elif report.changes:
        page.wrap(("Any that differ are under the changes. --verbose shows them all.", FAINT))
    elif len(notes) <= _MOST_NOTES_LISTED:
        for finding in notes:
            page.wrap((where(finding), PLACE), (f"  ({finding.rule})", FAINT))
            page.wrap(finding.message, lead="      ")
    else:
        for group in group_findings(notes, report, by_severity=False):
            places = list(dict.fromkeys(map(where, group.findings)))
            lead = f"{len(group.findings):>4}  "
            page.wrap(group.rule.title, (f"  ({group.rule.id})", FAINT), lead=lead)
            page.wrap((listing(places, 1), PLACE), lead=" " * len(lead))
        page.wrap(("--verbose shows each one with its code.", FAINT))


def _write_waivers(page: Page, report: Report) -> None:
    waived, idle = verdict.waived(report), idle_waivers(report)
    if not waived and not idle:
        return
    page.heading("Waivers")
    most = None if page.display.verbose else _MOST_LISTED
    by_decision: dict[str, list[str]] = {}
    for item in waived:
        if item.waiver:
            by_decision.setdefault(describe_waiver(item.waiver), []).append(label(item))
    for decision, places in list(by_decision.items())[:most]:
        page.wrap(
            (listing(list(dict.fromkeys(places)), most and 3), PLACE),
            lead=("  waived   ", COLORS["waived"]),
        )
        page.wrap(decision, lead=" " * 11)
    for kind, description in idle[:most]:
        page.wrap(description, lead=(f"  {kind:<9}", COLORS["review"]))
    if most:
        _write_folded(page, max(len(by_decision) - most, 0) + max(len(idle) - most, 0))
