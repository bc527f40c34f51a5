"""What each opcode does, read at least as leniently as by CPython's two unpicklers."""

import pickle
import struct
from collections.abc import Callable

from envaudit.static.pickles.errors import Unreadable
from envaudit.static.pickles.machine import CUT_SHORT, STOPPED, Handler, Machine
from envaudit.static.pickles.values import (
    MAX_ITEMS,
    OPAQUE,
    Fields,
    Items,
    Result,
    Span,
    decode,
    text_of,
)

HIGHEST_PROTOCOL = 5
SHORT = 256
"""Longer strings stay in the file."""


def _proto(vm: Machine, at: int) -> int:
    if vm.data[at] > HIGHEST_PROTOCOL:
        vm.odd(f"protocol {vm.data[at]} is unknown", at - 1)
    return at + 1


def _frame(vm: Machine, at: int) -> int:
    (size,) = struct.unpack_from("<Q", vm.data, at)
    if vm.frame_end is not None and at + 8 != vm.frame_end:
        vm.misframed("a frame starts inside another", at - 1)
    if at + 8 + size > len(vm.data):
        vm.odd("a frame is longer than the file", at - 1)
    else:
        vm.frame_end, vm.pause = at + 8 + size, 0
    vm.framed = vm.framed or 0 < size < 1 << 32
    return at + 8


def _stop(vm: Machine, at: int) -> int:
    vm.result = vm.stack.pop()
    if vm.frame_end not in (None, at):
        vm.misframed("it stops in the middle of a frame", at - 1)
    vm.end = at
    return STOPPED


def _mark(vm: Machine, at: int) -> int:
    vm.marks.append(vm.stack)
    vm.stack = []
    return at


def _pop(vm: Machine, at: int) -> int:
    if vm.stack:
        vm.stack.pop()
        return at
    return _pop_mark(vm, at)


def _pop_mark(vm: Machine, at: int) -> int:
    vm.pop_mark()
    return at


def _dup(vm: Machine, at: int) -> int:
    vm.push_again(vm.stack[-1])
    return at


def _int(vm: Machine, at: int) -> int:
    number, end = vm.number_line(at)
    # With a leading zero it is octal to some loaders.
    plain = number is not None and end - at < 99 and (vm.data[at] != ord("0") or number < 8)
    vm.stack.append(number if plain else OPAQUE)
    return end


def _float(vm: Machine, at: int) -> int:
    vm.stack.append(OPAQUE)
    return vm.line(at)[1]


def _string(vm: Machine, at: int) -> int:
    line, end = vm.line(at)
    if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
        raise Unreadable("a string is not quoted")
    vm.stack.append(_text(line[1:-1], "python2"))
    return end


def _unicode(vm: Machine, at: int) -> int:
    line, end = vm.line(at)
    vm.stack.append(_text(line, "raw-unicode-escape"))
    return end


def _readonly_buffer(vm: Machine, at: int) -> int:
    vm.stack.append(vm.stack.pop())
    return at


def _list(vm: Machine, at: int) -> int:
    items = vm.pop_mark()
    vm.stack.append(Items().extend(items))
    return at


def _tuple(vm: Machine, at: int) -> int:
    items = vm.pop_mark()
    vm.stack.append(_as_tuple(items))
    return at


def _tuple1(vm: Machine, at: int) -> int:
    vm.stack[-1] = (vm.stack[-1],)
    return at


def _tuple2(vm: Machine, at: int) -> int:
    stack = vm.stack
    stack[-2:] = ((stack[-2], stack[-1]),)
    return at


def _tuple3(vm: Machine, at: int) -> int:
    stack = vm.stack
    stack[-3:] = ((stack[-3], stack[-2], stack[-1]),)
    return at


def _dict(vm: Machine, at: int) -> int:
    items = vm.pop_mark()
    vm.stack.append(Fields())
    return vm.add(items, at, pairs=True)


def _append(vm: Machine, at: int) -> int:
    return vm.add([vm.stack.pop()], at)


def _appends(vm: Machine, at: int) -> int:
    return vm.add(vm.pop_mark(), at)


def _setitem(vm: Machine, at: int) -> int:
    value = vm.stack.pop()
    return vm.add([vm.stack.pop(), value], at, pairs=True)


def _setitems(vm: Machine, at: int) -> int:
    return vm.add(vm.pop_mark(), at, pairs=True)


def _memoize(vm: Machine, at: int) -> int:
    vm.memo.put(vm.memo.size, vm.stack[-1])
    return at


def _put(vm: Machine, at: int) -> int:
    return _with_index_line(vm, vm.put, at)


def _get(vm: Machine, at: int) -> int:
    return _with_index_line(vm, vm.get, at)


def _with_index_line(vm: Machine, use: Callable[[int], None], at: int) -> int:
    index, end = vm.number_line(at)
    if index is None or index < 0:
        raise Unreadable("a memo index is not a number")
    use(index)
    return end


def _global(vm: Machine, at: int) -> int:
    found, end = vm.import_lines(at)
    vm.stack.append(found)
    return end


def _stack_global(vm: Machine, at: int) -> int:
    name, module = _name(vm.stack.pop()), _name(vm.stack.pop())
    if module is None or name is None:
        vm.observer.unresolved("a name that it computes while loading", at - 1)
        vm.stack.append(Result())
    else:
        vm.stack.append(vm.import_name(module, name, at - 1))
    return at


def _reduce(vm: Machine, at: int) -> int:
    arguments = vm.stack.pop()
    return vm.call(vm.stack.pop(), arguments, at)


def _newobj(vm: Machine, at: int) -> int:
    arguments = vm.stack.pop()
    return vm.call(vm.stack.pop(), arguments, at, new=True)


def _newobj_ex(vm: Machine, at: int) -> int:
    keywords, arguments = vm.stack.pop(), vm.stack.pop()
    if not (type(keywords) is Fields and keywords.empty):
        arguments = OPAQUE
    return vm.call(vm.stack.pop(), arguments, at, new=True)


def _inst(vm: Machine, at: int) -> int:
    callee, end = vm.import_lines(at)
    arguments = vm.pop_mark()
    vm.call(callee, _as_tuple(arguments), at, new=not arguments)
    return end


def _obj(vm: Machine, at: int) -> int:
    items = vm.pop_mark()
    return vm.call(items[0], _as_tuple(items[1:]), at, new=len(items) == 1)


def _build(vm: Machine, at: int) -> int:
    state = vm.stack.pop()
    end = vm.observer.built(vm.stack[-1], state, at - 1)
    if end != at:
        if vm.frame_end not in (None, at):
            vm.misframed("an array starts in the middle of a frame", at)
        vm.frame_end, vm.pause = None, 0
    return end


def _persid(vm: Machine, at: int) -> int:
    line, end = vm.line(at)
    vm.stack.append(vm.observer.persistent(_text(line, "latin-1")))
    return end


def _binpersid(vm: Machine, at: int) -> int:
    vm.stack.append(vm.observer.persistent(vm.stack.pop()))
    return at


def _as_tuple(items: list[object]) -> object:
    return tuple(items) if len(items) < MAX_ITEMS else Items().extend(items)


def _text(content: memoryview, encoding: str) -> object:
    return decode(content, encoding) if len(content) <= SHORT else Span(content, encoding)


def _name(value: object) -> str | None:
    if type(value) is Span:
        value = Span(value.content[:9999], value.encoding)
    return text_of(value)


def _push(make: Callable[[], object]) -> Handler:
    def handler(vm: Machine, at: int) -> int:
        vm.stack.append(make())
        return at

    return handler


def _number(layout: str, use: Callable[[Machine, int], None] | None = None) -> Handler:
    """For an opcode followed by one number, which goes on the stack or to `use`."""
    unpack, size = struct.Struct(layout).unpack_from, struct.calcsize(layout)

    def push(vm: Machine, at: int) -> int:
        vm.stack.append(unpack(vm.data, at)[0])
        return at + size

    if use is None:
        return push

    def hand_on(vm: Machine, at: int) -> int:
        use(vm, unpack(vm.data, at)[0])
        return at + size

    return hand_on


def _counted(layout: str, make: Callable[[memoryview], object]) -> Handler:
    """For an opcode followed by a length and that many bytes."""
    unpack, size = struct.Struct(layout).unpack_from, struct.calcsize(layout)

    def handler(vm: Machine, at: int) -> int:
        end: int = at + size + unpack(vm.data, at)[0]
        if end > len(vm.data):
            raise Unreadable(CUT_SHORT)
        vm.stack.append(make(vm.data[at + size : end]))
        return end

    return handler


def _extension(size: int) -> Handler:
    def handler(vm: Machine, at: int) -> int:
        vm.observer.unresolved("a code of copyreg's extension registry", at - 1)
        vm.stack.append(Result())
        return at + size

    return handler


def _long(content: memoryview) -> object:
    return int.from_bytes(content, "little", signed=True) if len(content) <= 32 else OPAQUE


def _utf8(content: memoryview) -> object:
    return _text(content, "utf-8")


def _latin1(content: memoryview) -> object:
    return _text(content, "latin-1")


def _invalid(vm: Machine, at: int) -> int:
    raise Unreadable(f"0x{vm.data[at - 1]:02x} is not an opcode")


BY_OPCODE: dict[bytes, Handler] = {
    pickle.PROTO: _proto,
    pickle.FRAME: _frame,
    pickle.STOP: _stop,
    pickle.MARK: _mark,
    pickle.POP: _pop,
    pickle.POP_MARK: _pop_mark,
    pickle.DUP: _dup,
    pickle.INT: _int,
    pickle.FLOAT: _float,
    pickle.STRING: _string,
    pickle.UNICODE: _unicode,
    pickle.READONLY_BUFFER: _readonly_buffer,
    pickle.LIST: _list,
    pickle.TUPLE: _tuple,
    pickle.TUPLE1: _tuple1,
    pickle.TUPLE2: _tuple2,
    pickle.TUPLE3: _tuple3,
    pickle.DICT: _dict,
    pickle.APPEND: _append,
    pickle.APPENDS: _appends,
    pickle.SETITEM: _setitem,
    pickle.SETITEMS: _setitems,
    pickle.MEMOIZE: _memoize,
    pickle.PUT: _put,
    pickle.GET: _get,
    pickle.GLOBAL: _global,
    pickle.STACK_GLOBAL: _stack_global,
    pickle.REDUCE: _reduce,
    pickle.NEWOBJ: _newobj,
    pickle.NEWOBJ_EX: _newobj_ex,
    pickle.INST: _inst,
    pickle.OBJ: _obj,
    pickle.BUILD: _build,
    pickle.PERSID: _persid,
    pickle.BINPERSID: _binpersid,
    pickle.LONG: _int,
    pickle.FROZENSET: _list,
    pickle.ADDITEMS: _appends,
    pickle.NONE: _push(lambda: None),
    pickle.NEWTRUE: _push(lambda: True),
    pickle.NEWFALSE: _push(lambda: False),
    pickle.NEXT_BUFFER: _push(lambda: OPAQUE),
    pickle.EMPTY_TUPLE: _push(tuple),
    pickle.EMPTY_LIST: _push(Items),
    pickle.EMPTY_SET: _push(Items),
    pickle.EMPTY_DICT: _push(Fields),
    pickle.BININT: _number("<i"),
    pickle.BININT1: _number("<B"),
    pickle.BININT2: _number("<H"),
    pickle.BINFLOAT: _number(">d"),
    pickle.BINPUT: _number("<B", Machine.put),
    pickle.LONG_BINPUT: _number("<I", Machine.put),
    pickle.BINGET: _number("<B", Machine.get),
    pickle.LONG_BINGET: _number("<I", Machine.get),
    pickle.LONG1: _counted("<B", _long),
    pickle.LONG4: _counted("<I", _long),
    pickle.SHORT_BINSTRING: _counted("<B", _latin1),
    pickle.BINSTRING: _counted("<I", _latin1),
    pickle.SHORT_BINUNICODE: _counted("<B", _utf8),
    pickle.BINUNICODE: _counted("<I", _utf8),
    pickle.BINUNICODE8: _counted("<Q", _utf8),
    pickle.SHORT_BINBYTES: _counted("<B", Span),
    pickle.BINBYTES: _counted("<I", Span),
    pickle.BINBYTES8: _counted("<Q", Span),
    pickle.BYTEARRAY8: _counted("<Q", Span),
    pickle.EXT1: _extension(1),
    pickle.EXT2: _extension(2),
    pickle.EXT4: _extension(4),
}
HANDLERS = tuple(BY_OPCODE.get(bytes([code]), _invalid) for code in range(256))
