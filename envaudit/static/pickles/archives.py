"""The members of zip and tar archives, as any of the real loaders would find them."""

import re
import struct
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from envaudit.model.limits import MIB
from envaudit.static.pickles.buffers import ViewFile
from envaudit.static.pickles.compression import BZ2, DEFLATE, LZMA, Unpacker
from envaudit.static.pickles.errors import LimitReached, Unreadable
from envaudit.static.pickles.sniff import TAR_CHECKSUM

_LOCAL = re.compile(rb"PK\x03\x04")
_LOCAL_HEADER = struct.Struct("<4xHHH8xIIHH")
_NEXT_RECORD = re.compile(rb"PK(?:\x07\x08|\x03\x04|\x01\x02)")
_END_RECORD = b"PK\x05\x06"
_END_RECORD_SIZE = 22
_MAX_ZIP_DIRECTORY = 16 * MIB
_MAX_TAR_HEADER = 16 * 1024
_MAX_COMMENT = 0x10000
_ENCRYPTED, _SIZE_FOLLOWS = 1, 8


@dataclass(frozen=True)
class Member:
    name: str
    content: memoryview | Iterable[bytes]
    packed_size: int = 0


Entry = Member | Unreadable | LimitReached


def starts_as_zip(data: memoryview) -> bool:
    return bytes(data[:4]) == b"PK\x03\x04"


def ends_as_zip(data: memoryview) -> bool:
    return _end_record(data) >= 0


def _end_record(data: memoryview) -> int:
    tail = max(0, len(data) - _MAX_COMMENT - _END_RECORD_SIZE)
    found = bytes(data[tail:]).rfind(_END_RECORD)
    return tail + found if found >= 0 else -1


def is_tar(data: memoryview) -> bool:
    if len(data) < tarfile.BLOCKSIZE or not TAR_CHECKSUM.match(data[148:156]):
        return bytes(data[257:263]) in (b"ustar\0", b"ustar ")
    try:
        tarfile.TarInfo.frombuf(bytes(data[: tarfile.BLOCKSIZE]), "utf-8", "replace")
    except tarfile.HeaderError:
        return bytes(data[257:262]) == b"ustar"
    return True


def zip_entries(data: memoryview) -> Iterator[Entry]:
    """Nothing, unless `data` is a zip. `zipfile` accepts one with anything in front of it."""
    if not (starts_as_zip(data) or ends_as_zip(data)):
        return
    try:
        archive = zipfile.ZipFile(ViewFile(data, _MAX_ZIP_DIRECTORY))
    except LimitReached as error:
        yield error.kept()
        return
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
            yield error.kept()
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
    elif method == zipfile.ZIP_LZMA:
        # A version, a length and the properties, where an .lzma file has properties and a size.
        yield from Unpacker(memoryview(b"".join([content[4:9], b"\xff" * 8, content[9:]])), LZMA)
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
        if flags & _SIZE_FOLLOWS or size == 0xFFFFFFFF:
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
            fileobj=ViewFile(data, _MAX_TAR_HEADER), mode="r:", ignore_zeros=True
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
    except (Unreadable, LimitReached) as error:
        yield error.kept()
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
        while file and (chunk := file.read(_MAX_TAR_HEADER // 2)):
            yield chunk
    except (tarfile.TarError, OSError, ValueError) as error:
        raise Unreadable(f"the tar is damaged ({error})", info.offset) from None
