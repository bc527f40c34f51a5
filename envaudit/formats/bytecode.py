"""Tells whether a `.pyc` file is what its source compiles to.

`marshal.loads` is not safe on hostile bytes, so this walks the format itself and builds no object.
"""

import hashlib
import importlib.util
import marshal
import re
import struct
import warnings
from typing import NamedTuple

MAX_BYTES = 4 * 1024 * 1024

_HEADER = struct.Struct("<4sIII")
_CACHED = re.compile(r"(.*/|)__pycache__/([^/.]+)\.[^/]+?(?:\.opt-([12]))?\.pyc")
_FLAG_REF = 0x80  # marshal's mark on an object that a later `r` item may refer to.
_FIXED_SIZES = {"N": 0, "F": 0, "T": 0, ".": 0, "i": 4, "g": 8, "y": 16}


class Header(NamedTuple):
    magic: bytes
    flags: int
    source_time: int
    source_size: int

    @property
    def is_for_this_python(self) -> bool:
        return self.magic == importlib.util.MAGIC_NUMBER

    @property
    def is_hash_based(self) -> bool:
        """Such a file stays in use when it is copied or its source is touched."""
        return bool(self.flags & 1)


def read_header(content: bytes) -> Header | None:
    return Header(*_HEADER.unpack_from(content)) if len(content) > _HEADER.size else None


def source_path(path: str) -> str:
    """Where Python would look for the source of this bytecode file."""
    cached = _CACHED.fullmatch(path)
    return f"{cached[1]}{cached[2]}.py" if cached else f"{path.rpartition('.')[0] or path}.py"


def is_cache(path: str) -> bool:
    """Whether it is named as a cache file, which Python ignores when the source is missing."""
    return _CACHED.fullmatch(path) is not None


def matches_source(path: str, content: bytes, source: bytes) -> bool:
    """For bytecode of the running Python. File names and line numbers may differ."""
    cached = _CACHED.fullmatch(path)
    level = int(cached[3] or 0) if cached else 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = compile(source, "", "exec", dont_inherit=True, optimize=level)
        expected = _Walker(marshal.dumps(compiled)).digest()
        return _Walker(content[_HEADER.size :]).digest() == expected
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return False


class _Walker:
    """Reduces marshalled data to a digest that does not depend on which objects were shared."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0
        self._referable: list[bytes] = []

    def digest(self) -> bytes:
        code = self._take(1)[0]
        kind = chr(code & ~_FLAG_REF)
        if kind == "r":
            return self._referable[self._number()] or b"unfinished"
        slot = len(self._referable)
        is_referable = code & _FLAG_REF and _FIXED_SIZES.get(kind) != 0
        if is_referable:
            self._referable.append(b"")
        digest = hashlib.sha256(self._content(kind)).digest()
        if is_referable:
            self._referable[slot] = digest
        return digest

    def _content(self, kind: str) -> bytes:
        if kind in "zZ":
            return b"u" + self._take(self._take(1)[0]).decode("latin-1").encode()
        if kind in "aA":
            return b"u" + self._take(self._number()).decode("latin-1").encode()
        if kind in "ut":
            return b"u" + self._take(self._number())
        if kind == "s":
            return b"s" + self._take(self._number())
        if kind in "()":
            return b"(" + b"".join(
                self._several(self._number() if kind == "(" else self._take(1)[0])
            )
        if kind == ">":  # A frozenset.
            return b">" + b"".join(sorted(self._several(self._number())))
        if kind == ":":  # A slice.
            return b":" + b"".join(self._several(3))
        if kind == "l":
            count = self._take(4)
            return b"l" + count + self._take(2 * abs(int.from_bytes(count, "little", signed=True)))
        if kind == "c":
            return b"c" + self._code()
        if kind in _FIXED_SIZES:
            return kind.encode() + self._take(_FIXED_SIZES[kind])
        raise ValueError(f"compiled code holds no {kind!r}")

    def _code(self) -> bytes:
        counts = self._take(20)
        *body, _file_name, name, qualified_name = self._several(8)
        self._take(4)  # The first line's number.
        _line_table, exception_table = self._several(2)
        return b"".join([counts, *body, name, qualified_name, exception_table])

    def _several(self, count: int) -> list[bytes]:
        return [self.digest() for _ in range(count)]

    def _number(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise ValueError("the data ends early")
        return self._data[start : self._position]
