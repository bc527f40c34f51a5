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
from typing import Any, Callable, Collection

MOST_VALUES = 1_000_000  # In one message. An array counts as one.
MOST_DEPTH = 64
MOST_EQUAL_HASHES = 32

_COUNT, _INT, _FLOAT, _COMPLEX = map(struct.Struct, ("<cI", "<cq", "<cd", "<cdd"))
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
    reader = _Reader(message)
    try:
        value = reader.read(0)
    except (IndexError, struct.error):
        raise Malformed("it is cut short") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Malformed(f"it holds an invalid value ({type(error).__name__})") from None
    if reader.position != len(message):
        raise Malformed("it does not end where its value does")
    return value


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

    def complex(self, value: Any) -> None:
        self.parts.append(_COMPLEX.pack(b"c", value.real, value.imag))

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
            self.parts += (header, value.tobytes())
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
        if parents and (len(parents) >= MOST_DEPTH // 2 or any(p is value for p in parents)):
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
        writer._container(tag, value, [part for pair in value.items() for part in pair])

    return write


# The first match counts, so a subclass crosses as its base class.
_WRITERS: list[tuple[Any, Callable[[_Writer, Any], None]]] = [
    ((type(None), bool), _Writer.constant),
    (numbers.Integral, _Writer.integer),
    (numbers.Real, _Writer.real),
    (complex, _Writer.complex),
    (str, _Writer.text),
    (Encoded, _Writer.encoded),
    ((bytes, bytearray), _Writer.binary),
    (tuple, _collection(b"t")),
    ((list, deque), _collection(b"l")),
    (set, _collection(b"e")),
    (frozenset, _collection(b"z")),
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
        self.position = 0
        self._message = message
        self._values_left = MOST_VALUES

    def read(self, depth: int) -> Any:
        message, start = self._message, self.position
        tag = message[start]
        if tag in _CONSTANTS:
            self.position = start + 1
            return _CONSTANTS[tag]
        if number := _NUMBERS.get(tag):
            self.position = start + number.size
            parts = number.unpack_from(message, start)
            return complex(*parts[1:]) if number is _COMPLEX else parts[1]
        count = _COUNT.unpack_from(message, start)[1]
        start = self.position = start + _COUNT.size
        if build := _CONTAINERS.get(tag):
            self._count(count)
            if depth >= MOST_DEPTH:
                raise Malformed(f"it is nested more than {MOST_DEPTH} deep")
            return build([self.read(depth + 1) for _ in range(count)])
        content = message[start : self._advance(count)]
        if tag in _ARRAYS:
            return self._array(content) if _ARRAYS[tag] else self._scalar(content)
        if tag not in _STRINGS:
            raise Malformed("it holds a value of an unknown type")
        return _STRINGS[tag](content)

    def _array(self, layout: bytes) -> Any:
        dtype, shape, size = _read_layout(layout)
        start = self.position
        self._advance(size)
        if not size:  # It takes no bytes, but a loop over its other axes would take time.
            self._count(math.prod(filter(None, shape)))
        array = numpy().ndarray(shape, dtype, self._message, start).copy()
        if dtype.kind == "U" and size:  # NumPy would make broken strings of these.
            code_points = array.reshape(-1).view(dtype.str[0] + "u4")
            if code_points.max() > sys.maxunicode:
                raise Malformed("it holds an invalid character")
        return array

    def _scalar(self, layout: bytes) -> Any:
        return self._array(layout)[()]

    def _advance(self, size: int) -> int:
        self.position += size
        if self.position > len(self._message):
            raise Malformed("it is cut short")
        return self.position

    def _count(self, values: int) -> None:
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
_NUMBERS = {ord("i"): _INT, ord("f"): _FLOAT, ord("c"): _COMPLEX}
_ARRAYS = {ord("a"): True, ord("n"): False}  # Whether it stays an array, or is a NumPy scalar.
_STRINGS: dict[int, Callable[[bytes], Any]] = {
    ord("s"): lambda content: content.decode("utf-8", "surrogatepass"),
    ord("b"): bytes,
    ord("I"): lambda content: int.from_bytes(content, "little", signed=True),
}
_CONTAINERS: dict[int, Callable[[list[Any]], Any]] = {
    ord("l"): lambda items: items,
    ord("t"): tuple,
    ord("e"): lambda items: set(_keys(items)),
    ord("z"): lambda items: frozenset(_keys(items)),
    ord("d"): _dict,
    ord("o"): lambda items: OrderedDict(_dict(items)),
    ord("g"): _graph,
}
