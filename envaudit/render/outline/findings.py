"""Findings and gaps in groups, each with the facts that explain it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from envaudit.model.decisions import Waiver
from envaudit.model.finding import Finding, Gap, Location
from envaudit.model.report import Report, RuleSummary
from envaudit.model.text import place
from envaudit.model.vocabulary import Confirmation, Origin, Phase
from envaudit.render.text import listing, paragraph

_WHEN = {
    Phase.INSTALL: "at install",
    Phase.IMPORT: "at import",
    Phase.LOAD: "when the file is loaded",
    Phase.CONSTRUCT: "when an environment is constructed",
    Phase.UNCALLED: "only if it is called: the module can be loaded, but no caller was found",
    Phase.UNUSED: "only if someone runs or imports the module: nothing loadable does",
}
_WHEN_IN_DEPENDENCY = {
    Phase.UNCALLED: "at a time that is not known: the path shows how it can be called",
    Phase.UNUSED: "only if other code uses it",
}
_CONFIRMATIONS = {
    Confirmation.CONFIRMED: "seen in the trial too",
    Confirmation.NOT_REACHED: "not reached in the trial",
    Confirmation.TRIAL_ONLY: "seen in the trial, though the static scan did not find it",
}
_MOST_LINES = 6
_MOST_NAMES = 3


@dataclass(frozen=True)
class Fact:
    """One labelled detail under a finding or a heading, such as `Runs: at import`."""

    label: str
    lines: tuple[str, ...]
    verbatim: bool = False
    """The lines are code, paths or events, not prose."""
    warns: bool = False


@dataclass(frozen=True)
class FindingGroup:
    """Findings with the same rule, action and severity."""

    rule: RuleSummary
    findings: tuple[Finding, ...]


def group_findings(
    findings: Iterable[Finding], report: Report, *, by_severity: bool = True
) -> list[FindingGroup]:
    """In the order of each group's first finding. What is new since the baseline leads a group."""
    marks = change_marks(report)
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        key = (finding.rule, finding.action, finding.severity if by_severity else "")
        groups.setdefault(key, []).append(finding)
    ordered = [
        sorted(members, key=lambda finding: finding.fingerprint not in marks)
        for members in groups.values()
    ]
    return [FindingGroup(rule_of(members[0], report), tuple(members)) for members in ordered]


def most_varied(findings: Sequence[Finding], most: int) -> tuple[list[Finding], list[Finding]]:
    """Those to list and those to fold. Many calls of one function must not hide a different one."""
    seen: Counter[object] = Counter()
    repeats = []
    for finding in findings:
        calls = (finding.api, (finding.api, finding.targets))
        repeats.append(min(seen[calls[0]], 1) + seen[calls[1]])
        seen.update(calls)
    chosen = set(sorted(range(len(findings)), key=repeats.__getitem__)[:most])
    listed = [finding for index, finding in enumerate(findings) if index in chosen]
    return listed, [finding for index, finding in enumerate(findings) if index not in chosen]


def commonest_calls(findings: Iterable[Finding]) -> str:
    """Such as `9 of nltk.download and 2 of requests.get`."""
    calls = Counter(finding.api for finding in findings if finding.api).most_common(3)
    return listing([f"{number:,} of {api}" for api, number in calls])


def rule_of(finding: Finding, report: Report) -> RuleSummary:
    unknown = RuleSummary(id=finding.rule, title=finding.rule, explanation="", remedy="")
    rule = next((rule for rule in report.rules if rule.id == finding.rule), unknown)
    return replace(rule, explanation=paragraph(rule.explanation), remedy=paragraph(rule.remedy))


def change_marks(report: Report) -> dict[str | None, str]:
    """`new` or `changed`, by fingerprint."""
    if report.changes is None:
        return {}
    findings = report.changes.findings
    marks = {difference.fingerprint: "new" for difference in findings.new}
    return marks | {difference.fingerprint: "changed" for difference in findings.changed}


def where(item: Finding | Gap) -> str:
    if isinstance(item, Finding) and not (item.path or item.package):
        return f"({item.origin})"
    return place(item.path, item.line, item.package)


def label(item: Finding | Gap) -> str:
    """Its place, or where it has none, its kind."""
    kind = item.rule if isinstance(item, Finding) else item.kind
    return place(item.path, item.line, item.package) or kind


def finding_facts(finding: Finding, *, verbose: bool = False) -> list[Fact]:
    most, names = (None, None) if verbose else (_MOST_LINES, _MOST_NAMES)
    inside = " > ".join(finding.route[1:])
    if finding.offset is not None:
        inside = f"{inside}, " * bool(inside) + f"byte {finding.offset:,}"
    facts = [
        Fact("Inside", (inside,)),
        Fact("Runs", (_when(finding),)),
        Fact("Affects", (listing(finding.environments, names),)),
        Fact("Path", _fold(_hops(finding.call_path, finding), most), verbatim=True),
        Fact("See also", _fold(_hops(finding.related, finding), most)),
        Fact("Trial", (_confirmation(finding),)),
        Fact("Evidence", _fold(finding.evidence, most), verbatim=True),
        Fact("Policy", () if finding.waiver else (finding.action_reason or "",)),
        Fact("Waived", (describe_waiver(finding.waiver),) if finding.waiver else ()),
    ]
    return [fact for fact in facts if any(fact.lines)]


def identifier(item: Finding | Gap) -> Fact:
    """What a waiver names it by."""
    return Fact("Fingerprint", (item.fingerprint,), verbatim=True)


def _when(finding: Finding) -> str:
    if finding.phase is None:
        return ""
    wording = _WHEN | _WHEN_IN_DEPENDENCY if finding.package else _WHEN
    return wording.get(finding.phase, f"in {finding.phase}()")


def _confirmation(finding: Finding) -> str:
    if finding.origin is Origin.TRIAL and finding.confirmation is Confirmation.CONFIRMED:
        return "seen in the trial, and found by the static scan too"
    return _CONFIRMATIONS[finding.confirmation] if finding.confirmation else ""


def _hops(locations: Iterable[Location], about: Finding | Gap) -> Iterator[str]:
    for each in locations:
        if each.label in ("", "<module>"):
            yield place(each.path, each.line, each.package)
        elif each.line and (each.package, each.path) == (about.package, about.path):
            yield f"{each.label} (line {each.line})"
        else:
            yield f"{each.label} ({place(each.path, each.line, each.package)})"


def _fold(lines: Iterable[str], most: int | None) -> tuple[str, ...]:
    """Keep both ends: a path starts at the environment and ends at the call."""
    every = tuple(part for line in lines for part in line.split("\n"))
    if most is None or len(every) <= most:
        return every
    start, end = every[: most // 2], every[-(most - most // 2 - 1) :]
    return (*start, f"... {len(every) - len(start) - len(end):,} more ...", *end)


def describe_waiver(waiver: Waiver) -> str:
    return f"{waiver.reason} ({waiver.reviewer}, until {waiver.expires})"


def idle_waivers(report: Report) -> list[tuple[str, str]]:
    """The waivers that had no effect, as (why not, description)."""
    kinds = (("expired", report.waivers.expired), ("unused", report.waivers.unused))
    return [
        (kind, f"{waiver.about or waiver.fingerprint}: {describe_waiver(waiver)}")
        for kind, waivers in kinds
        for waiver in waivers
    ]


def group_gaps(gaps: Iterable[Gap]) -> list[list[Gap]]:
    """Gaps of one kind together."""
    groups: dict[str, list[Gap]] = {}
    for gap in gaps:
        groups.setdefault(gap.kind, []).append(gap)
    return list(groups.values())


def gap_facts(gap: Gap, *, verbose: bool = False) -> list[Fact]:
    most = None if verbose else _MOST_NAMES
    affected = listing(gap.environments, most)
    already_named = affected in gap.reason or all(
        environment in gap.reason for environment in gap.environments
    )
    facts = [
        Fact("Affects", () if already_named else (affected,)),
        Fact("Path", _fold(_hops(gap.call_path, gap), None if verbose else _MOST_LINES), True),
        Fact("Remedy", (gap.remedy or "",)),
        Fact("Waived", (describe_waiver(gap.waiver),) if gap.waiver else ()),
    ]
    return [fact for fact in facts if any(fact.lines)]
