"""OpenAI Gym: 0.26, and the older API whose `step` gives four values."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from typing import Any

from .base import (
    RENDER_MODES,
    Candidate,
    Episode,
    Settings,
    accepts,
    inherits,
    registration,
    resolved,
    with_render_mode,
)
from .gymnasium import GymnasiumEpisode


def registered(settings: Settings) -> list[Candidate]:
    module = sys.modules.get("gym.envs.registration")
    if module is None or module is sys.modules.get("gymnasium.envs.registration"):
        return []
    specs = getattr(module.registry, "env_specs", module.registry)
    return [
        registration(id, "gym", _field(spec, "entry_point"), partial(_make, spec, settings))
        for id, spec in specs.items()
        if _field(spec, "entry_point") is not None
    ]


def _field(spec: Any, name: str) -> Any:
    """Early releases kept these private."""
    return getattr(spec, name, None) or getattr(spec, f"_{name}", None)


def _make(spec: Any, settings: Settings) -> Any:
    """Call the entry point directly: the wrappers of `gym.make` each fit only one API."""
    creator = resolved(_field(spec, "entry_point"))
    kwargs = _field(spec, "kwargs") or {}
    env = with_render_mode(creator, partial(creator, **kwargs), settings)
    with suppress(AttributeError):
        env.unwrapped.spec = spec
    return env


def episode(built: Any, settings: Settings) -> Episode | None:
    is_single = inherits(built, "gym", "Env") and not inherits(built, "gym", "VectorEnv")
    return GymEpisode(built, settings) if is_single else None


class GymEpisode(GymnasiumEpisode):
    framework = "gym"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        # Before Gym 0.9.6 an environment defined `_step`, and the base class called it.
        inner = getattr(env, "unwrapped", env)
        for name in ("reset", "step", "render", "close", "seed"):
            defined_in = getattr(getattr(inner, name, None), "__module__", None)
            if defined_in == "gym.core" and hasattr(type(inner), f"_{name}"):
                setattr(inner, name, getattr(inner, f"_{name}"))

    def reset(self) -> None:
        if not self.episodes and not accepts(self.env.reset, "seed"):
            with suppress(Exception):  # Seeding was optional, and is often half written.
                self.env.seed(0)
        super().reset()

    def render(self) -> None:
        offered = self.env.metadata.get("render.modes") or ()
        modes = [mode for mode in RENDER_MODES if mode in offered]
        if modes and accepts(self.env.render, "mode"):
            self.env.render(mode=modes[0])
        else:
            self.env.render()
