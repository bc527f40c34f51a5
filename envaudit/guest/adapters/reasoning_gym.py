"""reasoning-gym's data sets. A reset takes the first question, and a step scores one answer."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator

from ..actions import Actions, Text
from .base import BaseAdapter, Environment, Registration, Step, inherits


class Adapter(BaseAdapter):
    def registered(self) -> Iterator[Registration]:
        module: Any = sys.modules.get("reasoning_gym.factory")
        kwargs = {"size": 2, "seed": 0, **self.options.env_kwargs}
        for name, classes in getattr(module, "DATASETS", {}).items():
            yield Registration(name, classes[0], partial(module.create_dataset, name, **kwargs))

    def wrap(self, built: Any) -> Environment | None:
        return Dataset(built) if inherits(built, "reasoning_gym", "ProceduralDataset") else None


class Dataset(Environment):
    single_question = True

    def reset(self, seed: int) -> Step:
        self._entry = self.env[0]
        self.examples = [self._entry["answer"]]
        return Step(self._entry.get("question"), raw=self._entry)

    def actions(self) -> Actions:
        return Text(self._entry.get("question"))

    def step(self, action: Any) -> Step:
        return Step(reward=self.env.score_answer(action, self._entry))
