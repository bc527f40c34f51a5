"""The values of a script that is followed and not run: Python's own, and those not fully known."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

ROOT = "/\0"
"""Stands for the folder that the submission is built in, whose real path is not known."""
ABSENT: Any = object()
"""The option of an `Either` in which an item, a key or a variable is not there."""


@dataclass(eq=False)
class Unknown:
    """What only running the script would tell. In a list or as a key, any number of items."""

    line: int
    inputs: tuple[Any, ...] = ()
    """What it was computed from. The strings in these may end up in it."""
    is_platform: bool = False
    """It depends on nothing but the Python version, the operating system and the processor."""
    name: str = ""
    """The dotted name of something imported or built in."""


@dataclass(eq=False)
class Either:
    """One of several values, depending on a condition."""

    options: tuple[Any, ...]
    condition: Unknown


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scopes: list[dict[Any, Any]]
    defaults: dict[str, Any]


@dataclass(eq=False)
class Method:
    owner: Any
    name: str


@dataclass(eq=False)
class OpenFile:
    content: str | bytes


@dataclass(eq=False)
class PathObject:
    text: str


@dataclass(eq=False)
class Pattern:
    text: str


class Unordered(list[Any]):
    """A set. It is kept as a list because its items may be unknown."""


class Lazy(list[Any]):
    """A generator or a view. It was computed at once, so it holds only until something changes."""

    changes_before = 0


def both(first: Unknown | None, second: Unknown | None) -> Unknown | None:
    """Of two conditions that must hold together, the one that is less known. None always holds."""
    return second if first is None or (second and first.is_platform) else first


def maybe(value: Any, condition: Unknown | None, otherwise: Any = ABSENT) -> Any:
    if condition is None or value is otherwise:
        return value
    return Either((value, otherwise), condition)


def options(value: Any) -> list[tuple[Any, Unknown | None]]:
    """Each value that this can be, with its condition."""
    if not isinstance(value, Either):
        return [(value, None)]
    return [
        (item, condition) for item, condition in _unfold(value, (Either,)) if item is not ABSENT
    ]


def leaves(value: Any) -> list[tuple[Any, Unknown | None]]:
    """The same, with lists taken apart at any depth."""
    return [pair for pair in _unfold(value, (Either, list, tuple)) if pair[0] is not ABSENT]


def certain(value: Any) -> set[str]:
    """The strings that the value holds whichever way its conditions turn out."""
    found: dict[int, set[str]] = {}

    def visit(item: Any, depth: int) -> set[str]:
        if isinstance(item, str):
            return {item}
        if id(item) not in found and depth < 50:
            found[id(item)] = set()
            if isinstance(item, Either) and item.options:
                found[id(item)] = set.intersection(*(visit(o, depth + 1) for o in item.options))
            elif isinstance(item, list | tuple):
                found[id(item)] = set().union(*(visit(each, depth + 1) for each in item))
        return found.get(id(item), set())

    return visit(value, 0)


def _unfold(value: Any, kinds: tuple[type, ...]) -> Iterator[tuple[Any, Unknown | None]]:
    pending: list[tuple[Any, Unknown | None]] = [(value, None)]
    seen = set()  # Values share their parts, and a list can hold itself.
    while pending:
        item, condition = pending.pop()
        if (key := (id(item), condition and condition.is_platform)) in seen:
            continue
        seen.add(key)
        if not isinstance(item, kinds):
            yield item, condition
        elif isinstance(item, Either):
            pending += [(each, both(condition, item.condition)) for each in reversed(item.options)]
        elif isinstance(item, list | tuple):
            pending += [(each, condition) for each in reversed(item)]


def reachable(value: Any, *, through_unknown: bool = False) -> list[Any]:
    """The value, and all that it holds."""
    pending, found = [value], {}
    while pending:
        item = pending.pop()
        if id(item) in found:
            continue
        found[id(item)] = item
        if isinstance(item, list | tuple):
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, Either):
            pending += item.options
        elif isinstance(item, slice):
            pending += (item.start, item.stop, item.step)
        elif isinstance(item, Method):
            pending.append(item.owner)
        elif isinstance(item, Unknown) and through_unknown:
            pending += item.inputs
    return list(found.values())


def is_settled(items: Any) -> bool:
    """Whether it is known which items a collection has, whatever is known of their insides."""
    return not any(isinstance(item, Unknown | Either) for item in items)


def is_exact(value: Any, depth: int = 2) -> bool:
    """Whether Python's own operations give for this value what they would give in a real run."""
    if type(value) in (list, tuple):
        return depth > 0 and len(value) <= 500 and all(is_exact(v, depth - 1) for v in value)
    if isinstance(value, str):
        return "\0" not in value
    return value is None or isinstance(value, int | float | bytes)
