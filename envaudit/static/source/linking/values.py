"""What an expression can stand for. Each evaluates to a tuple of these, or of constants."""

from collections.abc import Iterable
from enum import Enum
from itertools import chain
from typing import Any, TypeAlias

from msgspec import Struct

from envaudit.static.source.facts import HOLE
from envaudit.static.source.linking.program import Unit

Values: TypeAlias = tuple[Any, ...]

ROOT = "\uf8fe"
"""Starts a path inside the submission, as `__file__` does."""

_MOST_CONSTANTS = 64
_MOST_CONTAINERS = 8


class Unknown(Enum):
    ANYTHING = "anything"
    LIBRARY_OBJECT = "an object that a library made"
    ANY_MODULE = "a module that is chosen at run time"
    LOADED_MODULE = "any module that the process has loaded"

    __hash__ = object.__hash__  # `Enum`'s own is written in Python, and every union asks for it.


UNKNOWN: Values = (Unknown.ANYTHING,)


class External(Struct, frozen=True):
    """Something from outside the submission, by its canonical name. `a.B()` is an instance."""

    name: str
    receiver: Any = None
    """The path whose method this is."""
    made_at: tuple[Unit, int] | None = None
    """The call that made the client which this belongs to."""


class Instance(Struct, frozen=True):
    of: Unit


class Super(Struct, frozen=True):
    of: Unit


class Method(Struct, frozen=True):
    """A function whose first argument is already given."""

    function: Unit


class Namespace(Struct, frozen=True):
    """`vars(owner)`."""

    owner: Any


class PathValue(Struct, frozen=True):
    text: str


class ListValue(Struct, frozen=True, eq=False):
    """A list, tuple or set: its first cells, and what else it may hold."""

    cells: tuple[Values, ...]
    rest: Values = ()


class DictValue(Struct, frozen=True, eq=False):
    entries: dict[Any, Values]
    rest: Values = ()


CONSTANTS = (str, bytes, int, float, type(None), PathValue)
CONTAINER_TYPES = frozenset({ListValue, DictValue})
_CONSTANT_TYPES = frozenset({*CONSTANTS, bool})
_DATA_TYPES = _CONSTANT_TYPES | CONTAINER_TYPES


def union(groups: Iterable[Values]) -> Values:
    """Without repeats, and bounded. No callable or module is ever dropped."""
    if type(groups) is list and len(groups) == 1 and len(groups[0]) < 2:
        return tuple(groups[0])
    values = tuple(dict.fromkeys(chain.from_iterable(groups)))
    if len(values) <= _MOST_CONTAINERS:
        return values
    constants = [value for value in values if type(value) in _CONSTANT_TYPES]
    containers = [value for value in values if type(value) in CONTAINER_TYPES]
    others = [value for value in values if type(value) not in _DATA_TYPES]
    if len(constants) > _MOST_CONSTANTS:
        constants[_MOST_CONSTANTS:] = [] if Unknown.ANYTHING in others else UNKNOWN
    if len(containers) > _MOST_CONTAINERS:
        merged = dict.fromkeys(v for c in containers[_MOST_CONTAINERS - 1 :] for v in _held(c))
        containers[_MOST_CONTAINERS - 1 :] = [ListValue((), tuple(merged))]
    return (*constants, *containers, *others)


def _held(container: ListValue | DictValue) -> Iterable[Any]:
    groups = container.cells if isinstance(container, ListValue) else container.entries.values()
    return chain(*groups, container.rest)


def items_of(values: Values) -> Values:
    """What a loop over these can give. A table gives both its keys and its values."""
    found: list[Values] = []
    for value in values:
        if type(value) in CONTAINER_TYPES:
            found.append(tuple(_held(value)))
            if isinstance(value, DictValue):
                found.append(tuple(value.entries))
        else:
            found.append((value,) if isinstance(value, Namespace) else UNKNOWN)
    return union(found)


def list_of(constants: Iterable[Any]) -> ListValue:
    return ListValue(tuple((constant,) for constant in constants))


def text_of(value: Any) -> str:
    """The value as part of a string or a path, with a hole where it is not known."""
    if type(value) not in _CONSTANT_TYPES or value is None:
        return HOLE
    if type(value) is PathValue:
        return value.text
    return value.decode("latin-1") if type(value) is bytes else str(value)


def texts_of(values: Values) -> list[str]:
    return list(dict.fromkeys(text_of(value) for value in values if value is not None))


def is_known_text(value: Any) -> bool:
    """Whether this is a string of which every character is known."""
    return isinstance(value, str) and HOLE not in value
