"""Temporary folders that a later run clears if this one is killed.

A folder is locked while it is in use. The kernel lets go of a lock however its holder ends, so a
folder that can be locked has been abandoned.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Strict, because a user's own folder may well start with `envaudit-`.
_NAME = re.compile(r"envaudit-[a-z]+-[a-z0-9_]{8}\.tmp")


@contextmanager
def temporary_folder(purpose: str, parent: Path | None = None) -> Iterator[Path]:
    """A folder that only the operator can enter. `purpose` is one lower-case word."""
    clear_abandoned(parent)
    while True:
        folder = Path(tempfile.mkdtemp(".tmp", f"envaudit-{purpose}-", parent)).resolve()
        with _locked(folder) as is_ours:
            if is_ours is False:  # Another run cleared it between the two steps.
                continue
            try:
                yield folder
            finally:
                try:
                    shutil.rmtree(folder, ignore_errors=True)
                except KeyboardInterrupt:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
            return


def clear_abandoned(parent: Path | None = None) -> None:
    """Remove this user's temporary folders that no running envaudit holds."""
    with suppress(OSError):
        parent = parent or Path(tempfile.gettempdir())
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with suppress(OSError), _locked(parent / name) as is_ours:
                if is_ours and (parent / name).lstat().st_uid == os.getuid():
                    shutil.rmtree(parent / name, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[bool | None]:
    """Whether this process now holds the folder. None where there are no locks, as on NFS."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    descriptor = None
    try:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours: bool | None = folder.exists()
        except (FileNotFoundError, BlockingIOError):
            is_ours = False
        except OSError:
            is_ours = None
        yield is_ours
    finally:
        if descriptor is not None:
            os.close(descriptor)
