"""bandit as a second opinion: `examine` each file, then `merge` with envaudit's own findings."""

import ast
import logging

from envaudit.static.second_opinion.merging import merge
from envaudit.static.second_opinion.model import SHOWN_TEXT, Opinion, can_fire

__all__ = ["Opinion", "can_fire", "examine", "merge"]

log = logging.getLogger(__name__)


def examine(path: str, text: str, tree: ast.Module | None = None) -> Opinion:
    """What bandit says of source that this Python can parse. It is slow: ask `can_fire` first."""
    try:
        from envaudit.static.second_opinion.runner import run_bandit  # Slow to import.

        return Opinion(path=path, issues=run_bandit(text, tree))
    except Exception as error:  # `merge` makes it a gap.
        log.debug("bandit failed", exc_info=True)
        return Opinion(path=path, failure=SHOWN_TEXT.first(f"{type(error).__name__}: {error}"))
