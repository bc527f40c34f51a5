"""The trial: run a submission briefly in gVisor, and report what it did."""

from dataclasses import replace

import msgspec

from envaudit.dependencies.build_system import build_tool_choices
from envaudit.dependencies.installer import Installer
from envaudit.dependencies.requirements import (
    Wanted,
    applies,
    index_requirement,
    name_of,
    spelled,
    undeclared_build_tool,
)
from envaudit.guest.scenario import Scenario
from envaudit.model.dependencies import Lock
from envaudit.model.finding import Observations
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialOutcome
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.trial.plan import Plan
from envaudit.trial.results.corroboration import corroborate
from envaudit.trial.results.environments import environment_results
from envaudit.trial.results.gaps import gaps_of
from envaudit.trial.results.summary import summarise
from envaudit.trial.runner import ProgressMonitor, Runner

__all__ = ["Plan", "corroborate", "run_trial"]

MOST_RESTARTS = 2
MOST_UNDECLARED_TOOLS = 3


def run_trial(plan: Plan, installer: Installer, progress: Progress) -> TrialOutcome:
    snapshot, runner = plan.snapshot, Runner(installer, plan.request)
    wanted, gaps = plan.wanted()
    monitors, lock = _run_until_installed(runner, plan, wanted, progress)
    monitor = monitors[-1]
    gaps = [] if plan.request.python else gaps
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
        ),
        environments=tuple(results),
        loaded_paths=frozenset().union(*(each.files.opened for each in monitors)),
        loaded_in_packages=frozenset().union(*(each.files.opened_in_packages for each in monitors)),
        reached=frozenset(monitor.reached),
    )


def _run_until_installed(
    runner: Runner, plan: Plan, wanted: Wanted, progress: Progress
) -> tuple[list[Monitor], Lock]:
    """Run once, and again if the build failed with today's tools or named more requirements."""
    monitors: list[Monitor] = []
    tool_choices = build_tool_choices(plan.snapshot.project)[0]
    requirements_known = False
    while True:
        mounts = {plan.root: plan.snapshot.root}
        if plan.builds:
            mounts[layout.BUILD_TOOLS] = runner.installer.build_tools(tool_choices[0])
        python = runner.install(wanted)
        scenario = plan.scenario(list(python.packages))
        task = runner.task("exercise", scenario, python, mounts)
        monitor = ProgressMonitor(plan, progress, serves_model=plan.serves_model)
        monitors.append(run_task(runner.runsc, task, monitor))
        build = monitor.guest.attempts.get(("build", ""))
        further = () if requirements_known else _further_requirements(monitor, wanted, plan)
        problem = build.problem if build and not monitor.breach else None
        tool = undeclared_build_tool(problem.missing_module, wanted) if problem else None
        if tool and tool not in tool_choices[0] and len(monitors) <= MOST_UNDECLARED_TOOLS:
            tool_choices = [(*choice, tool) for choice in tool_choices]
        elif problem and tool_choices[1:]:
            tool_choices = tool_choices[1:]
        elif build and not monitor.breach and further:
            wanted = msgspec.structs.replace(wanted, requirements=wanted.requirements + further)
            requirements_known = True
        else:
            _go_on_after_hangs(runner.runsc, task, scenario, monitor)
            return monitors, python.lock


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


def _further_requirements(monitor: Monitor, wanted: Wanted, plan: Plan) -> tuple[str, ...]:
    """Those that only the build could tell, because `setup.py` computes them."""
    known = {name_of(text) for text in wanted.requirements}
    own = index_requirement(plan.snapshot.project.name or "")
    known |= {name_of(own)} if own else set()
    told = filter(None, map(index_requirement, monitor.guest.requires))
    return tuple(spelled(r) for r in told if applies(r) and name_of(r) not in known)
