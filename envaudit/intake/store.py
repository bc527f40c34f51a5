"""Writes the snapshot's files. It makes only regular files and folders, and overwrites nothing."""

import hashlib
import os
from pathlib import Path
from typing import Protocol

from envaudit.model.errors import TargetError
from envaudit.model.limits import MIB

FIXED_TIME = 1_577_836_800
"""2020-01-01. Zip files, and so wheels built from the snapshot, cannot hold a date before 1980."""

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def write_file(
    destination: Path | str, head: bytes, rest: Readable, size: int, *, executable: bool
) -> str:
    """Write a file of exactly `size` bytes that anyone may read, and return its SHA-256."""
    digest = hashlib.sha256()
    written = 0
    with open(os.open(destination, _NEW_FILE, 0o600), "wb") as file:
        chunk = head
        while chunk and (written := written + len(chunk)) <= size:
            digest.update(chunk)
            file.write(chunk)
            chunk = rest.read(MIB)
    if written != size:
        raise TargetError(
            f"{os.path.basename(destination)!r} does not have the size that was stated for it.",
            "It is damaged, or it changed while being read. Get a fresh copy and try again.",
        )
    _publish(destination, 0o755 if executable else 0o644)
    return digest.hexdigest()


def publish_folders(root: Path) -> None:
    """Open the folders to the sandbox's user, whatever the umask. Call this last."""
    for folder, _, _ in os.walk(root):
        _publish(folder, 0o755)


def _publish(path: Path | str, mode: int) -> None:
    os.chmod(path, mode)
    os.utime(path, (FIXED_TIME, FIXED_TIME))
