"""PettingZoo's `AECEnv` and `ParallelEnv`, for environments whose code runs in a sandbox."""

from functools import partial
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from envaudit.run import replies
from envaudit.run.attributes import RemoteAttributes
from envaudit.run.connection import Connection
from envaudit.run.spaces import Space, build_space


class _MultiAgent(RemoteAttributes):
    """What both APIs share."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._spaces: dict[tuple[str, Any], Space] = {}

    def observation_space(self, agent: Any) -> Space:
        return self._space("observation_space", agent)

    def action_space(self, agent: Any) -> Space:
        return self._space("action_space", agent)

    def _space(self, name: str, agent: Any) -> Space:
        """PettingZoo wants the same object each time, so that seeding it has an effect."""
        if (name, agent) not in self._spaces:
            self._spaces[name, agent] = self._ask(build_space, "space", name, agent)
        return self._spaces[name, agent]

    @property
    def observation_spaces(self) -> dict[Any, Space]:
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @property
    def action_spaces(self) -> dict[Any, Space]:
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    def state(self) -> Any:
        return self._call("state")


class SandboxedAECEnv(_MultiAgent, AECEnv):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.__dict__.update(self._ask(replies.turn, "reset", seed, options))

    def step(self, action: Any) -> None:
        self.__dict__.update(self._ask(replies.turn, "step", action))

    def observe(self, agent: Any) -> Any:
        return self._call("observe", agent)


class SandboxedParallelEnv(_MultiAgent, ParallelEnv):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._advance(2, "reset", seed, options)

    def step(self, actions: dict[Any, Any]) -> Any:
        return self._advance(5, "step", actions)

    def _advance(self, length: int, *request: Any) -> Any:
        self.__dict__["agents"], parts = self._ask(partial(replies.by_agent, length), *request)
        return parts
