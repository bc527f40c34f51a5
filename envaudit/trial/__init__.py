"""The trial: run a submission briefly in gVisor, and report what it did."""

from dataclasses import replace

from envaudit.dependencies.installer import Installer
from envaudit.guest.scenario import Scenario
from envaudit.model.finding import Observations
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialOutcome
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.network import Network
from envaudit.trial.plan import Plan
from envaudit.trial.results.agents import external_of
from envaudit.trial.results.corroboration import corroborate
from envaudit.trial.results.environments import environment_results
from envaudit.trial.results.gaps import gaps_of
from envaudit.trial.results.summary import summarise
from envaudit.trial.runner import ProgressMonitor, Runner

__all__ = ["Plan", "corroborate", "run_trial"]

MOST_RESTARTS = 2


def run_trial(plan: Plan, installer: Installer, progress: Progress) -> TrialOutcome:
    snapshot, runner = plan.snapshot, Runner(installer, plan.request)
    network = Network(plan.allowed)

    def attempt(task: Task) -> Monitor:
        monitor = ProgressMonitor(plan, progress, serves_model=plan.serves_model, network=network)
        return run_task(runner.runsc, task, monitor)

    monitors, task, scenario, _, lock = runner.run_until_installed(plan, "exercise", attempt)
    monitor = monitors[-1]
    _go_on_after_hangs(runner.runsc, task, scenario, monitor)
    gaps = [] if plan.request.python else plan.wanted()[1]
    results = environment_results(plan, monitor)
    # What an earlier run did still counts: the second may be the one that behaves.
    findings = {
        f.fingerprint: f for earlier in monitors[:-1] for f in findings_of(earlier, snapshot)
    }
    last = findings_of(monitor, snapshot)
    for finding in last:
        findings.pop(finding.fingerprint, None)
    return TrialOutcome(
        summary=summarise(plan, monitor, runner.runsc, lock),
        lock=lock,
        observations=Observations(
            findings=(*installer.findings, *findings.values(), *last),
            gaps=(*gaps, *gaps_of(plan, monitors, results)),
            external=external_of(monitor),
        ),
        environments=tuple(results),
        loaded_paths=frozenset().union(*(each.files.opened for each in monitors)),
        loaded_in_packages=frozenset().union(*(each.files.opened_in_packages for each in monitors)),
        reached=frozenset(monitor.reached),
    )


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
