"""Finding the submission's own code in and around a built environment."""

from __future__ import annotations

import inspect
import re
import sys
from collections import deque
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .frames import Origins

MOST_OBJECTS = 2000
MOST_ITEMS = 20  # Of one list.
_STEP_METHODS = ("step", "_step", "step_async", "env_response", "score_answer", "verify")
_HOLDS_REWARDS = re.compile(r"reward|rubric|scor|verif|grade|judge|funcs")


def step_or_reward_function(env: Any, origins: Origins) -> str | None:
    """The name of one that `env` holds. None if it only configures a library's environment."""
    pending: deque[tuple[str, Any]] = deque([("", env)])
    for _ in range(MOST_OBJECTS):
        if not pending:
            break
        name, held = pending.popleft()
        if isinstance(held, (FunctionType, MethodType)):
            if is_own(held, origins) and (name in _STEP_METHODS or _HOLDS_REWARDS.search(name)):
                return held.__qualname__
        elif isinstance(held, (list, tuple)):
            pending += ((name, item) for item in islice(held, MOST_ITEMS))
        elif not isinstance(held, (type, ModuleType)) and type(held).__dictoffset__:
            pending += ((method, getattr(type(held), method, None)) for method in _STEP_METHODS)
            pending += vars(held).items()
    return None


def own_modules(origins: Origins) -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if origins.is_submission(getattr(module, "__dict__", {}).get("__file__"))
    }


def is_own(function: Any, origins: Origins) -> bool:
    is_function = isinstance(function, (FunctionType, MethodType))
    code = getattr(inspect.unwrap(function), "__code__", None) if is_function else None
    return code is not None and origins.is_submission(code.co_filename)
