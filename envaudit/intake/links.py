"""Works out where a link leads from the submitted names alone, never asking the file system."""

from collections.abc import Mapping
from enum import Enum, auto

from envaudit.intake.names import is_absolute

_MAX_HOPS = 40  # As on Linux.


class Nowhere(Enum):
    OUTSIDE = auto()
    LOOP = auto()


def resolve(path: str, links: Mapping[str, str]) -> str | Nowhere:
    """The path that remains when every link on the way is followed."""
    done: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not done:
                return Nowhere.OUTSIDE
            done.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*done, part]))
            if target is None:
                done.append(part)
                continue
            hops += 1
            if is_absolute(target):
                return Nowhere.OUTSIDE
            if hops > _MAX_HOPS:
                return Nowhere.LOOP
            ahead += target.replace("\\", "/").split("/")[::-1]
    return "/".join(done)
