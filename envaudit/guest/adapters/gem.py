"""GEM's text environments."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator

from ..actions import Actions, Text
from .base import BaseAdapter, Environment, Registration, Step, inherits


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        module: Any = sys.modules.get("gem.envs.registration")
        for id, spec in getattr(module, "ENV_REGISTRY", {}).items():
            make = partial(module.make, id, **self.options.env_kwargs)
            yield Registration(id, spec.entry_point, make)

    def wrap(self, built: Any) -> Environment | None:
        return GemEnvironment(built) if inherits(built, "gem", "Env") else None


class GemEnvironment(Environment):
    fixed_seed = True

    def reset(self, seed: int) -> Step:
        result = self.env.reset(seed=seed)
        self._prompt = result[0]
        return Step(self._prompt, raw=result)

    def actions(self) -> Actions:
        return Text(self._prompt, self.env.sample_random_action)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._prompt, reward, terminated, truncated, _ = result
        return Step(self._prompt, reward, bool(terminated or truncated), result)
