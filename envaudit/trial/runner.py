"""Running a task on the submission, with the interpreter and packages that the operator chose."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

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
from envaudit.dependencies.target import target_interpreter
from envaudit.guest.scenario import Scenario
from envaudit.model.dependencies import Lock
from envaudit.model.errors import UsageError
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialRequest
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import find_runsc
from envaudit.sandbox.interpreter import Interpreter, chosen_interpreter
from envaudit.sandbox.network import Network
from envaudit.trial.plan import Plan

MOST_UNDECLARED_TOOLS = 3


@dataclass(frozen=True)
class Installation:
    """An interpreter with the packages that a task needs."""

    interpreter: Interpreter
    packages: dict[str, Path]
    """The host's folders of packages, by their path in the sandbox."""
    lock: Lock


class Attempts(NamedTuple):
    """The monitor of each sandbox that it took to install a submission, and what the last ran."""

    monitors: list[Monitor]
    task: Task
    scenario: Scenario
    wanted: Wanted
    lock: Lock


class Runner:
    def __init__(self, installer: Installer, request: TrialRequest) -> None:
        if request.rootfs and not (request.rootfs / "usr").is_dir():
            raise UsageError(
                f"--rootfs {request.rootfs} is not a root file system: it has no usr/."
            )
        self.runsc = find_runsc()
        self.installer = installer
        self.request = request

    def install(self, wanted: Wanted) -> Installation:
        """The wanted packages, or else those of `--python`."""
        if self.request.python:
            interpreter, sources = chosen_interpreter(self.request.python)
            lock = Lock()
        else:
            installed = self.installer.install(self.installer.lock(wanted))
            interpreter, sources, lock = target_interpreter(), [installed.folder], installed.lock
        packages = {f"{layout.PACKAGES}{n or ''}": source for n, source in enumerate(sources)}
        return Installation(interpreter, packages, lock)

    def task(
        self,
        module: str,
        input: object,
        python: Installation,
        mounts: dict[str, Path],
        writable: tuple[str, ...] = (),
    ) -> Task:
        return Task(
            module,
            input,
            python.interpreter,
            mounts | python.packages,
            self.request.rootfs,
            writable=writable,
        )

    def run_until_installed(
        self, plan: Plan, module: str, attempt: Callable[[Task], Monitor]
    ) -> Attempts:
        """Run once, and again if the build failed with today's tools or named more requirements."""
        monitors: list[Monitor] = []
        wanted = plan.wanted()[0]
        tool_choices = build_tool_choices(plan.snapshot.project)[0]
        requirements_known = False
        while True:
            mounts = plan.mounts | dict(plan.data_mounts.values())
            if plan.builds:
                mounts[layout.BUILD_TOOLS] = self.installer.build_tools(tool_choices[0])
            python = self.install(wanted)
            scenario = plan.scenario(list(python.packages))
            task = self.task(module, scenario, python, mounts, plan.writable)
            monitors.append(monitor := attempt(task))
            build = monitor.guest.attempts.get(("build", ""))
            further = () if requirements_known else _further_requirements(monitor, wanted, plan)
            problem = build.problem if build and not monitor.breach else None
            tool = undeclared_build_tool(problem.missing_module, wanted) if problem else None
            if tool and tool not in tool_choices[0] and len(monitors) <= MOST_UNDECLARED_TOOLS:
                tool_choices = [(*choice, tool) for choice in tool_choices]
            elif problem and tool_choices[1:]:
                tool_choices = tool_choices[1:]
            elif build and not monitor.breach and further:
                wanted = replace(wanted, requirements=wanted.requirements + further)
                requirements_known = True
            else:
                return Attempts(monitors, task, scenario, wanted, python.lock)


def _further_requirements(monitor: Monitor, wanted: Wanted, plan: Plan) -> tuple[str, ...]:
    """Those that only the build could tell, because `setup.py` computes them."""
    known = {name_of(text) for text in wanted.requirements}
    own = index_requirement(plan.snapshot.project.name or "")
    known |= {name_of(own)} if own else set()
    told = filter(None, map(index_requirement, monitor.guest.requires))
    return tuple(spelled(r) for r in told if applies(r) and name_of(r) not in known)


class ProgressMonitor(Monitor):
    """Also tells the operator what the guest is doing."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        *,
        serves_model: bool = False,
        network: Network | None = None,
    ) -> None:
        super().__init__(plan.limits, plan.source_map, serves_model=serves_model, network=network)
        self._progress = progress
        self._announced = ""

    def check(self, seconds: float) -> None:
        guest = self.guest
        if guest.environment in guest.found:
            number = len(guest.attempts) - (("build", "") in guest.attempts)
            doing = f"Trying {guest.environment} ({number} of {len(guest.found)})"
        elif guest.environment:
            doing = f"Loading {guest.environment} in the sandbox"
        else:
            doing = self._announced if guest.found else f"In the sandbox: {guest.phase}"
        if doing != self._announced:
            self._announced = doing
            self._progress(doing)
        super().check(seconds)
