"""A worker's temporary folder, and clearing those of workers that were killed."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "envaudit-job-"


@contextmanager
def scratch_folder() -> Iterator[None]:
    """Send all temporary files of this process, and of its children, to a folder of their own."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        with _claim(folder) as claimed:
            if not claimed:  # A sweep came between the two steps.
                continue
            tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
            try:
                yield
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            return


def sweep_scratch() -> None:
    if sys.platform == "win32":  # With no lock, a live folder cannot be told from a dead one.
        return
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError), _claim(folder) as claimed:
                if claimed and folder.lstat().st_uid == os.getuid():
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _claim(folder: Path) -> Iterator[bool]:
    """Lock a folder. The kernel lets go of the lock however its holder ends."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    descriptor = None
    try:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claimed = folder.exists()
        except (FileNotFoundError, BlockingIOError):
            claimed = False
        yield claimed
    finally:
        if descriptor is not None:
            os.close(descriptor)
