"""What every use of the sandbox starts with: gVisor, an interpreter, and a way to get packages."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from envaudit.dependencies.interpreter import chosen_interpreter, own_interpreter
from envaudit.dependencies.provisioner import Provisioner
from envaudit.dependencies.requirements import Wanted
from envaudit.dependencies.store import Resolution
from envaudit.model.errors import UsageError
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialRequest
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import Contents
from envaudit.sandbox.gvisor.runsc import Runsc, find_runsc
from envaudit.system.cache import cache_folder
from envaudit.system.temporary import temporary_folder


@dataclass(frozen=True)
class Equipment:
    contents: Contents
    packages: list[str]
    """The folders in the sandbox that hold dependencies."""
    resolution: Resolution


@dataclass(frozen=True)
class Workshop:
    runsc: Runsc
    provisioner: Provisioner
    request: TrialRequest

    def equip(
        self, wanted: Wanted, folders: dict[str, Path], factories: Collection[str] = ()
    ) -> Equipment:
        """A sandbox's contents: `folders`, and the wanted packages or those of `--python`."""
        if self.request.python:
            interpreter, sources = chosen_interpreter(self.request.python)
            resolution = Resolution()
        else:
            provided = self.provisioner.provide(wanted, factories)
            interpreter, sources = own_interpreter(), [provided.folder]
            resolution = provided.resolution
        packages = {f"{layout.PACKAGES}{n or ''}": source for n, source in enumerate(sources)}
        contents = Contents(
            interpreter=interpreter, folders=folders | packages, rootfs=self.request.rootfs
        )
        return Equipment(contents, list(packages), resolution)


@contextmanager
def open_workshop(
    request: TrialRequest, limits: TrialLimits, progress: Progress
) -> Iterator[Workshop]:
    if request.rootfs and not (request.rootfs / "usr").is_dir():
        raise UsageError(f"--rootfs {request.rootfs} is not a root file system: it has no usr/.")
    runsc = find_runsc()
    with ExitStack() as stack:
        cache = cache_folder("dependencies") or Path(
            stack.enter_context(temporary_folder("dependencies"))
        )
        yield Workshop(runsc, Provisioner(cache, runsc, limits, progress), request)
