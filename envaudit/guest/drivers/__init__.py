"""One small driver for each framework.

A driver has two functions. `registered(settings)` lists what is in the framework's registry, if
the framework has been imported. `episode(built, settings)` wraps an object that it recognises.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from . import (
    dm_env,
    gem,
    gym,
    gymnasium,
    lerobot,
    openenv,
    pettingzoo,
    reasoning_gym,
    textarena,
    verifiers,
)
from .base import Driver, Episode, Settings, inherits, settled, with_render_mode

# An environment can extend two frameworks' classes, so the most particular come first.
DRIVERS: tuple[Driver, ...] = (
    pettingzoo,
    dm_env,
    verifiers,
    openenv,
    textarena,
    gem,
    reasoning_gym,
    lerobot,
    gym,
    gymnasium,
)


def construct(target: Any, settings: Settings) -> Any:
    """Call a class or factory. An application object, which is callable too, is left as it is."""
    if not callable(target) or inherits(target, "starlette", "Starlette"):
        return target
    taskset = verifiers.make_taskset(target, settings)
    if taskset is not None:
        return taskset
    build = partial(target, **lerobot.arguments_for(target))
    return settled(with_render_mode(target, build, settings))


def episode_for(built: Any, settings: Settings) -> Episode | None:
    return next(filter(None, (driver.episode(built, settings) for driver in DRIVERS)), None)
