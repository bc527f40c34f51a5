"""GEM's text environments."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from .answers import Player
from .base import Candidate, Episode, Settings, inherits, registration


def registered(settings: Settings) -> list[Candidate]:
    module: Any = sys.modules.get("gem.envs.registration")
    return [
        registration(id, "gem", spec.entry_point, partial(module.make, id, **settings.env_kwargs))
        for id, spec in getattr(module, "ENV_REGISTRY", {}).items()
    ]


def episode(built: Any, settings: Settings) -> Episode | None:
    return GemEpisode(built, settings) if inherits(built, "gem", "Env") else None


class GemEpisode(Episode):
    framework = "gem"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        self._player = Player(settings.marker)
        self._observation = ""

    def reset(self) -> None:
        self._observation = self.env.reset(seed=0)[0]

    def step(self) -> bool:
        action = self._player.next_marker() or self._valid_action()
        self._observation, _, terminated, truncated, _ = self.env.step(action)
        return bool(terminated or truncated)

    def _valid_action(self) -> Any:
        try:
            return self.env.sample_random_action()
        except NotImplementedError:
            return self._player.answer(self._observation)
