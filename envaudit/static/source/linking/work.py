"""A bound on the work of linking, far above what real code needs.

Source can be written to take quadratic time. Past the bound the analysis ends quickly, with a gap.
"""

import threading
import time
from functools import partial
from typing import Final

from envaudit.static.caps import Cap, Effect

_REMEDY = "Simplify the code, or read it and record a waiver."
cut_short = partial(Cap, effect=Effect.GAP, remedy=_REMEDY)
too_deep = partial(cut_short, kind="source-too-deep")
_REASON = "Following the names in this source takes more work than is allowed."
_STEPS = too_deep(2_000_000, reason=_REASON)
_SECONDS = too_deep(30, reason=_REASON)  # Of CPU time, since not every step costs the same.
# Each call in the source earns this much more, so that the bound grows with the program.
_STEPS_FOR_A_CALL: Final = 100
_SECONDS_FOR_A_CALL: Final = 0.0005
_STEPS_BETWEEN_CHECKS: Final = 256


class WorkMeter:
    def __init__(self, calls: int, allowed: Cap = _STEPS) -> None:
        self._allowed = allowed
        self.steps = self._next_check = -_STEPS_FOR_A_CALL * calls
        self._seconds = -_SECONDS_FOR_A_CALL * calls
        self._clock = threading.local()  # Deep evaluation moves between threads.
        self._clock.last = time.thread_time()
        self.is_spent = False

    def spend(self, steps: int) -> bool:
        """Whether there was that much left."""
        self.steps += steps
        if self.steps > self._next_check:
            self._next_check, now = self.steps + _STEPS_BETWEEN_CHECKS, time.thread_time()
            self._seconds += now - getattr(self._clock, "last", 0)
            self._clock.last = now
            self.is_spent = self._allowed.exceeded(self.steps) or _SECONDS.exceeded(self._seconds)
        return not self.is_spent
