"""dm_env, which has no registry and takes no seed."""

from __future__ import annotations

from typing import Any

from ..actions import Actions, Array, Each, map_parts
from .base import BaseAdapter, Environment, Step, inherits


class Adapter(BaseAdapter):
    def wrap(self, built: Any) -> Environment | None:
        return DmEnvironment(built) if inherits(built, "dm_env", "Environment") else None


class DmEnvironment(Environment):
    def reset(self, seed: int) -> Step:
        result = self.env.reset()
        return Step(getattr(result, "observation", None), raw=result)

    def actions(self) -> Actions:
        return _describe(self.env.action_spec())

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        ended = bool(result.last())
        return Step(result.observation, result.reward, ended, result)


def _describe(spec: Any) -> Actions:
    if isinstance(spec, (dict, list, tuple)):
        return Each(map_parts(_describe, spec))
    if type(spec).__name__ == "StringArray":
        return Array(spec.shape, str)
    bounds = {name: getattr(spec, name) for name in ("minimum", "maximum") if hasattr(spec, name)}
    return Array(spec.shape, spec.dtype, **bounds)
