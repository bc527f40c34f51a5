"""What the readers of data give."""

from typing import NamedTuple


class NamedCallable(NamedTuple):
    """A loader would import this name, and call it. `key` says so, as `_target_` does."""

    name: str
    key: str


class EmbeddedCode(NamedTuple):
    """`action` goes on from "Loading this file", as in "runs the bytecode of a layer"."""

    rule: str
    action: str


class LinkedFile(NamedTuple):
    """A loader would read this path, from the folder of the file that names it."""

    path: str


class Part(NamedTuple):
    """Bytes to examine as a file of their own."""

    name: str
    content: bytes
    is_unpickled: bool = False


class Unread(NamedTuple):
    reason: str


Hazard = NamedCallable | EmbeddedCode | LinkedFile
Item = Hazard | Part | Unread
