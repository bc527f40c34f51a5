"""The cache of locks and unpacked packages. Nothing that a submission builds is ever put in it."""

import hashlib
import logging
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from envaudit.dependencies.target import target_minor
from envaudit.system.files import write_atomically
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

T = TypeVar("T")

DAY = 24 * 3600
UNUSED_SECONDS = 30 * DAY
_KINDS = ("locks", "packages", "sets", "wheels")


class PackageCache:
    """Each entry is checked when it is used, and made again if it is damaged."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def _root(self) -> Path:
        """Each Python has its own."""
        tag = f"{sys.implementation.name}-{target_minor().replace('.', '')}"
        root = self._folder / f"{tag}-{sysconfig.get_platform()}"
        for kind in _KINDS:
            (root / kind).mkdir(parents=True, exist_ok=True)
        return root

    def load(self, kind: type[T], key: object, seconds: float) -> T | None:
        """The record, such as a lock, that was saved under this key no more than `seconds` ago."""
        with suppress(OSError, msgspec.DecodeError):
            file = self._root / "locks" / _digest(key)
            checksum, content = msgspec.json.decode(file.read_bytes(), type=tuple[str, msgspec.Raw])
            record = msgspec.json.decode(content, type=kind)
            if checksum == _digest(record) and time.time() - file.stat().st_mtime < seconds:
                return record
        return None

    def save(self, key: object, record: object) -> None:
        content = msgspec.json.encode((_digest(record), record))
        write_atomically(self._root / "locks" / _digest(key), content)

    def folder(self, kind: str, key: object, fill: Callable[[Path], None]) -> Path:
        """The folder that `fill` makes. It appears whole or not at all, also if two runs race."""
        entry = self._root / kind / _digest(key)
        if _is_whole(entry):
            log.debug("Cache hit: %s", entry)
        else:
            self._remove_unused(kind)
            with temporary_folder("staging", entry.parent) as staging:
                made = staging / "entry"
                (made / "files").mkdir(parents=True)
                (made / "files").chmod(0o755)
                fill(made / "files")
                (made / "listing").write_text(_listing_digest(made / "files"), "ascii")
                if entry.exists() and not _is_whole(entry):
                    log.debug("Replacing the damaged %s", entry)
                    _remove(entry)
                try:
                    made.rename(entry)
                except OSError:
                    if not entry.is_dir():
                        raise
        with suppress(OSError):
            entry.touch()
        return entry / "files"

    def _remove_unused(self, kind: str) -> None:
        for entry in (*(self._root / kind).iterdir(), *(self._root / "locks").iterdir()):
            with suppress(OSError):
                if time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
                    _remove(entry)


def link_tree(source: Path, target: Path) -> None:
    """Add the files of `source` to `target`, as hard links where that works."""
    for folder, _, names in os.walk(source):
        destination = str(target) + folder[len(str(source)) :]
        os.makedirs(destination, exist_ok=True)
        os.chmod(destination, 0o755)
        for name in names:
            original, link = os.path.join(folder, name), os.path.join(destination, name)
            try:
                os.link(original, link, follow_symlinks=False)
            except FileExistsError:
                pass  # Namespace packages share files.
            except OSError:
                shutil.copy2(original, link, follow_symlinks=False)


def _remove(entry: Path) -> None:
    """It is moved away first, so that a half-removed folder is never taken for a whole one."""
    with temporary_folder("removing", entry.parent) as folder, suppress(FileNotFoundError):
        entry.rename(folder / "entry")


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / "listing").read_bytes() == _listing_digest(entry / "files").encode()
    except OSError:
        return False


def _listing_digest(folder: Path) -> str:
    """Of each file's name, size and time. Hashing all of torch at every run is too slow."""
    lines, pending, start = [], [str(folder)], len(str(folder))
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    status = entry.stat(follow_symlinks=False)
                    lines.append(f"{entry.path[start:]} {status.st_size} {status.st_mtime_ns}")
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
