"""Git LFS: finding the file that a pointer stands for, without running git."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# With an `ext-` line, the object is not the file but what some program made of it.
_PLAIN = re.compile(rb"[^\n]*\noid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*")


def object_for(pointer: bytes, git_folders: Iterable[Path]) -> tuple[Path, int, str] | None:
    """The place, size and SHA-256 of the object, if one of the repositories has it whole."""
    if (match := _PLAIN.fullmatch(pointer)) is None:
        return None
    name, size = match[1].decode(), int(match[2])
    for folder in git_folders:
        file = folder / "lfs" / "objects" / name[:2] / name[2:4] / name
        with suppress(OSError):
            if os.path.isfile(file) and file.stat().st_size == size:
                with open(file, "rb") as content:
                    if hashlib.file_digest(content, "sha256").hexdigest() == name:
                        return file, size, name
    return None
