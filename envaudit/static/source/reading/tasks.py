"""What is done with one file, in this process or in a worker, and the worker's own loop."""

import contextlib
import gc
import struct
import sys
from enum import Enum, auto
from typing import IO

import msgspec

from envaudit.static.source import facts as f
from envaudit.static.source.reading.file_checks import FileChecks, check_file
from envaudit.static.source.reading.parsing import Form, NeedsWorker, read_facts

_FRAMES_IN_WORKER = 8000
"""More than the main process has, so that a result does not depend on which of them read a file."""
_MOST_MEMORY = 3 << 30
_LENGTH = struct.Struct("!Q")


class Task(Enum):
    FACTS = auto()
    CHECKS = auto()


class Job(msgspec.Struct, frozen=True, array_like=True):
    task: Task
    key: str
    file: bytes
    """As `os.fsencode` gives it, since a path need not be text."""
    form: Form
    size: int


def perform(job: Job, *, in_worker: bool) -> bytes:
    """The encoded `Facts` or `FileChecks`."""
    with open(job.file, "rb") as file:
        content = file.read()
    work = read_facts if job.task is Task.FACTS else check_file
    try:
        return msgspec.msgpack.encode(work(content, job.form, in_worker=in_worker))
    except (RecursionError, MemoryError) as error:
        if not in_worker:
            raise NeedsWorker from error
        problem = f.Problem("source-too-deep", "The code nests too deeply to be analysed.")
        shape = f.Facts if job.task is Task.FACTS else FileChecks
        return msgspec.msgpack.encode(shape(problems=[problem]))


def serve() -> None:
    """A worker's whole life. It ends when its parent closes the pipe, or dies."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_FRAMES_IN_WORKER)
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)  # Syntax trees are large and have no cycles.
    while request := receive(requests):
        for job in msgspec.msgpack.decode(request, type=list[Job]):
            send(replies, perform(job, in_worker=True))


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    header = pipe.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    message = pipe.read(length)
    return message if len(message) == length else None
