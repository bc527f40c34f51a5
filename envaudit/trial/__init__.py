"""The trial: run a submission briefly in gVisor, and report what it did."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from envaudit.dependencies.cache import DAY
from envaudit.dependencies.installer import Installer
from envaudit.dependencies.target import targeting
from envaudit.guest.scenario import Scenario
from envaudit.model.dependencies import Lock
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.progress import Progress
from envaudit.model.trial import EnvironmentResult, Remedies, TrialOutcome
from envaudit.model.vocabulary import EnvironmentStatus
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.network import Network
from envaudit.trial.plan import Plan
from envaudit.trial.remedies import (
    FAILURES,
    Search,
    first_remedies,
    recall,
    remedies_to_try,
    remember,
    with_working_advice,
)
from envaudit.trial.results.agents import external_of
from envaudit.trial.results.corroboration import corroborate
from envaudit.trial.results.environments import environment_results
from envaudit.trial.results.gaps import evidence_gaps, gaps_of
from envaudit.trial.results.summary import summarise
from envaudit.trial.runner import ProgressMonitor, Runner

__all__ = ["Plan", "corroborate", "run_trial"]

log = logging.getLogger(__name__)

MOST_RESTARTS = 2
MOST_REMEDIES = 6


@dataclass(frozen=True)
class Round:
    """The trial with one set of remedies. The last monitor saw the environments."""

    plan: Plan
    monitors: list[Monitor]
    lock: Lock
    packages: Path | None
    """The folder that the lock was installed in."""

    @cached_property
    def results(self) -> list[EnvironmentResult]:
        return environment_results(self.plan, self.monitors[-1])

    @cached_property
    def gaps(self) -> list[Gap]:
        return gaps_of(self.plan, self.monitors, self.results)

    @cached_property
    def findings(self) -> list[Finding]:
        return [f for monitor in self.monitors for f in findings_of(monitor, self.plan.snapshot)]

    @property
    def failures(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.kind in FAILURES]

    @property
    def score(self) -> tuple[int, int, bool, bool]:
        stepped = {r.entry_point for r in self.results if r.status is EnvironmentStatus.EXERCISED}
        return len(stepped), -len(self.lock.missing), not self.failures, bool(self.results)


def run_trial(plan: Plan, installer: Installer, progress: Progress) -> TrialOutcome:
    runner, network = Runner(installer, plan.request), Network(plan.allowed)
    earlier = recall(plan, installer, DAY if installer.reuses_locks else 0)
    start = earlier if earlier and not earlier.saw_more else Search(best=first_remedies(plan))
    rounds, best, tried = _search(plan, runner, progress, network, start)
    # What an earlier attempt did still counts: the last may be the one that behaves.
    others = [each for each in rounds if each is not best]
    monitors = [monitor for each in (*others, best) for monitor in each.monitors]
    findings = {f.fingerprint: f for each in (*others, best) for f in each.findings}
    gaps = list(dict.fromkeys([*best.gaps, *(g for m in monitors for g in evidence_gaps(m))]))
    if others:
        saw_more = findings.keys() != {f.fingerprint for f in best.findings} or gaps != best.gaps
        remember(plan, installer, Search(best=best.plan.remedies, tried=tried, saw_more=saw_more))
    lock = best.lock
    if best.plan.remedies != Remedies() and not plan.request.python:
        lock = _with_passed_over(lock, installer.lock(plan.wanted()[0]))
    gaps = [with_working_advice(gap, installer, tried) for gap in gaps]
    return TrialOutcome(
        summary=summarise(best.plan, best.monitors[-1], runner.runsc, lock),
        lock=lock,
        observations=Observations(
            findings=(*installer.findings, *findings.values()),
            gaps=(*([] if plan.request.python else plan.wanted()[1]), *gaps),
            external=external_of(best.monitors[-1]),
        ),
        environments=tuple(best.results),
        loaded_paths=frozenset().union(*(each.files.opened for each in monitors)),
        loaded_in_packages=frozenset().union(*(each.files.opened_in_packages for each in monitors)),
        reached=frozenset().union(*(each.reached for each in monitors)),
    )


def _search(
    plan: Plan, runner: Runner, progress: Progress, network: Network, start: Search
) -> tuple[list[Round], Round, tuple[Remedies, ...]]:
    """Add one remedy after another while that gets further. Gives each round and the best."""
    installer, tried = runner.installer, list(start.tried or [start.best])

    def play(remedies: Remedies) -> Round:
        with targeting(remedies.python):
            return _play(replace(plan, remedies=remedies), runner, progress, network)

    def untried(last: Round) -> Iterator[Remedies]:
        for remedies in remedies_to_try(
            last.plan, installer, last.failures, last.findings, last.packages
        ):
            if remedies not in tried:
                tried.append(remedies)
                with targeting(remedies.python):
                    only_dated = msgspec.structs.replace(remedies, as_of=None) == last.plan.remedies
                    wanted = replace(plan, remedies=remedies).wanted()[0]
                    is_same = only_dated and installer.lock(wanted) == last.lock
                if not is_same:
                    yield remedies

    rounds = [best := (current := play(start.best))]
    while len(rounds) <= MOST_REMEDIES and (remedies := next(untried(current), None)):
        log.debug("Trying again with %s", remedies)
        rounds.append(latest := play(remedies))
        if latest.score > best.score:
            best = current = latest
        elif latest.score == best.score and latest.failures != current.failures:
            # It fails in a new way. That is progress, unless older versions may be the cause.
            current = latest
            best = latest if remedies.as_of == best.plan.remedies.as_of else best
    return rounds, best, tuple(tried)


def _play(plan: Plan, runner: Runner, progress: Progress, network: Network) -> Round:
    def attempt(task: Task) -> Monitor:
        monitor = ProgressMonitor(plan, progress, serves_model=plan.serves_model, network=network)
        return run_task(runner.runsc, task, monitor)

    monitors, task, scenario, _, lock = runner.run_until_installed(plan, "exercise", attempt)
    _go_on_after_hangs(runner.runsc, task, scenario, monitors[-1])
    packages = None if plan.request.python else task.mounts[layout.PACKAGES]
    return Round(plan, monitors, lock, packages)


def _with_passed_over(lock: Lock, plain: Lock) -> Lock:
    """Users get what a plain install gives, so a remedy must not hide that from the scan."""
    files = {each.sha256 for each in (*lock.distributions, *lock.others)}
    passed_over = tuple(
        msgspec.structs.replace(each, needed_for=each.needed_for or "a plain install")
        for each in (*plain.distributions, *plain.others)
        if not each.known and each.sha256 not in files
    )
    return msgspec.structs.replace(lock, others=lock.others + passed_over)


def _go_on_after_hangs(runsc: Runsc, task: Task, scenario: Scenario, monitor: Monitor) -> None:
    """A hang ends its sandbox. One game in a hundred should not keep the rest from being seen."""
    guest = monitor.guest
    while (
        len(monitor.breaches) <= MOST_RESTARTS
        and monitor.breach
        and monitor.breach.limit == "call_seconds"
    ):
        hung = guest.found.get(monitor.breach.environment or "")
        tried = guest.entry_points_tried | {hung.entry_point if hung else ""}
        if hung is None or tried >= {found.entry_point for found in guest.found.values()}:
            break
        rest = scenario | {"tried": sorted(tried), "seconds_used": monitor.usage.seconds}
        run_task(runsc, replace(task, input=rest), monitor)
