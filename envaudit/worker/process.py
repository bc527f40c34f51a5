"""Running a job in a worker process, so that a crash or a hang costs one submission only."""

import logging
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from envaudit.model.progress import Progress, silent
from envaudit.system.temporary import clear_abandoned
from envaudit.worker.job import Failed, Job, Logged, Result, Working, decode_message

log = logging.getLogger(__name__)

_CLEANUP_SECONDS = 20
_POLL_SECONDS = 0.02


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
        clear_abandoned()


def _run(job: Job, progress: Progress, stop: Callable[[], bool], errors: IO[bytes]) -> Result:
    options = ["--debug"] if log.isEnabledFor(logging.DEBUG) else []
    worker = subprocess.Popen(
        # -P keeps the working folder, which may be a submission, off sys.path.
        [sys.executable, "-P", "-m", "envaudit.worker", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        start_new_session=True,  # So that it is told of Ctrl-C once, by its input closing.
    )
    assert worker.stdin
    log.debug("Worker %d vets %s", worker.pid, job.target)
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
            elif isinstance(message, Logged):
                logging.getLogger(message.logger).debug("%s", message.message)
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
