"""Measuring a sandbox's memory and CPU time from the host.

No cgroup is used. An ordinary user or a CI job seldom has one to use, and one mechanism that works
everywhere is better tested than two.
"""

import os
from collections.abc import Callable
from contextlib import suppress

import psutil

# gVisor keeps all of the guest's memory, tmpfs included, in one memory file of this name.
MEMORY_FILE = "memfd:runsc-memory"
BLOCK_BYTES = 512


class Meter:
    def __init__(self, sandbox_pid: int) -> None:
        self._kernel = psutil.Process(sandbox_pid)
        self._memory_file = self._find_memory_file()

    def memory_bytes(self) -> int:
        """The guest's memory, and what gVisor's kernel holds on its behalf."""
        with suppress(OSError, psutil.Error):
            if self._memory_file:
                own = self._kernel.memory_info()
                guest = os.stat(self._memory_file).st_blocks * BLOCK_BYTES
                return int(guest + own.rss - own.shared)
        # Counts shared pages more than once, and so errs on the safe side.
        return int(self._total(lambda process: process.memory_info().rss))

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        with suppress(psutil.Error):
            for process in [self._kernel, *self._kernel.children(recursive=True)]:
                with suppress(psutil.Error):
                    total += measure(process)
        return total

    def _find_memory_file(self) -> str | None:
        with suppress(OSError):
            for entry in os.scandir(f"/proc/{self._kernel.pid}/fd"):
                with suppress(OSError):
                    if MEMORY_FILE in os.readlink(entry.path):
                        return entry.path
        return None
