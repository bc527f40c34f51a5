"""Gymnasium's spaces from the descriptions of `guest/space_data.py`, and batches of values."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from envaudit.guest.wire import Malformed, encode
from envaudit.model.limits import MIB
from envaudit.render.text import inert

Space = spaces.Space[Any]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

# Rough sizes, to bound what one description can make the host allocate.
MOST_BYTES = 256 * MIB
BYTES_PER_SPACE = 2048
BYTES_PER_CHARACTER = 200
BYTES_PER_SAMPLE_BYTE = 16


class OpaqueSpace(spaces.Space[Any]):
    """Stands for a space whose class is the submission's own, such as MiniGrid's `MissionSpace`.

    It samples from a few values that were drawn in the sandbox, and contains any value.
    """

    def __init__(self, name: str, text: str, samples: list[Any]) -> None:
        super().__init__()
        self.name, self.text, self.samples = name, text, samples

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if not self.samples:
            raise NotImplementedError(f"{self.name} could not be sampled in the sandbox.")
        return deepcopy(self.samples[self.np_random.integers(len(self.samples))])

    def contains(self, x: Any) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueSpace) and other.name == self.name

    def __repr__(self) -> str:
        return f"OpaqueSpace({self.text})"


def build_space(description: Any) -> Space:
    try:
        return _Builder().build(description, 1)
    except (TypeError, ValueError, OverflowError, AssertionError) as error:
        raise Malformed(f"Gymnasium refuses its space ({inert(str(error), 200)})") from None


class _Builder:
    def __init__(self) -> None:
        self._bytes_left = MOST_BYTES

    def build(self, description: Any, copies: int) -> Space:
        """`copies` counts the batched copies that enclosing spaces will make of this one."""
        self._spend(copies * BYTES_PER_SPACE)
        if not (isinstance(description, tuple) and description and type(description[0]) is str):
            raise Malformed("it does not describe a space")
        match description:
            case (kind, np.ndarray() as first, *rest):
                self._spend((copies - 1) * first.nbytes * 4)
                return _array_space(kind, first, rest)
            case ("Text", int(shortest), int(longest), str(characters)):
                self._spend(copies * len(characters) * BYTES_PER_CHARACTER)
                return spaces.Text(longest, min_length=shortest, charset=characters)
            case ("Tuple", list(parts)):
                return spaces.Tuple([self.build(part, copies) for part in parts])
            case ("OneOf", list(parts)):
                return spaces.OneOf([self.build(part, copies) for part in parts])
            case ("Dict", dict(parts)):  # Given pairs, Gymnasium keeps their order.
                return spaces.Dict([(key, self.build(part, copies)) for key, part in parts.items()])
            case ("Sequence", feature, bool(stack)):
                return spaces.Sequence(self.build(feature, copies * (1 + stack)), stack=stack)
            case ("Graph", nodes, edges):
                node_space: Any = self.build(nodes, copies * 2)
                edge_space: Any = None if edges is None else self.build(edges, copies * 2)
                return spaces.Graph(node_space, edge_space)
            case ("Opaque", str(name), str(text), list(samples)):
                self._spend(copies * len(encode(samples, or_text=True)) * BYTES_PER_SAMPLE_BYTE)
                return OpaqueSpace(inert(name, 100), inert(text, 200), samples)
        raise Malformed("it does not describe a space")

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Malformed("its space has too many parts")


def _array_space(kind: Any, first: Any, rest: list[Any]) -> Space:
    def are(dtype: Any, *arrays: Any) -> bool:
        return all(_is_array(array, first.shape, dtype) for array in arrays)

    match (kind, *rest):
        case ("Box", high, below, above) if are(first.dtype, high) and are(bool, below, above):
            # Set afterwards, because older releases allow bounds that this one would refuse.
            box = spaces.Box(0, 1, first.shape, first.dtype)
            box.low, box.high, box.bounded_below, box.bounded_above = first, high, below, above
            return box
        case ("Discrete", start) if are(first.dtype, start) and not first.shape:
            space = spaces.Discrete(first[()], start=start[()])
            space.n, space.start, space.dtype = first[()], start[()], first.dtype
            return space
        case ("MultiDiscrete", start) if are(first.dtype, start):
            return spaces.MultiDiscrete(first, dtype=first.dtype, start=start)
        case ("MultiBinary", bool(is_flat)):
            return spaces.MultiBinary(first.size if is_flat else first.shape)
    raise Malformed("it does not describe a space")


def join_batches(space: Space | None, batches: Sequence[Any], sizes: Sequence[int]) -> Any:
    """One batch of values of `space`, from the batches of several sandboxes."""
    sized = zip(batches, sizes, strict=True)
    if isinstance(space, ARRAY_SPACES):
        if all(_is_array(batch, (n, *(space.shape or ())), space.dtype) for batch, n in sized):
            return np.concatenate(batches, dtype=space.dtype) if len(batches) > 1 else batches[0]
    elif isinstance(space, spaces.Dict):
        if all(isinstance(batch, dict) and batch.keys() == space.keys() for batch in batches):
            return {k: join_batches(s, [b[k] for b in batches], sizes) for k, s in space.items()}
    elif isinstance(space, spaces.Tuple):
        if all(isinstance(batch, tuple) and len(batch) == len(space) for batch in batches):
            parts = zip(space.spaces, *batches, strict=True)
            return tuple(join_batches(part, own, sizes) for part, *own in parts)
    elif all(isinstance(batch, tuple) and len(batch) == size for batch, size in sized):
        return tuple(value for batch in batches for value in batch)
    raise Malformed("it is not a batch with a value for each environment")


def _is_array(value: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return type(value) is np.ndarray and value.shape == shape and value.dtype == dtype
