"""Running a task on the submission, with the interpreter and packages that the operator chose."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from envaudit.dependencies.cache import Resolution
from envaudit.dependencies.installer import Installer
from envaudit.dependencies.requirements import Wanted
from envaudit.model.errors import UsageError
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialRequest
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import Runsc, find_runsc
from envaudit.sandbox.interpreter import Interpreter, chosen_interpreter, own_interpreter
from envaudit.system.cache import cache_folder
from envaudit.system.temporary import temporary_folder
from envaudit.trial.plan import Plan


@dataclass(frozen=True)
class Installation:
    """An interpreter with the packages that a task needs."""

    interpreter: Interpreter
    packages: dict[str, Path]
    """The host's folders of packages, by their path in the sandbox."""
    resolution: Resolution


@dataclass(frozen=True)
class Runner:
    runsc: Runsc
    installer: Installer
    request: TrialRequest

    def install(self, wanted: Wanted, factories: Collection[str] = ()) -> Installation:
        """The wanted packages, or else those of `--python`."""
        if self.request.python:
            interpreter, sources = chosen_interpreter(self.request.python)
            resolution = Resolution()
        else:
            installed = self.installer.install(wanted, factories)
            interpreter, sources = own_interpreter(), [installed.folder]
            resolution = installed.resolution
        packages = {f"{layout.PACKAGES}{n or ''}": source for n, source in enumerate(sources)}
        return Installation(interpreter, packages, resolution)

    def task(
        self, module: str, input: object, python: Installation, mounts: dict[str, Path]
    ) -> Task:
        return Task(
            module, input, python.interpreter, mounts | python.packages, self.request.rootfs
        )


@contextmanager
def open_runner(request: TrialRequest, limits: TrialLimits, progress: Progress) -> Iterator[Runner]:
    if request.rootfs and not (request.rootfs / "usr").is_dir():
        raise UsageError(f"--rootfs {request.rootfs} is not a root file system: it has no usr/.")
    runsc = find_runsc()
    with ExitStack() as stack:
        cache = cache_folder("dependencies") or stack.enter_context(
            temporary_folder("dependencies")
        )
        yield Runner(runsc, Installer(cache, runsc, limits, progress), request)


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
