"""Unpacks a zip archive or a wheel."""

import bz2
import io
import lzma
import re
import stat
import struct
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from typing import BinaryIO, TypeAlias

from envaudit.intake.quota import Quota
from envaudit.intake.tree import MAX_LINK_BYTES, Tree
from envaudit.model.limits import MIB

_LOCAL_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_ENCRYPTED = 0x1
_SIZES_FOLLOW = 0x8
_SEE_ZIP64 = 0xFFFFFFFF
_PIECE = 256 * 1024
_Decompressor: TypeAlias = "zlib._Decompress | bz2.BZ2Decompressor | lzma.LZMADecompressor"
_UTF8_FLAG = 0x800
_UNICODE_NAME_FIELD = 0x7075
_LONGEST_DESCRIPTOR = 24
# Python's own unpackers write a link's target as the content of a file, which could then run.
_PLAIN_TARGET = re.compile(r"(?!import\s|from\s)[\w ./\\:~+@,-]+")


class ZipMember:
    """Reads one member strictly and in bounded pieces.

    `zipfile` expands bzip2 and LZMA without a bound, and quietly drops whatever follows the stated
    size, which another unpacker would write out.
    """

    def __init__(self, file: BinaryIO, member: zipfile.ZipInfo) -> None:
        self._file = file
        self._member = member
        self._packed_left = member.compress_size
        self._size = self._checksum = 0

        file.seek(member.header_offset)
        header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        signature, flags, method, packed_size, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        if flags & _ENCRYPTED:
            raise self._bad("is encrypted")
        name = file.read(name_size).decode("utf-8" if member.flag_bits & _UTF8_FLAG else "cp437")
        self.has_descriptor = bool(flags & _SIZES_FOLLOW)
        if (signature, name, method) != (b"PK\x03\x04", member.orig_filename, member.compress_type):
            raise self._bad("differs from its entry in the index")
        if not self.has_descriptor and packed_size not in (member.compress_size, _SEE_ZIP64):
            raise self._bad("has two different sizes")
        self.end = file.seek(extra_size, 1) + member.compress_size
        self._decompressor = self._start(method) if member.compress_size else None

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end, where the size and the checksum are checked."""
        pieces = []
        while size and (piece := self._next(size)):
            pieces.append(piece)
            size -= len(piece)
            self._size += len(piece)
            self._checksum = zlib.crc32(piece, self._checksum)
        stated = self._member.file_size
        if self._size > stated or (
            size and (self._size, self._checksum) != (stated, self._member.CRC)
        ):
            raise self._bad("does not have its stated size and checksum")
        return b"".join(pieces)

    def _next(self, size: int) -> bytes:
        decompressor = self._decompressor
        if decompressor is None:
            return self._packed(size)
        packed = getattr(decompressor, "unconsumed_tail", b"")  # zlib hands back what it left.
        while not decompressor.eof:
            if piece := decompressor.decompress(packed, size):
                return piece
            if not decompressor.eof and not (packed := self._packed(_PIECE)):
                if self._member.compress_type == zipfile.ZIP_LZMA:  # Its end mark is optional.
                    return b""
                raise self._bad("ends early")
        if decompressor.unused_data or self._packed_left:
            raise self._bad("is followed by hidden data")
        return b""

    def _packed(self, size: int) -> bytes:
        data = self._file.read(min(size, self._packed_left))
        self._packed_left -= len(data)
        return data

    def _start(self, method: int) -> "_Decompressor | None":
        if method == zipfile.ZIP_STORED:
            return None
        if method == zipfile.ZIP_DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS)
        if method == zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor()
        if method == zipfile.ZIP_LZMA:
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=256 * 1024 * 1024)
            # Turn zip's header into a `.lzma` file's: five bytes of settings, then "size unknown".
            decompressor.decompress(self._packed(9)[4:] + b"\xff" * 8)
            return decompressor
        raise self._bad(f"uses compression method {method}, which Python cannot read")

    def _bad(self, problem: str) -> zipfile.BadZipFile:
        return zipfile.BadZipFile(f"its member {self._member.filename[:80]!r} {problem}")


def open_zip(file: BinaryIO, quota: Quota) -> zipfile.ZipFile:
    """`zipfile` reads the whole index at once, so count its entries first."""
    while chunk := file.read(MIB):
        quota.count_entries(chunk.count(b"PK\x01\x02"))
    return zipfile.ZipFile(file)


def unpack_zip(file: BinaryIO, archive: zipfile.ZipFile, tree: Tree, stated: Quota) -> None:
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    for member in members:
        stated.count_file(member.filename, member.file_size)
    starts = [*(member.header_offset for member in members), archive.start_dir]
    unlisted = starts[0]
    for member, next_start in zip(members, starts[1:], strict=True):
        content = ZipMember(file, member)
        between = next_start - content.end
        if between < 0:
            raise zipfile.BadZipFile("its members overlap")
        if between > (_LONGEST_DESCRIPTOR if content.has_descriptor else 0):
            unlisted += between
        _unpack_member(member, content, tree)
    if unlisted:
        message = f"The archive holds {unlisted:,} bytes that belong to none of its listed members."
        tree.add_finding("ambiguous-archive", None, message, str(unlisted))


def _unpack_member(member: zipfile.ZipInfo, content: ZipMember, tree: Tree) -> None:
    name = _name(member)
    if (second := _second_name(member)) and tree.member_path(second):
        if _ascii_part(second) == _ascii_part(name):
            name = second
        else:
            message = f"The archive's member {name[:200]} has a second name, {second[:200]}."
            tree.add_finding("ambiguous-archive", None, message, name, second)
    path = tree.member_path(name)
    mode = member.external_attr >> 16
    if path is None:
        return
    if name.endswith("/") and not member.file_size:
        tree.add_folder(path)
    elif stat.S_ISLNK(mode) and member.file_size <= MAX_LINK_BYTES:
        data = content.read(MAX_LINK_BYTES + 1)
        if _PLAIN_TARGET.fullmatch(target := data.decode("utf-8", "replace")):
            tree.add_link(path, unicodedata.normalize("NFC", target))
        else:
            tree.add_file(path, io.BytesIO(data), len(data), executable=False)
            tree.add_finding("ambiguous-archive", path, "This link's target is not a plain path.")
    else:
        tree.add_file(path, content, member.file_size, executable=bool(mode & stat.S_IXUSR))


def _name(member: zipfile.ZipInfo) -> str:
    name = member.orig_filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # Finder and Info-ZIP write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return _normalised(name)


def _second_name(member: zipfile.ZipInfo) -> str | None:
    """The Unicode name that Windows tools add. Some unpackers use it, and others do not."""
    extra, position = member.extra, 0
    while position + 4 <= len(extra):
        field, size = struct.unpack_from("<HH", extra, position)
        if field == _UNICODE_NAME_FIELD:
            return _normalised(extra[position + 9 : position + 4 + size].decode("utf-8", "replace"))
        position += 4 + size
    return None


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _ascii_part(name: str) -> str:
    return re.sub(r"[^\0-\x7f]+", "?", name)
