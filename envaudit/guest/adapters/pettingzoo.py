"""PettingZoo: turn-based (AEC) and parallel environments."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator

from ..actions import Actions, Each, NoChoice, Turn
from ..importing import resolved
from .base import BaseAdapter, Environment, Registration, Step, inherits, seed_argument
from .spaces import describe_space, seed_space


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        for kind in ("aec", "parallel"):
            for id, spec in getattr(sys.modules.get("pettingzoo"), f"{kind}_registry", {}).items():
                make = partial(self._make, kind, id, spec.entry_point)
                name = id if kind == "aec" else f"{id} (parallel)"
                yield Registration(name, spec.entry_point, make)

    def _make(self, kind: str, id: str, entry_point: Any) -> Any:
        return self.build(resolved(entry_point), partial(sys.modules["pettingzoo"].make, kind, id))

    def wrap(self, built: Any) -> Environment | None:
        if inherits(built, "pettingzoo", "AECEnv"):
            return TurnBased(built)
        return Parallel(built) if inherits(built, "pettingzoo", "ParallelEnv") else None


class _MultiAgent(Environment):
    def reset(self, seed: int) -> Step:
        result = self.env.reset(**seed_argument(self.env.reset, seed))
        self.latest = result if isinstance(result, tuple) else (result,)  # Old releases: no infos.
        return Step(self.latest[0], raw=result)

    def seed_spaces(self, seed: int) -> None:
        for agent in self.env.agents:
            seed_space(self.env.action_space(agent), seed)


class TurnBased(_MultiAgent):
    def actions(self) -> Actions:
        observation, _, *endings, info = self.env.last()
        agent = self.env.agent_selection
        if any(endings):
            return Turn(agent, observation, NoChoice())  # A finished agent must pass.
        space = self.env.action_space(agent)
        return Turn(agent, observation, describe_space(space, observation, info))

    def step(self, action: Any) -> Step:
        self.env.step(action)
        return Step(reward=getattr(self.env, "rewards", None), ended=not self.env.agents)


class Parallel(_MultiAgent):
    def actions(self) -> Actions:
        return Each({agent: self._actions_of(agent) for agent in self.env.agents})

    def _actions_of(self, agent: Any) -> Actions:
        own = [part.get(agent) for part in self.latest if isinstance(part, dict)]
        return describe_space(self.env.action_space(agent), *own)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.latest = result if isinstance(result, tuple) else (result,)
        observations, rewards, *endings, _ = result
        ended = all(any(ending.get(agent) for ending in endings) for agent in self.env.agents)
        return Step(observations, rewards, ended, result)
