"""reasoning-gym's data sets. A reset makes a question, and a step scores one answer."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from .answers import marker_answers
from .base import Candidate, Episode, Settings, inherits, registration


def registered(settings: Settings) -> list[Candidate]:
    module: Any = sys.modules.get("reasoning_gym.factory")
    kwargs = {"size": 2, "seed": 0, **settings.env_kwargs}
    return [
        registration(
            name, "reasoning-gym", classes[0], partial(module.create_dataset, name, **kwargs)
        )
        for name, classes in getattr(module, "DATASETS", {}).items()
    ]


def episode(built: Any, settings: Settings) -> Episode | None:
    is_dataset = inherits(built, "reasoning_gym", "ProceduralDataset")
    return DatasetEpisode(built, settings) if is_dataset else None


class DatasetEpisode(Episode):
    framework = "reasoning-gym"

    def reset(self) -> None:
        self._entry = self.env[0]
        self._answers = [self._entry["answer"], *marker_answers(self.settings.marker)]
        self.most_steps = len(self._answers)

    def step(self) -> bool:
        self.env.score_answer(self._answers.pop(0), self._entry)
        return False
