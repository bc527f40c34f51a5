"""Running a task on the submission, with the interpreter and packages that the operator chose."""

from dataclasses import dataclass
from pathlib import Path

from envaudit.dependencies.installer import Installer
from envaudit.dependencies.requirements import Wanted
from envaudit.model.dependencies import Lock
from envaudit.model.errors import UsageError
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialRequest
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import find_runsc
from envaudit.sandbox.interpreter import Interpreter, chosen_interpreter, own_interpreter
from envaudit.trial.plan import Plan


@dataclass(frozen=True)
class Installation:
    """An interpreter with the packages that a task needs."""

    interpreter: Interpreter
    packages: dict[str, Path]
    """The host's folders of packages, by their path in the sandbox."""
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
            interpreter, sources, lock = own_interpreter(), [installed.folder], installed.lock
        packages = {f"{layout.PACKAGES}{n or ''}": source for n, source in enumerate(sources)}
        return Installation(interpreter, packages, lock)

    def task(
        self, module: str, input: object, python: Installation, mounts: dict[str, Path]
    ) -> Task:
        return Task(
            module, input, python.interpreter, mounts | python.packages, self.request.rootfs
        )


class ProgressMonitor(Monitor):
    """Also tells the operator what the guest is doing."""

    def __init__(self, plan: Plan, progress: Progress, *, serves_model: bool = False) -> None:
        super().__init__(plan.limits, plan.source_map, serves_model=serves_model)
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
