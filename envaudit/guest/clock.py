"""Moving the clock that Python code reads. gVisor's own clock cannot be set."""

from __future__ import annotations

import datetime
import time
from typing import Any, Callable


def set_clock(to: float) -> None:
    """From now on, `time` and `datetime` count from this timestamp. There is no way back."""
    ahead = to - time.time()
    seconds, nanoseconds, clock_gettime = time.time, time.time_ns, time.clock_gettime
    strftime, asctime = time.strftime, time.asctime

    def of_now(convert: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda when=None: convert(time.time() if when is None else when)

    vars(time).update(
        time=lambda: seconds() + ahead,
        time_ns=lambda: nanoseconds() + int(ahead * 1e9),
        clock_gettime=lambda clock: clock_gettime(clock) + ahead * (clock == time.CLOCK_REALTIME),
        strftime=lambda format, when=None: strftime(format, when or time.localtime()),
        asctime=lambda when=None: asctime(when or time.localtime()),
        **{name: of_now(getattr(time, name)) for name in ("localtime", "gmtime", "ctime")},
    )
    vars(datetime).update(datetime=_Datetime)  # `today()` asks `time.time`, but `now()` does not.


class _LikeDatetime(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Datetime.__mro__[1])


class _Datetime(datetime.datetime, metaclass=_LikeDatetime):
    __slots__ = ()

    @classmethod
    def now(cls, tz: Any = None) -> Any:
        return cls.fromtimestamp(time.time(), tz)

    @classmethod
    def utcnow(cls) -> Any:
        return cls.now(datetime.timezone.utc).replace(tzinfo=None)
