"""Upgrades: what differs from an earlier report, and what its approval still covers."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import date

from msgspec.structs import replace

from envaudit.model.decisions import Changes, Difference, Differences
from envaudit.model.external import ExternalKind
from envaudit.model.finding import Finding
from envaudit.model.frames import code_of
from envaudit.model.names import normal_name, requirement_name
from envaudit.model.report import Report
from envaudit.model.snapshot import versionless
from envaudit.model.vocabulary import Action, Capability, Origin, Phase, Verdict
from envaudit.policy.verdict import verdict_of


def was_approved(baseline: Report) -> bool:
    stated, derived = baseline.verdict, verdict_of(baseline.findings, baseline.gaps)
    return stated == derived == Verdict.APPROVE and baseline.failure is None


def accept_unchanged(findings: Iterable[Finding], baseline: Report, today: date) -> list[Finding]:
    """Lower to a note each `review` finding that a reviewer accepted in an approved baseline."""
    if not was_approved(baseline):
        return list(findings)
    earlier = {finding.fingerprint: finding for finding in baseline.findings}
    label = f"{baseline.subject.name} {baseline.subject.version or baseline.subject.sha256[:12]}"
    return [
        _accept(finding, earlier.get(finding.fingerprint), label, today) for finding in findings
    ]


def compare(baseline: Report, report: Report) -> Changes:
    """What is new, changed and gone. This lowers no finding."""
    # A static scan cannot say that what an earlier trial saw is gone.
    before = [f for f in baseline.findings if report.trial or f.origin != Origin.TRIAL]
    findings = _finding_differences(before, list(report.findings))
    # Only what both reports know can be compared. One of 0.1 has versions but no hashes.
    versions = all(each.trial or _locked(each) for each in (baseline, report))
    hashes = all(any(sha256 for *_, sha256 in _locked(each)) for each in (baseline, report))
    return Changes(
        baseline_name=baseline.subject.name,
        baseline_version=baseline.subject.version,
        baseline_sha256=baseline.subject.sha256,
        baseline_approved=was_approved(baseline),
        capabilities=_differences(_capabilities(before), _capabilities(report.findings)),
        findings=findings,
        dependencies=_differences(
            _dependencies(baseline, versions, hashes), _dependencies(report, versions, hashes)
        ),
        external=_differences(_external(baseline, report), _external(report, baseline)),
        files=_file_differences(baseline, report) if baseline.files and report.files else None,
        unchanged_findings=len(report.findings) - len(findings.new) - len(findings.changed),
    )


def _is_unchanged(old: Finding, new: Finding) -> bool:
    return old.fingerprint == new.fingerprint and (old.phase == Phase.UNUSED) == (
        new.phase == Phase.UNUSED
    )


def _accept(finding: Finding, old: Finding | None, label: str, today: date) -> Finding:
    if finding.action != Action.REVIEW or old is None or not _is_unchanged(old, finding):
        return finding
    # A reviewer's acceptance is the `waiver`, which travels from report to report. Without one,
    # only a policy let the finding pass, and today's policy has had its say.
    if old.waiver is None:
        reason = f"Unchanged since {label}, where the policy allowed it. No reviewer accepted it."
        return replace(finding, action_reason=reason)
    if old.waiver.expires < today:
        reason = f"Unchanged since {label}, but its waiver expired on {old.waiver.expires}."
        return replace(finding, action_reason=reason)
    reason = f"Unchanged since {label}, where {old.waiver.reviewer} accepted it."
    return replace(finding, action=Action.NOTE, action_reason=reason, waiver=old.waiver)


# Ways to recognise an edited finding, the surest first.
_MATCH_KEYS: tuple[Callable[[Finding], Hashable], ...] = (
    lambda finding: finding.fingerprint,
    lambda finding: (finding.path, finding.rule, code_of(finding)),
    lambda finding: (finding.path, finding.capability, finding.api, _function(finding)),
    lambda finding: (finding.path, finding.capability, finding.api or finding.rule),
    lambda finding: (finding.rule, code_of(finding)),
)


def _finding_differences(before: list[Finding], after: list[Finding]) -> Differences:
    changed = []
    for match_key in _MATCH_KEYS:
        waiting: defaultdict[Hashable, list[Finding]] = defaultdict(list)
        for old in reversed(before):
            waiting[old.package, match_key(old)].append(old)
        unmatched = []
        for new in after:
            if not (candidates := waiting[new.package, match_key(new)]):
                unmatched.append(new)
            elif not _is_unchanged(old := candidates.pop(), new):
                changed.append(_difference(new, *_contrast(old, new)))
        left = {id(old) for candidates in waiting.values() for old in candidates}
        before, after = [old for old in before if id(old) in left], unmatched
    return Differences(
        new=tuple(_difference(new, None, code_of(new)) for new in after),
        changed=tuple(changed),
        gone=tuple(_difference(old, code_of(old), None) for old in before),
    )


def _difference(finding: Finding, before: str | None, after: str | None) -> Difference:
    return Difference(
        summary=finding.message,
        before=before,
        after=after,
        fingerprint=finding.fingerprint,
        path=finding.path,
        line=finding.line,
        package=finding.package,
    )


def _contrast(old: Finding, new: Finding) -> tuple[str, str]:
    """The first respect in which a reader could tell the two apart."""
    for before, after in (
        (code_of(old), code_of(new)),
        (f"phase {old.phase}", f"phase {new.phase}"),
        (old.message, new.message),
    ):
        if before != after:
            return before, after
    return code_of(old), "the same line, but what it uses or how it is reached has changed"


def _function(finding: Finding) -> str:
    return finding.call_path[-1].label if finding.call_path else ""


def _capabilities(findings: Iterable[Finding]) -> dict[str, str]:
    """Each capability with the phases in which it is used."""
    phases: defaultdict[Capability, set[Phase | None]] = defaultdict(set)
    for finding in findings:
        phases[finding.capability].add(finding.phase)
    return {
        capability.value: ", ".join(phase for phase in Phase if phase in used) or "present"
        for capability, used in phases.items()
    }


def _locked(report: Report) -> list[tuple[str, str, str | None]]:
    locked = (*report.dependencies, *report.other_dependencies)
    tried = report.trial.dependencies if report.trial else ()
    return [(d.name, d.version, d.sha256) for d in locked if d.version] or [
        (d.name, d.version, None) for d in tried
    ]


def _dependencies(report: Report, versions: bool, hashes: bool) -> dict[str, str]:
    forms: defaultdict[str, list[str]] = defaultdict(list)
    for requirement in sorted(set(report.subject.requirements)):
        forms[requirement_name(requirement)].append(_normal_requirement(requirement))
    for name, version, sha256 in _locked(report) if versions else ():
        file = f" (sha256 {sha256[:16]})" if hashes and sha256 else ""
        forms[normal_name(name)].append(f"installed {version}{file}")
    return {name: ", ".join(dict.fromkeys(texts)) for name, texts in forms.items()}


def _external(report: Report, other: Report) -> dict[str, str]:
    """An image goes by its repository, so that another tag or digest is a change to it.

    Where both trials used a tag, so are other bytes behind it.
    """
    ours, theirs = (
        {i.name: i.digest for i in r.trial.images} if r.trial else {} for r in (report, other)
    )
    digests = {name: f" ({ours[name]})" for name in ours.keys() & theirs.keys() if "@" not in name}
    forms: defaultdict[str, list[str]] = defaultdict(list)
    for each in report.external:
        is_image = each.kind is ExternalKind.IMAGE
        name = re.sub(r"(:[^/:@]*)?(@.*)?$", "", each.name) if is_image else each.name
        forms[f"{each.kind} {name}"].append(
            each.name + digests.get(each.name, " (pinned)" * each.pinned)
        )
    return {name: ", ".join(texts) for name, texts in forms.items()}


def _file_differences(baseline: Report, report: Report) -> Differences:
    old, new = (
        {versionless(file.path, each.subject.version): file for file in each.files}
        for each in (baseline, report)
    )
    files = old | new
    found = _differences(
        *({key: f.sha256 + " x" * f.executable for key, f in each.items()} for each in (old, new))
    )

    def placed(differences: Iterable[Difference]) -> tuple[Difference, ...]:
        listed = ((files[each.summary], each) for each in differences)
        return tuple(
            replace(each, summary="document" if file.document else "file", path=file.path)
            for file, each in listed
        )

    return Differences(
        new=placed(found.new), changed=placed(found.changed), gone=placed(found.gone)
    )


def _normal_requirement(text: str) -> str:
    """Build tools respell requirements: `Numpy (>=1.0)` is `numpy>=1.0`."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        return text
    requirement.name = normal_name(requirement.name)
    return str(requirement)


def _differences(before: dict[str, str], after: dict[str, str]) -> Differences:
    def among(names: Iterable[str]) -> tuple[Difference, ...]:
        return tuple(
            Difference(summary=name, before=before.get(name), after=after.get(name))
            for name in sorted(names)
        )

    return Differences(
        new=among(after.keys() - before.keys()),
        changed=among(name for name in before.keys() & after.keys() if before[name] != after[name]),
        gone=among(before.keys() - after.keys()),
    )
