"""PettingZoo: turn-based (AEC) and parallel environments."""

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
    with_render_mode,
)
from .spaces import sample, seed_space


def registered(settings: Settings) -> list[Candidate]:
    pettingzoo = sys.modules.get("pettingzoo")
    return [
        registration(
            id if kind == "aec" else f"{id} (parallel)",
            "pettingzoo",
            spec.entry_point,
            partial(_make, kind, id, spec.entry_point, settings),
        )
        for kind in ("aec", "parallel")
        for id, spec in getattr(pettingzoo, f"{kind}_registry", {}).items()
    ]


def _make(kind: str, id: str, entry_point: Any, settings: Settings) -> Any:
    make = partial(sys.modules["pettingzoo"].make, kind, id)
    return with_render_mode(resolved(entry_point), make, settings)


def episode(built: Any, settings: Settings) -> Episode | None:
    if inherits(built, "pettingzoo", "AECEnv"):
        return TurnBasedEpisode(built, settings)
    if inherits(built, "pettingzoo", "ParallelEnv"):
        return ParallelEpisode(built, settings)
    return None


class _MultiAgentEpisode(Episode):
    framework = "pettingzoo"

    def __init__(self, env: Any, settings: Settings) -> None:
        super().__init__(env, settings)
        self.player = Player(settings.marker)
        self.episodes = 0
        self.latest: Any = None

    def reset(self) -> None:
        self.latest = self.env.reset(**seed_for(self.env.reset, self.episodes))
        if not self.episodes:
            for agent in self.env.agents:
                seed_space(self.env.action_space(agent))
        self.episodes += 1


class TurnBasedEpisode(_MultiAgentEpisode):
    def step(self) -> bool:
        observation, _, *endings, info = self.env.last()
        if any(endings):
            self.env.step(None)  # A finished agent must pass.
        else:
            space = self.env.action_space(self.env.agent_selection)
            self.env.step(sample(space, self.player, observation, info))
        return not self.env.agents


class ParallelEpisode(_MultiAgentEpisode):
    def step(self) -> bool:
        latest = self.latest if isinstance(self.latest, tuple) else (self.latest,)
        by_agent = [part for part in latest if isinstance(part, dict)]
        actions = {
            agent: sample(
                self.env.action_space(agent), self.player, *(part.get(agent) for part in by_agent)
            )
            for agent in self.env.agents
        }
        self.latest = self.env.step(actions)
        _, _, *endings, _ = self.latest
        return all(any(ending.get(agent) for ending in endings) for agent in self.env.agents)
