"""What is done with one file, in this process or in a worker, and the worker's own loop."""

import gc
import struct
import sys
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import IO, Final

import msgspec
from msgspec import Struct, field

from envaudit.model.finding import Gap, Observations
from envaudit.model.limits import MIB
from envaudit.static import hidden_text, second_opinion
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.source import facts as f
from envaudit.static.source.reading.notebooks import notebook_code
from envaudit.static.source.reading.parsing import (
    UNREADABLE,
    Form,
    NeedsWorker,
    decode,
    parse_outline,
    read_facts,
)
from envaudit.system.isolated import limit_memory

too_large = partial(
    Cap,
    effect=Effect.GAP,
    kind="source-too-large",
    remedy="Move the data out of the source, or read it and record a waiver.",
)
# Python's parser raises `MemoryError` for deep nesting too, so the two cannot be told apart.
_MEMORY = too_large(
    768 * MIB,
    reason="The code nests too deeply, or takes too much memory, to be analysed.",
    kind="source-too-deep",
)
_FRAMES: Final = 8000
"""More than the main process has, so that a result does not depend on which of them read a file."""
_LENGTH = struct.Struct("!Q")


class FileChecks(Struct, omit_defaults=True):
    """Hidden text and bandit, which linking does not need, and so run beside it.

    These have no path, since files with the same bytes share them.
    """

    hidden_text: Observations = field(default_factory=Observations)
    opinion: second_opinion.Opinion | None = None
    gaps: list[Gap] = field(default_factory=list)


def check_file(content: bytes, form: Form, *, in_worker: bool) -> FileChecks:
    """A file that does not parse gets what can be said without parsing. Its facts have the gap."""
    if form is Form.MODULE:
        return FileChecks(hidden_text.examine("", content), _opinion(content, in_worker))
    if form is Form.PATH_FILE:
        return FileChecks()
    try:
        pieces, _ = notebook_code(content)
    except UNREADABLE:
        return FileChecks()
    code = "\n".join(text for _, text in pieces)
    return FileChecks(hidden_text.examine("", code.encode("utf-8", "replace")))


def _opinion(content: bytes, in_worker: bool) -> second_opinion.Opinion | None:
    with suppress(*UNREADABLE):
        text = decode(content)
        if second_opinion.can_fire(text):
            tree, text = parse_outline(text, in_worker)
            opinion = second_opinion.examine("", text, tree)
            return opinion if opinion.issues or opinion.failure else None
    return None


class Stage(Enum):
    FACTS = auto()
    CHECKS = auto()


class FileTask(msgspec.Struct, frozen=True, array_like=True):
    stage: Stage
    key: str
    file: bytes
    """As `os.fsencode` gives it, since a path need not be text."""
    form: Form
    size: int


def perform(task: FileTask, *, in_worker: bool) -> bytes:
    """The encoded `Facts` or `FileChecks`."""
    with open(task.file, "rb") as file:
        content = file.read()
    work = read_facts if task.stage is Stage.FACTS else check_file
    with recording() as recorder:
        try:
            result = work(content, task.form, in_worker=in_worker)
            result.gaps += recorder.gaps
            return msgspec.msgpack.encode(result)
        except (RecursionError, MemoryError) as error:
            if not in_worker:
                raise NeedsWorker from error
        _MEMORY.hit()  # Outside the handler, whose traceback holds on to the memory.
    shape = f.Facts if task.stage is Stage.FACTS else FileChecks
    return msgspec.msgpack.encode(shape(gaps=list(recorder.gaps)))


def serve() -> None:
    """A worker's whole life. It ends when its parent closes the pipe, or dies."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    limit_memory(_MEMORY.setting)
    sys.setrecursionlimit(_FRAMES)
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)  # Syntax trees are large and have no cycles.
    while request := receive(requests):
        for task in msgspec.msgpack.decode(request, type=list[FileTask]):
            send(replies, perform(task, in_worker=True))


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
