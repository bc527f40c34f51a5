"""Works out where a link leads from the submitted names alone, never asking the file system."""

from collections.abc import Mapping
from enum import Enum, auto

from envaudit.intake.names import is_absolute

_MAX_STEPS = 400  # Names looked at on the way. A path has at most a quarter of that.


class Unresolved(Enum):
    OUTSIDE = auto()
    LOOP = auto()


def resolve(path: str, links: Mapping[str, str]) -> str | Unresolved:
    """The path that remains when every link on the way is followed."""
    done: list[str] = []
    ahead = path.split("/")[::-1]
    for _ in range(_MAX_STEPS):
        if not ahead:
            return "/".join(done)
        part = ahead.pop()
        if part == "..":
            if not done:
                return Unresolved.OUTSIDE
            done.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*done, part]))
            if target is None:
                done.append(part)
                continue
            if is_absolute(target):
                return Unresolved.OUTSIDE
            ahead += target.replace("\\", "/").split("/")[::-1]
    return Unresolved.LOOP
