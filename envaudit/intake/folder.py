"""Copies a folder into the snapshot, and computes its digest (see docs/targets.md)."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from envaudit.intake.budget import Budget
from envaudit.intake.names import storable
from envaudit.intake.tree import Tree
from envaudit.model.errors import TargetError

_DIGEST_FORMAT = b"envaudit folder 1\n"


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
    entries = sorted(_walk(folder, Budget(tree.budget.limits), leave_out), key=_path_bytes)
    digest = hashlib.sha256(_DIGEST_FORMAT)
    for entry in entries:
        if entry.is_folder:
            tree.add_folder(storable(entry.path))
        else:
            letter, content_digest = _copy(entry, tree)
            digest.update(f"{letter} {content_digest} ".encode() + _path_bytes(entry) + b"\0")
    return digest.hexdigest()


def open_regular(location: Path | str) -> BinaryIO:
    """Open a file without following a link or waiting on a pipe, even one swapped in just now."""
    flags = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
    descriptor = os.open(location, os.O_RDONLY | flags)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise TargetError(f"{str(location)!r} changed while it was being read.", "Try again.")
    return open(descriptor, "rb")


def _walk(folder: Path, budget: Budget, leave_out: Callable[[Entry], bool]) -> Iterator[Entry]:
    """Lists everything before anything is copied, so that a limit is met at once."""
    pending = [("", str(folder))]
    while pending:
        prefix, location = pending.pop()
        with os.scandir(location) as listing:
            for item in listing:
                name = os.fsencode(item.name).decode("utf-8", "surrogateescape")
                entry = Entry(prefix + name, item.path, item.stat(follow_symlinks=False))
                if leave_out(entry):
                    continue
                budget.count_entries()
                if entry.is_folder:
                    storable(entry.path)  # Refuses endless nesting.
                    pending.append((f"{entry.path}/", item.path))
                elif entry.is_file:
                    budget.count_file(entry.path, entry.status.st_size)
                yield entry


def _copy(entry: Entry, tree: Tree) -> tuple[str, str]:
    """Returns the entry's letter and hash in the digest."""
    path = storable(entry.path)
    if entry.is_link:
        target = os.readlink(entry.location)
        tree.add_link(path, target)
        return "l", hashlib.sha256(os.fsencode(target)).hexdigest()
    if not entry.is_file:
        tree.add_special_file(path)
        return "s", hashlib.sha256().hexdigest()
    executable = os.name != "nt" and bool(entry.status.st_mode & stat.S_IXUSR)
    with open_regular(entry.location) as content:
        digest = tree.add_file(path, content, entry.status.st_size, executable=executable)
    return "x" if executable else "f", digest


def _path_bytes(entry: Entry) -> bytes:
    return entry.path.encode("utf-8", "surrogateescape")
