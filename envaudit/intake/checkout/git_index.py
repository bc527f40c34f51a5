"""Reads which paths git tracks from its index file. Running git would apply its configuration."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from envaudit.intake.folder import read_small
from envaudit.intake.names import folded
from envaudit.model.limits import MIB

_MAX_INDEX_BYTES = 256 * MIB
_MAX_NAME_BYTES = 8192
_STAT_BYTES = 40
_EXTENDED = 0x4000
_HASH_SIZES = (20, 32)  # SHA-1 and SHA-256 repositories. Only the configuration says which.


class TrackedPaths:
    """The paths of one repository, relative to its working tree."""

    def __init__(self, working_tree: Path) -> None:
        self._folders: set[str] = set()
        names = tracked_names(working_tree)
        self._paths = None if names is None else set(map(folded, names))
        for path in self._paths or ():
            while (path := path.rpartition("/")[0]) and path not in self._folders:
                self._folders.add(path)

    def covers(self, path: str) -> bool:
        """Whether git tracks this path or one below it. Without a readable index, it might."""
        if self._paths is None:
            return True
        path = folded(path)
        return path in self._paths or path in self._folders


def tracked_names(working_tree: Path) -> set[str] | None:
    """None if the index cannot be read."""
    try:
        return _read_paths(_git_folder(working_tree / ".git"))
    except (OSError, ValueError):
        return None


def git_folders(location: Path) -> list[Path]:
    """Where the repositories that hold `location` keep their objects."""
    found = []
    for folder in (location, *location.parents):
        with suppress(OSError, ValueError):
            found.append(own := _git_folder(folder / ".git"))
            common = read_small(own / "commondir", _MAX_NAME_BYTES)  # A worktree has one.
            found.append(own / os.fsdecode(common.strip()))
    return found


def _git_folder(dot_git: Path) -> Path:
    if dot_git.is_dir():
        return dot_git
    # A worktree or a submodule.
    pointer = read_small(dot_git, _MAX_NAME_BYTES).removeprefix(b"gitdir:").strip()
    return dot_git.parent / os.fsdecode(pointer)


def _read_paths(git_folder: Path) -> set[str]:
    # A split index keeps most entries in a second file. Reading a stale one hides nothing.
    indexes = [git_folder / "index", *sorted(git_folder.glob("sharedindex.*"))]
    paths: set[str] = set()
    for index in filter(os.path.lexists, indexes):
        names = _parse(read_small(index, _MAX_INDEX_BYTES))
        paths.update(name.decode("utf-8", "surrogateescape").rstrip("/") for name in names)
    return paths


def _parse(data: bytes) -> list[bytes]:
    for hash_size in _HASH_SIZES:
        try:
            return _parse_entries(data, hash_size)
        except (ValueError, IndexError, struct.error):
            continue
    raise ValueError("not a git index")


def _parse_entries(data: bytes, hash_size: int) -> list[bytes]:
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("unknown format")
    names: list[bytes] = []
    position, name, total = 12, b"", 0
    for _ in range(count):
        start = position
        (flags,) = struct.unpack_from(">H", data, start + _STAT_BYTES + hash_size)
        position += _STAT_BYTES + hash_size + (4 if flags & _EXTENDED else 2)
        shared = b""
        if version == 4:  # Each name starts with all but the last few bytes of the one before.
            dropped, position = _varint(data, position)
            shared = name[: len(name) - dropped]
        end = data.index(b"\0", position, position + _MAX_NAME_BYTES)
        name = shared + data[position:end]
        total += len(name) * (name.count(b"/") + 1)
        if min(len(name), 0xFFF) != flags & 0xFFF or total > 4 * _MAX_INDEX_BYTES:
            raise ValueError("not an entry")
        position = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
        names.append(name)
    return names


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = -1
    for offset, byte in enumerate(data[position : position + 4], 1):
        value = (value + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return value, position + offset
    raise ValueError("not a length")
