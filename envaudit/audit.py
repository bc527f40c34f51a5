"""The pipeline: target, snapshot, lock, static scan and trial, policy, report."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from envaudit.dependencies.accounting import declared_dependencies, lock_gaps, locked_dependencies
from envaudit.intake import open_snapshot
from envaudit.intake.local import surroundings_of
from envaudit.model.decisions import Waiver
from envaudit.model.dependencies import DependencyRequest, DependencySummary, Examined
from envaudit.model.errors import SandboxError
from envaudit.model.finding import Gap, Observations
from envaudit.model.progress import Progress, silent
from envaudit.model.report import Failure, Report
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import TrialOutcome, TrialRequest
from envaudit.policy import Policy, judge
from envaudit.policy.projects import with_project_settings
from envaudit.static import StaticScan
from envaudit.system.timing import timed

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    policy: Policy
    trial: TrialRequest | None = None
    """None for a static scan."""
    dependencies: DependencyRequest | None = None
    """A trial and the gate examine dependencies even without it. A plain scan stays offline."""
    waivers: tuple[Waiver, ...] = ()
    waiver_file: Path | None = None
    """Where the waivers are kept, which matters if that is inside the target."""
    baseline: Report | None = None
    examine_everything: bool = False
    """Leave nothing of a working checkout out, as the registry gate requires."""
    for_gate: bool = False
    jobs: int | None = None
    use_cache: bool = True
    progress: Progress = silent


def audit(target: str, options: AuditOptions) -> Report:
    with open_target(target, options) as snapshot:
        return audit_snapshot(snapshot, options)


def open_target(target: str, options: AuditOptions) -> AbstractContextManager[Snapshot]:
    if options.trial and (adapter := options.trial.adapter_under(options.policy.trial)):
        adapter.check_outside(Path(target))
    return open_snapshot(
        target,
        options.policy.input,
        everything=options.examine_everything,
        as_of=options.dependencies.as_of if options.dependencies else None,
        # An approval is of the target alone, which is all that `verify` may be given.
        surroundings=None if options.for_gate else surroundings_of(target),
        progress=options.progress,
    )


def audit_snapshot(snapshot: Snapshot, options: AuditOptions) -> Report:
    policy = options.policy
    with timed(log, "The static scan of %s", snapshot.subject.name):
        scan = StaticScan(
            snapshot,
            policy.input,
            jobs=options.jobs,
            use_cache=options.use_cache,
            progress=options.progress,
        )
    seen = trial = failure = dependencies = None
    if options.trial or options.dependencies or options.for_gate:
        try:
            seen, dependencies, trial = _with_dependencies(snapshot, scan, options)
        except SandboxError as error:
            failure = Failure(message=error.message, remedy=error.remedy)
            gap = Gap(path=None, kind="no-trial", reason=error.message, remedy=error.remedy)
            seen = Observations.merge([scan.observations(), Observations(gaps=(gap,))])
    if dependencies is None:
        declared = declared_dependencies(snapshot.project, policy.registry.known)
        dependencies = DependencySummary(dependencies=declared)
    opened = trial.loaded_paths if trial else frozenset()
    report = judge(
        snapshot,
        Observations.merge([scan.of_intake(opened), seen or scan.observations()]),
        inventory=scan.inventory,
        dependencies=dependencies,
        trial=trial,
        failure=failure,
        policy=policy,
        waivers=options.waivers,
        waiver_file=options.waiver_file,
        baseline=options.baseline,
    )
    if options.for_gate:
        from envaudit.static.documents import with_files

        return with_files(report, snapshot, scan, opened)
    return report


def _with_dependencies(
    snapshot: Snapshot, scan: StaticScan, options: AuditOptions
) -> tuple[Observations, DependencySummary, TrialOutcome | None]:
    """Lock the dependencies, run the trial if there is one, and then scan what was locked.

    The scan comes last because the submission's build may name further requirements.
    """
    # These are slow to import, and a plain scan needs none of them.
    from envaudit.dependencies.installer import Installer, dependency_cache
    from envaudit.dependencies.target import targeting
    from envaudit.policy.known_dependencies import unknown_dependencies
    from envaudit.static.dependencies import examine_dependencies
    from envaudit.system.temporary import temporary_folder
    from envaudit.trial import Plan, corroborate, run_trial

    policy, progress, known = options.policy, options.progress, options.policy.registry.known
    request = options.dependencies or DependencyRequest()
    advisories = None
    if request.advisories:  # First, so that a wrong path fails before any long work.
        from envaudit.dependencies.advisories import load_advisories

        advisories = load_advisories(request.advisories)
    asked = with_project_settings(options.trial or TrialRequest(), policy, snapshot.subject)
    plan = Plan(snapshot, scan.inventory, asked, policy.trial, flagged=scan.flagged_calls())
    with dependency_cache() as cache, temporary_folder("installed") as scratch:
        installer = Installer(
            folder=cache,
            limits=policy.trial,
            progress=progress,
            request=request,
            known=known,
            builds=options.trial is not None,
            reuses_locks=options.use_cache and not options.for_gate,
        )
        files_of, trial = installer.files_of, None
        gaps: list[Gap] = []
        if options.trial:
            with timed(log, "The trial"):
                trial = run_trial(plan, installer, progress)
                if plan.tasks:
                    from envaudit.trial.containers import with_tasks_tried

                    trial = with_tasks_tried(trial, plan, installer, policy.images.allows)
            lock, own = trial.lock, scan.observations(also_loaded=trial.loaded_paths)
        else:
            wanted, gaps = plan.wanted()
            lock, own = installer.lock(wanted), scan.observations()
        if plan.request.python:
            from envaudit.dependencies.installed import InstalledPackages

            installed = InstalledPackages(plan.request.python, known, scratch)
            lock, files_of = installed.lock(plan.wanted()[0]), installed.files_of
        python = trial.summary.remedies.python if trial and trial.summary.remedies else None
        with timed(log, "The scan of the dependencies"), targeting(python):
            theirs = examine_dependencies(
                snapshot,
                lock,
                files_of,
                policy.input,
                also_loaded=trial.loaded_paths if trial else frozenset(),
                loaded_in_trial=trial.loaded_in_packages if trial else frozenset(),
                jobs=options.jobs,
                use_cache=options.use_cache,
                progress=progress,
            )
    listed = locked_dependencies(lock)
    static = Observations.merge([own, theirs])
    seen = corroborate(static, trial) if trial else static
    parts = [seen, Observations(gaps=(*gaps, *lock_gaps(lock)))]
    if advisories:
        found = advisories.findings((*lock.distributions, *lock.others))
        found += advisories.findings_for_submission(snapshot.project.name, snapshot.project.version)
        parts.append(Observations(findings=tuple(found)))
    if options.for_gate:
        scanned = {each.name for each in listed if each.examined is Examined.SCANNED}
        parts.append(unknown_dependencies(snapshot.project, known, scanned))
    source = advisories.source if advisories else None
    summary = DependencySummary(dependencies=listed, notes=lock.notes, advisories=source)
    return Observations.merge(parts), summary, trial
