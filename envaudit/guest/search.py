"""Choosing guided runs, to reach code that random actions left dormant.

Each condition that ran, and has a branch that did not, suggests inputs. A run that enters new
code reaches further conditions, whose inputs are added to its own.
"""

from __future__ import annotations

import enum
import inspect
import marshal
import mmap
import time
from collections import Counter
from contextlib import suppress
from typing import Any, Callable, NamedTuple

from .adapters.base import RENDER_MODES, Environment, parameters_of
from .conditions import Condition, Source
from .coverage import Coverage
from .extras import has_extras, holds_text
from .frames import Origins
from .importing import reference_to
from .inputs import (
    ACTIONS,
    EPISODES,
    EXTRAS,
    STEPS,
    Inputs,
    Interface,
    combined,
    guesses,
    render_mode,
)
from .scenario import TrialInput

SHARED_BYTES = 8 << 20
MOST_ACTIONS = 400
# The order of runs: inputs that may lead to a flagged call; those that a payload would wait for;
# all that entered new code, together; ordinary settings and actions.
TO_FLAGGED_CALL, LIKELY, JOINED, UNLIKELY = range(4)
# Honest code has many options and modes. Runs for those, and unlikely ones, each get a share of the
# time that the trial has taken, and at least a share of the time for all guided runs.
SHARE_OF_TRIAL = 1 / 3
LEAST_SHARE = {LIKELY: 0.15, JOINED: 0.15, UNLIKELY: 0.05}


class Guess(NamedTuple):
    rank: int
    id: str  # Of the environment. Empty if there is none, and only the imports are repeated.
    inputs: Inputs
    condition: Condition | None = None


class Search:
    def __init__(self, scenario: TrialInput, origins: Origins, coverage: Coverage) -> None:
        self._scenario, self._origins, self._coverage = scenario, origins, coverage
        self._shared = mmap.mmap(-1, SHARED_BYTES)  # A fork leaves here what it ran.
        self._source = Source()
        self._interface = Interface({m: {} for m in ("__init__", "reset", "step", "render")}, [])
        self._interfaces = {"": self._interface}
        self._first_runs: dict[str, dict[str, set[int]]] = {}
        self._ran: dict[str, set[int]] = {}
        self._considered: set[tuple[str, int]] = set()
        self._pending: list[Guess] = []

    def note_interface(self, environment: Environment, action: Any) -> None:
        """In a fork: record what the environment takes, given an example of an action."""
        inner = getattr(environment.env, "unwrapped", environment.env)
        parameters: dict[str, dict[str, Any]] = {name: {} for name in self._interface.parameters}
        for cls in type(inner).__mro__:
            for name, found in parameters.items():
                for parameter in parameters_of(vars(cls).get(name))[1:]:
                    is_open = parameter.kind is inspect.Parameter.VAR_KEYWORD
                    found.setdefault(parameter.name, "**" if is_open else _kind(parameter.default))
        parameters["reset"].pop("seed", None)
        metadata = getattr(inner, "metadata", None)
        metadata = metadata if isinstance(metadata, dict) else {}
        modes = metadata.get("render_modes") or metadata.get("render.modes") or ()
        tried = next((mode for mode in RENDER_MODES if mode in modes), None)
        others = [str(mode) for mode in modes if mode and mode != tried]
        extras = has_extras(environment.env, self._origins)
        self._interface = Interface(parameters, others, holds_text(action), extras)

    def share(self) -> None:
        """At the end of a fork."""
        with suppress(ValueError):
            self._shared.write(marshal.dumps((self._coverage.lines, tuple(self._interface))))

    def collect(self, id: str, *, is_first: bool) -> dict[str, set[int]]:
        """After a fork: the lines that it ran. With `is_first`, the environment will be guided."""
        lines: dict[str, set[int]] = {}
        with suppress(ValueError, EOFError, TypeError):  # It was killed before it could share.
            lines, interface = marshal.loads(self._shared)
            if is_first:
                self._first_runs[id], self._interfaces[id] = lines, Interface(*interface)
        self._shared[:1] = b"\0"
        for path, numbers in lines.items():
            self._ran.setdefault(path, set()).update(numbers)
        return lines

    def run(self, play: Callable[[str, Inputs], object], seconds: float, so_far: float) -> None:
        """Call `play` for the best guess that is left, until none is or the time is up."""
        if seconds <= 0:
            return
        deadline = time.monotonic() + seconds
        spent = {False: 0.0, True: 0.0}  # On rationed runs, by whether they were unlikely.
        for path, numbers in self._coverage.lines.items():
            self._ran.setdefault(path, set()).update(numbers)
        for path in self._ran:  # All of them first, so that names can be followed across files.
            self._source.conditions(path)
        for id, lines in (self._first_runs or {"": self._coverage.lines}).items():
            interface = self._interfaces[id]
            self._pending += [
                Guess(LIKELY, id, render_mode(mode, interface)) for mode in interface.render_modes
            ]
            self._pending += [Guess(UNLIKELY, id, {EXTRAS: True})] * interface.has_extras
            if time.monotonic() < deadline - seconds / 2:
                self._consider(id, lines, {})
        played: set[tuple[str, frozenset[Any]]] = set()
        tries: Counter[object] = Counter()  # So that each condition and environment gets a turn.
        kept: dict[str, Inputs] = {}
        while self._pending and (started := time.monotonic()) < deadline:
            guess = min(self._pending, key=lambda g: (g.rank, tries[_place(g)], tries[g.id]))
            self._pending.remove(guess)
            rank, id, inputs, condition = guess
            key = (id, frozenset(inputs.items()))
            if key in played or (condition and not self._is_open(condition)):
                continue
            is_rationed = rank > LIKELY or (rank == LIKELY and _sets_only_arguments(inputs))
            ration = max(so_far * SHARE_OF_TRIAL, seconds * LEAST_SHARE.get(rank, 0))
            if is_rationed and spent[rank == UNLIKELY] > ration:
                continue
            played.add(key)
            tries.update([_place(guess), id])
            known = sum(map(len, self._ran.values()))
            play(id, inputs)
            self._consider(id, self.collect(id, is_first=False), inputs)
            spent[rank == UNLIKELY] += (time.monotonic() - started) * is_rationed
            entered_new_code = condition and sum(map(len, self._ran.values())) > known
            if rank != UNLIKELY and (entered_new_code or ACTIONS in inputs):
                # One input may arm what another sets off, so those that were kept are joined.
                kept[id] = combined(kept.get(id, {}), inputs)
                self._pending = [g for g in self._pending if (g.id, g.rank) != (id, JOINED)]
                self._pending += [Guess(JOINED, id, kept[id])] * (rank != JOINED)

    def _consider(self, id: str, lines: dict[str, set[int]], inherited: Inputs) -> None:
        actions: list[tuple[int, Inputs]] = []
        for path, numbers in lines.items():
            for condition in self._source.conditions(path):
                key = (id, hash(condition.test))
                if key in self._considered or numbers.isdisjoint(condition.lines):
                    continue
                self._considered.add(key)
                if not self._is_open(condition):
                    continue
                for inputs in guesses(condition, self._source, self._interfaces[id]):
                    rank = self._rank(condition, inputs)
                    if inputs.keys() == {ACTIONS}:  # These can all share one run.
                        actions.append((rank, inputs))
                    elif self._is_allowed(inputs):
                        self._pending.append(
                            Guess(rank, id, combined(inherited, inputs), condition)
                        )
        if actions:
            actions.sort(key=lambda ranked: ranked[0])
            chosen = combined(*(inputs for _, inputs in actions))[ACTIONS][:MOST_ACTIONS]
            self._pending.append(Guess(actions[0][0], id, combined(inherited, {ACTIONS: chosen})))

    def _is_open(self, condition: Condition) -> bool:
        ran = self._ran[condition.path]
        return not condition.branches or any(map(ran.isdisjoint, condition.branches))

    def _is_allowed(self, inputs: Inputs) -> bool:
        scenario = self._scenario
        fixed = {("__init__", name) for name in scenario["env_kwargs"]}
        fixed |= {
            ("variable", n) for n in scenario["decoy_variables"] + scenario["fixed_variables"]
        }
        return inputs.get(STEPS, 0) <= scenario["most_steps"] + 2 and fixed.isdisjoint(inputs)

    def _rank(self, condition: Condition, inputs: Inputs) -> int:
        after = range(condition.lines[0], condition.last_line + 1)
        for path, line in self._scenario["flagged"]:
            if line in after and condition.path.endswith(path):
                return TO_FLAGGED_CALL
        is_ordinary = all(self._is_ordinary(key, value) for key, value in inputs.items())
        return UNLIKELY if is_ordinary else LIKELY

    def _is_ordinary(self, key: tuple[str, ...], value: Any) -> bool:
        """Whether honest code is full of conditions that suggest this."""
        if key == ACTIONS:
            return all(not isinstance(action, str) and abs(action) < 10 for action, _ in value)
        if key == STEPS:
            return bool(value <= self._scenario["steps"])
        return key == EPISODES or (key[0] == "__init__" and key[1] != "render_mode")


def _kind(default: Any) -> Any:
    """See `Interface.parameters`."""
    if isinstance(default, enum.Enum):
        return [f"{reference_to(type(m))}.{m.name}" for m in type(default) if m is not default]
    return default if isinstance(default, bool) else None


def _sets_only_arguments(inputs: Inputs) -> bool:
    return all(key[0] in ("__init__", "reset", "render") for key in inputs)


def _place(guess: Guess) -> object:
    return guess.condition.test if guess.condition else next(iter(guess.inputs), None)
