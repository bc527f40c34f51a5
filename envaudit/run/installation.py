"""What a run needs before it starts: the scan's inventory, the submission's wheel, and packages.

The first two are cached under the submission's digest, so they serve only those same bytes.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from envaudit import __version__
from envaudit.dependencies.cache import PackageCache
from envaudit.knowledge.files import rules_digest
from envaudit.model.inventory import Inventory
from envaudit.model.progress import silent
from envaudit.model.snapshot import Snapshot
from envaudit.monitor.task import Task, run_task
from envaudit.policy import Policy
from envaudit.render.text import inert
from envaudit.run.monitor import Allows, RunMonitor, violation
from envaudit.sandbox import layout
from envaudit.sandbox.limits import LimitExceeded
from envaudit.trial.plan import Plan
from envaudit.trial.runner import Installation, Runner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    plan: Plan
    python: Installation
    mounts: dict[str, Path]


def install_submission(
    snapshot: Snapshot, runner: Runner, policy: Policy, allows: Allows, profile_key: object
) -> Submission:
    """`profile_key` stands for `allows`: a build that one profile allowed is no use to another."""
    cache = PackageCache(runner.installer.folder / "submissions")
    key = (snapshot.subject.sha256, snapshot.project, policy.input, __version__, rules_digest())
    scanned = cache.folder("packages", key, lambda folder: _scan(snapshot, policy, folder))
    inventory = msgspec.json.decode((scanned / "inventory").read_bytes(), type=Inventory)
    plan = Plan(snapshot, inventory, runner.request, policy.trial)
    wanted, mounts = plan.wanted()[0], {plan.root: snapshot.root}
    if plan.builds:
        build_key = (key, wanted, profile_key, str(runner.request.rootfs))
        built = cache.folder("wheels", build_key, lambda to: _build(plan, runner, allows, to))
        requirements = msgspec.json.decode((built / "requirements").read_bytes(), type=list[str])
        wanted = msgspec.structs.replace(wanted, requirements=tuple(requirements))
        if (built / "wheel").exists():
            mounts[layout.BUILT_WHEEL] = built / "wheel"
        plan = replace(plan, prebuilt=True)
    python = runner.install(wanted)
    for finding in runner.installer.findings:
        if not allows(finding, True):
            raise violation(finding)
    for sentence in python.lock.missing:
        log.warning("%s", inert(sentence))
    return Submission(plan, python, mounts)


def _scan(snapshot: Snapshot, policy: Policy, folder: Path) -> None:
    from envaudit.static import StaticScan  # Slow to import.

    # One job, since more would fork the trainer, which may have threads.
    scan = StaticScan(snapshot, policy.input, jobs=1, use_cache=True, progress=silent)
    (folder / "inventory").write_bytes(msgspec.json.encode(scan.inventory))


def _build(plan: Plan, runner: Runner, allows: Allows, folder: Path) -> None:
    """As in the trial, the source is used as it is if its build fails."""
    wheel = folder / "wheel"

    def attempt(task: Task) -> RunMonitor:
        monitor = RunMonitor(plan, allows, is_build=True)
        with wheel.open("wb") as result:
            run_task(runner.runsc, task, monitor, result)
        if monitor.breach:
            raise LimitExceeded(monitor.breach.limit, f"{monitor.breach.description} in its build")
        return monitor

    outcome = runner.run_until_installed(plan, "prebuild", attempt)
    build = outcome.monitors[-1].guest.attempts.get(("build", ""))
    wheel.chmod(0o644)
    if not (build and build.reported and not build.problem):
        log.warning("The submission's build failed, so its source is used as it is.")
        wheel.unlink()
    (folder / "requirements").write_bytes(msgspec.json.encode(outcome.wanted.requirements))
