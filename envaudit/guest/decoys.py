"""Noticing that a decoy file was opened, under whatever name.

The trace names a file as it was typed, so a hard link, or a symbolic link and `mmap`, would hide
it. inotify watches the file itself.
"""

from __future__ import annotations

import os
import select
import struct
from contextlib import suppress
from typing import Iterable

from .channel import say

FIRST_OPEN = 0x20 | 0x80000000  # IN_OPEN | IN_ONESHOT
EVENT = struct.Struct("iIII")  # The watch comes first. An event on a file has no name after it.


class DecoyWatch:
    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[int, str] = {}
        self._descriptor = -1
        with suppress(ImportError):  # The interpreter of `--python` may lack it.
            import ctypes

            libc = ctypes.CDLL(None)
            self._descriptor = libc.inotify_init1(os.O_NONBLOCK)
            for path in paths:
                watch = libc.inotify_add_watch(self._descriptor, os.fsencode(path), FIRST_OPEN)
                self._paths[watch] = path

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)

    def report(self) -> None:
        for path in self._opened():
            say("decoy-opened", path=path)

    def report_as_opened(self) -> None:
        while self._descriptor >= 0:
            select.select([self._descriptor], [], [])
            self.report()

    def _opened(self) -> list[str]:
        try:
            data = os.read(self._descriptor, 1 << 16)
        except OSError:
            return []
        events = EVENT.iter_unpack(data)
        return sorted({self._paths[watch] for watch, mask, _, _ in events if mask & FIRST_OPEN})
