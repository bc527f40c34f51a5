"""The digest of a folder. docs/targets.md defines it, and stored approvals depend on it."""

import hashlib

_FORMAT = b"envaudit folder 1\n"


class FolderDigest:
    def __init__(self) -> None:
        self._records: list[tuple[bytes, str]] = []

    def add_file(self, path: str, sha256: str, *, executable: bool) -> None:
        self._add(path, "x" if executable else "f", sha256)

    def add_link(self, path: str, target: str) -> None:
        self._add(path, "l", hashlib.sha256(_raw(target)).hexdigest())

    def add_special_file(self, path: str) -> None:
        self._add(path, "s", hashlib.sha256().hexdigest())

    def hexdigest(self) -> str:
        records = (start.encode() + path + b"\0" for path, start in sorted(self._records))
        return hashlib.sha256(_FORMAT + b"".join(records)).hexdigest()

    def _add(self, path: str, letter: str, sha256: str) -> None:
        self._records.append((_raw(path), f"{letter} {sha256} "))


def _raw(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
