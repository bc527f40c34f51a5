"""Copies a folder into the snapshot."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from envaudit.intake.digest import FolderDigest
from envaudit.intake.names import storable
from envaudit.intake.quota import Quota
from envaudit.intake.tree import Tree
from envaudit.model.errors import TargetError

_CAUTIOUS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


@dataclass(frozen=True)
class Entry:
    path: str
    """Relative to the folder, with forward slashes."""
    location: str
    status: os.stat_result

    @property
    def is_link(self) -> bool:
        junction = getattr(self.status, "st_reparse_tag", 0) == 0xA0000003  # Windows only.
        return junction or stat.S_ISLNK(self.status.st_mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode) and not self.is_link

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


def copy_folder(folder: Path, tree: Tree, leave_out: Callable[[Entry], bool]) -> str:
    """Returns the digest of all that was not left out."""
    entries = sorted(_walk(folder, Quota(tree.quota.limits), leave_out), key=attrgetter("path"))
    digest = FolderDigest()
    for entry in entries:
        path = storable(entry.path)
        if entry.is_folder:
            tree.add_folder(path)
        elif entry.is_link:
            target = os.readlink(entry.location)
            tree.add_link(path, target)
            digest.add_link(entry.path, target)
        elif entry.is_file:
            executable = os.name != "nt" and bool(entry.status.st_mode & stat.S_IXUSR)
            with open_regular(entry.location) as content:
                sha256 = tree.add_file(path, content, entry.status.st_size, executable=executable)
            digest.add_file(entry.path, sha256, executable=executable)
        else:
            tree.add_special_file(path)
            digest.add_special_file(entry.path)
    return digest.hexdigest()


def open_regular(location: Path | str) -> BinaryIO:
    """Open a file without following a link or waiting on a pipe, even one swapped in just now."""
    descriptor = os.open(location, os.O_RDONLY | _CAUTIOUS)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise TargetError(f"{str(location)!r} changed while it was being read.", "Try again.")
    return open(descriptor, "rb")


def read_small(location: Path | str, max_bytes: int) -> bytes:
    """Raises ValueError for all but a regular file of at most this size."""
    status = os.lstat(location)
    if not stat.S_ISREG(status.st_mode) or status.st_size > max_bytes:
        raise ValueError(f"{location} is not a small regular file")
    with open_regular(location) as file:
        return file.read(status.st_size)


def _walk(folder: Path, quota: Quota, leave_out: Callable[[Entry], bool]) -> Iterator[Entry]:
    """Lists everything before anything is copied, so that a limit is met at once."""
    pending = [Entry("", str(folder), folder.stat())]
    while pending:
        parent = pending.pop()
        is_empty = True
        with os.scandir(parent.location) as listing:
            for item in listing:
                is_empty = False
                name = os.fsencode(item.name).decode("utf-8", "surrogateescape")
                path = posixpath.join(parent.path, name)
                entry = Entry(path, item.path, item.stat(follow_symlinks=False))
                if leave_out(entry):
                    continue
                quota.count_entries()
                if entry.is_folder:
                    storable(path)  # Refuses endless nesting.
                    pending.append(entry)
                else:
                    quota.count_file(path, entry.status.st_size)
                    yield entry
        if is_empty:  # Other folders come into being with what is in them.
            yield parent
