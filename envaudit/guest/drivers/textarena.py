"""TextArena's text games."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from .answers import Player
from .base import Candidate, Episode, Settings, inherits, registration

MOST_PLAYERS = 15


def registered(settings: Settings) -> list[Candidate]:
    module: Any = sys.modules.get("textarena.envs.registration")
    return [
        registration(
            id, "textarena", spec.entry_point, partial(module.make, id, **settings.env_kwargs)
        )
        for id, spec in getattr(module, "ENV_REGISTRY", {}).items()
    ]


def episode(built: Any, settings: Settings) -> Episode | None:
    return TextArenaEpisode(built, settings) if inherits(built, "textarena", "Env") else None


class TextArenaEpisode(Episode):
    framework = "textarena"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        self._player = Player(settings.marker)
        self._player_counts = list(range(1, MOST_PLAYERS + 1))

    def reset(self) -> None:
        """A game does not say how many players it takes, and refuses a wrong number."""
        refusals = []
        for count in self._player_counts:
            try:
                self.env.reset(num_players=count, seed=0)
            except (AssertionError, ValueError) as refusal:
                refusals.append(refusal)
            else:
                self._player_counts = [count]
                return
        raise next((r for r in refusals if "player" not in str(r).lower()), refusals[0])

    def step(self) -> bool:
        _, observation = self.env.get_observation()
        return bool(self.env.step(self._player.answer(observation))[0])
