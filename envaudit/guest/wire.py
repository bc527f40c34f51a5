"""How values cross between a trainer and a sandboxed environment. Both sides use this module.

A value is a tag of one byte and then its content. Only plain data has a tag, and nothing in a
message names a class or a module. The host decodes what a hostile guest wrote, so `decode` raises
nothing but `Malformed`, and builds nothing much larger than what it was given.

JSON and MessagePack lose tuples, NumPy's scalar types, large integers or lone surrogates, and the
guest has only the standard library. NumPy is imported when the first array needs it.
"""

from __future__ import annotations

import importlib
import math
import numbers
import re
import struct
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, repeat
from operator import is_
from typing import Any, Callable, Collection

MOST_VALUES = 1_000_000  # In one message. An array counts as one.
MOST_DEPTH = 64
MOST_EQUAL_HASHES = 32

_COUNT, _INT, _FLOAT = map(struct.Struct, ("<cI", "<cq", "<cd"))
# An array's layout is its dtype and shape, such as `<f4 3 2`. No object or record dtype matches.
_LAYOUT = re.compile(
    rb"([<>|](?:[biufcSU][1-9]\d{0,6}|[Mm]8(?:\[[A-Za-z]{1,2}\])?))((?: \d{1,10}){0,32})"
)


class Malformed(Exception):
    """A message is not in the format, or not what its request asks for."""


class NotData(TypeError):
    """A value has no form on the wire."""


class Encoded(bytes):
    """A value that was encoded earlier, before its owner could change it."""


def encode(value: Any, *, or_text: bool = False) -> bytes:
    """With `or_text`, any part that is not plain data is replaced by its text."""
    writer = _Writer(or_text)
    writer.write(value)
    return b"".join(writer.parts)


def decode(message: bytes) -> Any:
    try:
        (value,), end = _Reader(message).read(0, 1, 0)
    except (IndexError, struct.error):
        raise Malformed("it is cut short") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Malformed(f"it holds an invalid value ({type(error).__name__})") from None
    if end != len(message):
        raise Malformed("it does not end where its value does")
    return value


def reuse_large_blocks() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for the next allocation.

    Until then it gives each step's images back to the kernel, and the page faults that follow
    take many times as long as the copying.
    """
    bytes(16 << 20)


def text_of(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


@lru_cache(maxsize=None)
def numpy() -> Any:
    return importlib.import_module("numpy")


class _Writer:
    def __init__(self, or_text: bool) -> None:
        self.parts: list[Any] = []
        self._or_text = or_text
        self._open: list[Any] = []  # The containers that are being written.

    def write(self, value: Any) -> None:
        _writer_for(type(value))(self, value)  # type: ignore[arg-type]

    def constant(self, value: bool | None) -> None:
        self.parts.append(b"N" if value is None else b"T" if value else b"F")

    def integer(self, value: Any) -> None:
        value = int(value)
        if value.bit_length() < 64:
            self.parts.append(_INT.pack(b"i", value))
        else:
            self._sized(b"I", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))

    def real(self, value: Any) -> None:
        self.parts.append(_FLOAT.pack(b"f", value))

    def text(self, value: str) -> None:
        self._sized(b"s", str.encode(value, "utf-8", "surrogatepass"))

    def binary(self, value: bytes) -> None:
        self._sized(b"b", value)

    def encoded(self, value: Encoded) -> None:
        self.parts.append(value)

    def scalar(self, value: Any) -> None:
        self.array(numpy().asarray(value), b"n")

    def array(self, value: Any, tag: bytes = b"a") -> None:
        header = _array_header(tag, value.dtype, value.shape)
        if header:
            needs_no_copy = (
                value.nbytes > 4096 and value.flags.c_contiguous and value.dtype.kind in "uif"
            )
            self.parts += (header, value.data if needs_no_copy else value.tobytes())
        elif value.dtype.kind in "OT":  # Objects, and NumPy 2's strings.
            self._container(b"l", value, value.tolist() if value.ndim else [value.item()])
        else:
            self.other(value)

    def array_like(self, value: Any) -> None:
        """Such as a tensor of PyTorch or JAX."""
        try:
            array = numpy().asarray(value)
        except Exception:
            self.other(value)
        else:
            self.array(array)

    def other(self, value: Any) -> None:
        if not self._or_text:
            raise NotData(f"A {type(value).__name__} is not plain data, or is nested too deeply.")
        self.text(text_of(value))

    def _sized(self, tag: bytes, content: bytes) -> None:
        self.parts += (_COUNT.pack(tag, len(content)), content)

    def _container(self, tag: bytes, value: Any, items: Collection[Any]) -> None:
        parents = self._open
        # Half the depth is left for the message that an `Encoded` value is put in.
        if len(parents) >= MOST_DEPTH // 2 or any(map(is_, parents, repeat(value))):
            self.other(value)
            return
        self.parts.append(_COUNT.pack(tag, len(items)))
        parents.append(value)
        for item in items:
            _writer_for(type(item))(self, item)  # type: ignore[arg-type]
        parents.pop()


def _collection(tag: bytes) -> Callable[[_Writer, Any], None]:
    return lambda writer, value: writer._container(tag, value, value)


def _mapping(tag: bytes) -> Callable[[_Writer, Any], None]:
    def write(writer: _Writer, value: Any) -> None:
        writer._container(tag, value, [*chain(*value.items())])

    return write


# The first match counts, so a subclass crosses as its base class.
_WRITERS: list[tuple[Any, Callable[[_Writer, Any], None]]] = [
    ((type(None), bool), _Writer.constant),
    (numbers.Integral, _Writer.integer),
    (numbers.Real, _Writer.real),
    (str, _Writer.text),
    (Encoded, _Writer.encoded),
    ((bytes, bytearray), _Writer.binary),
    (tuple, _collection(b"t")),
    ((list, deque), _collection(b"l")),
    (set, _collection(b"e")),
    (frozenset, _collection(b"t")),  # Sets within sets can be chosen to take hours to compare.
    (OrderedDict, _mapping(b"o")),
    (Mapping, _mapping(b"d")),
]


@lru_cache(maxsize=1024)
def _writer_for(kind: type) -> Callable[[_Writer, Any], None]:
    if "numpy" in sys.modules and issubclass(kind, numpy().generic):
        return _Writer.scalar
    if "numpy" in sys.modules and kind is numpy().ndarray:
        return _Writer.array
    if issubclass(kind, tuple) and kind.__name__ == "GraphInstance":
        return _collection(b"g")
    otherwise = _Writer.array_like if hasattr(kind, "__array__") else _Writer.other
    return next((write for base, write in _WRITERS if issubclass(kind, base)), otherwise)


@lru_cache(maxsize=1024)
def _array_header(tag: bytes, dtype: Any, shape: tuple[int, ...]) -> bytes | None:
    layout = " ".join([dtype.str, *map(str, shape)]).encode()
    return _COUNT.pack(tag, len(layout)) + layout if _LAYOUT.fullmatch(layout) else None


class _Reader:
    def __init__(self, message: bytes) -> None:
        self._message = message
        self._values_left = MOST_VALUES

    def read(self, position: int, count: int, depth: int) -> tuple[list[Any], int]:
        """`count` values, and where they end. One loop, since a call for each value is slow."""
        self._spend(count)
        if depth > MOST_DEPTH:
            raise Malformed(f"it is nested more than {MOST_DEPTH} deep")
        message = self._message
        values: list[Any] = []
        for _ in range(count):
            tag = message[position]
            if tag in _CONSTANTS:
                values.append(_CONSTANTS[tag])
                position += 1
                continue
            header = _NUMBERS.get(tag, _COUNT)
            value = header.unpack_from(message, position)[1]
            position += header.size
            if tag in _CONTAINERS:
                items, position = self.read(position, value, depth + 1) if value else ([], position)
                value = _CONTAINERS[tag](items)
            elif (
                header is _COUNT
            ):  # If the message is too short, the next read or `decode` says so.
                content = message[position : position + value]
                position += value
                if tag in _STRINGS:
                    value = _STRINGS[tag](content)
                else:
                    value, position = self._array(tag, content, position)
            values.append(value)
        return values, position

    def _array(self, tag: int, layout: bytes, start: int) -> tuple[Any, int]:
        if tag not in b"an":
            raise Malformed("it holds a value of an unknown type")
        dtype, shape, size = _read_layout(layout)
        if start + size > len(self._message):
            raise Malformed("it is cut short")
        if not size:  # It takes no bytes, but a loop over its other axes would take time.
            self._spend(math.prod(filter(None, shape)))
        array = numpy().ndarray(shape, dtype, self._message, start).copy()
        if dtype.kind == "U" and size:  # NumPy would make broken strings of these.
            code_points = array.reshape(-1).view(dtype.str[0] + "u4")
            if code_points.max() > sys.maxunicode:
                raise Malformed("it holds an invalid character")
        return array[()] if tag in b"n" else array, start + size

    def _spend(self, values: int) -> None:
        self._values_left -= values
        if self._values_left < 0:
            raise Malformed(f"it holds more than {MOST_VALUES:,} values")


@lru_cache(maxsize=1024)
def _read_layout(layout: bytes) -> tuple[Any, tuple[int, ...], int]:
    match = _LAYOUT.fullmatch(layout)
    if not match:
        raise Malformed("it holds an array that is not of numbers, text or times")
    dtype, shape = numpy().dtype(match[1].decode()), tuple(map(int, match[2].split()))
    return dtype, shape, math.prod(shape) * dtype.itemsize


def _keys(keys: list[Any]) -> list[Any]:
    """Numbers can be chosen to share a hash, and then a dict of them takes hours to build."""
    is_long = len(keys) > MOST_EQUAL_HASHES
    if is_long and max(Counter(map(hash, keys)).values()) > MOST_EQUAL_HASHES:
        raise Malformed("too many of its keys have the same hash")
    return keys


def _dict(items: list[Any]) -> dict[Any, Any]:
    if len(items) % 2:
        raise Malformed("it holds a key without a value")
    return dict(zip(_keys(items[::2]), items[1::2])) if items else {}


def _graph(items: list[Any]) -> Any:
    spaces = sys.modules.get("gymnasium.spaces") or sys.modules.get("gym.spaces")
    return spaces.GraphInstance(*items) if spaces else tuple(items)


_CONSTANTS = {ord("N"): None, ord("T"): True, ord("F"): False}
_NUMBERS = {ord("i"): _INT, ord("f"): _FLOAT}
_STRINGS: dict[int, Callable[[bytes], Any]] = {
    ord("s"): lambda content: content.decode("utf-8", "surrogatepass"),
    ord("b"): bytes,
    ord("I"): lambda content: int.from_bytes(content, "little", signed=True),
}
_CONTAINERS: dict[int, Callable[[list[Any]], Any]] = {
    ord("l"): list,
    ord("t"): tuple,
    ord("e"): lambda items: set(_keys(items)),
    ord("d"): _dict,
    ord("o"): lambda items: OrderedDict(_dict(items)),
    ord("g"): _graph,
}
