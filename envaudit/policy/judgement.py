"""Making the report from what was observed."""

import logging
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from envaudit import __version__
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.files import rules_digest
from envaudit.model.decisions import Waiver
from envaudit.model.dependencies import DependencySummary
from envaudit.model.external import External
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.frames import with_frames
from envaudit.model.inventory import Declaration, DeclaredEnvironment, Inventory
from envaudit.model.report import Failure, PolicyIdentity, Report, RuleSummary, Tool
from envaudit.model.snapshot import Snapshot, Subject, SubjectKind
from envaudit.model.text import encodable
from envaudit.model.trial import EnvironmentResult, TrialOutcome
from envaudit.model.vocabulary import EnvironmentStatus, Scope
from envaudit.policy.baseline import accept_unchanged, compare
from envaudit.policy.grants import Grants
from envaudit.policy.identity import distinguish_findings, identify_gaps
from envaudit.policy.settings import Policy
from envaudit.policy.sources import refused_images, refused_pickles, refused_sources
from envaudit.policy.verdict import decide, importance, verdict_of
from envaudit.policy.waivers import apply_waivers

log = logging.getLogger(__name__)


def judge(
    snapshot: Snapshot,
    observations: Observations,
    *,
    inventory: Inventory,
    policy: Policy,
    dependencies: DependencySummary,
    trial: TrialOutcome | None = None,
    failure: Failure | None = None,
    waivers: Iterable[Waiver] = (),
    waiver_file: Path | None = None,
    baseline: Report | None = None,
) -> Report:
    now = datetime.now(UTC).replace(microsecond=0)
    installed = tuple(each for each in dependencies.dependencies if each.version)
    findings = [*observations.findings, *refused_sources(policy.sources, snapshot, installed)]
    findings += refused_images(policy.images, observations.external)
    if policy.pickles == "reject":
        findings += refused_pickles(snapshot, inventory.pickles)

    gaps = identify_gaps(observations.gaps, snapshot, waiver_file, trial)
    summary = trial.summary if trial else None
    if summary and policy.nothing_to_step == "note":
        notes = [gap.reason for gap in gaps if gap.kind == "no-environment"]
        gaps = [gap for gap in gaps if gap.kind != "no-environment"]
        summary = replace(summary, notes=(*notes, *summary.notes))

    grants = Grants(policy, snapshot)
    findings = with_frames(distinguish_findings(findings), snapshot)
    findings, gaps, waiver_status = apply_waivers(
        [decide(finding, policy, grants, inventory.contained) for finding in findings],
        gaps,
        waivers,
        project=snapshot.project.name,
        today=now.date(),
        tried=trial is not None,
    )
    if baseline:
        findings = accept_unchanged(findings, baseline, now.date())

    log.debug("Judged %d findings and %d gaps by policy %s", len(findings), len(gaps), policy.name)
    report = Report(
        subject=snapshot.subject,
        scope=Scope.FULL if trial else Scope.STATIC,
        verdict=verdict_of(findings, gaps),
        findings=tuple(sorted(findings, key=importance)),
        gaps=tuple(sorted(gaps, key=lambda gap: gap.waiver is not None)),
        environments=trial.environments if trial else _not_exercised(inventory.environments),
        created=now,
        tool=Tool(version=__version__, rules_sha256=rules_digest()),
        policy=PolicyIdentity(name=policy.name, sha256=policy.digest),
        rules=_summaries(findings),
        trial=summary,
        waivers=waiver_status,
        project=snapshot.project.name,
        failure=failure,
        dependencies=tuple(d for d in dependencies.dependencies if d.needed_for is None),
        other_dependencies=tuple(d for d in dependencies.dependencies if d.needed_for),
        dependency_notes=dependencies.notes,
        advisories=dependencies.advisories,
        external=_distinct(observations.external),
    )
    return replace(report, changes=compare(baseline, report)) if baseline else report


def unexamined_report(target: str, failure: Failure, policy: Policy) -> Report:
    """Stands for a target that could not be read, so that no document passes over it."""
    shown = encodable(re.sub(r"(?<=://)[^/]*@", "", target))
    gaps = (Gap(path=None, kind="unread-target", reason=failure.message, remedy=failure.remedy),)
    kind = SubjectKind.FOLDER if os.path.isdir(target) else SubjectKind.FILE
    return Report(
        subject=Subject(name=shown, sha256="", kind=kind, target=shown),
        scope=Scope.STATIC,
        verdict=verdict_of((), gaps),
        findings=(),
        gaps=gaps,
        environments=(),
        created=datetime.now(UTC).replace(microsecond=0),
        tool=Tool(version=__version__, rules_sha256=rules_digest()),
        policy=PolicyIdentity(name=policy.name, sha256=policy.digest),
        failure=failure,
    )


def _distinct(external: Iterable[External]) -> tuple[External, ...]:
    """Each once. It counts as pinned only if every use of it is."""
    ordered = sorted(external, reverse=True)
    return tuple(sorted({(each.kind, each.name): each for each in ordered}.values()))


def _summaries(findings: Iterable[Finding]) -> tuple[RuleSummary, ...]:
    rules = map(rule, sorted({finding.rule for finding in findings}))
    return tuple(
        RuleSummary(id=r.id, title=r.title, explanation=r.explanation, remedy=r.remedy)
        for r in rules
    )


def _not_exercised(declared: tuple[DeclaredEnvironment, ...]) -> tuple[EnvironmentResult, ...]:
    """Each declared environment once: a class that is registered goes by its id."""
    registered = {_class_name(e) for e in declared if e.id and e.entry_point}
    results = {}
    for environment in declared:
        if environment.id:
            name = environment.id
        elif (
            environment.declaration == Declaration.CLASS and _class_name(environment) in registered
        ):
            continue
        else:
            place = (
                f"{environment.path}:{environment.line}" if environment.line else environment.path
            )
            name = environment.entry_point or place
        results[name] = EnvironmentResult(
            id=name,
            status=EnvironmentStatus.NOT_EXERCISED,
            framework=environment.framework,
            entry_point=environment.entry_point,
            reason="No trial was run.",
        )
    return tuple(results.values())


def _class_name(environment: DeclaredEnvironment) -> str:
    # A registration often names a package that re-exports the class.
    return (environment.entry_point or "").rpartition(":")[2]
