"""The unpickler's memo, in little memory."""

import re
from functools import cached_property

from envaudit.static.pickles.errors import LimitReached, Unreadable

ALWAYS_KEPT = 20_000

# Whatever looks like LONG_BINGET or GET, wherever it lies. BINGET only reaches index 255.
_LONG_BINGET = re.compile(rb"j(?=(...[\x00-\x0f]))", re.DOTALL)
_GET = re.compile(rb"g(\d{5,9})\n")
_MAX_FETCHED = 2_000_000
_TOO_ODD = "its memo is too large to keep, and is not used as writers use it"


class Fetches:
    """A superset of the high memo indices that the pickles in some bytes fetch."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    @cached_property
    def indices(self) -> set[int]:
        found: set[int] = set()
        for pattern in (_LONG_BINGET, _GET):
            for match in pattern.finditer(self._data):
                found.add(int(match[1]) if pattern is _GET else int.from_bytes(match[1], "little"))
                if len(found) > _MAX_FETCHED:
                    break
        return found


class Memo:
    """Writers memoize nearly every object and fetch few, so a big memo keeps only those few.

    A fetch that this did not foresee stops the reader. It never gives a wrong value.
    """

    def __init__(self, fetches: Fetches) -> None:
        self._fetches = fetches
        self._kept: dict[int, object] = {}
        self._highest = -1
        self.size = 0

    def put(self, index: int, value: object) -> None:
        if index > self._highest:
            self._highest = index
            self.size += 1
            if self.size < ALWAYS_KEPT or index in self._fetches.indices:
                self._kept[index] = value
            return
        if index not in self._kept:
            if self.size > len(self._kept):
                raise LimitReached(_TOO_ODD)
            self.size += 1
        self._kept[index] = value

    def get(self, index: int) -> object:
        try:
            return self._kept[index]
        except KeyError:
            if self.size > len(self._kept) and index <= self._highest:
                raise LimitReached(_TOO_ODD) from None
            raise Unreadable("it fetches a memo entry that is not there") from None
