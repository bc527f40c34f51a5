"""The store's files. Nothing here knows of signatures: whoever can write to it may have lied.

A record is a folder that is filled in `.incoming/` and then renamed into place. The rename is
atomic, and fails if the number is taken, so writers need no lock and a killed one blocks nobody.
"""

import errno
import json
import os
import re
import secrets
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envaudit.model.errors import UsageError
from envaudit.registry.errors import StoreError, tampered

VERSION = 1
MARKER = "store.json"
ATTESTATION = "attestation.json"
REPORT = "report.json"

_INCOMING = ".incoming"
_DIGEST = re.compile(r"[0-9a-f]{64}")
_NUMBER = re.compile(r"[0-9]{6}")
_STAGE = re.compile(r"stage-[0-9a-f]{32}")


def subject_path(sha256: str) -> str:
    return f"subjects/{sha256[:2]}/{sha256}"


def record_path(sha256: str, sequence: int, file: str = ATTESTATION) -> str:
    return f"{subject_path(sha256)}/{sequence:06}/{file}"


class ReadableStore(ABC):
    location: str

    @abstractmethod
    def read(self, path: str, limit: int) -> bytes | None:
        """A file's content, or None if there is no such file."""

    @abstractmethod
    def last_sequence(self, sha256: str) -> int:
        """The highest record number of these bytes, or 0."""

    def place(self, path: str) -> str:
        return f"{self.location.rstrip('/')}/{path}"

    def exists(self) -> bool:
        """Whether this is a store. Raises if it is one that this version cannot use."""
        content = self.read(MARKER, 4096)
        if content is None:
            return False
        try:
            marker = json.loads(content)
            version = marker["version"] if marker["format"] == "envaudit-store" else None
        except (ValueError, KeyError, TypeError, RecursionError):
            version = None
        if type(version) is not int:
            raise tampered(self.place(MARKER), "does not describe an envaudit store")
        if version != VERSION:
            raise StoreError(
                f"The store {self.location} is version {version}. This envaudit reads {VERSION}.",
                "Upgrade envaudit.",
            )
        return True


class Store(ReadableStore):
    """A store in a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    @classmethod
    def open(cls, root: Path) -> "Store":
        store = cls(root)
        if not store.exists():
            raise UsageError(f"There is no store at {root}.", "`envaudit gate` makes one.")
        return store

    @classmethod
    def open_or_create(cls, root: Path) -> "Store":
        store = cls(root)
        if not store.exists():
            marker = json.dumps({"format": "envaudit-store", "version": VERSION}) + "\n"
            with store._writing():
                root.mkdir(parents=True, exist_ok=True)
                while not store.exists():
                    with store._staged({MARKER: marker.encode()}) as stage:
                        os.replace(stage / MARKER, root / MARKER)
        return store

    def read(self, path: str, limit: int) -> bytes | None:
        file = self.root / path
        try:
            status = file.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
                raise tampered(self.place(path), "is not a plain file of a possible size")
            with file.open("rb") as stream:
                return stream.read(status.st_size)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise StoreError(f"Cannot read {file}: {error.strerror}.") from error

    def last_sequence(self, sha256: str) -> int:
        # Dot files come from file managers. Anything else could be a revocation, renamed.
        names = [name for name in self._list(subject_path(sha256)) if not name.startswith(".")]
        for name in names:
            if not _NUMBER.fullmatch(name):
                raise tampered(self.place(f"{subject_path(sha256)}/{name}"), "is not a record")
        return max(map(int, names), default=0)

    def free_sequence(self, sha256: str) -> int:
        """A number above every record's, however damaged the history is."""
        names = filter(_NUMBER.fullmatch, self._list(subject_path(sha256)))
        return max(map(int, names), default=0) + 1

    def digests(self, prefix: str = "") -> list[str]:
        shards = [prefix[:2]] if prefix else self._list("subjects")
        names = (name for shard in shards for name in self._list(f"subjects/{shard}"))
        return [name for name in names if _DIGEST.fullmatch(name) and name.startswith(prefix)]

    def digests_named(self, name_sha256: str) -> list[str]:
        """A hint of where to look. Only the signed records say what has this name."""
        return list(filter(_DIGEST.fullmatch, self._list(f"names/{name_sha256}")))

    def note_name(self, name_sha256: str, sha256: str) -> None:
        with self._writing(), suppress(FileExistsError):
            (self._folder(f"names/{name_sha256}") / sha256).open("xb").close()

    def add(self, sha256: str, sequence: int, files: dict[str, bytes]) -> bool:
        """Add a whole record or nothing. False means that another process got in between."""
        with self._writing(), self._staged(files) as stage:
            folder = self._folder(subject_path(sha256))
            try:
                os.rename(stage, folder / f"{sequence:06}")
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                    return False
                raise
            _sync(folder)
            return True
        return False

    def sweep(self) -> None:
        """Remove what killed writers left. A live one whose stage is taken writes it again."""
        if (self.root / _INCOMING).is_symlink():
            return
        for name in filter(_STAGE.fullmatch, self._list(_INCOMING)):
            with suppress(OSError):
                # Renamed first, so that its writer cannot publish it half deleted.
                shutil.rmtree((self.root / _INCOMING / name).rename(self._new_stage()))

    def _new_stage(self) -> Path:
        return self.root / _INCOMING / f"stage-{secrets.token_hex(16)}"

    @contextmanager
    def _staged(self, files: dict[str, bytes]) -> Iterator[Path]:
        """A folder that holds these files. If a sweep takes it, the body is cut short."""
        self._folder(_INCOMING)
        stage = self._new_stage()
        stage.mkdir()
        try:
            with suppress(FileNotFoundError):
                for name, content in files.items():
                    with (stage / name).open("xb") as stream:
                        stream.write(content)
                        stream.flush()
                        os.fsync(stream.fileno())
                _sync(stage)
            with suppress(FileNotFoundError):
                yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise StoreError(
                f"Cannot write to the store {self.root}: {error.strerror}.",
                f"No partial record was left. {'Free some space' if full else 'Mend that'}, "
                "and run the same command again.",
            ) from error

    def _folder(self, path: str) -> Path:
        """Make a folder of the store, following no link out of it."""
        folder = self.root
        for part in path.split("/"):
            folder /= part
            if folder.is_symlink():
                raise tampered(str(folder), "is a link")
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                _sync(folder.parent)
        return folder

    def _list(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(self.root / path))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"Cannot read {self.root / path}: {error.strerror}.") from error


def _sync(folder: Path) -> None:
    """Make a folder's entries outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
