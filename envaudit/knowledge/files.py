"""Finding and reading the files of `rules/`."""

import hashlib
import tomllib
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from envaudit.model.errors import EnvauditError

T = TypeVar("T")

_IN_WHEEL = Path(__file__).with_name("rules")
RULES_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "rules"


def load(name: str, shape: type[T]) -> T:
    """Read one file, named relative to `rules/`, and check it against `shape`."""
    try:
        return msgspec.convert(tomllib.loads((RULES_FOLDER / name).read_text("utf-8")), shape)
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise EnvauditError(f"rules/{name} is damaged: {error}.", "Reinstall envaudit.") from error


def load_folder(name: str, shape: type[T]) -> list[T]:
    files = sorted((RULES_FOLDER / name).glob("*.toml"))
    return [load(f"{name}/{file.name}", shape) for file in files]


@cache
def rules_digest() -> str:
    """Changes whenever anything in `rules/` does."""
    digest = hashlib.sha256()
    names = sorted(p.relative_to(RULES_FOLDER).as_posix() for p in RULES_FOLDER.rglob("*.toml"))
    for name in names:
        content = (RULES_FOLDER / name).read_bytes().replace(b"\r\n", b"\n")
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()
