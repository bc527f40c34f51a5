"""The trial's source of actions. It goes by descriptions, and so works with every adapter."""

from __future__ import annotations

import importlib
import random
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from .actions import Actions, Array, Each, OneOf, Sampler, Schema, Space, Text, Turn, map_parts
from .adapters.base import Environment, required_of
from .answers import marker_answers
from .schemas import instance_of

# Games show their moves in brackets, and name the speaker in brackets too.
BRACKETED_MOVE = re.compile(r"\[(?!GAME|Player)[^\[\]\n]{1,40}\]")


class RandomSource:
    """Plays the author's examples, then seeded random actions. Its first texts hold the marker."""

    def __init__(self, environment: Environment, marker: str) -> None:
        self._environment = environment
        self._markers = marker_answers(marker)
        self._random = random.Random(0)
        self._examples: list[Any] = []
        self._episodes = 0

    def start_episode(self) -> None:
        environment = self._environment
        environment.reset(seed=0 if environment.fixed_seed else self._episodes)
        if not self._episodes:
            environment.seed_spaces(0)
        self._episodes += 1
        self._examples = list(environment.examples)

    def steps_to_take(self, allowed: int) -> int:
        """A single question is exhausted once the examples and the markers have been scored."""
        answers = len(self._examples) + len(self._markers)
        return min(allowed, answers) if self._environment.single_question else allowed

    def next_action(self) -> Any:
        return self._examples.pop(0) if self._examples else self.choose(self._environment.actions())

    def choose(self, actions: Actions) -> Any:
        if isinstance(actions, Space):
            return self._member(actions.space, actions.mask)
        if isinstance(actions, OneOf):
            return self._random.choice(actions.options)
        if isinstance(actions, Text):
            return self._reply(actions)
        if isinstance(actions, Schema):
            return instance_of(actions.schema, self._reply(Text("")))
        if isinstance(actions, Array):
            return self._array(actions)
        if isinstance(actions, Each):
            return map_parts(self.choose, actions.parts)
        if isinstance(actions, Turn):
            return self.choose(actions.actions)
        return actions.sample() if isinstance(actions, Sampler) else None

    def _member(self, space: Any, mask: Any) -> Any:
        if type(space).__name__ == "Text" and self._markers:
            return self._markers.pop(0)
        if mask is not None:
            return int(getattr(space, "start", 0) + space.np_random.choice(mask.nonzero()[0]))
        try:
            return space.sample()
        except TypeError:  # A home-made space may want to be handed a generator.
            if len(required_of(space.sample)) != 1:
                raise
        with suppress(ImportError, AttributeError, TypeError):
            return space.sample(self._numpy_random)
        return space.sample(self._random)

    def _reply(self, text: Text) -> Any:
        """The markers first, then plausible moves, to get deeper into a game."""
        if self._markers:
            return self._markers.pop(0)
        if text.sample:
            with suppress(NotImplementedError):
                return text.sample()
        moves = BRACKETED_MOVE.findall(str(text.prompt)[-5000:])
        return self._random.choice(moves or ["[0]", "[1]"])

    def _array(self, array: Array) -> Any:
        numpy = importlib.import_module("numpy")
        if array.dtype is str:
            return numpy.full(array.shape, self._reply(Text("")), dtype=object)
        low, high = numpy.asarray(array.minimum, float), numpy.asarray(array.maximum, float)
        # A missing bound is put just beyond zero, or just beyond the other bound.
        low = numpy.where(numpy.isfinite(low), low, numpy.minimum(high, 0) - 1.0)
        high = numpy.where(numpy.isfinite(high), high, numpy.maximum(low, 0) + 1.0)
        drawn = self._numpy_random.uniform(low, high, array.shape)
        if not numpy.issubdtype(array.dtype, numpy.floating):
            drawn = numpy.rint(drawn)
        return numpy.asarray(drawn, dtype=array.dtype)

    @cached_property
    def _numpy_random(self) -> Any:
        return importlib.import_module("numpy").random.default_rng(0)
