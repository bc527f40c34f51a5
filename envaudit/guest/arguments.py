"""Guessing the arguments of a constructor that fails without any. Only the trial does this."""

from __future__ import annotations

import enum
import inspect
import re
import sys
import typing
from contextlib import suppress
from itertools import islice
from typing import Any, Dict, Iterator

from .adapters.base import parameters_of
from .channel import say
from .discovery import Candidate
from .frames import Origins
from .own_code import own_modules
from .scenario import Example

MOST_GUESSES = 6
_COUNT = re.compile(
    r"n|(n|num|max)_\w+|(\w+_)?(size|width|height|rows|cols|length|dim|seed|steps|count|frequency"
    r"|freq|interval|period|horizon|depth|limit|capacity|budget)"
)
_FRACTION = re.compile(r"p|dt|(\w+_)?(prob|probability|rate|ratio|alpha|beta|gamma|epsilon|noise)")
_REACHES_OUT = re.compile(r"(\w+_)?(host|hostname|ip|address|url|uri|endpoint|server|command|cmd)")
_BY_TYPE = {bool: False, int: 4, float: 0.5, str: "default"}
# An example may also download its data, or open a window. That would be blamed on the submission.
_LIBRARIES = {"np": "numpy", "numpy": "numpy", "nx": "networkx", "networkx": "networkx"}
_BUILTINS = {each.__name__: each for each in (dict, list, tuple, set, range, len, int, float)}


def build_guessing(
    candidate: Candidate, examples: list[Example], kwargs: dict[str, Any], origins: Origins
) -> Any:
    """`kwargs` are the operator's arguments, which the adapters pass on. A guess is put there."""
    try:
        return candidate.build()
    except Exception as error:
        if kwargs or isinstance(error, (ImportError, MemoryError, OSError)):
            raise
        failure = error
    for guess, origin in islice(_guesses(candidate, examples, origins), MOST_GUESSES):
        kwargs.update(guess)
        try:
            built = candidate.build()
        except Exception as error:
            is_outdated = isinstance(error, AttributeError) and str(error).startswith("module '")
            if is_outdated or isinstance(error, (ImportError, MemoryError)):
                raise  # The arguments got it this far, and this is what stops it.
            kwargs.clear()
        else:
            shown = ", ".join(f"{name}={_shown(value)}" for name, value in guess.items())
            say("guessed", arguments=shown[:300], origin=origin)
            return built
    raise failure


def _guesses(
    candidate: Candidate, examples: list[Example], origins: Origins
) -> Iterator[tuple[dict[str, Any], str]]:
    """Each example, with what it lacks made up, and then made-up values alone."""
    creator = candidate.preload()
    named = [p for p in parameters_of(creator) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    made_up = {}
    for parameter in named:
        if parameter.default is parameter.empty:
            with suppress(Exception):
                made_up[parameter.name] = _value_for(parameter, creator)
    by_position = {str(position): parameter.name for position, parameter in enumerate(named)}
    seen = {"{}"}
    for example in examples:
        if example["name"] in (candidate.id, candidate.entry_point.rpartition(":")[2]):
            names = _Names(example["variables"], origins)
            given: dict[str, Any] = {}
            for key, expression in example["arguments"].items():
                with suppress(Exception):
                    value = names.evaluate(expression)
                    given.update(value if key == "**" else {by_position.get(key, key): value})
            given.pop("render_mode", None)  # Examples ask for a window.
            if repr(given) not in seen:
                seen.add(repr(given))
                yield {**made_up, **given}, example["path"]
    if made_up:
        yield made_up, ""


class _Names(Dict[str, Any]):
    """What an example may use: its variables, the submission's definitions, and a few libraries."""

    def __init__(self, variables: dict[str, str], origins: Origins) -> None:
        super().__init__(_BUILTINS)
        self._variables, self._modules = dict(variables), own_modules(origins)

    def evaluate(self, expression: str) -> Any:
        return eval(expression, {"__builtins__": {}}, self)

    def __missing__(self, name: str) -> Any:
        if name in self._variables:
            return self.setdefault(name, self.evaluate(self._variables.pop(name)))
        if name in _LIBRARIES:
            return sys.modules[_LIBRARIES[name]]
        for module in self._modules.values():
            value = vars(module).get(name)
            if getattr(value, "__module__", None) in self._modules or (name.isupper() and value):
                return value
        return self._modules[name]


def _value_for(parameter: inspect.Parameter, creator: Any) -> Any:
    """Raises an error if neither its annotation nor its name suggests a value."""
    kind = parameter.annotation
    if _REACHES_OUT.fullmatch(parameter.name):  # A look-up of our guess would be a finding.
        raise LookupError(parameter.name)
    if kind is parameter.empty:
        kind = float if _FRACTION.fullmatch(parameter.name) else int
        if kind is int and not _COUNT.fullmatch(parameter.name):
            raise LookupError(parameter.name)
    elif isinstance(kind, str):
        kind = eval(kind, vars(sys.modules[creator.__module__]))
    return _instance(kind)


def _instance(kind: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return parts[0]
    if origin is typing.Union or type(kind).__name__ == "UnionType":
        return None if type(None) in parts else _instance(parts[0])
    if origin in (tuple, list) and parts:
        members = parts if origin is tuple and ... not in parts else parts[:1] * 2
        return origin(map(_instance, members))
    if isinstance(kind, enum.EnumMeta):
        return next(iter(kind))
    return _BY_TYPE[kind] if kind in _BY_TYPE else (origin or kind)()  # Such as a settings class.


def _shown(value: Any) -> str:
    text = repr(value)
    return f"{type(value).__name__}()" if " at 0x" in text else text
