"""What stands in the way of many targets, grouped by cause, and policy lines to settle it."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envaudit.model.finding import Finding, Gap
from envaudit.model.names import is_remote
from envaudit.model.report import Report
from envaudit.model.vocabulary import Action, Capability, Severity
from envaudit.render.display import Display
from envaudit.render.outline import verdict
from envaudit.render.outline.commands import local_target, shell_line
from envaudit.render.text import count, inert, listing

_MOST_CAUSES = 15
_MOST_SUGGESTED = 8
_GRANTABLE = {
    Capability.NETWORK: re.compile(r"[a-z0-9][a-z0-9.-]{0,99}(:\d{1,5})?"),
    Capability.SECRETS: re.compile(r"[A-Z_]{1,40}_API_KEY"),
    # A grant covers every argument, and these run whatever their arguments say.
    Capability.PROCESS: re.compile(
        r"(?!(\w{0,2}sh|python[\d.]*|pip\d?|uvx?|env|sudo|xargs|node|np[mx]|perl|ruby|java|git|make"
        r"|cargo|docker|curl|wget|find|awk|sed|tar|ssh|timeout|nohup)$)\w[\w.+-]{0,59}",
        re.ASCII,
    ),
}
_REQUIREMENT = re.compile(r"\w[\w.\[\],<>=!~*-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Cause:
    label: str
    targets: tuple[str, ...]
    alone: int
    """How many of them nothing else holds back."""

    @property
    def detail(self) -> str:
        return listing(self.targets, 3) + f"; the only cause in {self.alone}" * bool(self.alone)


@dataclass(frozen=True)
class Summary:
    tally: str
    causes: list[Cause]
    further_causes: int
    policy_lines: list[str]
    policy_effect: str
    command: str | None


def cause_of(item: Finding | Gap) -> str:
    """The same for items that a reviewer would decide alike."""
    if isinstance(item, Gap):
        return f"gap {item.kind}" + f" in {item.package}" * bool(item.package)
    subject = ", ".join(sorted(item.targets)) or item.api
    return item.rule + f" in {item.package}" * bool(item.package) + f": {subject}" * bool(subject)


def summarise(reports: Sequence[Report], display: Display) -> Summary:
    held: defaultdict[str, list[str]] = defaultdict(list)
    alone: Counter[str] = Counter()
    for report in reports:
        causes = dict.fromkeys(map(cause_of, _open(report)))
        for cause in causes:
            held[cause].append(report.subject.name)
            alone[cause] += len(causes) == 1
    ranked = sorted(held, key=lambda cause: (-len(held[cause]), cause))
    shown = ranked if display.verbose else ranked[:_MOST_CAUSES]
    standings = Counter(map(verdict.standing, reports)).most_common()
    waiting = [report for report in reports if verdict.standing(report) == "review"]
    lines, effect = _suggestions(waiting, display) if display.suggest_commands else ([], "")
    return Summary(
        tally=f"{count(len(reports), 'target')}: {', '.join(f'{n} {w}' for w, n in standings)}.",
        causes=[Cause(cause, tuple(held[cause]), alone[cause]) for cause in shown],
        further_causes=len(ranked) - len(shown),
        policy_lines=lines,
        policy_effect=effect,
        command=_review_command(waiting, display) if display.suggest_commands else None,
    )


def _open(report: Report) -> list[Finding | Gap]:
    return [*verdict.open_findings(report), *verdict.open_gaps(report)]


def _needs(item: Finding | Gap) -> set[tuple[str, str]]:
    """What a policy would have to grant or install. It is empty if nothing narrow would do."""
    if isinstance(item, Gap):
        kind, names, pattern = "requirement", item.options[1::2], _REQUIREMENT
        fits = set(item.options[::2]) == {"--with"}
    elif item.capability in _GRANTABLE:
        kind, names, pattern = item.capability.value, item.targets, _GRANTABLE[item.capability]
        fits = item.action is Action.REVIEW and item.severity.rank < Severity.HIGH.rank
    else:
        return set()
    return (
        {(kind, name) for name in names} if fits and all(map(pattern.fullmatch, names)) else set()
    )


def _suggestions(reports: Sequence[Report], display: Display) -> tuple[list[str], str]:
    needs = [[_needs(item) for item in _open(report)] for report in reports]
    users: defaultdict[tuple[str, str], list[str | None]] = defaultdict(list)
    for report, wanted in zip(reports, needs, strict=True):
        for need in set().union(*wanted):
            users[need].append(_source(report, display))
    common = sorted(
        (need for need in users if len(users[need]) > 1), key=lambda n: (-len(users[n]), n)
    )
    chosen = [n for n in common if n[0] != "requirement" or all(users[n])][:_MOST_SUGGESTED]
    lines = []
    for capability in _GRANTABLE:
        if names := [name for kind, name in chosen if kind == capability]:
            lines += ["[[grant]]", f'capability = "{capability}"', f"targets = {json.dumps(names)}"]
    for need in (need for need in chosen if need[0] == "requirement"):
        sources = json.dumps(users[need], ensure_ascii=False)
        lines += ["[[project]]", f"sources = {sources}", f'requirements = ["{need[1]}"]']
    settled = [[bool(each) and each <= set(chosen) for each in wanted] for wanted in needs]
    effect = (
        f"These policy lines would settle {sum(map(sum, settled))} of the open findings and gaps,"
        f" and all of those in {count(sum(map(all, settled)), 'target')}. The names come from the"
        " submissions, so read them first:"
    )
    return lines, effect


def _source(report: Report, display: Display) -> str | None:
    """How `[[project]]` names this target and no other."""
    target = report.subject.target
    if is_remote(target):
        return target.partition("==")[0] if target.startswith("pypi:") else None
    path, root = Path(os.path.realpath(target)), display.policy_root
    text = (path.relative_to(root) if root and path.is_relative_to(root) else path).as_posix()
    is_plain = inert(text) == text and re.fullmatch(r"(\w:)?[\w ./@-]+", text)
    return text if is_plain else None


def _review_command(reports: Sequence[Report], display: Display) -> str | None:
    if len(reports) < 2:
        return None
    static = ["--static"] * (reports[0].trial is None)
    targets = map(local_target, reports)
    words = [*targets, *static, *display.trial_options]
    words += [*display.carried_options, *display.review_options]
    return shell_line(["envaudit", "review", *words])
