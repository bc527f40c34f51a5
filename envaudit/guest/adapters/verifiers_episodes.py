"""Rollouts and episodes of verifiers' second API, with agents that always give one answer."""

from __future__ import annotations

import importlib
import os
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from types import SimpleNamespace
from typing import Any, AsyncIterator, get_args

from ..actions import Actions, Text
from .base import Environment, Step, accepts, awaited

MOST_TURNS = 8
_runtimes = count()


def config_class(target: type, name: str) -> Any:
    """The subclass of verifiers' config of this name among the type arguments of `target`."""
    plain = getattr(_v1(), name)
    bases = (base for cls in target.__mro__ for base in vars(cls).get("__orig_bases__", ()))
    named = (argument for base in bases for argument in get_args(base))
    return next((c for c in named if isinstance(c, type) and issubclass(c, plain)), plain)


class Episodes(Environment):
    """A step is one episode of an `Env` on its first task, with the hooks in verifiers' order."""

    single_question = True

    def reset(self, seed: int) -> Step:
        self._task = next(iter(self.env.taskset.take(1)))
        return Step(self._task.data, raw=self._task)

    def actions(self) -> Actions:
        return Text(getattr(self._task.data, "prompt", ""))

    def step(self, action: Any) -> Step:
        env, episode = self.env, _v1().Episode(task=_described(self._task))
        agents = _v1().Agents(
            env.config, lambda name, config: Agent(name, action, episode.traces, config)
        )
        try:
            awaited(env.start())
            awaited(env.setup(agents))
            awaited(env.run(self._task, agents))
            awaited(env.finalize(self._task, episode))
        finally:
            awaited(env.stop())
        return Step(reward=[trace.reward for trace in episode.traces], raw=episode)


class Agent:
    """In place of verifiers' own, which would start a harness. Its traces join `completed`."""

    def __init__(self, name: str, answer: str, completed: list[Any], config: Any = None) -> None:
        self.name, self.trainable, self.config = name, False, config or _v1().AgentConfig()
        self._answer, self._completed = answer, completed

    async def run(self, task: Any, *, runtime: Any = None, **_: Any) -> Any:
        async with self.interaction(task, runtime=runtime) as interaction:
            await interaction.turn()
        return interaction.trace

    @asynccontextmanager
    async def provision(self, task: Any = None) -> AsyncIterator[Any]:
        name = f"trial-{os.getpid()}-{next(_runtimes)}"
        runtime = _v1(".runtimes").make_runtime(_v1().SubprocessConfig(), name=name)
        await runtime.start()
        try:
            yield runtime
        finally:
            await runtime.stop()

    @asynccontextmanager
    async def interaction(self, task: Any, *, runtime: Any = None, **_: Any) -> AsyncIterator[Any]:
        v1, turns, is_closed = _v1(), count(1), False
        trace = v1.Trace(
            task=_described(task),
            state=_v1(".state").state_cls(type(task))(),
            agent=v1.AgentInfo(config=self.config, name=self.name, trainable=self.trainable),
        )

        def add(message: Any, *, sampled: bool) -> None:
            parent = len(trace.nodes) - 1 if trace.nodes else None
            trace.nodes.append(v1.MessageNode(parent=parent, message=message, sampled=sampled))

        async def turn(message: Any = None) -> Any:
            if next(turns) > MOST_TURNS:
                return _v1(".agent").Segment(messages=[], terminated=True)
            if isinstance(message, str):
                add(v1.UserMessage(content=message), sampled=False)
            add(reply := v1.AssistantMessage(content=self._answer), sampled=True)
            return _v1(".agent").Segment(messages=[reply])

        async def close() -> Any:
            nonlocal is_closed
            if not is_closed:
                is_closed = True
                await _hook(task.finalize, trace=trace, runtime=runtime)
                await task.score(trace, runtime)
                if "ok" in type(trace).model_fields:
                    trace.ok = True
                self._completed.append(trace)
            return trace

        async with AsyncExitStack() as stack:
            runtime = runtime or await stack.enter_async_context(self.provision())
            await _hook(task.setup, trace=trace, runtime=runtime)
            await _hook(task.validate, trace=trace, runtime=runtime)
            yield SimpleNamespace(trace=trace, turn=turn, close=close)
            await close()


def _v1(part: str = "") -> Any:
    return importlib.import_module(f"verifiers.v1{part}")


def _described(task: Any) -> Any:
    return _v1().TraceTask(type=type(task).__name__, data=task.data, key=task.key, hash=task.hash)


def _hook(method: Any, **available: Any) -> Any:
    """verifiers passes a hook the arguments that it names."""
    return method(**{name: value for name, value in available.items() if accepts(method, name)})
