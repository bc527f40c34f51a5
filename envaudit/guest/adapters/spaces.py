"""Describing a Gym or Gymnasium action space, narrowed to the actions that are legal now."""

from __future__ import annotations

import importlib
from contextlib import suppress
from itertools import islice
from typing import Any

from ..actions import Actions, Each, OneOf, Space, map_parts

# No framework has a standard for this. Each is a method or a value, and gives a list or a mask.
LEGAL_ACTION_NAMES = (
    "action_masks",
    "legal_actions",
    "legal_moves",
    "valid_actions",
    "available_actions",
    "get_legal_actions",
    "get_legal_moves",
    "get_valid_actions",
    "get_available_actions",
)
MOST_LEGAL_ACTIONS = 100_000


class NoActionSpace(Exception):
    """`rules/trial/runtime.toml` gives advice by this name."""


def seed_space(space: Any, seed: int) -> None:
    with suppress(Exception):  # Home-made spaces often cannot be seeded.
        space.seed(seed)


def describe_actions(env: Any, *may_hold_a_mask: Any) -> Actions:
    """Board games refuse most of their action space, or have none, and list the legal moves."""
    space = getattr(env, "action_space", None)
    may_list = space is None or type(space).__name__ == "Discrete"
    if may_list and (legal := _legal_actions(env, space)):
        return OneOf(legal)
    if space is None:
        raise NoActionSpace("it has no action_space and lists no legal actions to choose from")
    return describe_space(space, *may_hold_a_mask)


def _legal_actions(env: Any, space: Any) -> list[Any]:
    for owner in (env, getattr(env, "unwrapped", env)):
        for name in LEGAL_ACTION_NAMES:
            # Asking a wrapper for what it lacks would print a warning at each step.
            if hasattr(type(owner), name) or name in getattr(owner, "__dict__", ()):
                with suppress(Exception):  # The name may mean something else here.
                    value = getattr(owner, name)
                    listed = islice(value() if callable(value) else value, MOST_LEGAL_ACTIONS)
                    return _within(space, list(listed), is_mask=name.endswith("masks"))
    return []


def _within(space: Any, listed: list[Any], *, is_mask: bool) -> list[Any]:
    if space is None:
        return listed
    start = int(getattr(space, "start", 0))
    if len(listed) == space.n and (is_mask or len(set(listed)) < space.n):
        return [start + index for index, allowed in enumerate(listed) if allowed]
    return [] if is_mask else [action for action in listed if space.contains(action)]


def describe_space(space: Any, *may_hold_a_mask: Any) -> Actions:
    if not hasattr(space, "sample"):  # Home-made multi-agent environments have one for each agent.
        if isinstance(space, dict):
            return Each(map_parts(describe_space, space))
        if isinstance(space, (list, tuple)) and all(hasattr(part, "sample") for part in space):
            return Each([describe_space(part) for part in space])
        if isinstance(space, (list, tuple, range)):
            return OneOf(space)
    for holder in may_hold_a_mask if type(space).__name__ == "Discrete" else ():
        if isinstance(holder, dict) and "action_mask" in holder:
            mask = importlib.import_module("numpy").asarray(holder["action_mask"], bool).ravel()
            if mask.size == space.n and mask.any():
                return Space(space, mask)
    return Space(space)
