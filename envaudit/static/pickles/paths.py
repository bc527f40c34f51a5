"""The files that a pickle has no honest reason to touch."""

import re

from envaudit.knowledge.apis import Use, apis_of
from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability
from envaudit.static.pickles.values import Result


def harm_to_files(api: str, arguments: tuple[object, ...]) -> tuple[Capability, str] | None:
    """For a call of something that opens, writes or deletes files."""
    paths = [path for argument in arguments[:2] if (path := _path(argument))]
    if any(is_one_of("credential_files", path) for path in paths):
        return Capability.SECRETS, "opens credentials"
    opens = any(known.use is Use.OPEN for known in apis_of(api))
    mode = arguments[1] if len(arguments) > 1 else "r"
    only_reads = opens and (mode == 0 or (type(mode) is str and re.fullmatch("[rbt]*", mode)))
    if not only_reads and any(is_one_of("startup_files", path) for path in paths):
        return Capability.FILESYSTEM, "writes a start-up file"
    return None


def _path(value: object) -> str | None:
    """A string, or the strings given to a call such as `Path` or `expanduser`."""
    parts = value.arguments if type(value) is Result else (value,)
    return "/".join(part for part in parts if type(part) is str) or None
