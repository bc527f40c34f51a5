"""The members of a zip, a tar or Stable-Baselines3's JSON, as any real loader would find them.

Content is a `memoryview`. Large content is mapped from a file, so skipped parts cost no memory.
"""

import base64
import io
import json
import mmap
import re
import struct
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Final

from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles.compression import BZ2, DEFLATE, LZMA, ZSTANDARD, Unpacker
from envaudit.static.pickles.limits import LimitReached, ReadError, ReadLimit, ReadQuota, Unreadable
from envaudit.static.pickles.signatures import TAR_CHECKSUM, TAR_MAGIC

_ZIP_DIRECTORY = ReadLimit(16 * MIB, "an archive's index or header is over {limit} bytes")
_TAR_HEADER = ReadLimit(16 * 1024, "an archive's index or header is over {limit} bytes")
_START_OF_BOMB = Cap(MIB, Effect.DEFERRED, "The rest of a member is left to the limit's gap.")
_FIELD_CONTEXT = Cap(512, Effect.HARMLESS, "A field whose name is far off is named by its key.")

# These choose between memory and a file. No result depends on them.
_IN_MEMORY: Final = 4 * MIB
_WORTH_MAPPING: Final = MIB // 4

_LOCAL = re.compile(rb"PK\x03\x04")
_LOCAL_HEADER = struct.Struct("<4xHHH8xIIHH")
_NEXT_RECORD = re.compile(rb"PK(?:\x07\x08|\x03\x04|\x01\x02)")
_END_RECORD = b"PK\x05\x06"
_END_RECORD_SIZE: Final = 22
_COMMENT_SPACE: Final = 0x10000
_ENCRYPTED: Final = 1
_SIZE_FOLLOWS: Final = 8
_SIZE_IN_ZIP64: Final = 0xFFFFFFFF
_ZIP_ZSTANDARD: Final = 93
_LZMA_PROPERTIES: Final = 4
_LZMA_DATA: Final = 9

_KEY = ":serialized:"
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# JSON lets any character be written as an escape.
_KEY_PATTERN = "".join(rf"(?:{letter}|\\u00(?i:{ord(letter):02x}))" for letter in _KEY)
_FIELD = re.compile(rf'"{_KEY_PATTERN}"\s*:\s*"((?:[^"\\]++|\\.)*+)("?)'.encode())
_OWNER = re.compile(rb'"([^"\\]{1,80})"\s*:\s*\{[^{}]*\Z')


@dataclass(frozen=True)
class Member:
    name: str
    content: memoryview | Iterable[bytes]
    packed_size: int = 0

    def read(self, quota: ReadQuota) -> tuple[memoryview, ReadError | None]:
        # Members can overlap, so even one that is not unpacked has a cost.
        if isinstance(self.content, memoryview):
            quota.stored_bytes.spend(len(self.content))
            return self.content, None
        quota.stored_bytes.spend(self.packed_size)
        return collect(self.content, quota)


Entry = Member | Unreadable


def view_file(path: Path, size: int) -> memoryview:
    with open(path, "rb", buffering=0) as file:
        return memoryview(file.readall()) if size <= _WORTH_MAPPING else _map(file)


def collect(chunks: Iterable[bytes], quota: ReadQuota) -> tuple[memoryview, ReadError | None]:
    """What a decompressor gives, and why it ended early if it did."""
    failure: ReadError | None = None
    size = 0
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool:
        try:
            for chunk in chunks:
                quota.unpack(len(chunk), size + len(chunk))
                size += spool.write(chunk)
        except ReadError as error:
            failure = error.detached()
        if isinstance(failure, LimitReached):
            size = len(_START_OF_BOMB.first(range(size)))  # It may still show what it is.
        spool.seek(0)
        return (memoryview(spool.read(size)) if size <= _IN_MEMORY else _map(spool)), failure


def _map(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class _ViewFile(io.RawIOBase):
    """A view as a file, without the copy that `BytesIO` makes."""

    def __init__(self, data: memoryview, longest_read: ReadLimit) -> None:
        """zipfile and tarfile read an index or a header whole, however long it claims to be."""
        self._data = data
        self._longest_read = longest_read
        self._position = 0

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
        self._longest_read.enforce(len(content))
        self._position += len(content)
        return bytes(content)


def starts_as_zip(data: memoryview) -> bool:
    return _LOCAL.match(data) is not None


def ends_as_zip(data: memoryview) -> bool:
    return _end_record(data) >= 0


def _end_record(data: memoryview) -> int:
    tail = max(0, len(data) - _COMMENT_SPACE - _END_RECORD_SIZE)
    found = bytes(data[tail:]).rfind(_END_RECORD)
    return tail + found if found >= 0 else -1


def is_tar(data: memoryview) -> bool:
    magic = TAR_MAGIC.match(data)
    if len(data) < tarfile.BLOCKSIZE or not TAR_CHECKSUM.match(data):
        return bool(magic and magic["end"])
    try:
        tarfile.TarInfo.frombuf(bytes(data[: tarfile.BLOCKSIZE]), "utf-8", "replace")
    except tarfile.HeaderError:
        return bool(magic)
    return True


def zip_entries(data: memoryview) -> Iterator[Entry]:
    """Nothing, unless `data` is a zip. `zipfile` accepts one with anything in front of it."""
    if not (starts_as_zip(data) or ends_as_zip(data)):
        return
    try:
        archive = zipfile.ZipFile(_ViewFile(data, _ZIP_DIRECTORY))
    except LimitReached:
        raise
    except Exception as error:  # zipfile raises many kinds on a damaged directory.
        if starts_as_zip(data):
            yield Unreadable(f"the zip's directory is missing or damaged ({error})", len(data))
            yield from _unlisted(data, 0, len(data))
        return
    covered = 0
    for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
        if starts_as_zip(data):
            yield from _unlisted(data, covered, info.header_offset)
        try:
            start = _content_start(data, info.header_offset)
        except Unreadable as error:
            yield error.detached()
            continue
        covered = max(covered, start + info.compress_size)
        yield from _listed(info, data, start)
    if starts_as_zip(data):
        yield from _unlisted(data, covered, archive.start_dir)
        rest = data[_end_record(data) + _END_RECORD_SIZE :]
        if rest:
            yield Member("(after the archive)", rest)


def _listed(info: zipfile.ZipInfo, data: memoryview, start: int) -> Iterator[Entry]:
    # torch checks neither checksums nor local names, so zipfile's own reader is too strict.
    if info.flag_bits & _ENCRYPTED:
        yield Unreadable(f"{info.filename} is encrypted", info.header_offset)
    if info.compress_type == zipfile.ZIP_STORED:
        size = max(info.file_size, info.compress_size)
        if start + size > len(data) or info.file_size != info.compress_size:
            yield Unreadable(f"the size of {info.filename} is wrong", info.header_offset)
        yield Member(info.filename, data[start : start + size])
    else:
        content = data[start : start + info.compress_size]
        yield Member(info.filename, _unpacked(info.compress_type, content), len(content))


def _unpacked(method: int, content: memoryview) -> Iterator[bytes]:
    if method == zipfile.ZIP_DEFLATED:
        yield from Unpacker(content, DEFLATE)
    elif method == zipfile.ZIP_BZIP2:
        yield from Unpacker(content, BZ2)
    elif method == _ZIP_ZSTANDARD:
        yield from Unpacker(content, ZSTANDARD)
    elif method == zipfile.ZIP_LZMA:
        # A version, a length and the properties, where an .lzma file has properties and a size.
        header = bytes(content[_LZMA_PROPERTIES:_LZMA_DATA]) + b"\xff" * 8
        yield from Unpacker(memoryview(header + content[_LZMA_DATA:]), LZMA)
    else:
        raise Unreadable(f"compression method {method} is not supported")


def _content_start(data: memoryview, header: int) -> int:
    if not 0 <= header <= len(data) - _LOCAL_HEADER.size or not _LOCAL.match(data, header):
        raise Unreadable("a zip member is not where the directory says", max(header, 0))
    *_, name_length, extra_length = _LOCAL_HEADER.unpack_from(data, header)
    return int(header + _LOCAL_HEADER.size + name_length + extra_length)


def _unlisted(data: memoryview, position: int, end: int) -> Iterator[Entry]:
    """Members that the directory does not name, found by their own headers."""
    end = max(0, min(end, len(data)))
    while position < end and (header := _LOCAL.search(data, position, end)):
        if header.start() + _LOCAL_HEADER.size > end:
            return
        _, flags, method, size, _, name_length, _ = _LOCAL_HEADER.unpack_from(data, header.start())
        name_start = header.start() + _LOCAL_HEADER.size
        name = str(data[name_start : name_start + name_length], "utf-8", "replace")
        start = _content_start(data, header.start())
        if method == zipfile.ZIP_DEFLATED:
            unpacker = Unpacker(data[start:end], DEFLATE)
            yield Member(name, unpacker)
            position = start + unpacker.end
            continue
        if flags & _SIZE_FOLLOWS or size == _SIZE_IN_ZIP64:
            following = _NEXT_RECORD.search(data, start, end)
            size = (following.start() if following else end) - start
        position = start + max(size, 0)
        content = data[start : min(position, end)]
        yield Member(name, _unpacked(method, content) if method else content)


def tar_entries(data: memoryview) -> Iterator[Entry]:
    position = 0
    try:
        # With ignore_zeros, neither the end marker nor a damaged header hides what follows.
        with tarfile.open(
            fileobj=_ViewFile(data, _TAR_HEADER), mode="r:", ignore_zeros=True
        ) as archive:
            for info in archive:
                if info.offset < position or info.size < 0:
                    raise Unreadable("a tar header points backwards", info.offset)
                yield from _between(data, position, info.offset)
                position = archive.offset
                if info.issparse():
                    yield Member(info.name, _sparse(archive, info))
                else:
                    end = min(position, info.offset_data + info.size)  # A link has no content.
                    yield Member(info.name, data[info.offset_data : end])
    except LimitReached:
        raise
    except Unreadable as error:
        yield error.detached()
    except Exception as error:  # tarfile raises many kinds on a damaged header.
        yield Unreadable(f"the tar is damaged ({error})", min(position, len(data)))
    else:
        yield from _between(data, position, len(data))


def _between(data: memoryview, start: int, end: int) -> Iterator[Entry]:
    if stray := re.compile(rb"[^\0]").search(data, start, end):
        yield Unreadable("the tar has bytes that belong to no member", stray.start())
        if stray.start() > 0:
            yield Member("(between members)", data[stray.start() : end])


def _sparse(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[bytes]:
    try:
        file = archive.extractfile(info)
        while file and (chunk := file.read(tarfile.RECORDSIZE)):
            yield chunk
    except (tarfile.TarError, OSError, ValueError) as error:
        raise Unreadable(f"the tar is damaged ({error})", info.offset) from None


def serialized_entries(data: memoryview) -> Iterator[Entry]:
    """The pickles that Stable-Baselines3 keeps in JSON, as base64 under the key `:serialized:`.

    They are found by pattern and not by parsing, so that JSON that is cut short hides nothing.
    """
    if not _OBJECT.match(data):
        return
    for field in _FIELD.finditer(data):
        context = len(_FIELD_CONTEXT.first(range(field.start())))
        owner = _OWNER.search(data, field.start() - context, field.start())
        name = owner[1].decode("utf-8", "replace") if owner else _KEY
        if not field[2]:
            yield Unreadable("its JSON is cut short", len(data))
        try:
            text = json.loads(b'"%s"' % field[1].rstrip(b"\\"), strict=False).encode()
            # As the loader does, pass over what is not base64. Padding mends a cut.
            yield Member(name, memoryview(_from_base64(text)))
        except ValueError:
            yield Unreadable(f"{name} is not base64", field.start())


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return base64.b64decode(text + b"A==")
