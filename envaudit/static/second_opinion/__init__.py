"""bandit as a second opinion: `examine` each file, then `merge` with envaudit's own findings."""

import ast

from envaudit.static.second_opinion.choice import can_fire
from envaudit.static.second_opinion.merging import merge
from envaudit.static.second_opinion.opinion import Opinion

__all__ = ["Opinion", "can_fire", "examine", "merge"]


def examine(path: str, text: str, tree: ast.Module | None = None) -> Opinion:
    """What bandit says of one module. `text` must be source that this Python can parse."""
    if not can_fire(text):
        return Opinion(path=path)
    try:
        from envaudit.static.second_opinion.runner import run_bandit  # Slow to import.

        return Opinion(path=path, remarks=run_bandit(text, tree))
    except Exception as error:
        return Opinion(path=path, failure=f"{type(error).__name__}: {error}"[:200])
