"""What an expression can stand for. Each evaluates to a tuple of these, or of constants."""

from collections.abc import Iterable
from contextvars import ContextVar
from enum import Enum
from itertools import chain, repeat
from typing import Any, Final, NamedTuple, TypeAlias

from msgspec import Struct

from envaudit.static.caps import Cap, Effect
from envaudit.static.source.facts import HOLE, ROUNDED_FROM, is_shortened
from envaudit.static.source.linking.program import Unit

Values: TypeAlias = tuple[Any, ...]

ROOT = "\uf8fe"
"""Starts a path inside the submission, as `__file__` does."""

_FEW: Final = 8
"""So few values need no sorting into kinds."""


class Precision(NamedTuple):
    """How much an evaluation keeps. A value that loses anything is marked `TRUNCATED`."""

    constants: Cap
    containers: Cap
    call_depth: Cap
    call_steps: Cap
    items: Cap


def _caps(*limits: int) -> Precision:
    reasons = [f"An evaluation keeps to {{limit}} for {name}." for name in Precision._fields]
    return Precision(*map(Cap, limits, repeat(Effect.DEFERRED), reasons))


# Fingerprints are made from what `NARROW` gives, so its numbers cannot change.
NARROW = _caps(64, 8, 4, 19_999, 1000)
WIDE = _caps(4096, 1024, 12, 50_000, 20_000)
PRECISION = ContextVar("precision", default=NARROW)


class Unknown(Enum):
    ANYTHING = "anything"
    LIBRARY_OBJECT = "an object that a library made"
    ANY_MODULE = "a module that is chosen at run time"
    LOADED_MODULE = "any module that the process has loaded"
    TRUNCATED = "something that could have been known, but for a cap"

    __hash__ = object.__hash__  # `Enum`'s own is written in Python, and every union asks for it.


UNKNOWN: Values = (Unknown.ANYTHING,)
TRUNCATED: Values = (Unknown.ANYTHING, Unknown.TRUNCATED)


class External(Struct, frozen=True):
    """Something from outside the submission, by its canonical name. `a.B()` is an instance."""

    name: str
    receiver: Any = None
    """The path, or the value of the entry point, whose method this is."""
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
    is_truncated: bool = False
    """Whether a cap lost the order of its items, or the keys of dictionaries merged into it."""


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
    if len(values) <= _FEW:
        return values
    constants = [value for value in values if type(value) in _CONSTANT_TYPES]
    containers = [value for value in values if type(value) in CONTAINER_TYPES]
    others = [value for value in values if type(value) not in _DATA_TYPES]
    precision = PRECISION.get()
    if precision.constants.exceeded(len(constants)):
        constants = precision.constants.first(constants)
        constants += [mark for mark in TRUNCATED if mark not in others]
    if precision.containers.exceeded(len(containers)):
        kept = precision.containers.first(containers)[:-1]
        merged = dict.fromkeys(v for c in containers[len(kept) :] for v in _held(c))
        containers = [*kept, ListValue((), tuple(merged), is_truncated=True)]
    return (*constants, *containers, *others)


def unmarked(values: Values) -> Values:
    if Unknown.TRUNCATED not in values:
        return values
    return tuple(value for value in values if value is not Unknown.TRUNCATED)


def is_truncated(values: Values, *, in_cells: bool = True) -> bool:
    """Whether a cap took anything from these values, or from the cells of a list among them."""
    for value in values:
        kind = type(value)
        if value is Unknown.TRUNCATED or (kind is str and HOLE in value and is_shortened(value)):
            return True
        if kind is float and abs(value) >= ROUNDED_FROM:
            return True
        if kind is ListValue and in_cells:
            held = tuple(_held(value))
            if value.is_truncated or is_truncated(held, in_cells=False):
                return True
    return False


def _held(container: ListValue | DictValue) -> Iterable[Any]:
    groups = container.cells if isinstance(container, ListValue) else container.entries.values()
    return chain(*groups, container.rest)


def items_of(values: Values) -> Values:
    """What a loop over these can give. A dictionary gives both its keys and its values."""
    found: list[Values] = []
    for value in values:
        if type(value) in CONTAINER_TYPES:
            found.append(tuple(_held(value)))
            if isinstance(value, DictValue):
                found.append(tuple(value.entries))
            elif value.is_truncated:
                found.append((Unknown.TRUNCATED,))
        else:
            found.append(
                (value,) if isinstance(value, Namespace) or value is Unknown.TRUNCATED else UNKNOWN
            )
    return union(found)


def list_of(constants: Iterable[Any]) -> ListValue:
    return ListValue(tuple((constant,) for constant in constants))


def text_of(value: Any) -> str:
    """The value as part of a string or a path, with a hole where it is not known."""
    if type(value) is str:
        return value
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
