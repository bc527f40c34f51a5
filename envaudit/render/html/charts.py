"""The geometry of the capability grid and the trial's timeline."""

import math
from dataclasses import dataclass

from envaudit.model.report import Report
from envaudit.model.trial import TimelineEntry, TrialSummary
from envaudit.model.vocabulary import Phase
from envaudit.render.text import count, quantity

_ALWAYS_SHOWN = (
    Phase.INSTALL,
    Phase.IMPORT,
    Phase.CONSTRUCT,
    Phase.RESET,
    Phase.STEP,
    Phase.RENDER,
)
_MOST_LANES = 14
_MOST_TICKS = 6


def grid_phases(report: Report) -> list[Phase | None]:
    """The grid's columns. None is for findings that belong to no phase."""
    shown = {*_ALWAYS_SHOWN, *(finding.phase for finding in report.findings)}
    return [phase for phase in (*Phase, None) if phase in shown]


@dataclass(frozen=True)
class Mark:
    entry: TimelineEntry
    left: float
    width: float
    """Both in percent of the axis."""

    @property
    def caption(self) -> str:
        entry = self.entry
        extent = entry.capability or quantity(entry.seconds, "seconds")
        return ", ".join(filter(None, [entry.environment, entry.phase, extent, entry.detail]))


@dataclass(frozen=True)
class Timeline:
    lanes: dict[str, list[Mark]]
    ticks: list[tuple[float, str]]
    """Each as (percent, label)."""
    phases: list[tuple[Phase, str]]
    """Each phase that was seen, with its total time."""
    events: list[TimelineEntry]


def timeline(trial: TrialSummary) -> Timeline:
    entries = sorted(trial.timeline, key=lambda entry: entry.start_seconds)
    end = max([entry.start_seconds + entry.seconds for entry in entries] + [0.001])
    lane_of = _lane_names(entries)
    lanes: dict[str, list[Mark]] = {}
    totals: dict[Phase, float] = {}
    for entry in entries:
        left, width = (round(100 * s / end, 2) for s in (entry.start_seconds, entry.seconds))
        lanes.setdefault(lane_of[entry.environment], []).append(Mark(entry, left, width))
        if not entry.capability:
            totals[entry.phase] = totals.get(entry.phase, 0) + entry.seconds
    return Timeline(
        lanes=lanes,
        ticks=_ticks(end),
        phases=[(phase, quantity(totals[phase], "seconds")) for phase in Phase if phase in totals],
        events=[entry for entry in entries if entry.capability],
    )


def _lane_names(entries: list[TimelineEntry]) -> dict[str | None, str]:
    """Environments in which something was seen keep a lane. Past the limit, the rest share one."""
    eventful_first = sorted(entries, key=lambda entry: entry.capability is None)
    names = list(dict.fromkeys(entry.environment for entry in eventful_first if entry.environment))
    own = names if len(names) <= _MOST_LANES else names[: _MOST_LANES - 1]
    shared = count(len(names) - len(own), "other environment")
    lanes: dict[str | None, str] = {name: name if name in own else shared for name in names}
    return lanes | {None: "the package"}


def _ticks(end: float) -> list[tuple[float, str]]:
    power = 10 ** math.floor(math.log10(end / _MOST_TICKS))
    step = next(power * m for m in (1, 2, 5, 10) if end / (power * m) <= _MOST_TICKS + 0.01)
    moments = [step * number for number in range(_MOST_TICKS + 1) if step * number < end * 0.95]
    return [(round(100 * moment / end, 2), quantity(moment, "seconds")) for moment in moments]
