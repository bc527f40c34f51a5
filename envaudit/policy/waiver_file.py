"""The TOML file in which waivers are kept."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from envaudit.model.decisions import Waiver
from envaudit.model.errors import EnvauditError, UsageError
from envaudit.model.record import Record
from envaudit.model.text import encodable
from envaudit.policy.document import Document, parse_document, read_document
from envaudit.policy.loading import config_folder
from envaudit.system.files import write_atomically

_HEADER = """\
# Findings and gaps that a reviewer has accepted. `envaudit review` adds to this file.
version = 1"""


class WaiverFile(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    waivers: tuple[Waiver, ...] = msgspec.field(default=(), name="waiver")


def own_waivers_path() -> Path:
    return config_folder() / "waivers.toml"


def load_waivers(path: str | os.PathLike[str] | None = None) -> tuple[Waiver, ...]:
    """The waivers in the file that is named, else the operator's own, if there are any."""
    if path is None:
        path = own_waivers_path()
        if not os.path.lexists(path):
            return ()
    if not os.path.lexists(path):
        remedy = "Check the path. `envaudit review` starts a new file."
        raise UsageError(f"There is no waiver file {os.fspath(path)}.", remedy)
    return waivers_in(read_document(Path(path), "waiver file"))


def add_waivers(path: Path, waivers: Sequence[Waiver]) -> None:
    """Add to the file, keeping its comments. It is whole at every moment, whoever else writes."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            before = path.read_bytes() if path.exists() else b""
            text = parse_document(before, str(path), "waiver file").text.rstrip() or _HEADER
            text = "\n\n".join([text, *map(_entry, waivers)]) + "\n"
            content = text.replace("\n", "\r\n" if b"\r" in before else "\n").encode()
            waivers_in(parse_document(content, str(path), "waiver file"))
            write_atomically(path, content)
    except OSError as error:
        raise EnvauditError(
            f"Cannot write the waiver file {path}: {error.strerror}.",
            "What it held is unchanged. Name another file with --waivers.",
        ) from error


def waivers_in(document: Document) -> tuple[Waiver, ...]:
    waivers = document.convert(WaiverFile).waivers
    for number, waiver in enumerate(waivers):
        if not re.fullmatch(r"[0-9a-f]{32}", waiver.fingerprint):
            raise document.error(
                ("waiver", number, "fingerprint"),
                f"`{waiver.fingerprint}` is not a fingerprint.",
                "Copy all 32 characters from the JSON report, or use `envaudit review`.",
            )
        for key in ("reason", "reviewer"):
            if not getattr(waiver, key).strip():
                place = ("waiver", number, key)
                raise document.error(place, f"`{key}` is empty.", f"Every waiver needs a {key}.")
    return waivers


def _entry(waiver: Waiver) -> str:
    lines = ["[[waiver]]"]
    for key, value in msgspec.structs.asdict(waiver).items():
        if isinstance(value, str):
            value = encodable(value)
        if value:
            # JSON's strings and booleans are TOML's too, but for this one character.
            spelled = str(value) if key == "expires" else json.dumps(value, ensure_ascii=False)
            lines.append(f"{key} = {spelled}".replace("\x7f", "\\u007f"))
    return "\n".join(lines)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, since the file itself is replaced and a lock file would be left behind."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
