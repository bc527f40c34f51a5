"""How long the raw arrays are that numpy, joblib and torch put next to their pickles."""

import ast
import math
import re
import warnings
from dataclasses import dataclass

from envaudit.static.pickles.errors import Ambiguous, Unreadable
from envaudit.static.pickles.values import Fields, Global, Result

NPY_MAGIC = b"\x93NUMPY"
TORCH_MAGIC = 0x1950A86A20F9469CFC6C
"""The first pickle of a legacy torch file. The fifth lists the storages that follow it."""

_MAX_NPY_HEADER = 256 * 1024
_TYPE_CODE = re.compile(r"[<>|=]?([biufcmMSUVO])(\d{0,10})(?:\[\w+\])?")
_HOLDS_OBJECTS = 0x01  # In the flags of a dtype.


@dataclass(frozen=True)
class Array:
    start: int
    size: int | None
    """None if the array is itself a pickle."""


def npy_array(data: memoryview, at: int) -> Array:
    """The array of the `.npy` header at `at`."""
    version = bytes(data[at + 6 : at + 7])
    header = at + (10 if version == b"\x01" else 12)
    start = header + int.from_bytes(data[at + 8 : header], "little")
    if start > len(data) or start - header > _MAX_NPY_HEADER:
        raise Unreadable("its .npy header is cut short or too long", at)
    text = str(data[header:start], "utf-8" if version == b"\x03" else "latin-1", "replace")
    try:
        with warnings.catch_warnings(action="ignore"):
            fields = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))  # Python 2 wrote `3L`.
        item_size = _described_size(fields["descr"])
        return Array(start, None if item_size is None else item_size * _count(fields["shape"]))
    except (SyntaxError, ValueError, TypeError, LookupError, MemoryError, RecursionError):
        raise Unreadable("its .npy header is not one that numpy writes", start) from None


def _described_size(description: object) -> int | None:
    if isinstance(description, str):
        kind, size = _type_code(description)
        return None if kind == "O" else size
    if not isinstance(description, list):
        raise ValueError("not a dtype")
    total = 0
    for _, field_type, *shape in description:
        field_size = _described_size(field_type)
        if field_size is None:
            return None
        total += field_size * (_count(shape[0]) if shape else 1)
    return total


def _type_code(code: object) -> tuple[str, int]:
    match = _TYPE_CODE.fullmatch(code) if isinstance(code, str) else None
    if not match or not (match[2] or match[1] == "O"):
        raise ValueError("not a type code")
    return match[1], int(match[2] or 0) * (4 if match[1] == "U" else 1)


def _count(shape: object) -> int:
    sizes = shape if isinstance(shape, tuple) and len(shape) <= 64 else (shape,)
    lengths = [size for size in sizes if type(size) is int and 0 <= size < 1 << 63]
    if len(lengths) != len(sizes):
        raise ValueError("not a shape")
    return math.prod(lengths)


def joblib_array(data: memoryview, state: object, at: int) -> Array:
    """The array at `at`, which a `NumpyArrayWrapper` with this state stands for."""
    try:
        if not isinstance(state, Fields) or not state.complete:
            raise ValueError("not a wrapper's state")
        item_size = _pickled_size(state.known["dtype"])
        if item_size is None:
            return Array(at, None)
        if state.known.get("numpy_array_alignment_bytes") is not None:
            at += 1 + data[at]
        return Array(at, item_size * _count(state.known["shape"]))
    except (ValueError, LookupError):
        raise Ambiguous("the length of a joblib array cannot be worked out", at) from None


def _pickled_size(dtype: object) -> int | None:
    """numpy takes some facts from a dtype's code and some from its state, so both must agree."""
    match dtype:
        case Result(
            callee=Global(module="numpy", name="dtype"),
            arguments=(code, *_),
            state=(_, _, None, _, _, int(stated_size), _, int(flags), *_),
        ):
            kind, size = _type_code(code)
            if flags & _HOLDS_OBJECTS and kind in "OV":
                return None
            if not flags & _HOLDS_OBJECTS and kind != "O" and stated_size in (-1, size):
                return size
        case Result(callee=Global(name="_convert_to_stringdtype_kwargs")):
            return None
    raise ValueError("not a dtype")


def torch_storages_end(data: memoryview, at: int, item_sizes: list[int | None]) -> int:
    """The end of the storages of a legacy torch file. Each is a count and that many items."""
    for item_size in item_sizes:
        if item_size is None:
            raise Unreadable("a torch storage has an unknown type", at)
        end = at + 8 + int.from_bytes(data[at : at + 8], "little") * item_size
        if end > len(data):
            raise Unreadable("a torch storage is cut short", at)
        at = end
    return at
