"""LeRobot's `make_env`, whose result may be vector environments by suite and task."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..actions import Actions, Each
from . import gymnasium
from .base import BaseAdapter, Environment, Step, parameters_of

# LeRobot always passes these, so a `make_env` need not give them defaults.
ARGUMENTS = {"n_envs": 1, "use_async_envs": False}


class Adapter(BaseAdapter):
    def construct(self, target: Any) -> Any:
        given = {p.name: ARGUMENTS[p.name] for p in parameters_of(target) if p.name in ARGUMENTS}
        return self.build(target, partial(target, **given)) if given else NotImplemented

    def wrap(self, built: Any) -> Environment | None:
        if not isinstance(built, dict) or not all(isinstance(s, dict) for s in built.values()):
            return None
        wrap = gymnasium.Adapter(self.options).wrap
        tasks = [wrap(env) for suite in built.values() for env in suite.values()]
        return Suites(tasks) if tasks and all(tasks) else None


class Suites(Environment):
    """Steps every task together. `env`, actions, observations and rewards are lists by task."""

    def reset(self, seed: int) -> Step:
        return _together([task.reset(seed) for task in self.env])

    def seed_spaces(self, seed: int) -> None:
        for task in self.env:
            task.seed_spaces(seed)

    def actions(self) -> Actions:
        return Each([task.actions() for task in self.env])

    def step(self, action: Any) -> Step:
        return _together([task.step(part) for task, part in zip(self.env, action)])

    def render(self) -> Any:
        return [task.render() for task in self.env]

    def close(self) -> None:
        for task in self.env:
            task.close()


def _together(steps: list[Step]) -> Step:
    observations, rewards, ended, raw = map(list, zip(*steps))
    return Step(observations, rewards, any(ended), raw)
