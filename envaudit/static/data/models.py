"""The parts of GGUF, ONNX, SavedModel and msgpack-numpy files that can act. Weights are skipped."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.documents import items_in, items_in_text
from envaudit.static.data.hazards import Item, LinkedFile, Part, Unread

_VALUES = Cap(5_000_000, Effect.GAP, "It has more than {limit} values, and the rest were not read.")
_MSGPACK = Cap(256 * MIB, Effect.GAP, "It holds pickles, and only {limit} bytes were read.")

_GGUF_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_GGUF_STRING: Final = 8
_GGUF_ARRAY: Final = 9

# For each message of onnx.proto that can lead to a tensor, its fields that do, by number.
_ONNX = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
_FIXED_SIZES = {1: 8, 3: 0, 4: 0, 5: 4}  # By wire type. 3 and 4 enclose a group.
_KERAS_METADATA = re.compile(rb"_tf_keras_")
_OBJECT_ARRAY = re.compile(rb"kind(?:\xa1|[\xc4-\xc6\xd9-\xdb]\0{0,3}\x01)O")


def gguf_items(data: memoryview) -> Iterator[Item]:
    position = len(b"GGUF")
    order = ">" if bytes(data[position : position + 1]) == b"\0" else "<"

    def take(size: int) -> memoryview:
        nonlocal position
        position += size
        if position > len(data):
            raise ValueError("it is cut short")
        return data[position - size : position]

    def number(code: str) -> int:
        return int(struct.unpack(order + code, take(struct.calcsize(order + code)))[0])

    def strings(kind: int, count: int) -> Iterator[memoryview]:
        if kind in _GGUF_SIZES:
            take(_GGUF_SIZES[kind] * count)
        elif kind not in (_GGUF_STRING, _GGUF_ARRAY):
            raise ValueError(f"it has a value of the unknown type {kind}")
        for _ in () if kind in _GGUF_SIZES else range(count):
            if kind == _GGUF_STRING:
                yield take(number(length))
            else:
                yield from strings(number("I"), number(length))

    try:
        length = "I" if number("I") == 1 else "Q"
        number(length)  # How many tensors follow the metadata.
        for _ in range(number(length)):
            key = bytes(take(number(length)))
            for value in strings(number("I"), 1):
                if b"template" in key:
                    yield from items_in(str(value, "utf-8", "replace"))
    except (ValueError, RecursionError) as error:
        yield Unread(f"its GGUF metadata is damaged ({error})")


def protobuf_items(data: memoryview) -> Iterator[Item]:
    """Protobuf has no signature. What does not parse as one of these formats gives nothing."""
    try:
        fields = _fields(data)
        if any(number in _ONNX["model"] for number, _ in fields):
            yield from _onnx_items(fields)
        elif fields and {number for number, _ in fields} == {1}:  # keras_metadata.pb
            for _, node in fields:
                for _, value in _fields(node) if _KERAS_METADATA.search(node) else ():
                    yield from items_in_text(str(value, "utf-8", "replace"))
        elif [number for number, _ in fields] == [2]:  # Before TensorFlow 2.5, saved_model.pb.
            for found in re.finditer(rb'\{"(?:class_name|name)": "[ -~]*+', data):
                text = found[0].decode()
                yield from items_in_text(text[: text.rfind("}") + 1])
    except ValueError:
        return


def _onnx_items(model: list[tuple[int, memoryview]]) -> Iterator[Item]:
    pending = [(_ONNX["model"].get(number), value) for number, value in model]
    while pending:
        kind, message = pending.pop()
        with suppress(ValueError):  # Then ONNX refuses the file.
            if kind == "entry":
                entry = {number: bytes(value) for number, value in _fields(message)}
                if entry.get(1) in (b"location", b"basepath"):
                    yield LinkedFile(entry.get(2, b"").decode("utf-8", "replace"))
            elif kind:
                pending += [(_ONNX[kind].get(number), value) for number, value in _fields(message)]


def _fields(message: memoryview) -> list[tuple[int, memoryview]]:
    """Those that have a length: strings and inner messages."""
    fields: list[tuple[int, memoryview]] = []
    position = count = 0

    def varint() -> int:
        nonlocal position
        if not (found := _VARINT.match(message, position)):
            raise ValueError
        position = found.end()
        return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found[0]))

    while position < len(message) and not _VALUES.exceeded(count := count + 1):
        number, wire_type = divmod(varint(), 8)
        if not number or wire_type not in (0, 2, *_FIXED_SIZES):
            raise ValueError
        size = _FIXED_SIZES[wire_type] if wire_type in _FIXED_SIZES else varint()
        if wire_type == 2:
            fields.append((number, message[position : position + size]))
        position += size if wire_type else 0
    if position > len(message):
        raise ValueError
    return fields


def msgpack_items(data: memoryview) -> Iterator[Item]:
    """msgpack-numpy unpickles the `data` of a map whose `kind` is `O`."""
    if not _OBJECT_ARRAY.search(data):
        return
    from msgpack.fallback import Unpacker  # The one in pure Python, which needs no worker.

    items: list[Item] = []

    def note(pairs: Any) -> None:
        entries = {key: value for key, value in pairs if isinstance(key, bytes)}
        if entries.get(b"kind") == b"O" and isinstance(pickled := entries.get(b"data"), bytes):
            items.append(Part(f"object array {len(items) + 1}", pickled, is_unpickled=True))

    unpacker = Unpacker(raw=True, strict_map_key=False, object_pairs_hook=note, max_buffer_size=0)
    try:
        unpacker.feed(_MSGPACK.first(data))
        for count, _ in enumerate(unpacker):
            if _VALUES.exceeded(count):
                break
    except Exception as error:  # msgpack raises many kinds on damaged input.
        items.append(Unread(f"its MessagePack is damaged ({type(error).__name__})"))
    yield from items
