"""Going on when an environment refuses an action that the trial chose at random."""

from __future__ import annotations

import dis
import re
import time
from typing import Any, Callable

from .adapters.base import Environment, Step
from .channel import say
from .frames import Origins

MOST_TRIES = 5000  # Of chess's 4,672 actions, one or two may be legal.
TRIES_OF_EACH = 30
LONGEST_SEARCH_SECONDS = 3
_REFUSAL = re.compile(
    r"illegal|invalid|not (a |an )?(valid|legal|allowed|available|permitted|possible)"
    r"|actions?\b|\bmoves?\b|occupied|already (taken|played|filled)|is full|^AssertionError: $",
    re.IGNORECASE,
)


class Stepper:
    """Takes one step, with the first action that is accepted. Refused ones are not steps."""

    def __init__(self, environment: Environment, origins: Origins) -> None:
        self._environment = environment
        self._origins = origins
        self._has_refused = False
        self._wants_plain_numbers = False

    def step(self, next_action: Callable[[], Any]) -> Step:
        """Raises the refusal if no action is accepted, and any other error at once."""
        deadline, tries = time.monotonic() + LONGEST_SEARCH_SECONDS, 0
        refused: set[object] = set()
        while True:
            action = next_action()
            is_numpy_number = type(action).__module__ == "numpy" and getattr(action, "ndim", 1) == 0
            try:
                return self._environment.step(
                    action.item() if is_numpy_number and self._wants_plain_numbers else action
                )
            except Exception as error:
                tries += 1
                refused.add(action.item() if is_numpy_number else _key(action, tries))
                most = min(MOST_TRIES, TRIES_OF_EACH * len(refused))  # A small space is soon done.
                if not _is_refusal(error) or tries >= most or time.monotonic() > deadline:
                    raise
                # Spaces give numpy's integers, which fail a check for `int`. So try both kinds.
                self._wants_plain_numbers = not self._wants_plain_numbers
                if not self._has_refused:
                    self._has_refused = True
                    say("failed", subject="action", problem=self._origins.describe(error))


def _key(action: Any, otherwise: int) -> object:
    return action if isinstance(action, (int, str)) else (otherwise,)


def _is_refusal(error: Exception) -> bool:
    """Whether a `raise` or an `assert` blames the action. An accident is a failure."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    is_deliberate = (
        entry is not None
        and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"
    )
    return is_deliberate and bool(_REFUSAL.search(f"{type(error).__name__}: {error}"))
