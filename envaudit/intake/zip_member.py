"""Reads one zip member strictly and in bounded pieces.

`zipfile` expands bzip2 and LZMA without a bound, and quietly drops whatever follows the stated
size, which another unpacker would write out.
"""

import bz2
import lzma
import struct
import zipfile
import zlib
from typing import BinaryIO, Protocol

_LOCAL_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_ENCRYPTED = 0x1
_SIZES_FOLLOW = 0x8
_SEE_ZIP64 = 0xFFFFFFFF
_PIECE = 256 * 1024


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class ZipMember:
    def __init__(self, file: BinaryIO, member: zipfile.ZipInfo) -> None:
        self._file = file
        self._member = member
        self._packed_left = member.compress_size
        self._size = self._checksum = 0
        self._decompressor: _Decompressor | None = None

        file.seek(member.header_offset)
        header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        signature, flags, method, packed_size, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        if flags & _ENCRYPTED:
            raise self._bad("is encrypted")
        name = file.read(name_size).decode("utf-8" if member.flag_bits & 0x800 else "cp437")
        self.has_descriptor = bool(flags & _SIZES_FOLLOW)
        if (signature, name, method) != (b"PK\x03\x04", member.orig_filename, member.compress_type):
            raise self._bad("differs from its entry in the index")
        if not self.has_descriptor and packed_size not in (member.compress_size, _SEE_ZIP64):
            raise self._bad("has two different sizes")
        self.end = file.seek(extra_size, 1) + member.compress_size
        if member.compress_size:
            self._decompressor = self._start(method)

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

    def _start(self, method: int) -> _Decompressor | None:
        if method == zipfile.ZIP_STORED:
            return None
        if method == zipfile.ZIP_DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS)
        if method == zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor()
        if method == zipfile.ZIP_LZMA:
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=256 * 1024 * 1024)
            decompressor.decompress(self._packed(9)[4:] + b"\xff" * 8)  # Settings, unknown size.
            return decompressor
        raise self._bad(f"uses compression method {method}, which Python cannot read")

    def _bad(self, problem: str) -> zipfile.BadZipFile:
        return zipfile.BadZipFile(f"its member {self._member.filename[:80]!r} {problem}")
