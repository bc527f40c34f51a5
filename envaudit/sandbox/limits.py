"""A sandbox's limits, and measuring what it uses from the host.

No cgroup is used. An ordinary user or a CI job seldom has one to use, and one mechanism that works
everywhere is better tested than two.
"""

import errno
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from envaudit.knowledge.trial import Role, syscalls
from envaudit.model.errors import EnvauditError, SandboxError
from envaudit.model.limits import MIB
from envaudit.sandbox.trace import events

# gVisor keeps all of the guest's memory, tmpfs included, in one memory file of this name.
MEMORY_FILE = "memfd:runsc-memory"
BLOCK_BYTES = 512
CPU_SAMPLE_SECONDS = 1.0  # Finding the sandbox's processes is too slow to do at every sample.
MOST_FAILED_SAMPLES = 25


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Named as under `[trial]` in a policy. Totals over a session's life are optional."""

    memory_mib: int
    disk_mib: int
    processes: int
    """Processes and threads together."""
    reply_mib: int = 64
    """For one reply, and for all those that wait to be received."""
    output_mib: float = math.inf
    events: float = math.inf
    cpu_seconds: float = math.inf
    total_seconds: float = math.inf


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    """The peak, as is `processes`."""
    processes: int = 1
    disk_bytes: int = 0
    """Measured only where there is a container."""
    output_bytes: int = 0
    events: int = 0


class SessionEnded(EnvauditError):
    """The sandbox is gone. Each later call on its session raises the same error."""


class LimitExceeded(SessionEnded):
    def __init__(self, limit: str, description: str) -> None:
        super().__init__(f"The sandboxed program {description}.")
        self.args = limit, description  # So that it can be copied and pickled.
        self.limit = limit
        self.description = description


def disk_full(limit_mib: int) -> LimitExceeded:
    return LimitExceeded("disk_mib", f"filled the disk limit of {limit_mib} MiB")


def timed_out(limit: str, seconds: float) -> LimitExceeded:
    return LimitExceeded(limit, f"did not return within the time limit of {seconds:g} s")


class Meter:
    """Keeps a `Usage` up to date, from the trace and from the host's view of the sandbox."""

    def __init__(self, limits: Limits, usage: Usage) -> None:
        self._limits = limits
        self._usage = usage
        self._earlier_cpu_seconds = usage.cpu_seconds
        self._roles = {call.name: call.role for call in syscalls().values()}
        self._tasks = {1}
        self._out_of_disk = self._out_of_processes = False
        self._kernel: psutil.Process | None = None
        self._memory_file: str | None = None
        self._failed_samples = 0
        self._cpu_sampled_at = 0.0

    def observe(self, event: events.Event) -> None:
        """A refused write or fork is a breach, even though the guest can catch the error."""
        match event:
            case events.Transferred():
                self._out_of_disk |= event.errno == errno.ENOSPC and event.path != "/dev/full"
            case events.Called():
                failure = self._roles[event.name], event.errno
                self._out_of_disk |= failure == (Role.FILL, errno.ENOSPC)
                self._out_of_processes |= failure == (Role.SPAWN, errno.EAGAIN)
            case events.Cloned():
                self._tasks.add(event.child_tid)
                self._usage.processes = max(self._usage.processes, len(self._tasks))
            case events.Exited():
                self._tasks.discard(event.tid)

    def check(self) -> None:
        usage, limits = self._usage, self._limits
        if usage.memory_bytes > limits.memory_mib * MIB:
            limit, what = "memory_mib", f"memory limit of {limits.memory_mib} MiB"
        elif self._out_of_disk:
            raise disk_full(limits.disk_mib)
        elif self._out_of_processes or usage.processes > limits.processes:
            limit, what = "processes", f"limit of {limits.processes} processes and threads"
        elif usage.output_bytes > limits.output_mib * MIB:
            limit, what = "output_mib", f"output limit of {limits.output_mib} MiB"
        elif usage.cpu_seconds > limits.cpu_seconds:
            limit, what = "cpu_seconds", f"limit of {limits.cpu_seconds:g} s of CPU time"
        elif usage.events > limits.events:
            limit, what = "events", f"limit of {limits.events:,} trace events"
        elif usage.seconds > limits.total_seconds:
            what = f"time limit of {limits.total_seconds:g} s for a whole trial"
            raise LimitExceeded("total_seconds", f"ran past the {what}")
        else:
            return
        raise LimitExceeded(limit, f"went over the {what}")

    def sample(self, kernel_pid: int) -> None:
        usage = self._usage
        with suppress(psutil.Error):  # If the sandbox has died, its session soon finds out.
            self._kernel = self._kernel or psutil.Process(kernel_pid)
            usage.memory_bytes = max(usage.memory_bytes, self._memory_bytes(self._kernel))
        self._failed_samples += not usage.memory_bytes
        if self._failed_samples > MOST_FAILED_SAMPLES:
            raise SandboxError(
                "The sandbox's memory cannot be measured, so its limit cannot be kept.",
                "Run envaudit where /proc shows its child processes: `hidepid` can hide them.",
            )
        is_limited = self._limits.cpu_seconds < math.inf
        if is_limited and usage.seconds - self._cpu_sampled_at > CPU_SAMPLE_SECONDS:
            self.sample_cpu()

    def sample_cpu(self) -> None:
        usage = self._usage
        self._cpu_sampled_at = usage.seconds
        if self._kernel:
            used = _total(self._kernel, lambda process: sum(process.cpu_times()[:4]))
            usage.cpu_seconds = max(usage.cpu_seconds, self._earlier_cpu_seconds + used)

    def _memory_bytes(self, kernel: psutil.Process) -> int:
        """The guest's memory, and what gVisor's kernel holds on its behalf."""
        self._memory_file = self._memory_file or _find_memory_file(kernel)
        with suppress(OSError, psutil.Error):
            if self._memory_file:
                own = kernel.memory_info()
                guest = os.stat(self._memory_file).st_blocks * BLOCK_BYTES
                return int(guest + own.rss - own.shared)
        # Counts shared pages more than once, and so errs on the safe side.
        return int(_total(kernel, lambda process: process.memory_info().rss))


def _total(kernel: psutil.Process, measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    with suppress(psutil.Error):
        for process in [kernel, *kernel.children(recursive=True)]:
            with suppress(psutil.Error):
                total += measure(process)
    return total


def _find_memory_file(kernel: psutil.Process) -> str | None:
    with suppress(OSError):
        for entry in list(os.scandir(f"/proc/{kernel.pid}/fd")):
            with suppress(OSError):
                if MEMORY_FILE in os.readlink(entry.path):
                    return entry.path
    return None
