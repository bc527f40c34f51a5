"""Any object with `reset` and `step`, of no framework."""

from __future__ import annotations

import dataclasses
import enum
from contextlib import suppress
from typing import Any, Literal, Sequence, Union, get_args, get_origin

from ..actions import Actions, Each, OneOf, Schema, Space, Text
from .base import BaseAdapter, Environment, Step, awaited, parameters_of, type_hints
from .gymnasium import GymnasiumEnvironment, all_done
from .spaces import NoActionSpace, describe_actions

# Each may hold the number of actions, or the actions themselves.
ACTION_LISTS = ("action_space", "n_actions", "num_actions", "action_size", "ACTIONS", "actions")
ENDINGS = ("done", "terminated", "truncated")
FLOATS = OneOf((-1.0, -0.5, 0.0, 0.5, 1.0))
INTEGERS = OneOf(range(4))


class Adapter(BaseAdapter):
    def wrap_lookalike(self, built: Any) -> Environment | None:
        can_step = all(callable(getattr(built, name, None)) for name in ("reset", "step"))
        return PlainEnvironment(built) if can_step else None


class PlainEnvironment(GymnasiumEnvironment):
    """Takes the environment's word on its actions. Failing that, it tries each usual kind."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        named = [p for p in parameters_of(env.step) if p.kind < p.VAR_POSITIONAL]
        required = [p for p in named if p.default is p.empty] or named[:1]
        hints = type_hints(env.step)
        self._types = [hints.get(p.name) for p in required] or [None]
        self._is_guess = False
        self._steps = 0

    def actions(self) -> Actions:
        stated = self._stated() if len(self._types) == 1 else None
        self._is_guess = stated is None
        if stated is not None:
            return stated
        # An action is then a list: the arguments for `step`, once for each kind.
        prompt = self.latest[0] if self.latest else ""
        listed = self._listed()
        # `step` may take a member of a list, or its position.
        kinds: list[Actions] = [OneOf(listed), OneOf(range(len(listed)))] if listed else []
        tries = [Each([kind] * len(self._types)) for kind in kinds]
        typed = [_describe(annotation, prompt) for annotation in self._types]
        usual = (Text(prompt), INTEGERS, FLOATS, Each([FLOATS, FLOATS]))
        tries += [
            Each([each or kind for each in typed]) for kind in usual[: 1 if all(typed) else 4]
        ]
        return Each(tries)

    def _stated(self) -> Actions | None:
        with suppress(NoActionSpace):
            described = describe_actions(self.env, *self.latest)
            if not isinstance(described, Space) or hasattr(described.space, "sample"):
                return described
        return None

    def _listed(self) -> Sequence[Any]:
        for name in ACTION_LISTS:
            with suppress(Exception):  # The name may be absent, or mean something else here.
                value = getattr(self.env, name)
                value = value() if callable(value) else value
                value = getattr(value, "n", value)
                if options := range(value) if isinstance(value, int) else list(value):
                    return options
        return ()

    def step(self, action: Any) -> Step:
        result = self._first_accepted(action) if self._is_guess else awaited(self.env.step(action))
        if isinstance(result, tuple) and len(result) > 2:
            observation, reward, *rest = result
            endings = rest[:-1] or rest  # All but `info`, which a triple lacks.
            self.latest = (observation, rest[-1])
        else:
            fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
            observation, reward = fields.get("observation", result), fields.get("reward")
            endings = [fields.get(name, getattr(self.env, name, None)) for name in ENDINGS]
            endings = [ending for ending in endings if not callable(ending)]
            self.latest = (observation,)
        return Step(observation, reward, any(map(all_done, endings)), result)

    def _first_accepted(self, tries: list[list[Any]]) -> Any:
        # Each kind leads in turn, since a wrong one is often ignored and not refused.
        first, self._steps = self._steps % len(tries), self._steps + 1
        errors = []
        for arguments in tries[first:] + tries[:first]:
            try:
                return awaited(self.env.step(*map(_instance, self._types, arguments)))
            except Exception as error:
                errors.append(error)
        raise next((e for e in errors if not isinstance(e, TypeError)), errors[0])


def _describe(annotation: Any, prompt: object) -> Actions | None:
    """The values of a type, if it is one that can be made."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return OneOf(arguments)
    if origin is Union or type(annotation).__name__ == "UnionType":
        return _describe(arguments[0], prompt)
    if origin in (list, tuple) and arguments:
        return Each(origin(_describe(a, prompt) or INTEGERS for a in arguments if a is not ...))
    if not isinstance(annotation, type):
        return None
    if issubclass(annotation, enum.Enum):
        return OneOf(list(annotation))
    if hasattr(annotation, "model_json_schema"):
        return Schema(annotation.model_json_schema())
    if dataclasses.is_dataclass(annotation):
        types = type_hints(annotation)
        names = [field.name for field in dataclasses.fields(annotation) if field.init]
        return Each({name: _describe(types.get(name), prompt) or INTEGERS for name in names})
    simple = {str: Text(prompt), int: INTEGERS, float: FLOATS, bool: OneOf((False, True))}
    return simple.get(annotation)  # type: ignore[return-value]


def _instance(annotation: Any, value: Any) -> Any:
    is_record = hasattr(annotation, "model_json_schema") or dataclasses.is_dataclass(annotation)
    return annotation(**value) if is_record and isinstance(value, dict) else value
