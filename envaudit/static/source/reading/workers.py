"""Reading files in other processes: for speed, and so that a crash costs one file.

These are plain subprocesses in isolated mode. `multiprocessing` would put the working folder,
which can be the submission, on their `sys.path`, and would pickle their results.
"""

import contextlib
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, SimpleQueue

import msgspec

from envaudit.model.errors import EnvauditError
from envaudit.static.source.reading.job_queue import JobQueue
from envaudit.static.source.reading.tasks import Job, receive, send

SECONDS_FOR_A_FILE = 120
_PIPE_BYTES = 1 << 20
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from envaudit.static.source.reading.tasks import serve; serve()"
)

Reply = tuple[Job, bytes | None]
"""None where the file ends its worker."""


class Workers:
    """Processes that start when there is work for them, and last until `close`."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def start(self, jobs: list[Job], cores: int) -> Iterator[Reply]:
        """The work begins at once. Take all the replies before starting more.

        Of several cores, one is the caller's: it reads small files while it waits for replies.
        """
        count = min(max(1, cores - 1), len(jobs))
        self._workers += [_Worker() for _ in range(count - len(self._workers))]
        queue = JobQueue(jobs, cores)
        replies: SimpleQueue[Reply | Exception] = SimpleQueue()
        for worker in self._workers[:count]:
            threading.Thread(target=worker.drain, args=(queue, replies.put), daemon=True).start()
        return (self._wait(replies, queue if cores > 1 else None) for _ in jobs)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _wait(self, replies: "SimpleQueue[Reply | Exception]", to_help: JobQueue | None) -> Reply:
        while True:
            for worker in self._workers:
                worker.end_if_late()
            if to_help and replies.empty() and (own := to_help.read_one_here()):
                return own
            try:
                reply = replies.get(timeout=min(1, SECONDS_FOR_A_FILE))
            except Empty:
                continue
            if isinstance(reply, Exception):
                raise EnvauditError(
                    f"The source could not be read in a worker process: {reply}.",
                    "Check free memory and the limit on processes, then run envaudit again.",
                ) from reply
            return reply


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = self._timed_out = False
        self._deadline = math.inf
        self._in_use = threading.Lock()

    def drain(self, queue: JobQueue, deliver: Callable[[Reply | Exception], None]) -> None:
        with self._in_use:
            try:
                while not self._is_stopped and (batch := queue.take_batch()):
                    self._work_through(batch, deliver)
            except Exception as error:
                deliver(error)

    def stop(self) -> None:
        self._is_stopped = True
        if process := self._process:
            process.kill()
        with self._in_use:
            self._close()

    def end_if_late(self) -> None:
        process = self._process
        if process and time.monotonic() > self._deadline:
            self._timed_out = True
            process.kill()

    def _work_through(self, batch: deque[Job], deliver: Callable[[Reply], None]) -> None:
        retried = None
        while batch and not self._is_stopped:
            for reply in self._replies_to(list(batch)):
                deliver((batch.popleft(), reply))
            if not batch:
                return
            self._close()
            # A worker can be killed from outside, through no fault of the file.
            if self._timed_out or batch[0] is retried:
                deliver((batch.popleft(), None))
            else:
                retried = batch[0]

    def _replies_to(self, jobs: list[Job]) -> Iterator[bytes]:
        """Fewer than the jobs, if the process ends."""
        self._timed_out = False
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(OSError):
            self._deadline = time.monotonic() + SECONDS_FOR_A_FILE
            send(process.stdin, msgspec.msgpack.encode(jobs))
            for _ in jobs:
                if self._is_stopped or (reply := receive(process.stdout)) is None:
                    break
                self._deadline = time.monotonic() + SECONDS_FOR_A_FILE
                yield reply
        self._deadline = math.inf

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


def _start() -> "subprocess.Popen[bytes]":
    here = os.path.realpath(os.getcwd()) if os.path.isdir(".") else None
    path = [entry for entry in sys.path if os.path.isabs(entry) and os.path.realpath(entry) != here]
    path.append(str(Path(__file__).parents[4]))
    process = subprocess.Popen(
        [sys.executable, "-I", "-c", _START, json.dumps(path)],
        bufsize=_PIPE_BYTES,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    if sys.platform == "linux" and process.stdout:
        import fcntl

        # So that the worker does not wait while this process is busy. Only a wish.
        with contextlib.suppress(OSError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process
