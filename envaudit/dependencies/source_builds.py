"""Building a dependency's source distribution, inside the sandbox."""

import email.parser
import zipfile
from collections.abc import Callable
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envaudit.dependencies.build_system import build_settings, build_tool_choices
from envaudit.dependencies.requirements import distribution_of, index_requirement
from envaudit.dependencies.resolver import BuildError
from envaudit.index import client as index
from envaudit.intake import open_snapshot
from envaudit.model.errors import TargetError
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB, InputLimits, TrialLimits
from envaudit.model.progress import Progress, silent
from envaudit.model.snapshot import Snapshot
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.system.files import write_atomically
from envaudit.system.temporary import temporary_folder

# Builds run compilers and write files. Anything else stops the build from being used.
_PART_OF_BUILDING = {"trial-process", "trial-write", "trial-memory-file"}


class SourceBuilder:
    """The sandbox holds only the release and its build tools, so its wheel can be shared."""

    def __init__(
        self,
        runsc: Runsc,
        limits: TrialLimits,
        wheels: Path,
        install_tools: Callable[[tuple[str, ...]], Path],
        findings: list[Finding],
        progress: Progress,
    ) -> None:
        self._runsc = runsc
        self._limits = limits
        self._wheels = wheels
        self._install_tools = install_tools
        self._progress = progress
        self._findings = findings

    def wheel_of(self, source: index.IndexFile) -> Path:
        built = (wheel for wheel in self._wheels.glob("*.whl") if _is_of(wheel.name, source))
        if wheel := next(built, None):
            return wheel
        self._progress(f"Building {source.filename} in the sandbox")
        with temporary_folder("build") as folder:
            try:
                archive = index.download(source, folder, self._limits.disk_mib * MIB)
                opened = open_snapshot(
                    str(archive), InputLimits(), everything=True, progress=silent
                )
                with opened as snapshot:
                    return self._build(source, snapshot, folder / "wheel")
            except (TargetError, index.TooLarge) as error:
                raise BuildError(error.message) from error

    def _build(self, source: index.IndexFile, snapshot: Snapshot, output: Path) -> Path:
        choices = build_tool_choices(snapshot.project)[0]
        causes = []
        for tools in choices:
            monitor = self._run(snapshot, tools, output)
            self._check_behaviour(source, monitor)
            name = monitor.guest.produced
            if name and monitor.breach is None:
                _check_wheel(output, name, source, self._limits)
                write_atomically(self._wheels / name, output.read_bytes())
                return self._wheels / name
            problem = next((failed.problem for _, failed in monitor.guest.failures), None)
            causes.append(f"{problem.error}: {problem.text[:200]}" if problem else "it was cut off")
            # A `setup.py` may import, undeclared, what its author happened to have.
            if problem and problem.missing_module and len(choices) < 4:
                undeclared = distribution_of(problem.missing_module)
                if index_requirement(undeclared) and undeclared not in (*tools, source.project):
                    choices.append((*tools, undeclared))
        raise BuildError(causes[0])

    def _run(self, snapshot: Snapshot, tools: tuple[str, ...], output: Path) -> Monitor:
        task = Task(
            module="build_dependency",
            input=build_settings(snapshot, layout.SOURCE),
            mounts={layout.SOURCE: snapshot.root, layout.BUILD_TOOLS: self._install_tools(tools)},
        )
        with output.open("wb") as result:
            return run_task(self._runsc, task, Monitor(self._limits), result)

    def _check_behaviour(self, source: index.IndexFile, monitor: Monitor) -> None:
        found = findings_of(monitor, None, during=f"the build of the dependency {source.project}")
        if unusual := [finding for finding in found if finding.rule not in _PART_OF_BUILDING]:
            self._findings += unusual
            raise BuildError(unusual[0].message)
        if monitor.lost or monitor.detections.overflowed:
            raise BuildError("not all that its build did was seen")


def _is_of(filename: str, source: index.IndexFile) -> bool:
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return False
    return "/" not in filename and (name, version) == (source.project, Version(source.version))


def _check_wheel(wheel: Path, name: str, source: index.IndexFile, limits: TrialLimits) -> None:
    """A build may not pose as another package, fill the host's disk, or send uv to a URL."""
    if not _is_of(name, source):
        raise BuildError(f"it produced {name}")
    try:
        with zipfile.ZipFile(wheel) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.disk_mib * MIB:
                raise BuildError("its wheel is larger than the disk limit")
            names = [n for n in archive.namelist() if n.endswith(".dist-info/METADATA")]
            headers = [email.parser.BytesHeaderParser().parsebytes(archive.read(n)) for n in names]
    except Exception as error:  # zipfile passes on the errors of each decompressor.
        raise BuildError(f"its wheel cannot be used: {error}") from error
    for requirement in (text for h in headers for text in h.get_all("Requires-Dist", ())):
        needed, _, marker = str(requirement).partition(";")
        if "extra" not in marker and index_requirement(needed) is None:
            raise BuildError(f"it requires `{needed[:200]}`, which is not on the index")
