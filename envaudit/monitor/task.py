"""Running one task of our guest in a fresh, monitored sandbox."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import msgspec

from envaudit.knowledge.trial import runtime
from envaudit.monitor.guest_state import GuestState
from envaudit.monitor.monitor import Monitor
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import has_library, rootfs_variables
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.interpreter import Interpreter, own_interpreter
from envaudit.sandbox.limits import LimitExceeded, Limits
from envaudit.sandbox.session import ProgramExited, ReplyTooLarge, Session
from envaudit.sandbox.spec import GUEST_PACKAGE, SandboxSpec, python_spec
from envaudit.system.timing import timed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    module: str
    """A module of `guest/` with a `work` function, and perhaps `prepare` and `serve`."""
    input: object = field(default_factory=dict)
    """Anything that msgspec encodes as a JSON object. The host does not read it."""
    interpreter: Interpreter = field(default_factory=own_interpreter)
    mounts: Mapping[str, Path] = field(default_factory=dict)
    rootfs: Path | None = None
    descriptors: tuple[int, ...] = ()
    writable: tuple[str, ...] = ()


def sandbox_limits(monitor: Monitor) -> Limits:
    limits = monitor.limits
    totals = ("output_mib", "events", "cpu_seconds", "total_seconds")
    return Limits(
        memory_mib=limits.memory_mib,
        disk_mib=limits.disk_mib,
        processes=limits.processes,
        **{name: getattr(limits, name) for name in totals if not monitor.is_open_ended},
    )


def task_spec(task: Task, monitor: Monitor) -> SandboxSpec:
    identity = monitor.identity
    opengl = (v for name, v in runtime().software_opengl.items() if has_library(task.rootfs, name))
    spec = python_spec(
        task.interpreter,
        f"from {GUEST_PACKAGE}.supervisor import main; main()",
        sandbox_limits(monitor),
        mounts=task.mounts,
        variables={
            **runtime().variables,
            **next(opengl, {}),
            **(runtime().online_variables if monitor.network.allowed else {}),
            **(rootfs_variables(task.rootfs) if task.rootfs else {}),
            **identity.decoy_variables,
        },
    )
    spec = replace(
        spec, network=monitor.network, descriptors=task.descriptors, writable=task.writable
    )
    return replace(spec, rootfs=task.rootfs, user=identity.user, hostname=identity.hostname)


def run_task(
    runsc: Runsc,
    task: Task,
    monitor: Monitor,
    result: IO[bytes] | None = None,
    *,
    keep_log: bool = False,
) -> Monitor:
    """Gives back `monitor`. If that has seen a sandbox before, its record and usage go on.

    What the task sends back goes to `result`, and counts against the disk limit.
    """
    monitor.expect_sandbox()
    guest = monitor.guest
    spec = task_spec(task, monitor)
    session = Session(runsc, spec, monitor, usage=monitor.usage, keep_log=keep_log)
    try:
        with timed(log, "The task %s", task.module), session:
            try:
                session.send(first_request(task, monitor))
                _receive_result(session, guest, result)
            except ProgramExited:
                if guest.python is None:
                    raise session.failure_to_start() from None
    except LimitExceeded as error:
        monitor.record_breach(error)
    except ReplyTooLarge:
        guest.violations["malformed"] += 1
    monitor.finish()
    return monitor


def _receive_result(session: Session, guest: GuestState, result: IO[bytes] | None) -> None:
    """An empty reply ends it, but only after `finished`, which only the supervisor can send."""
    size = 0
    while (reply := session.receive()) or guest.worker_status is None:
        size += len(reply)
        guest.disk_bytes = max(guest.disk_bytes, size)
        if result:
            result.write(reply)


def first_request(task: Task, monitor: Monitor) -> bytes:
    identity = monitor.identity
    sandbox = {
        "task": task.module,
        "scratch": layout.SCRATCH,
        "home": identity.home,
        "working_folder": layout.WORKING_FOLDER,
        "folders": [layout.WORKING_FOLDER, layout.HOMES],
        "decoys": identity.decoy_files,
        "decoy_variables": list(identity.decoy_variables),
        "decoy_values": list(identity.tokens),
        "marker": identity.marker,
        "model_port": monitor.model_port,
        "open_ended": monitor.is_open_ended,
    }
    # Not msgspec's encoder, which refuses file names that are not UTF-8, and loses NaN.
    return json.dumps({"sandbox": sandbox, "input": msgspec.to_builtins(task.input)}).encode()
