"""dm_env, which has no registry and whose specs cannot sample."""

from __future__ import annotations

import importlib
from typing import Any

from .answers import Player
from .base import Candidate, Episode, Settings, inherits

UNBOUNDED = 1.0


def registered(settings: Settings) -> list[Candidate]:
    return []


def episode(built: Any, settings: Settings) -> Episode | None:
    return DmEnvEpisode(built, settings) if inherits(built, "dm_env", "Environment") else None


class DmEnvEpisode(Episode):
    framework = "dm_env"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        self._numpy = importlib.import_module("numpy")
        self._random = self._numpy.random.default_rng(0)
        self._player = Player(settings.marker)

    def reset(self) -> None:
        self.env.reset()

    def step(self) -> bool:
        return bool(self.env.step(self._draw(self.env.action_spec())).last())

    def _draw(self, spec: Any) -> Any:
        if isinstance(spec, dict):
            return {key: self._draw(part) for key, part in spec.items()}
        if isinstance(spec, (list, tuple)):
            parts = [self._draw(part) for part in spec]
            return type(spec)(*parts) if hasattr(spec, "_fields") else type(spec)(parts)
        numpy = self._numpy
        if type(spec).__name__ == "StringArray":
            return numpy.full(spec.shape, self._player.answer(""), dtype=object)
        low = numpy.asarray(getattr(spec, "minimum", -numpy.inf), dtype=float)
        high = numpy.asarray(getattr(spec, "maximum", numpy.inf), dtype=float)
        low = numpy.where(numpy.isfinite(low), low, numpy.minimum(high, 0) - UNBOUNDED)
        high = numpy.where(numpy.isfinite(high), high, numpy.maximum(low, 0) + UNBOUNDED)
        drawn = self._random.uniform(low, high, spec.shape)
        if not numpy.issubdtype(spec.dtype, numpy.floating):
            drawn = numpy.rint(drawn)
        return numpy.asarray(drawn, dtype=spec.dtype)
