"""The pipeline: target, snapshot, static scan and trial, policy, report."""

import logging
from dataclasses import dataclass
from pathlib import Path

from envaudit.intake import open_snapshot
from envaudit.model.decisions import Waiver
from envaudit.model.errors import SandboxError
from envaudit.model.finding import Gap, Observations
from envaudit.model.progress import Progress, silent
from envaudit.model.report import Failure, Report
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import TrialRequest
from envaudit.policy import Policy, judge
from envaudit.static import StaticScan
from envaudit.system.timing import timed

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    policy: Policy
    trial: TrialRequest | None = None
    """None for a static scan."""
    waivers: tuple[Waiver, ...] = ()
    waiver_file: Path | None = None
    """Where the waivers are kept, which matters if that is inside the target."""
    baseline: Report | None = None
    examine_everything: bool = False
    """Leave nothing of a working checkout out, as the registry gate requires."""
    jobs: int | None = None
    use_cache: bool = True
    progress: Progress = silent


def audit(target: str, options: AuditOptions) -> Report:
    with open_snapshot(
        target,
        options.policy.input,
        everything=options.examine_everything,
        progress=options.progress,
    ) as snapshot:
        return audit_snapshot(snapshot, options)


def audit_snapshot(snapshot: Snapshot, options: AuditOptions) -> Report:
    policy, progress = options.policy, options.progress
    with timed(log, "The static scan of %s", snapshot.subject.name):
        scan = StaticScan(
            snapshot,
            policy.input,
            jobs=options.jobs,
            use_cache=options.use_cache,
            progress=progress,
        )
    trial = failure = None
    if options.trial is None:
        seen = scan.observations()
    else:
        from envaudit.trial import corroborate, run_trial  # Linux only, and slow to import.

        try:
            with timed(log, "The trial"):
                trial = run_trial(snapshot, scan.inventory, options.trial, policy.trial, progress)
        except SandboxError as error:
            failure = Failure(message=error.message, remedy=error.remedy)
            gap = Gap(path=None, kind="no-trial", reason=error.message, remedy=error.remedy)
            seen = Observations.merge([scan.observations(), Observations(gaps=(gap,))])
        else:
            seen = corroborate(scan.observations(also_loaded=trial.loaded_paths), trial)
    return judge(
        snapshot,
        Observations.merge([snapshot.observations, seen]),
        inventory=scan.inventory,
        trial=trial,
        failure=failure,
        policy=policy,
        waivers=options.waivers,
        waiver_file=options.waiver_file,
        baseline=options.baseline,
    )
