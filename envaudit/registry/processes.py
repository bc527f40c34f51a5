"""Running jobs in worker processes, so that a crash or a hang costs one submission only."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, Protocol

from envaudit.model.progress import Progress, silent
from envaudit.registry.job import Failed, Job, Result, Working, decode_message
from envaudit.registry.scratch import sweep_scratch

_CLEANUP_SECONDS = 20
_POLL_SECONDS = 0.02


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


def run_job(
    job: Job, progress: Progress = silent, stop: Callable[[], bool] = lambda: False
) -> Result:
    """Vet one target in a new interpreter. It ends early, and cleanly, once `stop()` is true."""
    try:
        with tempfile.TemporaryFile() as errors:
            return _run(job, progress, stop, errors)
    except OSError as error:
        return Failed(
            message=f"A worker process could not be run: {error.strerror}.",
            remedy="Check the free memory and the space in TMPDIR, or lower --jobs.",
        )
    finally:
        sweep_scratch()


def _run(job: Job, progress: Progress, stop: Callable[[], bool], errors: IO[bytes]) -> Result:
    worker = subprocess.Popen(
        # -P keeps the working folder, which may be a submission, off sys.path.
        [sys.executable, "-P", "-m", "envaudit.registry.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        start_new_session=True,  # So that it is told of Ctrl-C once, by its input closing.
    )
    assert worker.stdin
    results: list[Result] = []
    reader = threading.Thread(target=_read, args=(worker.stdout, progress, results), daemon=True)
    reader.start()
    seconds = math.inf if job.timeout_seconds is None else job.timeout_seconds
    deadline = time.monotonic() + seconds
    try:
        with suppress(BrokenPipeError):
            worker.stdin.write(job.encode() + b"\n")
            worker.stdin.flush()
        while worker.poll() is None and not results and not stop():
            if time.monotonic() > deadline:
                return Failed(
                    message=f"Vetting took over {seconds:g} s and was stopped.",
                    remedy="Raise --timeout.",
                )
            time.sleep(_POLL_SECONDS)
    finally:
        _end(worker)
        reader.join(_CLEANUP_SECONDS)
    return results[0] if results else _crash(worker.returncode, errors)


def _read(answers: IO[bytes], progress: Progress, results: list[Result]) -> None:
    with answers:
        for line in answers:
            message = decode_message(line)
            if isinstance(message, Working):
                with suppress(OSError):  # A closed stderr must not lose the result.
                    progress(message.message)
            else:
                results.append(message)
                return


def _end(worker: subprocess.Popen[bytes]) -> None:
    assert worker.stdin
    with suppress(OSError):
        worker.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        worker.wait(_CLEANUP_SECONDS)
    if worker.returncode != 0:
        if sys.platform == "win32":
            worker.kill()
        else:
            with suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)  # With any children that it left.
    worker.wait()


def _crash(code: int, errors: IO[bytes]) -> Failed:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
    last_words = errors.read().decode("utf-8", "replace").strip().rpartition("\n")[2]
    how = f"signal {-code}" if code < 0 else f"exit code {code}"
    return Failed(
        message=f"The worker ended with {how} and gave no verdict. {last_words}".strip(),
        remedy="Try again. If it ran out of memory, lower --jobs.",
    )
