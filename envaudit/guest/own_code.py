"""Finding the submission's own code in and around a built environment."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, Callable, Iterator

from .adapters.base import parameters_of
from .frames import Origins

MOST_OBJECTS = 2000
MOST_ITEMS = 20  # Of one list.
_STEP_METHODS = ("step", "_step", "step_async", "env_response", "score_answer", "verify")
_CALLED_ALREADY = ("reset", "step", "render", "close")
_HOLDS_REWARDS = re.compile(r"reward|rubric|scor|verif|grade|judge|funcs")


def step_or_reward_function(env: Any, origins: Origins) -> str | None:
    """The name of one that `env` holds. None if it only configures a library's environment."""
    pending: deque[tuple[str, Any]] = deque([("", env)])
    for _ in range(MOST_OBJECTS):
        if not pending:
            break
        name, held = pending.popleft()
        if isinstance(held, (FunctionType, MethodType)):
            is_own = _is_own(held, origins)
            if is_own and (name in _STEP_METHODS or _HOLDS_REWARDS.search(name)):
                return held.__qualname__
        elif isinstance(held, (list, tuple)):
            pending += ((name, item) for item in islice(held, MOST_ITEMS))
        elif not isinstance(held, (type, ModuleType)) and type(held).__dictoffset__:
            pending += ((method, getattr(type(held), method, None)) for method in _STEP_METHODS)
            pending += vars(held).items()
    return None


def other_methods(env: Any, origins: Origins) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Its public properties, and its public methods that need no argument."""
    inner = getattr(env, "unwrapped", env)
    for name in dir(type(inner)):
        member = getattr(type(inner), name, None)
        function = getattr(member, "fget", member)
        if name[0] != "_" and name not in _CALLED_ALREADY and _is_own(function, origins):
            if function is not member:
                yield name, partial(getattr, inner, name)
            elif _needs(function) == 1:
                yield name, getattr(inner, name)


def own_modules(origins: Origins) -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if origins.is_submission(getattr(module, "__dict__", {}).get("__file__"))
    }


def wrappers(origins: Origins) -> list[type]:
    """The submission's wrappers that need nothing but an environment."""
    for name in _wrapper_modules(origins):
        with suppress(Exception):
            importlib.import_module(name)
    return _loaded_wrappers(origins)


def has_extras(env: Any, origins: Origins) -> bool:
    """Whether there are other methods or wrappers to try. This imports nothing."""
    return any(other_methods(env, origins)) or bool(
        _loaded_wrappers(origins) or _wrapper_modules(origins)
    )


def _wrapper_modules(origins: Origins) -> list[str]:
    """It goes by their names, since another module may be a script."""
    return [
        found.name
        for name, module in own_modules(origins).items()
        for found in pkgutil.iter_modules(vars(module).get("__path__", ()), f"{name}.")
        if "wrapper" in found.name
    ]


def _loaded_wrappers(origins: Origins) -> list[type]:
    return [
        cls
        for name, module in own_modules(origins).items()
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == name and _needs(cls) == 1
        if any(base.__name__.endswith("Wrapper") for base in cls.__mro__)
    ]


def _is_own(function: Any, origins: Origins) -> bool:
    is_function = isinstance(function, (FunctionType, MethodType))
    code = getattr(inspect.unwrap(function), "__code__", None) if is_function else None
    return code is not None and origins.is_submission(code.co_filename)


def _needs(function: Any) -> int:
    named = (p for p in parameters_of(function) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return sum(parameter.default is parameter.empty for parameter in named)
