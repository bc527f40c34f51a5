"""Unpacks a tar archive in one pass."""

import tarfile
from typing import IO, cast

from envaudit.intake.budget import Budget
from envaudit.intake.members import member_path
from envaudit.intake.names import leaves_root, storable
from envaudit.intake.store import Readable
from envaudit.intake.tree import Tree
from envaudit.model.limits import MIB


class _Metered:
    """Stands between `tarfile` and the data, because `tarfile` believes any size in a header."""

    def __init__(self, stream: Readable, budget: Budget) -> None:
        self._stream = stream
        self._budget = budget
        self._position = 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * MIB:
            raise tarfile.ReadError("a header is implausibly large")
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        self._budget.check_size(self._position)
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("its members overlap")
        while self._position < position and self.read(min(MIB, position - self._position)):
            pass


def unpack_tar(stream: Readable, tree: Tree) -> None:
    metered = _Metered(stream, tree.budget)
    with tarfile.TarFile(fileobj=cast(IO[bytes], metered), encoding="utf-8") as archive:
        for member in archive:
            _unpack_member(archive, member, tree)
    # `tarfile` stops without a word at a missing or damaged header.
    if metered.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it ends early or has a damaged header")
    while rest := metered.read(MIB):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("there is more data after its end")


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, tree: Tree) -> None:
    path = member_path(member.name, tree)
    if path is None:
        tree.budget.count_entries()
    elif member.isdir():
        tree.budget.count_entries(tree.is_folder(path))  # Repeats must not be free.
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
