"""Requests and replies through shared memory, beside a session's pipes. Both sides use this module.

To wake a process across gVisor costs several times as much as a cheap step. So the reader first
watches the memory for a moment, and the writer rings by pipe only if the reader has gone to sleep.
A message that is too large for the memory takes the pipe.

The host trusts nothing in that memory: it copies a message out, which is then a reply as any other.
"""

from __future__ import annotations

import math
import mmap
import threading
from time import perf_counter
from typing import Callable

SLOT_BYTES = 8 << 20
SIZE = 2 * SLOT_BYTES
WATCH_SECONDS = 0.0005
LONGEST_PAUSE = 128

# A slot has one reader, and starts with these 32-bit words.
IS_WATCHED, NUMBER, LENGTH = range(3)
HEADER_BYTES = 64
NUMBERS = 1 << 32
DOORBELL = b"\xff"  # By pipe: look in the slot. No value of `wire.py` is encoded so.


class Mailbox:
    """One side's end. The sides take turns: each message is answered before the next is sent."""

    def __init__(self, descriptor: int, *, is_host: bool, watches: bool) -> None:
        """`watches` is for when each side has a core to itself."""
        memory = memoryview(mmap.mmap(descriptor, SIZE))
        slots = memory[:SLOT_BYTES], memory[SLOT_BYTES:]
        own, other = slots if is_host else slots[::-1]
        self._own, self._received = own[:HEADER_BYTES].cast("I"), own[HEADER_BYTES:]
        self._other, self._sent = other[:HEADER_BYTES].cast("I"), other[HEADER_BYTES:]
        self._number = 0
        self._unwatched, self._pause = 1 if watches else math.inf, 1
        """For how many messages not to watch now, and for how many after the next miss."""
        self._barrier = threading.Lock()

    def send(self, message: bytes, by_pipe: Callable[[bytes], None]) -> None:
        self._number = (self._number + 1) % NUMBERS
        self._own[IS_WATCHED] = not self._unwatched  # Now, since the answer may come at once.
        if len(message) > len(self._sent):
            by_pipe(message)
            return
        self._sent[: len(message)] = message
        self._other[LENGTH] = len(message)
        self._order_memory()
        self._other[NUMBER] = self._number
        self._order_memory()
        if not self._other[IS_WATCHED]:
            by_pipe(DOORBELL)

    def receive(self, by_pipe: Callable[[], bytes]) -> bytes:
        number = self._number = (self._number + 1) % NUMBERS
        if self._unwatched:
            self._unwatched -= 1
        elif self._watch_for(number):
            return self._take()
        while (message := by_pipe()) == DOORBELL:
            if self._own[NUMBER] == number:  # Or it rang for a message that was already taken.
                return self._take()
        return message

    def _watch_for(self, number: int) -> bool:
        own, end = self._own, perf_counter() + WATCH_SECONDS
        while perf_counter() < end:
            if own[NUMBER] == number:
                self._pause = 1
                return True
        own[IS_WATCHED] = False
        self._order_memory()
        # Watching keeps a core busy, so it is seldom tried when steps are slow or cores are full.
        self._unwatched, self._pause = self._pause, min(2 * self._pause, LONGEST_PAUSE)
        return own[NUMBER] == number

    def _take(self) -> bytes:
        self._order_memory()
        return self._received[: self._own[LENGTH]].tobytes()

    def _order_memory(self) -> None:
        """Keep the processor from reordering reads and writes across this call."""
        for _ in range(2):  # A release and then an acquire make a full barrier.
            with self._barrier:
                pass
