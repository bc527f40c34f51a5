"""Finding an author's source files, and replacing them without risk of losing one."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from envaudit.fix import UnfixableError
from envaudit.model.errors import UsageError
from envaudit.model.limits import MIB
from envaudit.system.files import write_atomically

log = logging.getLogger(__name__)

LARGEST_MIB = 2
_SUFFIXES = (".py", ".pyw")
_NOT_THE_AUTHORS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}


def source_files(path: Path, on_error: Callable[[OSError], None]) -> list[Path]:
    """The file, or the Python files in the folder. Links in a folder are not followed."""
    if path.is_dir():
        return list(_walk(path, on_error))
    if not path.is_file() or path.suffix.lower() not in (*_SUFFIXES, ""):
        raise UsageError(
            f"{path} is not a Python file or a folder.", "Run fix on the project's source tree."
        )
    return [path]


def _walk(root: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    for parent, folders, names in os.walk(root, onerror=on_error):
        folders[:] = sorted(name for name in folders if _is_authors(Path(parent, name)))
        for name in sorted(names):
            file = Path(parent, name)
            is_source = name.lower().endswith(_SUFFIXES) and not name.startswith("._")
            if is_source and not os.path.islink(file) and os.path.isfile(file):
                yield file


def _is_authors(folder: Path) -> bool:
    is_foreign = folder.name.startswith(".") or folder.name in _NOT_THE_AUTHORS
    return not is_foreign and not os.path.exists(folder / "pyvenv.cfg")


def read_source(file: Path) -> bytes:
    with file.open("rb") as stream:
        content = stream.read(LARGEST_MIB * MIB + 1)
    if len(content) > LARGEST_MIB * MIB:
        raise UnfixableError(f"It is over {LARGEST_MIB} MiB, the limit for a file to rewrite.")
    return content


def replace_source(file: Path, old: bytes, new: bytes) -> None:
    """The file is whole at every moment, and keeps its permissions and owner."""
    file = file.resolve()
    if not os.access(file, os.W_OK):
        raise UnfixableError("It is read-only.")
    if read_source(file) != old:
        raise UnfixableError("It was edited while envaudit worked on it.")
    log.debug("Rewriting %s", file)
    write_atomically(file, new)
