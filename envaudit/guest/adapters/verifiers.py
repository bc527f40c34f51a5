"""verifiers: `load_environment` of the first API, and the task sets of the second."""

from __future__ import annotations

import importlib
import os
from typing import Any, get_args

from ..actions import Actions, NoChoice, Text
from .base import BaseAdapter, Environment, Step, awaited, extends, inherits

MOST_TURNS = 4


class Adapter(BaseAdapter):
    def construct(self, target: Any) -> Any:
        """A task set takes one argument: a config, whose class is among its type arguments."""
        if not isinstance(target, type) or not extends(target, "verifiers", "Taskset"):
            return NotImplemented
        plain = importlib.import_module("verifiers.v1").TasksetConfig
        bases = (base for cls in target.__mro__ for base in vars(cls).get("__orig_bases__", ()))
        named = (argument for base in bases for argument in get_args(base))
        config = next((c for c in named if isinstance(c, type) and issubclass(c, plain)), plain)
        return target(config(**self.options.env_kwargs))

    def wrap(self, built: Any) -> Environment | None:
        if inherits(built, "verifiers", "Environment"):
            return Rollouts(built, f"http://127.0.0.1:{self.options.model_port}/v1")
        return Taskset(built) if inherits(built, "verifiers", "Taskset") else None


class Rollouts(Environment):
    """A step is one whole rollout. The framework asks the model at `address` for the actions."""

    single_question = True

    def __init__(self, env: Any, address: str) -> None:
        super().__init__(env)
        self._address = address

    def reset(self, seed: int) -> Step:
        if not 0 < getattr(self.env, "max_turns", 1) <= MOST_TURNS:
            self.env.max_turns = MOST_TURNS
        openai = importlib.import_module("openai")
        client = openai.AsyncOpenAI(api_key="none", base_url=self._address)
        wrap = getattr(importlib.import_module("verifiers"), "OpenAIChatCompletionsClient", None)
        self._client = wrap(client) if wrap else client
        return Step(self.env.get_eval_dataset(n=1))

    def actions(self) -> Actions:
        return NoChoice()

    def step(self, action: Any) -> Step:
        results = awaited(
            self.env.evaluate(
                client=self._client, model="stand-in", num_examples=1, rollouts_per_example=1
            )
        )
        if not isinstance(results, dict):  # Early releases give an object, with a list of rewards.
            return Step(reward=getattr(results, "reward", None), raw=results)
        outputs = results.get("outputs", ())
        for output in outputs:
            if output.get("error"):
                raise RuntimeError(f"the rollout failed: {output['error']}")
        return Step(reward=[output.get("reward") for output in outputs], raw=results)


class Taskset(Environment):
    """A step sets up the first task, gives it one answer, and scores it."""

    single_question = True
    _steps = 0

    def reset(self, seed: int) -> Step:
        self._task = next(iter(self.env.take(1)))
        return Step(self._task.data, raw=self._task)

    def actions(self) -> Actions:
        return Text(getattr(self._task.data, "prompt", ""))

    def step(self, action: Any) -> Step:
        self._steps += 1
        trace = awaited(self._score(self._task, action))
        return Step(reward=trace.reward, raw=trace)

    async def _score(self, task: Any, answer: str) -> Any:
        v1 = importlib.import_module("verifiers.v1")
        runtime = importlib.import_module("verifiers.v1.runtimes").make_runtime(
            v1.SubprocessConfig(), name=f"trial-{os.getpid()}-{self._steps}"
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
            return trace
        finally:
            await runtime.stop()
