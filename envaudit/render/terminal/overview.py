"""The parts of the terminal report that are about the submission as a whole."""

from envaudit.model.report import Report
from envaudit.model.trial import ResourceUse
from envaudit.render.outline import changes, trial, verdict
from envaudit.render.outline.commands import next_commands
from envaudit.render.outline.findings import Fact
from envaudit.render.terminal.findings import write_facts, write_folded
from envaudit.render.terminal.page import COLORS, FAINT, PLACE, Page, Span
from envaudit.render.text import listing

_MOST_CHANGES = 25
_BAR_WIDTH = 16


def badge(page: Page, report: Report) -> Span:
    word = verdict.standing(report)
    if page.display.color:
        return f" {word.upper()} ", f"bold reverse {COLORS[word]}"
    return word.upper()


def write_header(page: Page, report: Report) -> None:
    page.wrap(badge(page, report), "  ", (verdict.name(report), "bold"), lead="")
    page.wrap(verdict.reason(report), " ", verdict.basis(report), lead="")
    if failure := report.failure:
        page.wrap((f"{failure.message} {failure.remedy or ''}", COLORS["incomplete"]), lead="")
    page.wrap((page.glyph(" · ", ", ").join(verdict.identity(report)), FAINT), lead="")
    if left_out := report.subject.left_out:
        most = None if page.display.verbose else 4
        page.wrap((f"Left out: {listing(left_out, most)}", FAINT), lead="")


def write_changes(page: Page, report: Report) -> None:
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
        for label, text in (("was", change.before), ("now", change.after)):
            if text:
                page.wrap(text, lead=(f"{label:>14} ", FAINT))
    write_folded(page, len(listed) - len(shown))


def write_capabilities(page: Page, report: Report) -> None:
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


def write_trial(page: Page, report: Report) -> None:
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


def _write_use(page: Page, use: ResourceUse, label: str, width: int) -> None:
    style = COLORS["reject"] if use.breached else ""
    filled = round(trial.share_of_limit(use) * _BAR_WIDTH)
    empty = page.glyph("·", ".") if use.limit else " "
    page.wrap(
        f"{use.name:<{width}}  ",
        (page.glyph("■", "#") * filled, style),
        (empty * (_BAR_WIDTH - filled), FAINT),
        (f"  {trial.describe_use(use)}{', BREACHED' * use.breached}", style),
        lead=(f"  {label:<10}", FAINT),
    )


def write_ending(page: Page, report: Report) -> None:
    if caveat := trial.caveat(report):
        page.blank()
        page.wrap((caveat, FAINT), lead="")
    if commands := next_commands(report, page.display, offer_html=True):
        page.heading("Next")
    for command in commands:
        page.wrap(f"{command.purpose}:")
        page.whole(f"    {command.line}", "bold")


def write_verdict_line(page: Page, report: Report) -> None:
    """For the end of a long report, whose top has scrolled away."""
    name = (verdict.name(report), "bold")
    page.wrap(badge(page, report), "  ", name, f": {verdict.reason(report)}", lead="")
