"""SkyRL-gym. An instance serves one row of data for one episode, and has no `reset`."""

from __future__ import annotations

import ast
import dataclasses
import importlib
import re
import sys
from functools import partial
from typing import Any, Callable, Iterator, Sequence, get_args

from ..actions import Actions, Text
from ..answers import PLAIN_TEXT
from ..channel import say
from ..importing import resolved
from .base import (
    BaseAdapter,
    Environment,
    Registration,
    Step,
    Tool,
    accepts,
    awaited,
    extends,
    inherits,
    parameters_of,
    type_hints,
)

MOST_TURNS = 4
PROMPT = [{"role": "user", "content": PLAIN_TEXT}]
JSON_TYPES = {int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class Adapter(BaseAdapter):
    _make: Callable[[], Any] | None = None  # Builds the latest environment again.

    def registered(self) -> Iterator[Registration]:
        for id, spec in getattr(sys.modules.get("skyrl_gym"), "registry", {}).items():
            yield Registration(
                id, spec.entry_point, partial(self._first, spec.entry_point, spec.kwargs)
            )

    def construct(self, target: Any) -> Any:
        is_own = isinstance(target, type) and extends(target, "skyrl_gym", "Env")
        return self._first(target, {}) if is_own else NotImplemented

    def _first(self, entry_point: Any, registered: dict[str, Any]) -> Any:
        creator, kwargs = resolved(entry_point), {**registered, **self.options.env_kwargs}
        if accepts(creator, "extras") and "extras" not in kwargs:
            kwargs["extras"] = _row(self._sources(creator))
            say("stood-in", kind="row", name=creator.__name__)
        if accepts(creator, "env_config") and isinstance(kwargs.get("env_config", {}), dict):
            kwargs["env_config"] = _config(creator, kwargs.get("env_config", {}))
        self._make = partial(creator, **kwargs)
        return self._make()

    def _sources(self, creator: Any) -> list[str]:
        classes = getattr(creator, "__mro__", [creator])
        paths = {getattr(sys.modules.get(c.__module__), "__file__", None) or "" for c in classes}
        return [_read(path) for path in sorted(paths) if self.options.origins.is_submission(path)]

    def wrap(self, built: Any) -> Environment | None:
        return TextEnvironment(built, self._make) if inherits(built, "skyrl_gym", "Env") else None


class TextEnvironment(Environment):
    def __init__(self, env: Any, make: Callable[[], Any] | None) -> None:
        super().__init__(env)
        self._make, self._is_used = make, False

    def reset(self, seed: int) -> Step:
        if self._is_used and self._make:
            self.close()
            self.env = self._make()
        self._is_used = True
        result = awaited(self.env.init([dict(message) for message in PROMPT]))
        self._prompt = result[0] if result else ""
        return Step(self._prompt, raw=result)

    def actions(self) -> Actions:
        return Text(self._prompt)

    def step(self, action: Any) -> Step:
        result = awaited(self.env.step(action))
        if result is None:  # As the base class does.
            raise NotImplementedError("step() returns nothing")
        self._prompt = result["observations"]
        return Step(self._prompt, result["reward"], bool(result["done"]), result)

    def tools(self) -> Sequence[Tool]:
        return [Tool(name, _schema(group, name)) for name, group in self._groups().items()]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Each environment has its own tags for a call, so this goes to the tool directly."""
        return awaited(self._groups()[name].get_tool(name)(**arguments))

    def _groups(self) -> dict[str, Any]:
        groups = getattr(self.env, "tool_groups", ())
        return {name: group for group in groups for name in group.get_tool_names()}


def _row(sources: list[str]) -> dict[str, Any]:
    """What the trainer's rows always have, and each other field that the source insists on."""
    from ..stand_ins.rows import row_for

    read = set(re.findall(r"""\[["'](\w+)["']\]""", "".join(sources)))
    trees = [ast.parse(source) for source in sources]
    row = {key: value for key, value in row_for(trees).items() if key in read}
    for key in ("reward_spec", "reward_model"):
        shaped = row.get(key)
        row[key] = {"ground_truth": PLAIN_TEXT, **(shaped if isinstance(shaped, dict) else {})}
    return {"extra_info": {}, **row, "max_turns": MOST_TURNS}


def _config(creator: Any, given: dict[str, Any]) -> Any:
    """The dataclass that the constructor names, which has the defaults. Else the trainer's kind."""
    named = type_hints(getattr(creator, "__init__", creator)).get("env_config")
    for choice in (named, *get_args(named)):
        if isinstance(choice, type) and dataclasses.is_dataclass(choice):
            return choice(**given)
    return importlib.import_module("omegaconf").DictConfig(given)


def _schema(group: Any, name: str) -> dict[str, Any]:
    function = getattr(getattr(type(group), name, None), "func", None)
    types = type_hints(function)
    named = [
        p for p in parameters_of(function)[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    return {
        "properties": {
            p.name: {"type": JSON_TYPES.get(types.get(p.name, str), "string")}
            for p in named
            if p.default is p.empty
        },
        "required": [p.name for p in named if p.default is p.empty],
    }


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()
