"""Choosing an action from a Gym or Gymnasium space."""

from __future__ import annotations

import importlib
import random
from contextlib import suppress
from itertools import islice
from typing import Any

from .answers import Player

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
_random = random.Random(0)


class NoActionSpace(Exception):
    pass


def seed_space(space: Any) -> None:
    with suppress(Exception):  # Home-made spaces often cannot be seeded.
        space.seed(0)


def choose_action(env: Any, player: Player, *sources_of_a_mask: Any) -> Any:
    """Board games refuse most of their action space, or have none, and list the legal moves."""
    space = getattr(env, "action_space", None)
    if space is None or type(space).__name__ == "Discrete":
        legal = _legal_actions(env, space)
        if legal:
            return _random.choice(legal)
    if space is None:
        raise NoActionSpace("it has no action_space and lists no legal actions to choose from")
    return sample(space, player, *sources_of_a_mask)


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


def sample(space: Any, player: Player, *sources_of_a_mask: Any) -> Any:
    if not hasattr(space, "sample"):  # Home-made multi-agent environments have one for each agent.
        if isinstance(space, dict):
            return {agent: sample(part, player) for agent, part in space.items()}
        if isinstance(space, (list, tuple)) and all(hasattr(part, "sample") for part in space):
            return [sample(part, player) for part in space]
        if isinstance(space, (list, tuple, range)):
            return _random.choice(space)
    kind = type(space).__name__
    if kind == "Text":
        return player.next_marker() or space.sample()
    for source in sources_of_a_mask:
        if kind == "Discrete" and isinstance(source, dict) and "action_mask" in source:
            numpy = importlib.import_module("numpy")
            allowed = numpy.flatnonzero(source["action_mask"])
            if len(allowed) and numpy.size(source["action_mask"]) == space.n:
                return int(getattr(space, "start", 0) + space.np_random.choice(allowed))
    return space.sample()
