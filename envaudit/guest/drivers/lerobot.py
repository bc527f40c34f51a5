"""LeRobot's `make_env`, whose result may be vector environments by suite and task."""

from __future__ import annotations

from typing import Any

from . import gymnasium
from .base import Candidate, Episode, Settings, parameters_of

ARGUMENTS = {"n_envs": 1, "use_async_envs": False}


def arguments_for(factory: Any) -> dict[str, Any]:
    """LeRobot always passes these, so a `make_env` need not give them defaults."""
    return {p.name: ARGUMENTS[p.name] for p in parameters_of(factory) if p.name in ARGUMENTS}


def registered(settings: Settings) -> list[Candidate]:
    return []


def episode(built: Any, settings: Settings) -> Episode | None:
    if not isinstance(built, dict) or not all(isinstance(s, dict) for s in built.values()):
        return None
    tasks = [gymnasium.episode(env, settings) for suite in built.values() for env in suite.values()]
    return SuitesEpisode(tasks, settings) if tasks and all(tasks) else None


class SuitesEpisode(Episode):
    """Steps every task together. `env` is the list of their episodes."""

    framework = "lerobot"

    def reset(self) -> None:
        for task in self.env:
            task.reset()

    def step(self) -> bool:
        finished = [task.step() for task in self.env]
        return any(finished)

    def render(self) -> None:
        for task in self.env:
            task.render()

    def close(self) -> None:
        for task in self.env:
            task.close()
