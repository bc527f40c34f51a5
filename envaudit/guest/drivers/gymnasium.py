"""Gymnasium 0.29 and 1.x, with vector environments."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from .answers import Player
from .base import (
    Candidate,
    Episode,
    Settings,
    inherits,
    registration,
    resolved,
    seed_for,
    settled,
    with_render_mode,
)
from .spaces import choose_action, seed_space


def registered(settings: Settings) -> list[Candidate]:
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    return [
        registration(
            id,
            "gymnasium",
            spec.entry_point or spec.vector_entry_point,
            partial(_make, id, settings),
        )
        for id, spec in registry.items()
    ]


def _make(id: str, settings: Settings) -> Any:
    gymnasium = sys.modules["gymnasium"]
    spec = gymnasium.registry[id]
    if spec.entry_point is None:
        mode = "custom" if gymnasium.__version__.startswith("0.") else "vector_entry_point"
        return gymnasium.make_vec(id, num_envs=2, vectorization_mode=mode, **settings.env_kwargs)
    # The checker refuses environments that people do run, and the trial is not a style check.
    make = partial(gymnasium.make, id, disable_env_checker=True)
    return with_render_mode(resolved(spec.entry_point), make, settings)


def episode(built: Any, settings: Settings) -> Episode | None:
    if inherits(built, "gymnasium", "VectorEnv") or inherits(built, "gym", "VectorEnv"):
        return VectorEpisode(built, settings)
    return GymnasiumEpisode(built, settings) if inherits(built, "gymnasium", "Env") else None


def lookalike(built: Any, settings: Settings) -> Episode | None:
    """For an environment that has Gymnasium's methods and no framework's base class."""
    has_them = all(hasattr(type(built), name) for name in ("reset", "step"))
    return (
        GymnasiumEpisode(built, settings) if has_them and hasattr(built, "action_space") else None
    )


class GymnasiumEpisode(Episode):
    framework = "gymnasium"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        self.player = Player(settings.marker)
        self.episodes = 0
        self.latest: tuple[Any, ...] = ()

    def reset(self) -> None:
        result = settled(self.env.reset(**seed_for(self.env.reset, self.episodes)))
        self.latest = result if isinstance(result, tuple) else (result,)
        if not self.episodes:
            seed_space(getattr(self.env, "action_space", None))
        self.episodes += 1

    def step(self) -> bool:
        action = choose_action(self.env, self.player, *self.latest)
        result = settled(self.env.step(action))
        if result is None:  # As the base class of Gym 0.26 does.
            raise NotImplementedError("step() returns nothing")
        observation, _, *endings, info = result
        self.latest = (observation, info)
        return any(_all_done(ending) for ending in endings)  # One ending in the old API, else two.


class VectorEpisode(GymnasiumEpisode):
    def step(self) -> bool:
        self.env.step(self.env.action_space.sample())
        return False  # Its members reset themselves.


def _all_done(ending: Any) -> bool:
    """Multi-agent environments give one flag for each agent."""
    if isinstance(ending, dict):
        return bool(ending) and all(ending.values())
    if isinstance(ending, (list, tuple)):
        return bool(ending) and all(ending)
    return bool(ending.all() if hasattr(ending, "all") else ending)
