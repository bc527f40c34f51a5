"""Every bound on the static scan's work is a `Cap`, and one recorder takes those that are hit.

A cap keeps its number to itself, so code cannot compare with it and forget to say so.
`tests/static/test_caps.py` fails on a bound in `static/` that is a bare number.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import TypeVar

from envaudit.model.finding import Gap

log = logging.getLogger(__name__)

Items = TypeVar("Items", bound=Sequence[object])


class Effect(Enum):
    """What it means to hit a cap."""

    GAP = auto()
    """It may hide a capability, so the place is reported as not examined."""
    DEFERRED = auto()
    """A value is marked as incomplete. That becomes a gap where a check depends on the value."""
    CAUTIOUS = auto()
    """The code falls back on an answer that flags at least as much."""
    HARMLESS = auto()
    """Less is shown or cached. No verdict can change."""


class Cap:
    def __init__(
        self,
        limit: int,
        effect: Effect,
        reason: str,
        *,
        kind: str = "analysis-cut-short",
        remedy: str | None = None,
    ) -> None:
        """`reason` is a sentence for the gap or the log, in which `{limit}` is filled in."""
        self._limit = limit
        self._effect, self._kind, self._remedy = effect, kind, remedy
        self.reason = reason.format(limit=f"{limit:,}")

    @property
    def setting(self) -> int:
        """The number, for a system that enforces it. Call `hit` when that system refuses."""
        return self._limit

    def exceeded(self, amount: float, path: str | None = None, line: int | None = None) -> bool:
        """Whether `amount` is past the cap. If it is, that is recorded for this place."""
        if amount <= self._limit:
            return False
        self.hit(path, line)
        return True

    def hit(self, path: str | None = None, line: int | None = None) -> None:
        recorder = _RECORDER.get(None)
        if self._effect is Effect.GAP:
            assert recorder, "A gap would be lost: call this inside `recording()`."
            gap = Gap(
                path=path, line=line, kind=self._kind, reason=self.reason, remedy=self._remedy
            )
            recorder.add(gap)
        if recorder and self not in recorder.logged:
            recorder.logged.add(self)
            log.debug("Cap first hit at %s:%s: %s", path, line, self.reason)

    def first(self, items: Items, path: str | None = None, line: int | None = None) -> Items:
        """As many of the items as the cap allows."""
        if self.exceeded(len(items), path, line):
            return items[: self._limit]  # type: ignore[return-value]
        return items


class Recorder:
    """The gaps that caps left in one piece of work. Cache them with its result."""

    def __init__(self) -> None:
        self._gaps: dict[tuple[str | None, str], Gap] = {}
        self.logged: set[Cap] = set()

    def add(self, gap: Gap) -> None:
        """A cap counts once for each file, at the first place that hit it."""
        self._gaps.setdefault((gap.path, gap.reason), gap)

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return tuple(self._gaps.values())


_RECORDER: ContextVar[Recorder] = ContextVar("recorder")


@contextmanager
def recording() -> Iterator[Recorder]:
    """Take the caps that are hit inside this block."""
    recorder = Recorder()
    token = _RECORDER.set(recorder)
    try:
        yield recorder
    finally:
        _RECORDER.reset(token)
