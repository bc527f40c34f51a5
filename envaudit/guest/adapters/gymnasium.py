"""Gymnasium 0.29 and 1.x, with vector environments."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator

from ..actions import Actions, Sampler
from ..importing import resolved
from .base import (
    NO_STEP_LIMIT,
    BaseAdapter,
    Environment,
    Registration,
    Step,
    awaited,
    inherits,
    seed_argument,
)
from .spaces import describe_actions, seed_space


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        for id, spec in getattr(sys.modules.get("gymnasium"), "registry", {}).items():
            entry_point = spec.entry_point or spec.vector_entry_point
            yield Registration(id, entry_point, partial(self._make, id))

    def _make(self, id: str) -> Any:
        gymnasium, kwargs = sys.modules["gymnasium"], self.options.env_kwargs
        spec = gymnasium.registry[id]
        if spec.entry_point is None:
            mode = "custom" if gymnasium.__version__.startswith("0.") else "vector_entry_point"
            return gymnasium.make_vec(id, num_envs=2, vectorization_mode=mode, **kwargs)
        # The checker refuses environments that people do run, and the trial is not a style check.
        make = partial(gymnasium.make, id, disable_env_checker=True)
        if limit := self.options.max_episode_steps:  # Gymnasium 0.29 does not know -1.
            make = partial(make, max_episode_steps=limit if limit > 0 else NO_STEP_LIMIT)
        return self.build(resolved(spec.entry_point), make)

    def wrap(self, built: Any) -> Environment | None:
        if inherits(built, "gymnasium", "VectorEnv") or inherits(built, "gym", "VectorEnv"):
            return VectorEnvironment(built)
        return GymnasiumEnvironment(built) if inherits(built, "gymnasium", "Env") else None


class GymnasiumEnvironment(Environment):
    latest: tuple[Any, ...] = ()
    """The last observation and `info`. Either may hold an action mask."""

    def reset(self, seed: int) -> Step:
        result = awaited(self.env.reset(**seed_argument(self.env.reset, seed)))
        self.latest = result if isinstance(result, tuple) else (result,)
        has_info = len(self.latest) == 2 and isinstance(result[1], dict)  # The old API has none.
        return Step(result[0] if has_info else result, raw=result)

    def seed_spaces(self, seed: int) -> None:
        seed_space(getattr(self.env, "action_space", None), seed)

    def actions(self) -> Actions:
        return describe_actions(self.env, *self.latest)

    def step(self, action: Any) -> Step:
        result = awaited(self.env.step(action))
        if result is None:  # As the base class of Gym 0.26 does.
            raise NotImplementedError("step() returns nothing")
        observation, reward, *endings, info = result  # One ending in the old API, else two.
        self.latest = (observation, info)
        return Step(observation, reward, any(map(all_done, endings)), result)


class VectorEnvironment(GymnasiumEnvironment):
    def actions(self) -> Actions:
        return Sampler(self.env.action_space.sample)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        observation, reward, *_ = result or (None, None)
        return Step(observation, reward, False, result)  # Its members reset themselves.


def all_done(ending: Any) -> bool:
    """Multi-agent environments give one flag for each agent."""
    if isinstance(ending, dict):
        return bool(ending) and all(ending.values())
    if isinstance(ending, (list, tuple)):
        return bool(ending) and all(ending)
    return bool(ending.all() if hasattr(ending, "all") else ending)
