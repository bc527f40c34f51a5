"""Unpacks a tar archive in one pass."""

import re
import tarfile
from typing import IO, cast

from envaudit.intake.names import leaves_root, storable
from envaudit.intake.quota import Quota
from envaudit.intake.tree import Readable, Tree
from envaudit.model.limits import MIB

_PAX_RECORD = re.compile(rb"(\d{1,7}) [^=\n]{1,256}=")
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{100}")
_MAX_GLOBAL_FIELDS = 100


class _CheckedStream:
    """Stands between `tarfile` and the data, because `tarfile` believes any size in a header."""

    def __init__(self, stream: Readable, quota: Quota) -> None:
        self._stream = stream
        self._quota = quota
        self._position = 0
        self.last_read = b""
        self.reads_headers = True

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * MIB:
            raise tarfile.ReadError("a header is implausibly large")
        previous, self.last_read = self.last_read, self._stream.read(size)
        if self.reads_headers and _announces_pax(previous):
            _check_pax(self.last_read)
        self._position += len(self.last_read)
        self._quota.check_size(self._position)
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("its members overlap")
        while self._position < position and self.read(min(MIB, position - self._position)):
            self.last_read = b""


def parse_header(block: bytes) -> tarfile.TarInfo | None:
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None


def _announces_pax(block: bytes) -> bool:
    header = parse_header(block) if block[156:157] in (b"x", b"X", b"g") else None
    return header is not None and header.size > 0


def _check_pax(records: bytes) -> None:
    """Before Python 3.11.10, a malformed extended header takes `tarfile` quadratic time."""
    position = 0
    while record := _PAX_RECORD.match(records, position):
        position += int(record[1])
        if position <= record.end() or records[position - 1 : position] != b"\n":
            raise tarfile.ReadError("an extended header is malformed")
    if (
        records[position:].strip(b"\0")
        or records.count(b"hdrcharset") > 2
        or _LONG_NUMBER.search(records)
    ):
        raise tarfile.ReadError("an extended header is malformed")


def unpack_tar(stream: Readable, tree: Tree) -> None:
    checked = _CheckedStream(stream, tree.quota)
    with tarfile.TarFile(fileobj=cast(IO[bytes], checked), encoding="utf-8") as archive:
        while member := archive.next():
            if len(archive.pax_headers) > _MAX_GLOBAL_FIELDS:
                raise tarfile.ReadError("it has implausibly many global headers")
            checked.reads_headers = False
            _unpack_member(archive, member, tree)
            checked.reads_headers, checked.last_read = True, b""
            vars(archive)["members"].clear()  # It would keep every header in memory.
    # `tarfile` stops without a word at a missing or damaged header.
    if checked.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it ends early or has a damaged header")
    while rest := checked.read(MIB):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("there is more data after its end")


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, tree: Tree) -> None:
    path = tree.member_path(member.name)
    if member.size and (member.isdir() or member.issym() or member.islnk() or member.isdev()):
        message = f"The archive's member {member.name[:200]} has content but is not a file."
        tree.add_finding("ambiguous-archive", None, message, member.name)
    if path is None:
        tree.quota.count_entries()
    elif member.isdir():
        tree.quota.count_entries(tree.is_folder(path))  # `add_folder` counts only new ones.
        tree.add_folder(path)
    elif member.issym():
        tree.add_link(path, member.linkname)
    elif member.islnk():
        tree.add_link(path, _as_symbolic(path, member.linkname))
    elif member.isdev():
        tree.add_special_file(path)
    else:
        content = cast(IO[bytes], archive.extractfile(member))
        tree.add_file(path, content, member.size, executable=bool(member.mode & 0o100))


def _as_symbolic(path: str, target: str) -> str:
    """A hard link names its target from the archive's root, a symbolic one from its own folder."""
    if leaves_root(target):
        return target if target.startswith("/") else "../" * path.count("/") + target
    here, there = path.split("/")[:-1], storable(target).split("/")
    while here and there and here[0] == there[0]:
        del here[0], there[0]
    return "../" * len(here) + "/".join(there)
