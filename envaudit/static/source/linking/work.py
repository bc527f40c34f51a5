"""A bound on the work of linking, far above what real code needs.

Source can be written to take quadratic time. Past the bound the analysis ends quickly, with a gap.
"""

import time

_STEPS, _STEPS_FOR_A_CALL = 2_000_000, 100
_SECONDS, _SECONDS_FOR_A_CALL = 30, 0.0005
_STEPS_BETWEEN_CLOCK_CHECKS = 256


class WorkMeter:
    def __init__(self, calls: int) -> None:
        self._steps_left = _STEPS + _STEPS_FOR_A_CALL * calls
        self._next_check = self._steps_left
        # Not every step costs the same, so there is a limit on this thread's CPU time too.
        self._deadline = time.thread_time() + _SECONDS + _SECONDS_FOR_A_CALL * calls
        self.is_spent = False

    def spend(self, steps: int) -> bool:
        """Whether there was that much left."""
        self._steps_left -= steps
        if self._steps_left < self._next_check:
            self._next_check = self._steps_left - _STEPS_BETWEEN_CLOCK_CHECKS
            self.is_spent = self._steps_left < 0 or time.thread_time() > self._deadline
        return not self.is_spent
