"""One run of an environment with chosen inputs. It changes the process, so it needs a fork."""

from __future__ import annotations

import io
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Callable, Iterator

from .actions import map_parts
from .adapters.base import Environment
from .answers import marker_answers
from .channel import begin, say
from .clock import set_clock
from .coverage import Coverage
from .extras import Methods, holds_text, wrappers
from .frames import Origins
from .importing import load_object
from .inputs import (
    ACTIONS,
    CLOCK,
    EPISODES,
    EXTRAS,
    MANY_EPISODES,
    ONE_EPISODE,
    STEPS,
    Inputs,
    Member,
    describe,
)
from .random_source import RandomSource
from .scenario import TrialInput
from .tools import call_tools

SHORT_RUN_SECONDS = 0.1
FEWEST_STEPS = 3  # These are taken however slow they are, and watched at the end of a long run.
EXTRA_SECONDS = 2  # For one method or wrapper. It may be a game for a person to play.
STEPS_BETWEEN_CHECKS = 32
MOST_ERRORS_IN_A_ROW = 20
MOST_OUTPUT = 50_000


class GuidedSource(RandomSource):
    """Plays the chosen values, each in the shape of a random action, and then random actions."""

    def __init__(self, environment: Environment, marker: str, inputs: Inputs) -> None:
        super().__init__(environment, marker)
        self._marker = marker
        self._chosen = self._spellings(inputs.get(ACTIONS, ()))
        self.is_choosing = ACTIONS in inputs
        self.latest = ""
        """The last action in words, if it was a chosen one."""

    def next_action(self) -> Any:
        action, self.latest = super().next_action(), ""
        for value, fields in self._chosen:
            with suppress(TypeError, ValueError, OverflowError):
                action = _filled(action, value, fields)
                self.latest = f"the action {value!r}"
                return action
        self.is_choosing = False
        return action

    def _spellings(self, chosen: Any) -> Iterator[tuple[Any, frozenset[str]]]:
        yield from chosen
        for value, fields in chosen:
            if isinstance(value, str):
                for text in (f"{value} {self._marker}", *marker_answers(value)[1:4]):
                    yield text, fields


def _filled(action: Any, value: Any, fields: frozenset[str]) -> Any:
    """`action` with `value` in each place that takes its type. In a dict, only in `fields`."""
    if isinstance(action, dict) and (named := fields.intersection(action)):
        return {**action, **{key: _filled(action[key], value, fields) for key in named}}
    if isinstance(action, (dict, list, tuple)):
        return map_parts(lambda part: _filled(part, value, fields), action)
    if getattr(action, "ndim", 0):
        return sys.modules["numpy"].full_like(action, value)
    fits = action is not None and isinstance(action, str) == isinstance(value, str)
    return type(action)(value) if fits else action


class GuidedRun:
    """No error is the environment's fault here, since it never promised to take these inputs."""

    def __init__(
        self, scenario: TrialInput, origins: Origins, coverage: Coverage, id: str, inputs: Inputs
    ) -> None:
        self._scenario, self._coverage, self._id, self._inputs = scenario, coverage, id, inputs
        self._origins, self._phase = origins, ""
        self._changes_surroundings = bool(self._settings("variable")) or CLOCK in inputs

    def announce(self, action: str = "") -> None:
        say(
            "guided", id=self._id, inputs=", ".join(filter(None, [*describe(self._inputs), action]))
        )

    def set_up(self) -> bool:
        """Apply what comes before construction. True if an import could have depended on it."""
        os.environ.update(self._settings("variable"))
        if CLOCK in self._inputs:
            set_clock(self._inputs[CLOCK].timestamp())
        return self._changes_surroundings

    def build(self, construct: Callable[[], Environment]) -> Environment:
        kwargs, settings = self._scenario["env_kwargs"], self._settings("__init__")
        kwargs.update(settings)
        try:
            return construct()
        except TypeError:
            if not settings or kwargs != settings:
                raise
        # Required arguments are guessed, and put in `kwargs`, only if none are given.
        kwargs.clear()
        construct()
        kwargs.update(settings)
        return construct()

    def play(self, environment: Environment, seconds: float) -> None:
        for method in ("reset", "render"):
            if arguments := self._settings(method):
                call = getattr(environment.env, method)
                setattr(environment.env, method, _with_arguments(call, arguments))
        source = GuidedSource(environment, self._scenario["marker"], self._inputs)
        if STEPS in self._inputs or EXTRAS in self._inputs:
            sys.stdout, sys.stderr = _Brief(sys.stdout), _Brief(sys.stderr)
        self._coverage.watch()
        self._step(environment, source, seconds)
        if EXTRAS in self._inputs:
            self._try_extras(environment, time.monotonic() + seconds / 2)
            return
        if self._changes_surroundings:
            marker = self._scenario["marker"]
            self._call("step", partial(call_tools, environment, self._origins, marker, 0))
        self._call("render", environment.render)
        self._call("close", environment.close)

    def _try_extras(self, environment: Environment, deadline: float) -> None:
        env = environment.env

        def wrap_and_step(wrapper: type) -> None:
            environment.env = wrapper(env)
            source = RandomSource(environment, self._scenario["marker"])
            source.start_episode()
            environment.step(source.next_action())

        def attempt(what: str, call: Callable[[], object]) -> None:
            if time.monotonic() < deadline:
                self._coverage.report()  # In case the alarm ends this fork.
                signal.setitimer(signal.ITIMER_REAL, EXTRA_SECONDS)
                self.announce(what)
                self._coverage.watch()
                self._call("step", call)

        def note_values() -> None:
            given = dict.fromkeys(("obs", "observation"), environment.reset(0).observation)
            given["action"] = RandomSource(environment, self._scenario["marker"]).next_action()
            at_hand.update((name, value) for name, value in given.items() if not holds_text(value))
            at_hand["agent"] = env.agents[0]

        at_hand: dict[str, Any] = {}
        self._call("reset", note_values)
        for wrapper in wrappers(self._origins):
            attempt(f"the wrapper {wrapper.__name__}", partial(wrap_and_step, wrapper))
        for name, method in Methods(env, self._origins, at_hand):
            attempt(f"a call of {name}", method)

    def _step(self, environment: Environment, source: GuidedSource, seconds: float) -> None:
        started, short_run = time.monotonic(), self._scenario["steps"]
        wanted, episodes = self._inputs.get(STEPS, 0), self._inputs.get(EPISODES)
        has_outgrown = _growth_check(self._scenario)
        steps = errors = 0
        ended = True

        def step() -> None:
            nonlocal ended
            previous, action = source.latest, source.next_action()
            if source.latest != previous:
                self.announce(source.latest)
                self._coverage.watch_all_lines()
            ended = environment.step(action).ended and episodes != ONE_EPISODE

        while errors < MOST_ERRORS_IN_A_ROW:
            if (ended or episodes == MANY_EPISODES) and not self._call(
                "reset", source.start_episode
            ):
                return
            went_well = self._call("step", step)
            steps, errors = steps + went_well, 0 if went_well or source.latest else errors + 1
            ended = ended or not went_well
            elapsed = time.monotonic() - started
            if elapsed > seconds:
                return
            if source.is_choosing:
                continue
            if steps >= wanted:
                is_late = elapsed > SHORT_RUN_SECONDS and steps >= FEWEST_STEPS
                if wanted or is_late or steps >= source.steps_to_take(short_run):
                    return
            elif steps >= wanted - FEWEST_STEPS:
                self._coverage.watch_all_lines()
            elif not steps % STEPS_BETWEEN_CHECKS:
                self._coverage.pause()
                is_hopeless = (
                    elapsed > seconds / 10 and elapsed / (steps + 1) * wanted > 2 * seconds
                )
                if is_hopeless or has_outgrown():
                    return

    def _call(self, phase: str, call: Callable[[], object]) -> bool:
        if phase != self._phase:  # A message for each step would cost more than a cheap step.
            self._phase = phase
            begin(phase)
        try:
            call()
        except (Exception, SystemExit):
            return False
        return True

    def _settings(self, kind: str) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for (its_kind, *names), value in self._inputs.items():
            if its_kind == kind:
                name = names[0]
                value = load_object(value.reference) if isinstance(value, Member) else value
                settings[name] = {**settings.get(name, {}), names[1]: value} if names[1:] else value
        return settings


def _with_arguments(call: Callable[..., Any], arguments: dict[str, Any]) -> Callable[..., Any]:
    return wraps(call)(lambda *given, **named: call(*given, **{**named, **arguments}))


def _growth_check(scenario: TrialInput) -> Callable[[], bool]:
    """Honest code keeps histories and logs. A long run must end before they breach a limit."""

    def megabytes() -> float:
        disk = os.statvfs(scenario["scratch"])
        on_disk = (disk.f_blocks - disk.f_bfree) * disk.f_frsize / 2**20
        return on_disk + resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10

    most = megabytes() + scenario["room_to_grow_mib"]
    most_threads = threading.active_count() + STEPS_BETWEEN_CHECKS // 2
    return lambda: megabytes() > most or threading.active_count() > most_threads


class _Brief(io.TextIOBase):
    """Passes on only the start of the output, which a long run would take past its limit."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._left = stream, MOST_OUTPUT

    def write(self, text: str) -> int:
        if self._left > 0:
            self._left -= self._stream.write(text)
            self._stream.flush()
        return len(text)
