"""Compressed streams: recognised by their first bytes, and unpacked a piece at a time."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final

from envaudit.formats import zstandard
from envaudit.model.limits import MIB
from envaudit.static.pickles.limits import Unreadable

_INPUT_PIECE: Final = 16 * 1024
_OUTPUT_PIECE: Final = MIB
_ZLIB_HEADER_END: Final = 0x8000
_ZLIB_CHECK: Final = 31
_ERRORS = (zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)


class _Inflater:
    """zlib's decompressor, with the interface that those of bz2, lzma and lz4 have."""

    def __init__(self, window_bits: int) -> None:
        self._inner = zlib.decompressobj(window_bits)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._inner.decompress(self._inner.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._inner.eof, self._inner.unused_data
        return output


def _lz4() -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()


class _Zstandard:
    """Zstandard's decompressor, with errors like those of the others."""

    def __init__(self) -> None:
        self._inner = zstandard.library().ZstdDecompressor()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        try:
            return bytes(self._inner.decompress(data, max_length))
        except zstandard.library().ZstdError as error:
            raise ValueError(error) from None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


@dataclass(frozen=True)
class Codec:
    name: str
    magic: bytes
    """A pattern."""
    decompressor: Callable[[], Any]
    certain: bool = True
    """False where ordinary data can start the same way."""
    header: int = 0
    """Bytes to step over."""

    def starts(self, data: memoryview, at: int = 0) -> bool:
        return re.match(self.magic, data[at:], re.DOTALL) is not None


def _zlib_headers() -> bytes:
    """RFC 1950: a multiple of 31 that names deflate, and no preset dictionary."""
    valid = (n for n in range(0, _ZLIB_HEADER_END, _ZLIB_CHECK) if n & 0x0F20 == 0x0800)
    return b"|".join(re.escape(header.to_bytes(2)) for header in valid)


DEFLATE = Codec("deflate", b"(?!)", lambda: _Inflater(-15))
BZ2 = Codec("bz2", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor)
LZMA = Codec(
    "lzma",
    rb"\x5d\x00.{8}\x00{4}|[\x00-\xe0].{4}\xff{8}\x00",
    lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE),
    certain=False,
)
ZSTANDARD = Codec("zstd", re.escape(zstandard.FRAME) + b"|" + zstandard.SKIPPABLE, _Zstandard)
CODECS = (
    Codec("gzip", rb"\x1f\x8b\x08", lambda: _Inflater(31)),
    BZ2,
    Codec("xz", rb"\xfd7zXZ\x00", lzma.LZMADecompressor),
    Codec("lz4", rb"\x04\x22\x4d\x18|" + zstandard.SKIPPABLE, _lz4),
    ZSTANDARD,
    Codec("zlib", _zlib_headers(), lambda: _Inflater(15), certain=False),
    # As joblib wrote it before 0.10: the length in hexadecimal, then the stream.
    Codec("zlib", rb"ZF0x[0-9a-fL ]{17}x", lambda: _Inflater(15), header=21),
    LZMA,
)
_ANY_CODEC = re.compile(b"|".join(b"(%s)" % codec.magic for codec in CODECS), re.DOTALL)
_PADDING = re.compile(rb"\x00*")


def codec_of(data: memoryview) -> Codec | None:
    if zstandard.starts(data):
        return ZSTANDARD
    match = _ANY_CODEC.match(data)
    return CODECS[match.lastindex - 1] if match and match.lastindex else None


class Unpacker:
    """Yields the content of the streams at the start of `data`, joined as `gzip.open` does."""

    def __init__(self, data: memoryview, codec: Codec) -> None:
        self._data = data
        self._codec = codec
        self.end = 0
        """How much of `data` has been used."""

    def __iter__(self) -> Iterator[bytes]:
        while True:
            yield from self._stream()
            padding = _PADDING.match(self._data, self.end)
            following = padding.end() if padding else self.end
            if not self._codec.starts(self._data, following):
                return
            self.end = following

    def _stream(self) -> Iterator[bytes]:
        start = self.end = self.end + self._codec.header
        decompressor, given = self._codec.decompressor(), 0
        try:
            for chunk in self._pump(decompressor, _INPUT_PIECE):
                given += len(chunk)
                yield chunk
        except _ERRORS as error:
            # The piece that fails is lost whole, though a loader may use its start before it
            # meets, say, a bad checksum. So go through that piece again, a byte at a time.
            failed_piece, self.end = self.end - _INPUT_PIECE, start
            try:
                for chunk in self._pump(self._codec.decompressor(), 1, careful_from=failed_piece):
                    yield chunk[given:]
                    given = max(0, given - len(chunk))
            except _ERRORS:
                pass
            reason = f"its {self._codec.name} stream is damaged ({error})"
            raise Unreadable(reason, self.end) from None

    def _pump(self, decompressor: Any, piece: int, careful_from: int = 0) -> Iterator[bytes]:
        while not decompressor.eof:
            compressed = b""
            if decompressor.needs_input:
                size = max(piece, min(_INPUT_PIECE, careful_from - self.end))
                compressed = bytes(self._data[self.end : self.end + size])
                self.end += len(compressed)
                if not compressed:
                    raise Unreadable(f"its {self._codec.name} stream is cut short", self.end)
            yield decompressor.decompress(compressed, _OUTPUT_PIECE)
        self.end -= len(decompressor.unused_data or b"")
