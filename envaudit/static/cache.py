"""A bounded store of bytes on disk. Whatever goes wrong with it, the answer is a miss."""

import contextlib
import hashlib
import importlib.util
import logging
import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from envaudit import __version__
from envaudit.knowledge.files import rules_digest
from envaudit.model.limits import MIB
from envaudit.model.snapshot import Snapshot
from envaudit.static.caps import Cap, Effect
from envaudit.system.cache import cache_folder

log = logging.getLogger(__name__)

_SIZE = Cap(256 * MIB, Effect.HARMLESS, "The cache keeps {limit} bytes.")
_ENTRIES_THAT_MUST_FIT: Final = 4
_CHECKSUM_BYTES: Final = 32
_BLOCK_BYTES: Final = 4096  # What a file takes on disk, so the number of entries is bounded too.
_READERS = re.compile(
    r"(?i)(?:bandit|fickling|h5py|jinja2|libcst|msgpack|packaging|pyyaml|tree_sitter\w*)-"
)


class Cache:
    def __init__(self, *, enabled: bool, size: Cap = _SIZE) -> None:
        self._folder = cache_folder("source-v1") if enabled else None
        self._size = size
        log.debug("Cache folder: %s", self._folder)
        self._grew = False

    @property
    def enabled(self) -> bool:
        return self._folder is not None

    def get(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        file = self._folder / _name(key)
        try:
            entry = file.read_bytes()
            os.utime(file)
        except OSError:
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(file.name, content) else None

    def put(self, key: str, content: bytes) -> None:
        if self._folder is None or self._size.exceeded(len(content) * _ENTRIES_THAT_MUST_FIT):
            return
        name, self._grew = _name(key), True
        # Not `write_atomically`: a scan writes thousands, and the checksum makes `fsync` needless.
        with contextlib.suppress(OSError):
            descriptor, temporary = tempfile.mkstemp(dir=self._folder)
            with open(descriptor, "wb") as file:
                file.write(_checksum(name, content) + content)
            os.replace(temporary, self._folder / name)

    def trim(self) -> None:
        """Remove the entries that were used longest ago, until the rest fit."""
        if self._folder is None or not self._grew:
            return
        entries, self._grew = [], False
        with contextlib.suppress(OSError), os.scandir(self._folder) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    entries.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), entry.path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if self._size.exceeded(total):
                with contextlib.suppress(OSError):
                    os.unlink(path)


def snapshot_key(snapshot: Snapshot) -> str:
    subject = replace(snapshot.subject, target="", commit=None)
    described = (subject, snapshot.project, list(snapshot.files.values()))
    return hashlib.sha256(msgspec.msgpack.encode(described)).hexdigest()


def _name(key: str) -> str:
    return hashlib.sha256(f"{_analyser()}\0{key}".encode("utf-8", "replace")).hexdigest()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@cache
def _analyser() -> str:
    """Changes with all that a result depends on, other than the submission."""
    digest = hashlib.sha256(f"{__version__} {sys.version} {rules_digest()}".encode())
    package = Path(__file__).parents[1]
    # A checkout changes without a new version.
    for part in ("formats", "knowledge", "model", "static"):
        for folder, _, names in sorted(os.walk(package / part)):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    spec = importlib.util.find_spec("bandit")
    if spec and spec.origin:
        releases = filter(_READERS.match, os.listdir(Path(spec.origin).parents[1]))
        digest.update(repr(sorted(releases)).encode())
    return digest.hexdigest()
