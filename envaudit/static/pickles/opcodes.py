"""The pickle virtual machine. It imports and calls nothing, and tells the object graph instead.

Every opcode is read at least as leniently as by CPython's two unpicklers.
"""

import pickletools
import re
import struct
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Final

from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles.graph import ObjectGraph
from envaudit.static.pickles.limits import Ambiguous, ReadLimit, ReadQuota, Unreadable
from envaudit.static.pickles.objects import (
    KEPT_ITEMS,
    OPAQUE,
    Blob,
    CallResult,
    Global,
    PartialDict,
    PartialList,
    decode,
)

CUT_SHORT = "it ends before its STOP opcode"

_HIGHEST_PROTOCOL: Final = 5
_FRAME_OPCODE_SIZE: Final = 9  # No opcode of a fixed size is longer.
_OCTAL_BASE: Final = 8
_FOUR_GIB: Final = 1 << 32  # No pickler writes a frame so long.
_STRIDE: Final = 64 * 1024  # Opcodes between two checks of the limits.

_LIVE_OBJECTS = ReadLimit(4_000_000, "it holds more than {limit} objects open at once")
_WHOLE_MEMO = Cap(20_000, Effect.DEFERRED, "A large memo keeps only what seems to be fetched.")
_FETCHES = Cap(2_000_000, Effect.DEFERRED, "Later fetches from the memo are not foreseen.")
_DROPPED_ENTRIES = ReadLimit(0, "its memo is too large to keep, and is not used as writers use it")
_NUMBER_SIZE = Cap(98, Effect.CAUTIOUS, "A long number is unknown, and so passes no check.")
_STRING_SIZE = Cap(256, Effect.DEFERRED, "A long string stays in the file, and passes no check.")

_NEWLINE = re.compile(b"\n")
# Whatever looks like LONG_BINGET or GET, wherever it lies. BINGET only reaches index 255.
_LONG_BINGET = re.compile(rb"j(?=(...[\x00-\x0f]))", re.DOTALL)
_GET = re.compile(rb"g(\d{5,9})\n")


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
                if _FETCHES.exceeded(len(found)):
                    break
        return found


class Memo:
    """Writers memoize nearly every object and fetch few, so a large memo keeps only those few.

    It never gives a wrong value: a use that may touch a dropped entry is a gap.
    """

    def __init__(self, fetches: Fetches) -> None:
        self._fetches = fetches
        self._kept: dict[int, object] = {}
        self._highest = -1
        self._is_large = False
        self.size = 0

    def put(self, index: int, value: object) -> None:
        if index > self._highest:
            self._highest = index
            self.size += 1
            if not self._is_large:
                self._kept[index] = value
                self._is_large = _WHOLE_MEMO.exceeded(self.size)
            elif index in self._fetches.indices:
                self._kept[index] = value
            return
        if index not in self._kept:
            _DROPPED_ENTRIES.enforce(self.size - len(self._kept))
            self.size += 1
        self._kept[index] = value

    def get(self, index: int) -> object:
        try:
            return self._kept[index]
        except KeyError:
            if index <= self._highest:
                _DROPPED_ENTRIES.enforce(self.size - len(self._kept))
            raise Unreadable("it fetches a memo entry that is not there") from None


Handler = Callable[["Machine", int], int]
"""Takes the position just after an opcode's byte, and returns that of the next opcode."""


def _constant(make: Callable[[], object]) -> Handler:
    def handler(machine: "Machine", at: int) -> int:
        machine.stack.append(make())
        return at

    return handler


def _number(layout: str, use: Callable[["Machine", int], None] | None = None) -> Handler:
    """For an opcode followed by one number, which goes on the stack or to `use`."""
    unpack, size = struct.Struct(layout).unpack_from, struct.calcsize(layout)

    def handler(machine: "Machine", at: int) -> int:
        if use is None:
            machine.stack.append(unpack(machine.data, at)[0])
        else:
            use(machine, unpack(machine.data, at)[0])
        return at + size

    return handler


def _counted(layout: str, make: Callable[[memoryview], object]) -> Handler:
    """For an opcode followed by a length and that many bytes."""
    unpack, size = struct.Struct(layout).unpack_from, struct.calcsize(layout)

    def handler(machine: "Machine", at: int) -> int:
        end: int = at + size + unpack(machine.data, at)[0]
        if end > len(machine.data):
            raise Unreadable(CUT_SHORT)
        machine.stack.append(make(machine.data[at + size : end]))
        return end

    return handler


def _extension(size: int) -> Handler:
    def handler(machine: "Machine", at: int) -> int:
        what = "a code of copyreg's extension registry"
        machine.stack.append(machine.graph.import_unknown(what, at - 1))
        return at + size

    return handler


def _long(content: memoryview) -> object:
    is_long = _NUMBER_SIZE.exceeded(len(content))
    return OPAQUE if is_long else int.from_bytes(content, "little", signed=True)


def _text(content: memoryview, encoding: str = "utf-8") -> object:
    is_long = _STRING_SIZE.exceeded(len(content))
    return Blob(content, encoding) if is_long else decode(content, encoding)


def _tuple(items: list[object]) -> object:
    return PartialList().extend(items) if KEPT_ITEMS.exceeded(len(items)) else tuple(items)


class Machine:
    """Reads one pickle. `load_x` is the `Handler` of the opcode X, as in CPython's `pickle.py`."""

    def __init__(self, data: memoryview, graph: ObjectGraph, memo: Memo, quota: ReadQuota) -> None:
        self.data = data
        self.graph = graph
        self.stack: list[object] = []
        self.stopped = False
        self.result: object = None
        self.anomaly: Unreadable | None = None
        """Something that no standard writer produces."""
        self.has_frame = self.has_fetched = False
        self.orderly_puts = 0
        """Memo entries numbered as writers number them: a sign that this is really a pickle."""
        self._memo = memo
        self._quota = quota
        self._marks: list[list[object]] = []
        self._frame_end: int | None = None
        self._pause = 0  # Where `run` leaves its inner loop. 0 means after the current opcode.
        self._unmeasured = self._blocks_at_start = 0

    def run(self, position: int) -> int:
        """Read on until STOP, or until the graph has something pending. Return the position."""
        data, handlers, read = self.data, HANDLERS, 0
        try:
            while not (self.stopped or self.graph.pending):
                if position >= len(data):
                    raise Unreadable(CUT_SHORT)
                self._leave_frame(position)
                self._pause = min(self._frame_end or len(data), len(data))
                for read in range(1, _STRIDE + 1):  # noqa: B007 - it is used below.
                    position = handlers[data[position]](self, position + 1)
                    if position >= self._pause:
                        break
                self._account_for(read)
        except Unreadable as error:
            self._quota.opcodes.spend(read)
            raise Unreadable(error.reason, error.offset or min(position, len(data))) from None
        except (IndexError, struct.error):
            self._quota.opcodes.spend(read)
            near_end = len(data) - position <= _FRAME_OPCODE_SIZE
            reason = CUT_SHORT if near_end else "an opcode finds too little on the stack"
            raise Unreadable(reason, position) from None
        return position

    def skip_array(self, start: int) -> None:
        """joblib ends the frame before it writes an array's bytes among the opcodes."""
        if self._frame_end not in (None, start):
            self._misframed("an array starts in the middle of a frame", start)
        self._frame_end = None

    def _account_for(self, opcodes: int) -> None:
        self._quota.opcodes.spend(opcodes)
        self._unmeasured += opcodes
        if self._unmeasured >= _STRIDE:
            blocks = sys.getallocatedblocks()
            self._unmeasured, self._blocks_at_start = 0, self._blocks_at_start or blocks
            live = max(blocks - self._blocks_at_start, len(self.stack), len(self._marks))
            _LIVE_OBJECTS.enforce(live)

    def _unusual(self, reason: str, offset: int) -> None:
        self.anomaly = self.anomaly or Unreadable(reason, offset)

    def _misframed(self, reason: str, offset: int) -> None:
        if not isinstance(self.anomaly, Ambiguous):
            self.anomaly = Ambiguous(reason, offset)

    def _leave_frame(self, position: int) -> None:
        if self._frame_end is not None and position >= self._frame_end:
            if position > self._frame_end:
                self._misframed("an opcode runs over the end of its frame", self._frame_end)
            self._frame_end = None

    def _line(self, at: int) -> tuple[memoryview, int]:
        newline = _NEWLINE.search(self.data, at)
        if newline is None:
            raise Unreadable(CUT_SHORT)
        return self.data[at : newline.start()], newline.end()

    def _number_line(self, at: int) -> tuple[int | None, int]:
        line, end = self._line(at)
        try:
            # The C unpickler stops at a NUL byte.
            return int(bytes(line).partition(b"\0")[0].rstrip(b"L")), end
        except ValueError:
            self._unusual("a number is not written in decimal", at - 1)
            return None, end

    def _index_line(self, use: Callable[[int], None], at: int) -> int:
        index, end = self._number_line(at)
        if index is None or index < 0:
            raise Unreadable("a memo index is not a number")
        use(index)
        return end

    def _pop_mark(self) -> list[object]:
        items, self.stack = self.stack, self._marks.pop()
        return items

    def _push_again(self, value: object) -> None:
        self.stack.append(value)
        first = value[0] if type(value) is tuple and value else value
        if type(first) is Global:
            first.unchecked_uses += 1
        elif type(value) is CallResult:
            value.shared = True

    def _put(self, index: int) -> None:
        if 0 <= index - self._memo.size <= 1:  # Python 2's cPickle counts from 1.
            self.orderly_puts += 1
        self._memo.put(index, self.stack[-1])

    def _get(self, index: int) -> None:
        self.has_fetched = True
        self._push_again(self._memo.get(index))

    def _add(self, items: list[object], at: int, *, pairs: bool = False) -> int:
        target = self.stack[-1]
        if type(target) is PartialList and not pairs:
            target.extend(items)
        elif type(target) is PartialList:
            target.first, target.complete = [OPAQUE], False  # Any item may have been replaced.
        elif type(target) is PartialDict and pairs:
            target.update(items)
        elif type(target) is Global:
            self.graph.modify(target, at - 1)
        return at

    def _call(self, callee: object, arguments: object, at: int, *, new: bool = False) -> int:
        self.stack.append(self.graph.call(callee, arguments, at - 1, new=new))
        if self.graph.pending:
            self._pause = 0
        return at

    def load_proto(self, at: int) -> int:
        if self.data[at] > _HIGHEST_PROTOCOL:
            self._unusual(f"protocol {self.data[at]} is unknown", at - 1)
        return at + 1

    def load_frame(self, at: int) -> int:
        (size,) = struct.unpack_from("<Q", self.data, at)
        start = at + struct.calcsize("<Q")
        if self._frame_end not in (None, start):
            self._misframed("a frame starts inside another", at - 1)
        if start + size > len(self.data):
            self._unusual("a frame is longer than the file", at - 1)
        else:
            self._frame_end, self._pause = start + size, 0
        self.has_frame |= 0 < size < _FOUR_GIB
        return start

    def load_stop(self, at: int) -> int:
        self.result = self.stack.pop()
        if self._frame_end not in (None, at):
            self._misframed("it stops in the middle of a frame", at - 1)
        self.stopped, self._pause = True, 0
        return at

    def load_mark(self, at: int) -> int:
        self._marks.append(self.stack)
        self.stack = []
        return at

    def load_pop(self, at: int) -> int:
        if not self.stack:
            return self.load_pop_mark(at)
        self.stack.pop()
        return at

    def load_pop_mark(self, at: int) -> int:
        self._pop_mark()
        return at

    def load_dup(self, at: int) -> int:
        self._push_again(self.stack[-1])
        return at

    def load_int(self, at: int) -> int:
        number, end = self._number_line(at)
        # With a leading zero it is octal to some loaders.
        is_certain = number is not None and (self.data[at] != ord("0") or number < _OCTAL_BASE)
        self.stack.append(number if is_certain and not _NUMBER_SIZE.exceeded(end - at) else OPAQUE)
        return end

    def load_float(self, at: int) -> int:
        self.stack.append(OPAQUE)
        return self._line(at)[1]

    def load_string(self, at: int) -> int:
        line, end = self._line(at)
        if len(line) <= 1 or line[0] != line[-1] or line[0] not in b"'\"":
            raise Unreadable("a string is not quoted")
        self.stack.append(_text(line[1:-1], "python2"))
        return end

    def load_unicode(self, at: int) -> int:
        line, end = self._line(at)
        self.stack.append(_text(line, "raw-unicode-escape"))
        return end

    def load_readonly_buffer(self, at: int) -> int:
        self.stack.append(self.stack.pop())
        return at

    def load_list(self, at: int) -> int:
        items = self._pop_mark()
        self.stack.append(PartialList().extend(items))
        return at

    def load_tuple(self, at: int) -> int:
        items = self._pop_mark()
        self.stack.append(_tuple(items))
        return at

    def load_tuple1(self, at: int) -> int:
        self.stack[-1] = (self.stack[-1],)
        return at

    def load_tuple2(self, at: int) -> int:
        last = self.stack.pop()
        self.stack[-1] = (self.stack[-1], last)
        return at

    def load_tuple3(self, at: int) -> int:
        stack = self.stack
        last, middle = stack.pop(), stack.pop()
        stack[-1] = (stack[-1], middle, last)
        return at

    def load_dict(self, at: int) -> int:
        items = self._pop_mark()
        self.stack.append(PartialDict())
        return self._add(items, at, pairs=True)

    def load_append(self, at: int) -> int:
        return self._add([self.stack.pop()], at)

    def load_appends(self, at: int) -> int:
        return self._add(self._pop_mark(), at)

    def load_setitem(self, at: int) -> int:
        value = self.stack.pop()
        return self._add([self.stack.pop(), value], at, pairs=True)

    def load_setitems(self, at: int) -> int:
        return self._add(self._pop_mark(), at, pairs=True)

    def load_memoize(self, at: int) -> int:
        self._memo.put(self._memo.size, self.stack[-1])
        return at

    def load_put(self, at: int) -> int:
        return self._index_line(self._put, at)

    def load_get(self, at: int) -> int:
        return self._index_line(self._get, at)

    def load_global(self, at: int) -> int:
        module, middle = self._line(at)
        name, end = self._line(middle)
        self.stack.append(
            self.graph.import_name(Blob(module, "utf-8"), Blob(name, "utf-8"), at - 1)
        )
        return end

    def load_stack_global(self, at: int) -> int:
        name, module = self.stack.pop(), self.stack.pop()
        self.stack.append(self.graph.import_name(module, name, at - 1))
        return at

    def load_reduce(self, at: int) -> int:
        arguments = self.stack.pop()
        return self._call(self.stack.pop(), arguments, at)

    def load_newobj(self, at: int) -> int:
        arguments = self.stack.pop()
        return self._call(self.stack.pop(), arguments, at, new=True)

    def load_newobj_ex(self, at: int) -> int:
        keywords, arguments = self.stack.pop(), self.stack.pop()
        if not (type(keywords) is PartialDict and keywords.empty):
            arguments = OPAQUE
        return self._call(self.stack.pop(), arguments, at, new=True)

    def load_inst(self, at: int) -> int:
        end = self.load_global(at)
        callee, arguments = self.stack.pop(), self._pop_mark()
        self._call(callee, _tuple(arguments), at, new=not arguments)
        return end

    def load_obj(self, at: int) -> int:
        items = self._pop_mark()
        return self._call(items[0], _tuple(items[1:]), at, new=len(items) == 1)

    def load_build(self, at: int) -> int:
        state = self.stack.pop()
        self.graph.set_state(self.stack[-1], state, at - 1)
        if self.graph.pending:
            self._pause = 0
        return at

    def load_persid(self, at: int) -> int:
        self.stack.append(CallResult())
        return self._line(at)[1]

    def load_binpersid(self, at: int) -> int:
        self.stack.append(self.graph.load_persistent(self.stack.pop()))
        return at

    def invalid(self, at: int) -> int:
        raise Unreadable(f"0x{self.data[at - 1]:02x} is not an opcode")

    load_long = load_int
    load_frozenset = load_list
    load_additems = load_appends
    load_none = _constant(lambda: None)
    load_newtrue = _constant(lambda: True)
    load_newfalse = _constant(lambda: False)
    load_next_buffer = _constant(lambda: OPAQUE)
    load_empty_tuple = _constant(tuple)
    load_empty_list = load_empty_set = _constant(PartialList)
    load_empty_dict = _constant(PartialDict)
    load_binint = _number("<i")
    load_binint1 = _number("<B")
    load_binint2 = _number("<H")
    load_binfloat = _number(">d")
    load_binput = _number("<B", _put)
    load_long_binput = _number("<I", _put)
    load_binget = _number("<B", _get)
    load_long_binget = _number("<I", _get)
    load_long1 = _counted("<B", _long)
    load_long4 = _counted("<I", _long)
    load_short_binstring = _counted("<B", lambda content: str(content, "latin-1"))
    load_binstring = _counted("<I", lambda content: _text(content, "latin-1"))
    load_short_binunicode = _counted("<B", decode)
    load_binunicode = _counted("<I", _text)
    load_binunicode8 = _counted("<Q", _text)
    load_short_binbytes = _counted("<B", Blob)
    load_binbytes = _counted("<I", Blob)
    load_binbytes8 = load_bytearray8 = _counted("<Q", Blob)
    load_ext1 = _extension(1)
    load_ext2 = _extension(2)
    load_ext4 = _extension(4)


_BYTE_VALUES: Final = 256
_METHODS = {ord(opcode.code): f"load_{opcode.name.lower()}" for opcode in pickletools.opcodes}
HANDLERS: tuple[Handler, ...] = tuple(
    getattr(Machine, _METHODS.get(code, "invalid"), Machine.invalid) for code in range(_BYTE_VALUES)
)
