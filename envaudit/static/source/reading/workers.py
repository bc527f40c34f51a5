"""Reading files in other processes: for speed, and so that a crash costs one file.

These are plain subprocesses in isolated mode. `multiprocessing` would put the working folder,
which can be the submission, on their `sys.path`, and would pickle their results.
"""

import contextlib
import logging
import math
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Final

import msgspec

from envaudit.model.errors import EnvauditError
from envaudit.static.caps import Cap, Effect
from envaudit.static.source.reading.tasks import FileTask, perform, receive, send
from envaudit.system.isolated import python_command

log = logging.getLogger(__name__)

# A larger file could take much time or memory, which only a worker has limits on.
_BYTES_HERE = Cap(64 * 1024, Effect.HARMLESS, "A file of over {limit} bytes is read in a worker.")
_SECONDS = Cap(120, Effect.CAUTIOUS, "After {limit} s a file has no reply, which is a gap.")
_PIPE_BYTES: Final = 1 << 20

Reply = tuple[FileTask, bytes | None]
"""None where the file ends its worker."""


class TaskQueue:
    """The files that are left to read. Workers take the largest, and this process the smallest."""

    def __init__(self, tasks: list[FileTask], readers: int) -> None:
        self._tasks = deque(sorted(tasks, key=lambda task: task.size))
        self._for_workers: deque[FileTask] = deque()
        self._bytes_left = sum(task.size for task in tasks)
        self._readers = readers
        self._is_reading_here = False
        self._changed = threading.Condition()

    def take_batch(self) -> deque[FileTask]:
        """Batches shrink, so that all readers finish together. Empty when nothing is left."""
        with self._changed:
            # The file that is being read here may yet turn out to need a worker.
            self._changed.wait_for(lambda: self._tasks or not self._is_reading_here)
            batch, self._for_workers = self._for_workers, deque()
            room = self._bytes_left // (3 * self._readers)
            while self._tasks and room >= 0:
                batch.append(self._tasks.pop())
                room -= batch[-1].size
                self._bytes_left -= batch[-1].size
        return batch

    def read_one_here(self) -> tuple[FileTask, bytes] | None:
        """None when all that is left needs a worker."""
        try:
            while task := self._take_smallest():
                try:
                    return task, perform(task, in_worker=False)
                except Exception:  # `NeedsWorker`, or a fault, which there costs only this file.
                    with self._changed:
                        self._for_workers.append(task)
            return None
        finally:
            with self._changed:
                self._is_reading_here = False
                self._changed.notify_all()

    def _take_smallest(self) -> FileTask | None:
        with self._changed:
            if not self._tasks or _BYTES_HERE.exceeded(self._tasks[0].size):
                return None
            self._is_reading_here = True
            self._bytes_left -= self._tasks[0].size
            return self._tasks.popleft()


class Workers:
    """Processes that start when there is work for them, and last until `close`."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def start(self, tasks: list[FileTask], cores: int) -> Iterator[Reply]:
        """The work begins at once. Take all the replies before starting more.

        Of several cores, one is the caller's: it reads small files while it waits for replies.
        """
        count = min(max(1, cores - 1), len(tasks))
        self._workers += [_Worker() for _ in range(count - len(self._workers))]
        queue = TaskQueue(tasks, cores)
        replies: SimpleQueue[Reply | Exception] = SimpleQueue()
        for worker in self._workers[:count]:
            threading.Thread(target=worker.drain, args=(queue, replies.put), daemon=True).start()
        return (self._wait(replies, queue if cores > 1 else None) for _ in tasks)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _wait(self, replies: "SimpleQueue[Reply | Exception]", to_help: TaskQueue | None) -> Reply:
        while True:
            for worker in self._workers:
                worker.end_if_late()
            if to_help and replies.empty() and (own := to_help.read_one_here()):
                return own
            try:
                reply = replies.get(timeout=min(1, _SECONDS.setting))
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
        self._began = math.inf
        self._in_use = threading.Lock()

    def drain(self, queue: TaskQueue, deliver: Callable[[Reply | Exception], None]) -> None:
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
        if process and _SECONDS.exceeded(time.monotonic() - self._began):
            self._timed_out = True
            process.kill()

    def _work_through(self, batch: deque[FileTask], deliver: Callable[[Reply], None]) -> None:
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

    def _replies_to(self, tasks: list[FileTask]) -> Iterator[bytes]:
        """Fewer than the tasks, if the process ends."""
        self._timed_out = False
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(OSError):
            self._began = time.monotonic()
            send(process.stdin, msgspec.msgpack.encode(tasks))
            for _ in tasks:
                if self._is_stopped or (reply := receive(process.stdout)) is None:
                    break
                self._began = time.monotonic()
                yield reply
        self._began = math.inf

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


def _start() -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(
        python_command(perform.__module__, "serve"),
        bufsize=_PIPE_BYTES,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    log.debug("Started source worker %d", process.pid)
    if sys.platform == "linux" and process.stdout:
        import fcntl

        # So that the worker does not wait while this process is busy. It may be refused.
        with contextlib.suppress(OSError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process
