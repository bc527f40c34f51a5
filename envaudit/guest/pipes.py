"""The guest's end of a session. A frame is a length and then that many bytes."""

from __future__ import annotations

import os
import struct
from functools import lru_cache
from typing import BinaryIO, Callable

HEADER = struct.Struct("<I")
RESULT_FRAME_BYTES = 1 << 20


def frame(payload: bytes) -> bytes:
    return HEADER.pack(len(payload)) + payload


@lru_cache(maxsize=None)
def _pipes() -> tuple[BinaryIO, BinaryIO]:
    """Moved off stdin and stdout, so that `input` and `print` cannot disturb the frames."""
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return open(requests, "rb"), open(replies, "wb")


def receive() -> bytes:
    requests = _pipes()[0]
    return requests.read(HEADER.unpack(requests.read(HEADER.size))[0])


def send(reply: bytes) -> None:
    replies = _pipes()[1]
    replies.write(frame(reply))
    replies.flush()


def send_result(content: bytes) -> None:
    """Add to a task's result, in frames so small that the host can write it straight to a file."""
    for start in range(0, len(content), RESULT_FRAME_BYTES):
        send(content[start : start + RESULT_FRAME_BYTES])


def serve(answer: Callable[[bytes], bytes]) -> None:
    """Answer requests until the host ends the sandbox."""
    while True:
        send(answer(receive()))
