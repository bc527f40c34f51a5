"""What a run needs before it starts: the scan's inventory, the submission's wheel, and packages.

The first two are cached under the submission's digest, so they serve only those same bytes.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from envaudit import __version__
from envaudit.dependencies.cache import PackageCache
from envaudit.dependencies.installer import Installer
from envaudit.dependencies.target import targeting
from envaudit.index.cache import DownloadCache
from envaudit.index.setting import index_identity
from envaudit.intake import open_snapshot
from envaudit.intake.local import surroundings_of
from envaudit.knowledge.files import rules_digest
from envaudit.model.dependencies import Distribution, Lock
from envaudit.model.limits import InputLimits
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import Remedies
from envaudit.monitor.task import Task, run_task
from envaudit.policy import Policy
from envaudit.render.text import inert
from envaudit.run.inventory import read_inventory, write_inventory
from envaudit.run.monitor import Allows, RunMonitor, violation
from envaudit.sandbox import layout
from envaudit.sandbox.limits import LimitExceeded
from envaudit.system.cache import cache_folder
from envaudit.trial.plan import Plan
from envaudit.trial.remedies import Search, recall
from envaudit.trial.runner import Installation, Runner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    plan: Plan
    python: Installation
    mounts: dict[str, Path]


@contextmanager
def open_target(
    target: str, limits: InputLimits, installer: Installer, *, everything: bool
) -> Iterator[Snapshot]:
    """The file that a `pypi:` target stands for is remembered for as long as a lock is."""
    downloads = cache_folder("index") if target.startswith("pypi:") else None
    if downloads is None:
        around = None if everything else surroundings_of(target)
        with open_snapshot(target, limits, everything=everything, surroundings=around) as snapshot:
            yield snapshot
        return
    cache, key = _cache(installer), (target, index_identity())
    known = cache.load(Lock, key, installer.lock_seconds()) or Lock()
    files = (DownloadCache(downloads).file(d.sha256, d.filename) for d in known.distributions)
    file = next(files, None)
    with open_snapshot(str(file or target), limits, everything=True) as snapshot:
        subject = snapshot.subject
        if file is None:
            release = Distribution(
                name=subject.name,
                version=subject.version or "",
                filename=subject.distribution or "",
                sha256=subject.sha256,
                url="",
            )
            cache.save(key, Lock(distributions=(release,)))
        yield replace(snapshot, subject=msgspec.structs.replace(subject, target=target))


def install_submission(
    snapshot: Snapshot,
    runner: Runner,
    policy: Policy,
    allows: Allows,
    terms: object,
    remedies: Remedies | None,
) -> Submission:
    """`terms` stands for `allows`: a build that one profile allowed is no use to another.

    `remedies` are an approval's. Without one, those of the last trial on this machine apply.
    """
    cache = _cache(runner.installer)
    # With the names, since the digest of a single file leaves out its own.
    submission = ascii((snapshot.subject.sha256, list(snapshot.files), snapshot.project))
    key = (submission, policy.input, __version__, rules_digest())
    scanned = cache.folder(
        "packages", key, lambda to: write_inventory(snapshot, policy.input, to / "inventory")
    )
    plan = Plan(snapshot, read_inventory(scanned / "inventory"), runner.request, policy.trial)
    remedies = remedies or (recall(plan, runner.installer, math.inf) or Search()).best
    with targeting(remedies.python):
        return _install(replace(plan, remedies=remedies), runner, allows, (key, terms))


def _install(plan: Plan, runner: Runner, allows: Allows, key: object) -> Submission:
    cache, wanted, mounts = _cache(runner.installer), plan.wanted()[0], plan.mounts
    if plan.builds:
        build_key = (key, wanted, str(runner.request.rootfs), plan.allowed)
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


def _cache(installer: Installer) -> PackageCache:
    """Apart from that of the dependencies, which all submissions share."""
    return PackageCache(installer.folder / "submissions")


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
