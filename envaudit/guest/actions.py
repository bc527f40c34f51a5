"""Descriptions of the actions that are possible now. Adapters give them, and sources choose."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence, Union


class Space(NamedTuple):
    """A member of a Gym or Gymnasium space."""

    space: Any
    mask: Any = None  # For a `Discrete` space: an array that is true for each legal action.


class OneOf(NamedTuple):
    options: Sequence[Any]


class Text(NamedTuple):
    """A string, in reply to `prompt`."""

    prompt: object
    sample: Callable[[], Any] | None = None  # Gives a valid reply, or raises NotImplementedError.


class Schema(NamedTuple):
    """A JSON value that fits a JSON Schema."""

    schema: dict[str, Any]


class Array(NamedTuple):
    """A numpy array within bounds. If `dtype` is `str`, an array of Python strings."""

    shape: tuple[int, ...]
    dtype: Any
    minimum: Any = float("-inf")
    maximum: Any = float("inf")


class Sampler(NamedTuple):
    """Whatever the framework's own function gives."""

    sample: Callable[[], Any]


class NoChoice(NamedTuple):
    """There is nothing to choose: the action is None."""


class Each(NamedTuple):
    """A dict, list or tuple of descriptions. The action is the same container, of actions."""

    parts: Any


class Turn(NamedTuple):
    """In a turn-based game: whose move it is, what they see, and what they may do."""

    agent: Any
    observation: Any
    actions: Any


Actions = Union[Space, OneOf, Text, Schema, Array, Sampler, NoChoice, Each, Turn]


def map_parts(function: Callable[[Any], Any], parts: Any) -> Any:
    """A dict, list or tuple like `parts`, with `function` applied to each value."""
    if isinstance(parts, dict):
        return {key: function(part) for key, part in parts.items()}
    values = [function(part) for part in parts]
    return type(parts)(*values) if hasattr(parts, "_fields") else type(parts)(values)
