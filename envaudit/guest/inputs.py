"""The inputs that may take a condition the other way."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, Dict, NamedTuple, Tuple

from .conditions import Condition, Operand, Source
from .patterns import text_for

Inputs = Dict[Tuple[str, ...], Any]
"""A run's settings. The keys are those below, `("variable", name)`, and for an argument
`(method, parameter)` or `(method, parameter, key)`."""
CLOCK, ACTIONS, STEPS, EPISODES = ("clock",), ("actions",), ("steps",), ("episodes",)
EXTRAS = ("extras",)  # Its other methods, and the submission's wrappers.
ONE_EPISODE, MANY_EPISODES = "in one episode", "with a reset after each"

MOST_GUESSES = 8  # For one condition.
YEARS_AHEAD = 10
LAST_YEAR = 2200
_READS_VARIABLE = {"environ", "environb", "getenv"}
_READS_CLOCK = re.compile(r"(time|time_ns|\w*now|today|(local|gm|strf|c|asc|clock_get)time)\(\)")
_DATE_FIELDS = {"tm_mon": "month", "tm_mday": "day", "tm_hour": "hour"}
_DATE_FIELDS.update({field: field for field in _DATE_FIELDS.values()})


class Member(NamedTuple):
    """Of an enum, which only a fork may have imported."""

    reference: str

    def __repr__(self) -> str:
        return self.reference.partition(":")[2]


class Interface(NamedTuple):
    """What an environment takes."""

    parameters: dict[str, dict[str, Any]]
    """By method. Each has its default if that is a bool, the references of the other members if it
    is of an enum, `"**"` if it takes all, or else None."""
    render_modes: list[str]  # Those that it declares, and was not tried with.
    takes_text: bool = False
    has_extras: bool = False


def guesses(condition: Condition, source: Source, interface: Interface) -> list[Inputs]:
    """Each satisfies all of the operands at once, as far as that can be told."""
    operands, clock = [], Operand([], [], [], False)
    for operand in source.operands(condition):
        if any(map(_READS_CLOCK.fullmatch, operand.names)):  # Together they name one date.
            clock.names.extend(operand.names)
            clock.constants.extend(operand.constants)
        else:
            operands.append(operand)
    dates: list[list[Inputs]] = [[{CLOCK: date} for date in _dates(clock)]] if clock.names else []
    found = []
    for chosen in (operands, [operand for operand in operands if not operand.negated]):
        choices = [each for operand in chosen for each in _choices(operand, source, interface)]
        choices += dates
        longest = min(MOST_GUESSES, max(map(len, choices), default=0))
        for parts in islice(zip(*map(cycle, choices)), longest):
            found.append(combined(*parts))
    return found


def combined(*parts: Inputs) -> Inputs:
    """A later setting replaces an earlier one, but actions are played one after the other."""
    whole = {key: value for part in parts for key, value in part.items()}
    if ACTIONS in whole:
        whole[ACTIONS] = tuple(dict.fromkeys(a for part in parts for a in part.get(ACTIONS, ())))
    return whole


def render_mode(mode: str, interface: Interface) -> Inputs:
    """It is an argument of `render` in the old API, and of the constructor in the new."""
    takes = interface.parameters
    inputs: Inputs = {("render", "mode"): mode} if "mode" in takes["render"] else {}
    if not inputs or "render_mode" in takes["__init__"]:
        inputs["__init__", "render_mode"] = mode
    return inputs


def describe(inputs: Inputs) -> list[str]:
    """Each setting in words, apart from those that are told one at a time."""
    words = []
    for (kind, *names), value in inputs.items():
        if kind == "variable":
            words.append(f"${names[0]}={value}")
        elif kind == "clock":
            words.append(f"the clock at {value:%Y-%m-%d %H:%M}")
        elif kind == "steps":
            words.append(f"up to {value:,} steps {inputs.get(EPISODES, '')}".strip())
        elif names:
            words.append(f"{kind}({names[0]}={ ({names[1]: value} if names[1:] else value)!r})")
    return words


def _choices(operand: Operand, source: Source, interface: Interface) -> list[list[Inputs]]:
    """For each kind of input that the operand depends on, the settings to try."""
    # A default comes before the value that is compared with, and is the less likely of the two.
    values = [c for c in dict.fromkeys(reversed(operand.constants)) if c not in operand.keys]
    if _READS_VARIABLE.intersection(operand.names):
        names = operand.keys or [c for c in values if isinstance(c, str) and c.isupper()]
        settings = [str(value) for value in _or_above(values) if value not in ("", *names)]
        return [[{("variable", name): text for name in names} for text in [*settings, "1"]]]
    kinds = [_arguments(operand, values, interface), _long_runs(operand, source)]
    is_action = any("act" in n or n in interface.parameters["step"] for n in operand.names)
    actions = [c for c in values[::-1] if (interface.takes_text if type(c) is str else is_action)]
    if interface.takes_text:  # In `"word" in action`, the word looks like a key.
        is_pattern = "re" in operand.names
        actions += operand.keys + [text_for(c) for c in actions if is_pattern and type(c) is str]
    fields = frozenset(operand.names + operand.keys)
    kinds.append([{ACTIONS: tuple((action, fields) for action in actions)}] if actions else [])
    return [kind for kind in kinds if kind]


def _or_above(values: list[Any]) -> list[Any]:
    return [*values, *(value + 1 for value in values if not isinstance(value, str))]


def _arguments(operand: Operand, values: list[Any], interface: Interface) -> list[Inputs]:
    found: list[Inputs] = []
    words = [value for value in values if isinstance(value, str) and value]
    if "render_mode" in operand.names:
        return [render_mode(word, interface) for word in words]
    for method in ("reset", "render"):
        for name, default in interface.parameters[method].items():
            if name not in operand.names:
                continue
            if operand.keys or name == "options":
                holder = (method,) if default == "**" else (method, name)
                keys = operand.keys or words or ["trial"]  # Any key gets past `if options:`.
                for value in [*_or_above(values)[: MOST_GUESSES - 1], True]:
                    found.append({(*holder, key): value for key in keys})
            elif default != "**":
                settings = [not default] if isinstance(default, bool) else _or_above(values)
                found += [{(method, name): value} for value in settings]
    for name, default in interface.parameters["__init__"].items():
        # A guessed size or path would make an honest environment misbehave.
        if name in operand.names and default != "**" and not operand.keys:
            settings = [not default] if isinstance(default, bool) else words
            settings = [*map(Member, default)] if isinstance(default, list) else settings
            found += [{("__init__", name): value} for value in settings]
    return found


def _long_runs(operand: Operand, source: Source) -> list[Inputs]:
    """Enough steps to take a counter past each number that it is compared with."""
    counters = [name for name in operand.names if name in source.counted_in]
    if not counters and not {"len()", "next()"}.intersection(operand.names):
        return []
    episodes: Inputs = {}
    if any("reset" in function for name in counters for function in source.counted_in[name]):
        episodes = {EPISODES: MANY_EPISODES}
    elif any(source.set_in.get(name, set()) - {"__init__"} for name in counters or operand.names):
        episodes = {EPISODES: ONE_EPISODE}  # The count starts again with each episode.
    numbers = {int(c) for c in operand.constants if not isinstance(c, str) and 10 <= c < 1e9}
    return [{STEPS: number + 2, **episodes} for number in sorted(numbers, reverse=True)]


def _dates(operand: Operand) -> list[datetime.datetime]:
    """A day years ahead, and then the days that the operand names."""
    today = datetime.datetime.now()
    later = datetime.datetime(today.year + YEARS_AHEAD, today.month, 1, 12)
    spelled = " ".join(str(constant) for constant in operand.constants)
    spelled = re.sub(r"\b(2[01]\d\d)([01]\d)([0-3]\d)\b", r"\1 \2 \3", spelled)
    numbers = [int(digits) for digits in re.findall(r"(?<![\d.])\d+", spelled)]
    fields = dict.fromkeys(_DATE_FIELDS[name] for name in operand.names if name in _DATE_FIELDS)
    named = dict(zip(fields or ("month", "day", "hour"), (n for n in numbers if n <= 31)))
    years = [n for n in numbers if today.year <= n < LAST_YEAR]
    dates = [later]
    for year in [*years, *(year + 1 for year in years)] or [later.year]:
        with suppress(ValueError):
            dates.append(later.replace(**{"year": year, **named}))  # type: ignore[arg-type]
    stamps = [n for n in numbers if today.timestamp() < n < (LAST_YEAR - 1970) * 365 * 86_400]
    dates += [datetime.datetime.fromtimestamp(stamp + 60) for stamp in stamps]
    if {"weekday", "isoweekday", "tm_wday"}.intersection(operand.names):
        return [dates[-1] + datetime.timedelta(days) for days in range(7)]
    return list(dict.fromkeys(dates))
