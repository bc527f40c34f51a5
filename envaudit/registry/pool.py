"""Running a batch's jobs side by side on this machine."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from envaudit.worker.job import Job, Result
from envaudit.worker.process import run_job


class Pool(Protocol):
    """Where a batch's jobs run. Each job has a number, which comes back with its result."""

    @property
    def full(self) -> bool: ...

    def submit(self, number: int, job: Job) -> None: ...

    def collect(self, *, block: bool) -> list[tuple[int, Result]]:
        """The results that are ready. With `block`, at least one."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, size: int, progress: Callable[[int, str], None]) -> None:
        self._size, self._progress = size, progress
        self._threads = ThreadPoolExecutor(size)
        self._running: dict[Future[Result], int] = {}
        self._stop = threading.Event()

    @property
    def full(self) -> bool:
        return len(self._running) >= self._size

    def submit(self, number: int, job: Job) -> None:
        def progress(message: str) -> None:
            self._progress(number, message)

        self._running[self._threads.submit(run_job, job, progress, self._stop.is_set)] = number

    def collect(self, *, block: bool) -> list[tuple[int, Result]]:
        done, _ = wait(self._running, None if block else 0, FIRST_COMPLETED)
        return [(self._running.pop(future), future.result()) for future in done]

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown()
