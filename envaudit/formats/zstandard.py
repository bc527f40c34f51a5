"""Zstandard: how it starts, and a library that is imported only when a file needs it."""

import re
import sys
from types import ModuleType

FRAME = b"\x28\xb5\x2f\xfd"
SKIPPABLE = rb"[\x50-\x5f]\x2a\x4d\x18"
"""The pattern of a frame of metadata. lz4 has the same."""
_SKIPPABLE_HEADER = re.compile(SKIPPABLE + rb"(.{4})", re.DOTALL)


def starts(data: bytes | memoryview) -> bool:
    start = 0
    while header := _SKIPPABLE_HEADER.match(data, start):
        start = header.end() + int.from_bytes(header[1], "little")
    return data[start : start + len(FRAME)] == FRAME


def library() -> ModuleType:
    """Its decompressors refuse a window of over 128 MiB, which bounds their memory."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
