"""Classes that a module makes with a call, as in `Transition = namedtuple(...)`."""

import re
from collections.abc import Callable

from envaudit.model.finding import Location
from envaudit.static.index import SourceIndex

_FACTORIES = {
    "collections.namedtuple",
    "typing.NamedTuple",
    "enum.Enum",
    "enum.IntEnum",
    "enum.Flag",
    "enum.IntFlag",
}


def made_by_factory(
    source: SourceIndex, read: Callable[[str], bytes], module: str, name: str
) -> Location | None:
    """The assignment, if it is the only one and the name can stand for nothing else."""
    path = source.module_path(module)
    if not (path and path.endswith(".py") and name.isascii() and name.isidentifier()):
        return None
    text = read(path)
    pattern = rb"(?m)^([ \t]*)%s[ \t]*=(?!=)[ \t]*([\w.]*)" % name.encode()
    match list(re.finditer(pattern, text)):
        case [only] if not only[1] and text.startswith(b"(", only.end()):
            factory = source.resolve(module, only[2].decode())
            results = {f"{called}()" for called in factory}
            if factory and factory <= _FACTORIES and source.resolve(module, name) <= results:
                return Location(path=path, line=text.count(b"\n", 0, only.start()) + 1, label=name)
    return None
