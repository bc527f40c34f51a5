"""OpenAI Gym: 0.26, and the older API whose `step` gives four values."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from typing import Any, Iterator

from ..importing import resolved
from .base import RENDER_MODES, BaseAdapter, Environment, Registration, Step, accepts, inherits
from .gymnasium import GymnasiumEnvironment


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        module = sys.modules.get("gym.envs.registration")
        if module is None or module is sys.modules.get("gymnasium.envs.registration"):
            return  # Some packages put Gymnasium in Gym's place.
        for id, spec in getattr(module.registry, "env_specs", module.registry).items():
            if _field(spec, "entry_point") is not None:
                yield Registration(id, _field(spec, "entry_point"), partial(self._make, spec))

    def _make(self, spec: Any) -> Any:
        """Call the entry point directly: the wrappers of `gym.make` each fit only one API."""
        creator = resolved(_field(spec, "entry_point"))
        env = self.build(creator, partial(creator, **(_field(spec, "kwargs") or {})))
        with suppress(AttributeError):
            env.unwrapped.spec = spec
        return env

    def wrap(self, built: Any) -> Environment | None:
        is_single = inherits(built, "gym", "Env") and not inherits(built, "gym", "VectorEnv")
        return GymEnvironment(built) if is_single else None


def _field(spec: Any, name: str) -> Any:
    """Early releases kept a spec's fields private."""
    return getattr(spec, name, None) or getattr(spec, f"_{name}", None)


class GymEnvironment(GymnasiumEnvironment):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Before Gym 0.9.6 an environment defined `_step`, and the base class called it.
        inner = getattr(env, "unwrapped", env)
        for name in ("reset", "step", "render", "close", "seed"):
            defined_in = getattr(getattr(inner, name, None), "__module__", None)
            if defined_in == "gym.core" and hasattr(type(inner), f"_{name}"):
                setattr(inner, name, getattr(inner, f"_{name}"))

    def reset(self, seed: int) -> Step:
        # The old API is seeded once, before the first episode.
        if not self.latest and not accepts(self.env.reset, "seed"):
            with suppress(Exception):  # Seeding was optional, and is often half written.
                self.env.seed(seed)
        return super().reset(seed)

    def render(self) -> Any:
        offered = self.env.metadata.get("render.modes") or ()
        modes = [mode for mode in RENDER_MODES if mode in offered]
        if modes and accepts(self.env.render, "mode"):
            return self.env.render(mode=modes[0])
        return self.env.render()
