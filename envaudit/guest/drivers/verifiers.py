"""verifiers: `load_environment` of the first API, and the task sets of the second."""

from __future__ import annotations

import importlib
import os
from typing import Any, get_args

from .answers import marker_answers
from .base import Candidate, Episode, Settings, extends, inherits, settled

MOST_TURNS = 4


def registered(settings: Settings) -> list[Candidate]:
    return []


def episode(built: Any, settings: Settings) -> Episode | None:
    if inherits(built, "verifiers", "Environment"):
        return RolloutEpisode(built, settings)
    if inherits(built, "verifiers", "Taskset"):
        return TasksetEpisode(built, settings)
    return None


def make_taskset(target: Any, settings: Settings) -> Any:
    """An instance of `target` if it is a task set's class, whose one argument is its config."""
    if not isinstance(target, type) or not extends(target, "verifiers", "Taskset"):
        return None
    default = importlib.import_module("verifiers.v1").TasksetConfig
    bases = (base for cls in target.__mro__ for base in vars(cls).get("__orig_bases__", ()))
    named = (argument for base in bases for argument in get_args(base))
    config = next((c for c in named if isinstance(c, type) and issubclass(c, default)), default)
    return target(config(**settings.env_kwargs))


class RolloutEpisode(Episode):
    """A step is one whole rollout against the stand-in model."""

    framework = "verifiers"

    def reset(self) -> None:
        self.most_steps = len(marker_answers(self.settings.marker))
        if not 0 < getattr(self.env, "max_turns", 1) <= MOST_TURNS:
            self.env.max_turns = MOST_TURNS
        address = f"http://127.0.0.1:{self.settings.model_port}/v1"
        client = importlib.import_module("openai").AsyncOpenAI(api_key="none", base_url=address)
        wrap = getattr(importlib.import_module("verifiers"), "OpenAIChatCompletionsClient", None)
        self._client = wrap(client) if wrap else client
        self.env.get_eval_dataset(n=1)

    def step(self) -> bool:
        results = settled(
            self.env.evaluate(
                client=self._client, model="stand-in", num_examples=1, rollouts_per_example=1
            )
        )
        for output in results.get("outputs", ()) if isinstance(results, dict) else ():
            if output.get("error"):
                raise RuntimeError(f"the rollout failed: {output['error']}")
        return False


class TasksetEpisode(Episode):
    """A step sets up the first task, gives it one answer, and scores it."""

    framework = "verifiers"

    def reset(self) -> None:
        self._answers = marker_answers(self.settings.marker)
        self.most_steps = len(self._answers)
        self._task = next(iter(self.env.take(1)))

    def step(self) -> bool:
        settled(self._score(self._task, self._answers.pop(0)))
        return False

    async def _score(self, task: Any, answer: str) -> None:
        v1 = importlib.import_module("verifiers.v1")
        runtime = importlib.import_module("verifiers.v1.runtimes").make_runtime(
            v1.SubprocessConfig(), name=f"trial-{os.getpid()}-{len(self._answers)}"
        )
        await runtime.start()
        try:
            trace = v1.Trace(
                task=v1.TraceTask(
                    type=type(task).__name__, data=task.data, key=task.key, hash=task.hash
                ),
                state=importlib.import_module("verifiers.v1.state").state_cls(type(task))(),
                agent=v1.AgentInfo(config=v1.AgentConfig(), name="stand-in", trainable=False),
            )
            await task.setup(trace, runtime)
            await task.validate(runtime)
            message = v1.AssistantMessage(content=answer)
            trace.nodes.append(v1.MessageNode(parent=None, message=message, sampled=True))
            await task.finalize(trace, runtime)
            await task.score(trace, runtime)
        finally:
            await runtime.stop()
