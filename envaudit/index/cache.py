"""What came from an index, kept on disk. Nothing is taken from it without checking its hash.

Each entry is a folder, whose time of change says when it was last used:

    SHA256/FILENAME     a wheel or an sdist, under the hash of its bytes
    SHA256/.record      a small value, under the hash of its key

Files arrive by renaming, so runs that share the cache never see a part of one.
"""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envaudit.index.errors import IndexFault
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

SHA256 = re.compile(r"[0-9a-f]{64}")

_DAY = 24 * 3600
_KEPT_DAYS = 30
_RECORD = ".record"


class DownloadCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def file(self, sha256: str, filename: str) -> Path | None:
        path = self._folder / sha256 / filename
        if not self._use(path):
            return None
        with suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                return path
        log.debug("The cached %s is damaged", filename)
        return None

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """A path to write to and then pass to `keep`. An OSError meanwhile is the cache's fault."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with temporary_folder("download", self._folder) as folder:
                yield folder / "file"
        except OSError as error:
            raise IndexFault(
                f"The cache in {self._folder} cannot be written: {error.strerror}.",
                "Make room there, or set ENVAUDIT_CACHE_DIR to a folder that you can write to.",
            ) from None

    def keep(self, written: Path, sha256: str, filename: str) -> Path:
        entry = self._folder / sha256
        if entry.is_file():  # Damage can also be a file where a folder belongs, or the reverse.
            entry.unlink(missing_ok=True)
        if (entry / filename).is_dir():
            shutil.rmtree(entry / filename, ignore_errors=True)
        entry.mkdir(exist_ok=True)
        return written.replace(entry / filename)

    def record(self, key: str) -> bytes | None:
        path = self._folder / _name(key) / _RECORD
        with suppress(OSError):
            if self._use(path):
                content = path.read_bytes()
                if hashlib.sha256(content[32:]).digest() == content[:32]:
                    return content[32:]
                log.debug("A cached record is damaged")
        return None

    def keep_record(self, key: str, value: bytes) -> None:
        with self.incoming() as path:
            path.write_bytes(hashlib.sha256(value).digest() + value)
            self.keep(path, _name(key), _RECORD)

    def drop_record(self, key: str) -> None:
        shutil.rmtree(self._folder / _name(key), ignore_errors=True)

    def remove_unused(self) -> None:
        """Does the work at most once a day."""
        stamp, now = self._folder / "last-cleared", time.time()
        with suppress(OSError):
            if stamp.exists() and abs(now - stamp.stat().st_mtime) < _DAY:
                return
            stamp.touch()
            for name in filter(SHA256.fullmatch, os.listdir(self._folder)):
                with suppress(OSError):
                    if now - (self._folder / name).stat().st_mtime > _KEPT_DAYS * _DAY:
                        shutil.rmtree(self._folder / name)

    def _use(self, path: Path) -> bool:
        """Whether the file is there. Its entry is marked first, so that no other run removes it."""
        with suppress(OSError):
            os.utime(path.parent)
        return os.path.isfile(path)


def _name(key: str) -> str:
    return hashlib.sha256(os.fsencode(f"record {key}")).hexdigest()
