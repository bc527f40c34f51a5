"""Reading the METADATA file out of a wheel, which is on disk or is read in parts over HTTP."""

import io
import os
import re
import zipfile
import zlib
from pathlib import Path

from envaudit.index.errors import TooLarge, UnusableFile
from envaudit.index.transport import RequestFailure, Response, Transport
from envaudit.model.limits import MIB

MAX_METADATA_BYTES = 16 * MIB
PART_BYTES = 128 * 1024
"""The least that one request asks for. Most wheels have both listing and METADATA in the last."""

_MAX_REMOTE_BYTES = 64 * MIB
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
# zipfile does not bound what the other methods expand to.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class RangesUnusable(Exception):
    """The server did not send the part that was asked for."""


def read_metadata(wheel: "Path | RemoteFile", filename: str) -> bytes:
    invalid = f"{filename} is not a valid wheel"
    try:
        with zipfile.ZipFile(wheel) as archive:
            found = [item for item in archive.infolist() if _METADATA.fullmatch(item.filename)]
            if len(found) != 1:
                raise UnusableFile(f"{invalid}: it has {len(found)} METADATA files.")
            if found[0].compress_type not in _METHODS or found[0].header_offset < 0:
                raise UnusableFile(f"{invalid}: its METADATA is stored in an unusual way.")
            with archive.open(found[0]) as member:
                metadata = member.read(MAX_METADATA_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError):
        raise UnusableFile(f"{invalid}: it cannot be read as a zip archive.") from None
    if len(metadata) > MAX_METADATA_BYTES:
        limit = MAX_METADATA_BYTES // MIB
        raise TooLarge(f"The METADATA of {filename} is larger than {limit} MiB.")
    return metadata


class RemoteFile(io.RawIOBase):
    """A file on a server, read with range requests. A `size` that is given must prove right."""

    def __init__(self, transport: Transport, url: str, size: int | None) -> None:
        self._transport = transport
        self._url = url
        self._size = size or 0
        self._position = 0
        self._parts: dict[int, bytes] = {}  # By offset.
        # Not every server that takes ranges takes one that counts from the end.
        self._request(f"{max(size - PART_BYTES, 0)}-{size - 1}" if size else f"-{PART_BYTES}")

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(start + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        if (data := self._held(start, end)) is None:
            self._request(f"{start}-{min(max(end, start + PART_BYTES), self._size) - 1}")
            if (data := self._held(start, end)) is None:
                raise RangesUnusable
        self._position = end
        return data

    def _held(self, start: int, end: int) -> bytes | None:
        for offset, part in self._parts.items():
            if offset <= start and end <= offset + len(part):
                return part[start - offset : end - offset]
        return None

    def _request(self, span: str) -> None:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        self._transport.get(self._url, headers, self._take)

    def _take(self, response: Response) -> None:
        header = response.headers.get("Content-Range", "")
        stated = re.fullmatch(r"bytes (\d{1,15})-(\d{1,15})/(\d{1,15})", header)
        if response.status != 206 or not stated:
            raise RangesUnusable
        first, last, size = map(int, stated.groups())
        length = last + 1 - first
        held = sum(map(len, self._parts.values()))
        if self._size not in (0, size) or held + length > _MAX_REMOTE_BYTES:
            raise RangesUnusable
        part = response.read(length, decode=False)
        if len(part) != length:
            raise RequestFailure(f"the answer from {response.origin} broke off", transient=True)
        self._size = size
        self._parts[first] = part
