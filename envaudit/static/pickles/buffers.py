"""Bytes of any size as a `memoryview`. Big ones are mapped, so skipped parts cost no memory."""

import io
import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from envaudit.model.limits import MIB
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.errors import LimitReached, Unreadable

_IN_MEMORY = 4 * MIB
_WORTH_MAPPING = MIB // 4


def view_file(path: Path, size: int) -> memoryview:
    with open(path, "rb", buffering=0) as file:
        return memoryview(file.readall()) if size <= _WORTH_MAPPING else _map(file)


def collect(
    chunks: Iterable[bytes], budget: Budget
) -> tuple[memoryview, Unreadable | LimitReached | None]:
    """What a decompressor gives, and why it ended early if it did."""
    problem: Unreadable | LimitReached | None = None
    size = 0
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool:
        try:
            for chunk in chunks:
                budget.unpack(len(chunk), size + len(chunk))
                size += spool.write(chunk)
        except (Unreadable, LimitReached) as error:
            problem = error.kept()
        if isinstance(problem, LimitReached):
            size = min(size, MIB)  # The start of a bomb may still show what it is.
        spool.seek(0)
        return (memoryview(spool.read(size)) if size <= _IN_MEMORY else _map(spool)), problem


def _map(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class ViewFile(io.RawIOBase):
    """A view as a file, without the copy that `BytesIO` makes."""

    def __init__(self, data: memoryview, longest_read: int) -> None:
        """zipfile and tarfile read an index or a header whole, however long it claims to be."""
        self._data = data
        self._longest_read = longest_read
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = None if size is None or size < 0 else self._position + size
        content = self._data[self._position : end]
        if len(content) > self._longest_read:
            raise LimitReached(f"an archive's index or header is over {self._longest_read:,} bytes")
        self._position += len(content)
        return bytes(content)

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)
