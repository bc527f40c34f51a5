"""verifiers: `load_environment` of the first API, and the task sets of the second."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Sequence

from ..actions import Actions, Text
from ..answers import PLAIN_TEXT, marker_answers
from ..frames import Origins
from ..stand_ins import clients
from .base import (
    BaseAdapter,
    Environment,
    Step,
    Tool,
    ToolError,
    awaited,
    extends,
    inherits,
    watched_reward,
)
from .verifiers_episodes import Agent, Episodes, config_class

MOST_TURNS = 4
LONGEST_ANSWER = 2000


class Adapter(BaseAdapter):
    def construct(self, target: Any) -> Any:
        """Each takes one argument: a config, whose class is among its type arguments."""
        kwargs = self.options.env_kwargs
        if isinstance(target, type) and extends(target, "verifiers", "Taskset"):
            return target(config_class(target, "TasksetConfig")(**kwargs))
        if isinstance(target, type) and extends(target, "verifiers", "Env"):
            taskset = {"id": target.__module__.partition(".")[0], **kwargs.get("taskset", {})}
            return target(config_class(target, "EnvConfig")(**{**kwargs, "taskset": taskset}))
        return NotImplemented

    def wrap(self, built: Any) -> Environment | None:
        if inherits(built, "verifiers", "Environment"):
            return Rollouts(built, clients.base_url(self.options.model_port), self.options.origins)
        if inherits(built, "verifiers", "Env"):
            return Episodes(built)
        return Taskset(built) if inherits(built, "verifiers", "Taskset") else None


class Rollouts(Environment):
    """A step is one whole rollout, in which the stand-in model at `address` gives one answer.

    Tools are called through the model too, since the environment may add hidden arguments.
    """

    single_question = True

    def __init__(self, env: Any, address: str, origins: Origins) -> None:
        super().__init__(env)
        self._origins = origins
        self._openai = importlib.import_module("openai").AsyncOpenAI(
            api_key="none", base_url=address
        )
        self._outcomes: dict[str, Any] = {}  # Each tool's answer or exception, in this rollout.
        self._working_calls: dict[str, dict[str, Any]] = {}
        self._failed_tools: set[str] = set()
        if not 0 < getattr(env, "max_turns", 1) <= MOST_TURNS:
            env.max_turns = MOST_TURNS
        if hasattr(env, "call_tool"):
            env.call_tool = partial(self._watch_tool, env.call_tool)
        self._watch_rewards(getattr(env, "rubric", None))

    def reset(self, seed: int) -> Step:
        rows = self.env.get_eval_dataset(n=1)
        self._row = rows[0] if rows else {}
        self.examples = _right_answers(self._row.get("answer"))
        return Step(rows)

    def actions(self) -> Actions:
        return Text(self._row.get("prompt", ""))

    def step(self, action: Any) -> Step:
        return self._rollout(clients.script(action))

    def tools(self) -> Sequence[Tool]:
        found = {}
        for env in (self.env, *getattr(self.env, "envs", ())):  # An `EnvGroup` has members.
            for tool in getattr(env, "tool_defs", None) or getattr(env, "oai_tools", None) or ():
                fields = tool.get("function", tool) if isinstance(tool, dict) else vars(tool)
                found[fields["name"]] = Tool(fields["name"], fields.get("parameters") or {})
        return list(found.values())

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        # Each rollout starts afresh, so a tool that has failed may need the others to go first.
        before = self._working_calls if name in self._failed_tools else {}
        self._failed_tools.add(name)
        self._outcomes.clear()
        step = self._rollout(clients.script(PLAIN_TEXT, [*before.items(), (name, arguments)]))
        outcome = self._outcomes[name] if name in self._outcomes else _tool_message(step.raw)
        if isinstance(outcome, Exception):
            raise outcome
        self._failed_tools.discard(name)
        self._working_calls[name] = arguments
        return outcome.get("content") if hasattr(outcome, "get") else outcome

    def _rollout(self, headers: dict[str, str]) -> Step:
        client = self._openai.with_options(default_headers=headers)
        wrap = getattr(importlib.import_module("verifiers"), "OpenAIChatCompletionsClient", None)
        results = awaited(
            self.env.evaluate(
                client=wrap(client) if wrap else client,
                model=clients.POLICY,
                num_examples=1,
                rollouts_per_example=1,
            )
        )
        if not isinstance(results, dict):  # Early releases give an object, with a list of rewards.
            return Step(reward=getattr(results, "reward", None), raw=results)
        outputs = results.get("outputs", ())
        for output in outputs:
            if output.get("error"):
                raise RuntimeError(f"the rollout failed: {output['error']}")
        return Step(reward=[output.get("reward") for output in outputs], raw=results)

    async def _watch_tool(self, call: Any, tool_name: str, *arguments: Any, **options: Any) -> Any:
        """The environment turns a tool's exception into its answer."""
        try:
            self._outcomes[tool_name] = await call(tool_name, *arguments, **options)
        except Exception as error:
            self._outcomes[tool_name] = error
            raise
        return self._outcomes[tool_name]

    def _watch_rewards(self, rubric: Any) -> None:
        """A rubric turns a reward function's exception into a score of zero."""
        for member in getattr(rubric, "rubrics", ()):
            self._watch_rewards(member)
        functions = getattr(rubric, "funcs", None) or getattr(rubric, "reward_funcs", None) or []
        functions[:] = [watched_reward(function, self._origins) for function in functions]


def _tool_message(results: Any) -> Any:
    """The last answer of a tool, in an environment that runs its tools in a way of its own."""
    outputs = results.get("outputs", ()) if isinstance(results, dict) else ()
    messages = [message for output in outputs for message in output.get("completion") or ()]
    answers = [message for message in messages if message.get("role") != "assistant"]
    return answers[-1] if answers else ToolError("the rollout ended before the tool was run")


def _right_answers(answer: Any) -> list[str]:
    """So that a reward which can only read a well-formed answer gets one."""
    is_short = isinstance(answer, (str, int, float)) and len(str(answer)) < LONGEST_ANSWER
    bare, _, boxed, tagged, _ = marker_answers(str(answer) if is_short and answer else PLAIN_TEXT)
    return [bare, boxed, tagged]


class Taskset(Environment):
    """A step sets up the first task, gives it one answer, and scores it."""

    single_question = True

    def reset(self, seed: int) -> Step:
        self._task = next(iter(self.env.take(1)))
        return Step(self._task.data, raw=self._task)

    def actions(self) -> Actions:
        return Text(getattr(self._task.data, "prompt", ""))

    def step(self, action: Any) -> Step:
        trace = awaited(Agent("stand-in", action, []).run(self._task))
        return Step(reward=trace.reward, raw=trace)

    def tools(self) -> Sequence[Tool]:
        """Each toolset is called directly, where verifiers would start an MCP server for it."""
        adapter = importlib.import_module("pydantic").TypeAdapter
        self._tools: dict[str, tuple[Any, Any]] = {}
        self._set_up: list[Any] = []
        self._own_toolsets = _toolsets(self._task)
        tools = []
        for toolset in (*self._own_toolsets, *_toolsets(self.env)):
            prefix = f"{toolset.server_name}_".lstrip("_")
            names = [
                name for name in dir(type(toolset)) if hasattr(getattr(type(toolset), name), "tool")
            ]
            for method in (getattr(toolset, name) for name in names):
                name = prefix + (getattr(method, "tool_name", None) or method.__name__)
                self._tools[name] = toolset, method
                tools.append(Tool(name, adapter(method).json_schema()))
            if not names or toolset.register.__qualname__ != "Toolset.register":
                tools.append(Tool(f"{prefix}*", {}))
        return tools

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        if name not in self._tools:
            raise ToolError("its tools are known only to its MCP server, which is not started")
        toolset, method = self._tools[name]
        if toolset not in self._set_up:
            awaited(toolset.setup())
            if toolset in self._own_toolsets:
                awaited(toolset.setup_task(self._task.data))
            self._set_up.append(toolset)
        return awaited(importlib.import_module("pydantic").validate_call(method)(**arguments))


def _toolsets(owner: Any) -> list[Any]:
    return list(owner.toolsets(owner.config)) if hasattr(owner, "toolsets") else []
