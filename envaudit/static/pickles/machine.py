"""The pickle virtual machine, with stand-ins for every object. It imports and calls nothing."""

import re
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Protocol

from envaudit.static.pickles.errors import Ambiguous, LimitReached, Unreadable
from envaudit.static.pickles.memo import Memo
from envaudit.static.pickles.values import (
    MAX_ITEMS,
    OPAQUE,
    Fields,
    Global,
    Items,
    Result,
    decode,
    sequence_of,
)

MAX_LIVE_OBJECTS = 4_000_000

_STRIDE = 64 * 1024  # Opcodes between two looks at the limits.
_NEWLINE = re.compile(b"\n")
STOPPED = sys.maxsize
CUT_SHORT = "it ends before its STOP opcode"


class Observer(Protocol):
    """Is told of each effect at its opcode, so a later error loses nothing."""

    def imported(self, name: Global) -> None: ...

    def unresolved(self, what: str, offset: int) -> None:
        """Something is imported by a name that is not in the file."""

    def called(
        self, callee: object, arguments: tuple[object, ...] | None, offset: int, *, new: bool
    ) -> object:
        """Return the result. `new` means `__new__` alone. None is for unknown arguments."""

    def changed(self, target: Global, offset: int) -> None:
        """Items are added to something imported."""

    def built(self, target: object, state: object, offset: int) -> int:
        """Return where the next opcode is, since joblib puts an array's bytes here."""

    def persistent(self, identifier: object) -> object: ...


Handler = Callable[["Machine", int], int]
"""Takes the position after the opcode, and returns that of the next one."""


class Machine:
    """The state of reading one pickle. What each opcode does to it is in `opcodes`."""

    def __init__(
        self, data: memoryview, observer: Observer, memo: Memo, spend: Callable[[int], None]
    ) -> None:
        self.data = data
        self.observer = observer
        self.memo = memo
        self.stack: list[object] = []
        self.result: object = None
        self.oddity: Unreadable | None = None
        """Something that no standard writer produces."""
        self.framed = False
        self.orderly_puts = 0
        """Memo entries numbered as writers number them: a sign that this is really a pickle."""
        self.fetched = False
        self._spend = spend
        self.marks: list[list[object]] = []
        self.frame_end: int | None = None
        self.pause = 0
        """Where `run` next looks at the frame. Setting it to 0 makes it look at once."""
        self.end = 0

    def run(self, start: int, handlers: Sequence[Handler]) -> int:
        """Read the pickle at `start`, and return the position after it."""
        data = self.data
        position, read, unmeasured, blocks = start, 0, 0, 0
        try:
            while position != STOPPED:
                if position >= len(data):
                    raise Unreadable(CUT_SHORT)
                self._leave_frame(position)
                self.pause = min(self.frame_end or len(data), len(data))
                for read in range(1, _STRIDE + 1):  # noqa: B007 - it is used below.
                    position = handlers[data[position]](self, position + 1)
                    if position >= self.pause:
                        break
                self._spend(read)
                unmeasured += read
                if unmeasured >= _STRIDE:
                    unmeasured, blocks = 0, self._check_memory(blocks)
        except Unreadable as error:
            self._spend(read)
            raise Unreadable(error.reason, error.offset or min(position, len(data))) from None
        except (IndexError, struct.error):
            self._spend(read)
            near_end = len(data) - position <= 9
            reason = CUT_SHORT if near_end else "an opcode finds too little on the stack"
            raise Unreadable(reason, position) from None
        return self.end

    def _check_memory(self, baseline: int) -> int:
        blocks = sys.getallocatedblocks()
        live = max(blocks - (baseline or blocks), len(self.stack), len(self.marks))
        if live > MAX_LIVE_OBJECTS:
            raise LimitReached(f"it holds more than {MAX_LIVE_OBJECTS:,} objects open at once")
        return baseline or blocks

    def odd(self, reason: str, offset: int) -> None:
        self.oddity = self.oddity or Unreadable(reason, offset)

    def misframed(self, reason: str, offset: int) -> None:
        if not isinstance(self.oddity, Ambiguous):
            self.oddity = Ambiguous(reason, offset)

    def _leave_frame(self, position: int) -> None:
        if self.frame_end is not None and position >= self.frame_end:
            if position > self.frame_end:
                self.misframed("an opcode runs over the end of its frame", self.frame_end)
            self.frame_end = None

    def line(self, at: int) -> tuple[memoryview, int]:
        newline = _NEWLINE.search(self.data, at)
        if newline is None:
            raise Unreadable(CUT_SHORT)
        return self.data[at : newline.start()], newline.end()

    def number_line(self, at: int) -> tuple[int | None, int]:
        line, end = self.line(at)
        try:
            # The C unpickler stops at a NUL byte.
            return int(bytes(line).partition(b"\0")[0].rstrip(b"L")), end
        except ValueError:
            self.odd("a number is not written in decimal", at - 1)
            return None, end

    def pop_mark(self) -> list[object]:
        items, self.stack = self.stack, self.marks.pop()
        return items

    def push_again(self, value: object) -> None:
        self.stack.append(value)
        first = value[0] if type(value) is tuple and value else value
        if type(first) is Global:
            first.loose += 1
        elif type(value) is Result:
            value.fetched = True

    def import_name(self, module: str, name: str, offset: int) -> Global:
        found = Global(module, name, offset)
        self.observer.imported(found)
        return found

    def import_lines(self, at: int) -> tuple[Global, int]:
        module, middle = self.line(at)
        name, end = self.line(middle)
        found = self.import_name(decode(module[:999], "utf-8"), decode(name[:999], "utf-8"), at - 1)
        return found, end

    def call(self, callee: object, arguments: object, at: int, *, new: bool = False) -> int:
        known = arguments if type(arguments) is tuple else None
        if type(arguments) is Items and len(arguments.first) < MAX_ITEMS:
            known = sequence_of(arguments)
        self.stack.append(self.observer.called(callee, known, at - 1, new=new))
        return at

    def add(self, items: list[object], at: int, *, pairs: bool = False) -> int:
        target = self.stack[-1]
        if type(target) is Items and not pairs:
            target.extend(items)
        elif type(target) is Items:
            target.first[:] = [OPAQUE] * MAX_ITEMS  # Assigned to by index: no longer known.
        elif type(target) is Fields and pairs:
            target.update(items)
        elif type(target) is Global:
            self.observer.changed(target, at - 1)
        return at

    def put(self, index: int) -> None:
        if 0 <= index - self.memo.size <= 1:  # Python 2's cPickle counts from 1.
            self.orderly_puts += 1
        self.memo.put(index, self.stack[-1])

    def get(self, index: int) -> None:
        self.fetched = True
        self.push_again(self.memo.get(index))
