"""Reading files in other processes: for speed, and so that a crash costs one file.

These are plain subprocesses in isolated mode. `multiprocessing` would put the working folder,
which can be the submission, on their `sys.path`, and would pickle their results.
"""

import contextlib
import gc
import json
import math
import os
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, NamedTuple

import msgspec

from envaudit.model.errors import EnvauditError
from envaudit.static.source.reading.parsing import Form, read_facts, recursion_limit, unread

SECONDS_FOR_A_FILE = 120
_MOST_MEMORY = 3 << 30
_LENGTH = struct.Struct("!Q")
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from envaudit.static.source.reading.workers import serve; serve()"
)


class Job(NamedTuple):
    key: str
    file: Path
    form: Form


_Result = tuple[Job, bytes | None] | Exception


def read_in_workers(jobs: list[Job], count: int) -> Iterator[tuple[Job, bytes | None]]:
    """The encoded facts of each file as they arrive, or None where the file ends its worker."""
    pending = deque(jobs)
    results: SimpleQueue[_Result] = SimpleQueue()
    workers = [_Worker() for _ in range(min(count, len(jobs)))]
    for worker in workers:
        threading.Thread(target=worker.drain, args=(pending, results.put), daemon=True).start()
    try:
        for _ in jobs:
            result = _wait(results, workers)
            if isinstance(result, Exception):
                raise EnvauditError(
                    f"The source could not be read in a worker process: {result}.",
                    "Check free memory and the limit on processes, then run envaudit again.",
                ) from result
            yield result
    finally:
        pending.clear()
        for worker in workers:
            worker.stop()


def _wait(results: "SimpleQueue[_Result]", workers: list["_Worker"]) -> _Result:
    while True:
        for worker in workers:
            worker.end_if_late()
        with contextlib.suppress(Empty):
            return results.get(timeout=min(1, SECONDS_FOR_A_FILE))


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = self._timed_out = False
        self._deadline = math.inf

    def drain(self, pending: deque[Job], deliver: Callable[[_Result], None]) -> None:
        try:
            while job := _next(pending):
                # A worker can be killed from outside, through no fault of the file.
                facts = self._read(job)
                if facts is None and not self._timed_out and not self._is_stopped:
                    facts = self._read(job)
                deliver((job, facts))
        except Exception as error:
            deliver(error)
        finally:
            self._close()

    def stop(self) -> None:
        self._is_stopped = True
        if process := self._process:
            process.kill()
            process.wait()

    def _read(self, job: Job) -> bytes | None:
        content, self._timed_out = job.file.read_bytes(), False
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        self._deadline = time.monotonic() + SECONDS_FOR_A_FILE
        facts = None
        with contextlib.suppress(OSError):
            _send(process.stdin, msgspec.msgpack.encode((job.form, content)))
            facts = _receive(process.stdout)
        self._deadline = math.inf
        if facts is None:
            self._close()
        return facts

    def end_if_late(self) -> None:
        process = self._process
        if process and time.monotonic() > self._deadline:
            self._timed_out = True
            process.kill()

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


def serve() -> None:
    """A worker's whole life. It ends when its parent closes the pipe, or dies."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)  # Syntax trees are large and have no cycles.
    while request := _receive(requests):
        form, content = msgspec.msgpack.decode(request, type=tuple[Form, bytes])
        facts = read_facts(content, form, in_worker=True)
        try:
            with recursion_limit(5000):
                reply = msgspec.msgpack.encode(facts)
        except RecursionError:
            reason = "The code nests too deeply to be analysed."
            reply = msgspec.msgpack.encode(unread("source-too-deep", reason))
        _send(replies, reply)


def _start() -> "subprocess.Popen[bytes]":
    here = os.path.realpath(os.getcwd()) if os.path.isdir(".") else None
    path = [entry for entry in sys.path if os.path.isabs(entry) and os.path.realpath(entry) != here]
    path.append(str(Path(__file__).parents[4]))
    return subprocess.Popen(
        [sys.executable, "-I", "-c", _START, json.dumps(path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _next(pending: deque[Job]) -> Job | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    header = pipe.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    message = pipe.read(length)
    return message if len(message) == length else None
