"""Spaces of any Gym or Gymnasium release as plain data, and batches of their values.

`run/spaces.py` is the host's half.
"""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from typing import Any, Callable, List

from .adapters.base import inherits
from .wire import encode, numpy, text_of

# Of a space that the host cannot rebuild, no more are drawn after this many, or this many bytes.
SAMPLES, SAMPLE_BYTES = 32, 100_000

Stack = Callable[[List[Any]], Any]


def describe(space: Any) -> tuple[Any, ...]:
    """The name of the standard space that this is or extends, and then its fields."""
    if isinstance(space, dict):  # Home-made multi-agent environments have one for each agent.
        return "Dict", {key: describe(part) for key, part in space.items()}
    if isinstance(space, (list, tuple)) and all(hasattr(part, "sample") for part in space):
        return "Tuple", [describe(part) for part in space]
    for kind, fields in _FIELDS.items():
        if inherits(space, "gymnasium", kind) or inherits(space, "gym", kind):
            with suppress(Exception):  # A subclass need not set its base class's fields.
                return (kind, *fields(space))
    samples: list[Any] = []
    with suppress(Exception):
        copy = deepcopy(space)  # Sampling the original would change what it gives later.
        with suppress(Exception):
            copy.seed(0)
        while len(samples) < SAMPLES and len(encode(samples, or_text=True)) < SAMPLE_BYTES:
            samples.append(copy.sample())
    return "Opaque", type(space).__name__, text_of(space), samples


def _box(space: Any) -> tuple[Any, ...]:
    low, high = numpy().asarray(space.low), numpy().asarray(space.high)
    below = getattr(space, "bounded_below", low > -numpy().inf)
    above = getattr(space, "bounded_above", high < numpy().inf)
    dtype = getattr(space, "dtype", None) or "float32"
    return (*_arrays(space.shape, dtype, low, high), *_arrays(space.shape, bool, below, above))


def _arrays(shape: Any, dtype: Any, *values: Any) -> list[Any]:
    return [numpy().broadcast_to(value, shape).astype(dtype) for value in values]


def _counts(space: Any, counts: Any) -> list[Any]:
    dtype = getattr(space, "dtype", None) or "int64"
    return _arrays(numpy().shape(counts), dtype, counts, getattr(space, "start", 0))


def _optional(space: Any) -> tuple[Any, ...] | None:
    return None if space is None else describe(space)


# The first field of a space of arrays has the shape and dtype of its values. A guest thus has to
# send as many bytes as it makes the host allocate.
_FIELDS: dict[str, Callable[[Any], Any]] = {
    "Box": _box,
    "Discrete": lambda space: _counts(space, space.n),
    "MultiDiscrete": lambda space: _counts(space, space.nvec),
    "MultiBinary": lambda space: (numpy().zeros(space.n, "int8"), numpy().ndim(space.n) == 0),
    "Text": lambda space: (
        int(space.min_length),
        int(space.max_length),
        "".join(space.character_list),
    ),
    "Tuple": lambda space: [[describe(part) for part in space.spaces]],
    "OneOf": lambda space: [[describe(part) for part in space.spaces]],
    "Dict": lambda space: [{key: describe(part) for key, part in space.spaces.items()}],
    "Sequence": lambda space: (describe(space.feature_space), bool(getattr(space, "stack", 0))),
    "Graph": lambda space: (describe(space.node_space), _optional(space.edge_space)),
}


def stacker(description: tuple[Any, ...]) -> Stack:
    """A function that batches values of the described space, as a vector environment does."""
    kind, first = description[:2]
    if kind == "Dict":
        by_key = {key: stacker(part) for key, part in first.items()}
        return lambda values: {
            key: stack([v[key] for v in values]) for key, stack in by_key.items()
        }
    if kind == "Tuple":
        parts = list(enumerate(map(stacker, first)))
        return lambda values: tuple(stack([v[index] for v in values]) for index, stack in parts)
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        return tuple

    def stack_arrays(values: list[Any]) -> Any:
        batch = numpy().array(values)
        if batch.shape[1:] != first.shape:
            raise ValueError(f"An observation has shape {batch.shape[1:]}, not {first.shape}.")
        return batch.astype(first.dtype, casting="same_kind", copy=False)

    return stack_arrays
