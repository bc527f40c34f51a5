"""TextArena's text games. They tell their rewards only when they are closed."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator, Sequence

from ..actions import Actions, Text, Turn
from .base import BaseAdapter, Environment, Registration, Step, inherits

MOST_PLAYERS = 15


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        module: Any = sys.modules.get("textarena.envs.registration")
        for id, spec in getattr(module, "ENV_REGISTRY", {}).items():
            make = partial(module.make, id, **self.options.env_kwargs)
            yield Registration(id, spec.entry_point, make)

    def wrap(self, built: Any) -> Environment | None:
        return Game(built) if inherits(built, "textarena", "Env") else None


class Game(Environment):
    fixed_seed = True
    _player_counts: Sequence[int] = range(1, MOST_PLAYERS + 1)

    def reset(self, seed: int) -> Step:
        """A game does not say how many players it takes, and refuses a wrong number."""
        refusals = []
        for count in self._player_counts:
            try:
                self.env.reset(num_players=count, seed=seed)
            except (AssertionError, ValueError) as refusal:
                refusals.append(refusal)
            else:
                self._player_counts = [count]
                return Step()
        raise next((r for r in refusals if "player" not in str(r).lower()), refusals[0])

    def actions(self) -> Actions:
        player, observation = self.env.get_observation()
        return Turn(player, observation, Text(observation))

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        return Step(ended=bool(result[0]), raw=result)
