"""Markdown for a pull request's comment or a step summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.render.display import Display
from envaudit.render.markdown_text import code, fenced, prose
from envaudit.render.outline import causes, changes, findings, trial, verdict
from envaudit.render.outline.code import code_lines
from envaudit.render.outline.commands import next_commands
from envaudit.render.outline.dependencies import dependency_facts
from envaudit.render.outline.external import external_facts
from envaudit.render.outline.findings import Fact
from envaudit.render.text import count, listing, without_log_commands

COMMENT_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters,
SUMMARY_BYTES = 1_000_000  # and silently loses a step summary of over 1 MiB.

_ICONS = {"approve": "✅", "review": "🟡", "reject": "⛔", "incomplete": "❗"}
_ALL_UNFOLDED = 6  # With more open findings than this, only the first of a group is unfolded.
_LEAST_SHARE = 12_000  # Bytes for one report among many.
_SLACK = 500  # Bytes kept free for the line that says what did not fit.

T = TypeVar("T")


def document(reports: Sequence[Report], display: Display) -> str:
    room = SUMMARY_BYTES if display.verbose else COMMENT_BYTES
    blocks = []
    if len(reports) > 1:
        reports = sorted(reports, key=lambda report: (not report.failure, -report.verdict.rank))
        contents = _list(
            reports, lambda r: f"- {_title(r, display)}: {verdict.reason(r)}", room // 4
        )
        blocks += ["# envaudit", *_summary(causes.summarise(reports, display), room // 8), contents]
        room -= _size(blocks)
    share = max(room // max(len(reports), 1), _LEAST_SHARE)

    def section(report: Report) -> str:
        parts = list(filter(None, _report(report, display, share)))
        return "\n\n".join(_within(parts, str, share - _SLACK))

    return without_log_commands("\n\n".join(blocks + _within(reports, section, room))) + "\n"


def _summary(summary: causes.Summary, room: int) -> Iterator[str]:
    def line(cause: causes.Cause) -> str:
        return f"- **{len(cause.targets)}** {code(cause.label)} ({prose(cause.detail)})"

    yield summary.tally
    if summary.causes:
        yield f"By cause:\n\n{_list(summary.causes, line, room // 2)}"
    if summary.policy_lines and _size(summary.policy_lines) < room // 2:
        yield f"{summary.policy_effect}\n\n{fenced(summary.policy_lines, 'toml')}"
    yield "By target:"


def _within(items: Sequence[T], write: Callable[[T], str], room: int) -> list[str]:
    """The first items that fit in `room` bytes, and a count of the others."""
    blocks: list[str] = []
    for block in map(write, items):
        room -= _size([block])
        if room < 0:
            return [*blocks, _omitted(len(items) - len(blocks))]
        blocks.append(block)
    return blocks


def _list(items: Sequence[T], write: Callable[[T], str], room: int) -> str:
    return "\n".join(_within(items, write, room))


def _omitted(number: int) -> str:
    return f"\n*{number:,} more did not fit. The JSON report has them all.*"


def _size(blocks: Iterable[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def _report(report: Report, display: Display, room: int) -> Iterator[str]:
    yield f"## {_title(report, display)}"
    yield f"**{verdict.reason(report)}** {prose(verdict.basis(report))}"
    if report.failure:
        yield f"> {prose(report.failure.message)} {prose(report.failure.remedy or '')}"
    yield from _changes(report, room // 10)
    yield _capabilities(report)
    if open_findings := verdict.open_findings(report):
        yield f"### Findings ({len(open_findings):,})"
        yield from _open_findings(report, open_findings, display, room // 2)
    if gaps := verdict.open_gaps(report):
        yield f"### Not examined ({len(gaps):,})"
        yield _list(gaps, lambda gap: _gap(gap, display), room // 7)
    yield from _waivers(report, room // 12)
    if notes := verdict.notes(report):
        listed = _list(notes, lambda note: f"- {_one_line(note)} ({code(note.rule)})", room // 12)
        yield _folded(count(len(notes), "note"), listed)
    if facts := dependency_facts(report, verbose=display.verbose):
        yield f"### Dependencies\n\n{_facts(facts)}"
    if facts := external_facts(report, verbose=display.verbose):
        yield f"### External\n\n{_facts(facts)}"
    yield from _trial(report, display)
    for command in next_commands(report, display):
        yield f"{command.purpose}:\n\n{fenced([command.line], 'sh')}"
    about = [*verdict.identity(report), f"envaudit {report.tool.version}"]
    if report.subject.left_out:
        about.append(f"left out {listing(report.subject.left_out, 4)}")
    small_print = filter(None, [trial.caveat(report), prose(", ".join(about))])
    yield f"<sub>{'<br>'.join(small_print)}</sub>"


def _title(report: Report, display: Display) -> str:
    word = verdict.standing(report)
    icon = f"{_ICONS[word]} " if display.unicode else ""
    return f"{icon}{word.upper()} {code(verdict.name(report))}"


def _folded(summary: str, body: str) -> str:
    """`summary` is HTML, so it must hold no submitted text."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _changes(report: Report, room: int) -> Iterator[str]:
    if report.changes is None:
        return
    yield f"### {prose(changes.title(report.changes))}"
    yield changes.summary(report.changes)
    yield _list(changes.listed(report.changes), _change, room)


def _change(change: changes.Change) -> str:
    words = [f"- **{change.kind}** {change.subject}", code(change.where), prose(change.summary)]
    lines = [" ".join(filter(None, words))]
    for label, text in (("was", change.before), ("now", change.after)):
        lines += [f"  - {label} {code(text)}"] if text else []
    return "\n".join(lines)


def _capabilities(report: Report) -> str:
    rows = [
        f"| {capability} | {tally.summary} | {', '.join(tally.phases)} |"
        + f" {'yes' * tally.seen_in_trial} |" * bool(report.trial)
        for capability, tally in verdict.capabilities(report).items()
    ]
    columns = ["Capability", "Findings", "When", *["Seen in the trial"] * bool(report.trial)]
    head = [f"| {' | '.join(columns)} |", "|" + "---|" * len(columns)]
    return "\n".join(head + rows) if rows else ""


def _open_findings(
    report: Report, open_findings: list[Finding], display: Display, room: int
) -> Iterator[str]:
    marks = findings.change_marks(report)
    groups = findings.group_findings(open_findings, report)

    def write(finding: Finding) -> str:
        return _finding(finding, marks.get(finding.fingerprint), display)

    for index, group in enumerate(groups):
        if room < _SLACK:
            yield _omitted(sum(len(each.findings) for each in groups[index:]))
            return
        first, *others = group.findings
        title = f"{first.action.upper()}: {prose(group.rule.title)}"
        blocks = [f"#### {title} ({code(group.rule.id)}, {first.severity})", write(first)]
        # Leave some room for the groups that follow.
        further = _within(others, write, (room - _size(blocks)) // min(len(groups) - index, 3))
        if further and len(open_findings) > _ALL_UNFOLDED:
            further = [_folded(count(len(others), "more place"), "\n\n".join(further))]
        room -= _size(blocks + further)
        yield from blocks + further


def _one_line(finding: Finding) -> str:
    return f"{code(findings.where(finding))} {prose(finding.message)}"


def _finding(finding: Finding, mark: str | None, display: Display) -> str:
    blocks = [(f"**{mark}** " if mark else "") + _one_line(finding)]
    if lines := code_lines(finding):
        digits = len(str(lines[-1].number))
        numbered = [f"{'>' if x.flagged else ' '} {x.number:>{digits}} | {x.text}" for x in lines]
        blocks.append(fenced(line.rstrip(" ") for line in numbered))
    blocks.append(_facts(findings.finding_facts(finding, verbose=display.verbose)))
    return "\n\n".join(filter(None, blocks))


def _facts(facts: Sequence[Fact], indent: str = "") -> str:
    lines = []
    for fact in facts:
        first, *others = map(code if fact.verbatim else prose, fact.lines)
        if others:
            lines += [f"- {fact.label}:", *(f"  - {line}" for line in (first, *others) if line)]
        else:
            lines.append(f"- {fact.label}: {first}")
    return "\n".join(indent + line for line in lines)


def _gap(gap: Gap, display: Display) -> str:
    words = [code(findings.where(gap)), prose(gap.reason), f"({code(gap.kind)})"]
    facts = _facts(findings.gap_facts(gap, verbose=display.verbose), "  ")
    return f"- {' '.join(filter(None, words))}\n{facts}".rstrip()


def _waivers(report: Report, room: int) -> Iterator[str]:
    idle = [f"- **{kind}** {prose(about)}" for kind, about in findings.idle_waivers(report)]
    used = [
        f"- {code(findings.label(item))} {prose(findings.describe_waiver(item.waiver))}"
        for item in verdict.waived(report)
        if item.waiver
    ]
    if idle or used:
        summary = f"{len(used):,} waived" + f", {len(idle):,} expired or unused" * bool(idle)
        yield _folded(summary, _list(idle + used, str, room))


def _trial(report: Report, display: Display) -> Iterator[str]:
    if report.trial is None:
        return
    facts = trial.trial_facts(report, report.trial, verbose=display.verbose)
    if report.trial.resources:
        facts.append(trial.nearest_limits(report.trial))
    yield "### Trial"
    yield _facts(facts)
