"""Archives inside the submission that hold code. Python imports from a zip of any name."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import BinaryIO

from envaudit.model.finding import Gap
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.static.package.submission import Submission

_CODE = r"\.(?:py[cwd]?|so|dll|dylib|exe|sh|ipynb|whl|egg)"
_CODE_NAME = re.compile(rf"{_CODE}(?:\.gz|\.bz2|\.xz)?$", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)
_TORCHSCRIPT = re.compile(r"[^/]+/code/(?:__torch__|[^/]+\.py\.debug_pkl$)")
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_UNREADABLE = (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07")
_ZIP_END_REACH = 65_557
_MAX_INDEX_BYTES = 32 * MIB
_BLOCK = 512
_TAR_BUDGET = 512 * MIB


class _Unlisted(Exception):
    """The archive's members could not all be listed."""


def check(submission: Submission) -> Iterator[Gap]:
    lister = _Lister()
    for file in submission.snapshot.of_kind(FileKind.BINARY, FileKind.TEXT, FileKind.SCRIPT):
        with open(submission.snapshot.root / file.path, "rb") as content:
            try:
                found = next(filter(_is_code, lister.names(file, content)), None)
                reason = found and f"This archive holds {found[:200]}, which was not examined."
            except _Unlisted:
                reason = (
                    "This archive could not be listed, so it may hold code that was not examined."
                )
        if reason:
            remedy = "Scan the archive as a target of its own."
            yield Gap(path=file.path, kind="nested-archive", reason=reason, remedy=remedy)


def _is_code(name: str) -> bool:
    return bool(_CODE_NAME.search(name) or _ARCHIVE_NAME.search(name)) and not _TORCHSCRIPT.match(
        name
    )


class _Lister:
    def __init__(self) -> None:
        self._tar_bytes_left = _TAR_BUDGET

    def names(self, file: SnapshotFile, content: BinaryIO) -> Iterator[str]:
        start = content.read(8)
        if start.startswith(_UNREADABLE):
            raise _Unlisted
        yield from _zip_names(file, content)
        content.seek(0)
        opener = next(
            (item for magic, item in _DECOMPRESSORS.items() if start.startswith(magic)), None
        )
        try:
            stream = opener(content) if opener else content
            block = stream.read(_BLOCK)
        except (OSError, EOFError, lzma.LZMAError, zlib.error):
            return  # It only starts as compressed data does.
        if opener and (block.startswith(b"PK\x03\x04") or _CODE_NAME.search(file.path)):
            raise _Unlisted
        try:
            if block[257:262] == b"ustar":
                yield from self._tar_names(block, stream)
        except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
            raise _Unlisted from error

    def _tar_names(self, block: bytes, stream: BinaryIO | BufferedIOBase) -> Iterator[str]:
        while block.strip(b"\0"):
            yield block[:100].partition(b"\0")[0].decode("utf-8", "replace")
            size = -(-int(block[124:136].strip(b"\0 ") or b"0", 8) // _BLOCK) * _BLOCK
            self._tar_bytes_left -= size + 8 * _BLOCK  # A header costs more time than its bytes.
            if size < 0 or self._tar_bytes_left < 0:
                raise _Unlisted
            if block[156:157] in b"Lxg" and size <= MIB:  # Long names are in a member of their own.
                yield from re.split(r"[\0\n]+", stream.read(size).decode("utf-8", "replace"))
            else:
                stream.seek(size, 1)
            block = stream.read(_BLOCK)


def _zip_names(file: SnapshotFile, content: BinaryIO) -> Iterator[str]:
    """Finds index entries by their signature, so that no field can steer it past one."""
    content.seek(max(0, file.size - _ZIP_END_REACH))
    tail = content.read()
    end = tail.rfind(b"PK\x05\x06")
    if end < 0:
        return
    index_size = int.from_bytes(tail[end + 12 : end + 16], "little")
    if index_size > file.size and b"PK\x06\x06" not in tail:
        return  # Four bytes that other data has by chance.
    reach = min(index_size, _MAX_INDEX_BYTES) + 2 * _ZIP_END_REACH
    content.seek(max(0, file.size - reach))
    index = content.read()
    for entry in re.finditer(rb"PK\x01\x02", index):
        size = int.from_bytes(index[entry.start() + 28 : entry.start() + 30], "little")
        name_end = entry.start() + 46 + size
        yield index[max(entry.start() + 46, name_end - 1024) : name_end].decode("utf-8", "replace")
    if min(index_size, file.size) > _MAX_INDEX_BYTES:
        raise _Unlisted
