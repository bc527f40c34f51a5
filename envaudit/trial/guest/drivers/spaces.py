"""Choosing an action from a Gym or Gymnasium space."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

from .answers import Player


def seed_space(space: Any) -> None:
    with suppress(Exception):  # Home-made spaces often cannot be seeded.
        space.seed(0)


def sample(space: Any, player: Player, *sources_of_a_mask: Any) -> Any:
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
