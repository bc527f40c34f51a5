"""The commands that a reader might run next. They are safe to paste into a shell."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from envaudit.model.report import Report
from envaudit.model.vocabulary import Action, Scope, Verdict
from envaudit.render.display import Display
from envaudit.render.outline.dependencies import are_left_out
from envaudit.render.outline.verdict import open_findings, open_gaps
from envaudit.render.text import count, inert

_MOST_RETRIES = 3
_LONGEST_WORD = 2000


@dataclass(frozen=True)
class NextCommand:
    purpose: str
    line: str


def next_commands(
    report: Report, display: Display, *, offer_html: bool = False
) -> list[NextCommand]:
    def command(purpose: str, verb: str, *options: str) -> NextCommand:
        request = report.trial.options if report.trial else ()
        words = [
            "envaudit",
            verb,
            local_target(report),
            *request,
            *options,
            *display.carried_options,
            *(display.review_options if verb == "review" else ()),
        ]
        return NextCommand(purpose, shell_line(words))

    if not display.suggest_commands:
        return []
    if report.failure:
        doctor = NextCommand("See what works on this machine", "envaudit doctor")
        return [doctor] if any(gap.kind == "no-trial" for gap in report.gaps) else []
    rejected = [finding for finding in open_findings(report) if finding.action is Action.REJECT]
    if rejected:
        line = shell_line(["envaudit", "rules", rejected[0].rule])
        return [NextCommand("Read why this is rejected, and how its author can mend it", line)]

    is_static = report.scope is Scope.STATIC
    commands = [
        command(f"Try to close {count(gaps, 'gap')}", "vet", *options)
        for options, gaps in _retries(report)
    ]
    if is_static and are_left_out(report):
        commands.append(command("Scan its dependencies too", "scan", "--dependencies"))
    if is_static:
        commands.append(command("Try it in gVisor as well", "vet"))
    if report.verdict is Verdict.REVIEW:
        commands.append(command("Record your decisions", "review", *["--static"] * is_static))
    elif offer_html and not is_static:
        commands.append(command("Keep an approval report", "vet", "--also", "html=approval.html"))
    return commands


def shell_line(words: Sequence[str]) -> str:
    """Quoted for a POSIX shell. A word that cannot be shown as it is becomes a placeholder."""
    return shlex.join(word if _can_show(word) else "..." for word in words)


def _can_show(word: str) -> bool:
    # In fish, a backslash before a closing quote keeps the quotation open.
    ends_quote = word.endswith("\\") or "\\'" in word
    return len(word) <= _LONGEST_WORD and inert(word) == word and not ends_quote


def local_target(report: Report) -> str:
    target = report.subject.target
    if not _can_show(target):
        return "TARGET"
    return f"./{target}" if target.startswith("-") else target


def _retries(report: Report) -> list[tuple[list[str], int]]:
    """Options that would close gaps, with how many. Those that add packages share one command."""
    packages: dict[str, None] = {}
    lacking_packages = 0
    others: dict[tuple[str, ...], int] = {}
    for gap in open_gaps(report):
        # These words come from the submission, and shells differ over quotes inside quotes.
        if not gap.options or not all(_can_show(w) and "'" not in w for w in gap.options):
            continue
        if set(gap.options[::2]) == {"--with"}:
            packages |= dict.fromkeys(gap.options[1::2])
            lacking_packages += 1
        else:
            others[gap.options] = others.get(gap.options, 0) + 1
    retries = [(list(options), gaps) for options, gaps in others.items()]
    if packages:
        retries.insert(0, ([w for each in packages for w in ("--with", each)], lacking_packages))
    return retries[:_MOST_RETRIES]
