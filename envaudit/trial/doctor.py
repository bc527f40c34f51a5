"""Finding out what works on this machine, by trying it."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from envaudit.model.errors import SandboxError
from envaudit.model.limits import TrialLimits
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox.gvisor.diagnosis import MINIMUM_KERNEL, kernel_is_too_old
from envaudit.sandbox.gvisor.runsc import PINNED_RELEASE, Runsc, find_runsc
from envaudit.system.cache import cache_folder, cache_root
from envaudit.trial.results.gaps import evidence_gaps


@dataclass(frozen=True)
class Check:
    state: Literal["ok", "warning", "failed"]
    message: str
    remedy: str | None = None


def check_machine() -> Iterator[Check]:
    yield Check("ok", f"`scan` works: Python {platform.python_version()} on {platform.system()}.")
    if cache_folder("dependencies"):
        yield Check("ok", f"The cache is in {cache_root()}.")
    else:
        message = f"{cache_root()} cannot be written, so each run installs everything anew."
        yield Check("warning", message, "Set ENVAUDIT_CACHE_DIR to a folder that you can write to.")
    try:
        runsc = find_runsc()
        yield _version(runsc)
        yield _kernel()
        yield _sandbox(runsc)
    except SandboxError as error:
        yield Check("failed", error.message, error.remedy)


def runs_sandbox(runsc: Runsc) -> bool:
    try:
        return _sandbox(runsc).state == "ok"
    except SandboxError:
        return False


def _kernel() -> Check:
    message = f"The kernel is {platform.release()}. gVisor needs Linux {MINIMUM_KERNEL} or later."
    if kernel_is_too_old():
        return Check("warning", message, "Upgrade it: only builds before August 2026 run on it.")
    return Check("ok", message)


def _version(runsc: Runsc) -> Check:
    found = f"runsc {runsc.version} is at {runsc.path}"
    if not runsc.outdated:
        return Check("ok", f"{found}.")
    message = f"{found}. It is older than release {PINNED_RELEASE}, and may lack security fixes."
    return Check("warning", message, "Run `envaudit setup --force`.")


def _sandbox(runsc: Runsc) -> Check:
    monitor = Monitor(TrialLimits(total_seconds=60))
    run_task(runsc, Task("self_test"), monitor, keep_log=True)
    remedy = "Run `envaudit setup --force` for another runsc."
    if gap := next(evidence_gaps(monitor), None):
        return Check("failed", f"A sandbox started, but did not work. {gap.reason}", remedy)
    if not any(detection.rule == "trial-process" for detection in monitor.detections.all()):
        return Check("failed", "A sandbox ran, but its trace missed a program starting.", remedy)
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    return Check(
        "ok", f"`vet` works: a traced sandbox ran in {monitor.usage.seconds:.1f} s, as {user}."
    )
