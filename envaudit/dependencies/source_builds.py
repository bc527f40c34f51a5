"""Building a dependency's source distribution, inside the sandbox."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envaudit.dependencies.build_system import BuildError, build_settings, build_tool_choices
from envaudit.dependencies.cache import PackageCache
from envaudit.dependencies.releases import LARGEST_FILE, Metadata, open_source, runs_here
from envaudit.dependencies.requirements import distribution_of, index_requirement
from envaudit.dependencies.target import target_interpreter
from envaudit.index.client import Index, IndexFile
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox import layout
from envaudit.sandbox.gvisor.runsc import find_runsc

# Builds run compilers and write files. Anything else stops the build from being used.
_PART_OF_BUILDING = {"trial-process", "trial-write", "trial-memory-file"}


class SourceBuilder:
    """The sandbox holds only the release and its build tools, so its wheel can be shared."""

    def __init__(
        self,
        index: Index,
        cache: PackageCache,
        limits: TrialLimits,
        install_tools: Callable[[tuple[str, ...]], Path],
        findings: list[Finding],
        progress: Progress,
    ) -> None:
        self._index = index
        self._cache = cache
        self._limits = limits
        self._install_tools = install_tools
        self._progress = progress
        self._findings = findings

    def wheel_of(self, source: IndexFile) -> Path:
        def build(folder: Path) -> None:
            self._progress(f"Building {source.filename} in the sandbox")
            with open_source(self._index.fetch(source, LARGEST_FILE)) as snapshot:
                name = self._build(source, snapshot, folder / "wheel")
            (folder / "wheel").rename(folder / name)

        folder = self._cache.folder("wheels", self._index.sha256(source, LARGEST_FILE), build)
        return next(folder.iterdir())

    def metadata_of(self, source: IndexFile) -> Metadata:
        """What its wheel requires, and what its build does."""
        declared = Metadata.declared_in(self._index.fetch(source, LARGEST_FILE))
        if not runs_here(declared.requires_python):
            return declared
        built = _metadata(self.wheel_of(source))
        return replace(
            declared, requirements=built.requirements, requires_python=built.requires_python
        )

    def _build(self, source: IndexFile, snapshot: Snapshot, output: Path) -> str:
        """Write the wheel to `output`, and give its file name."""
        choices = build_tool_choices(snapshot.project)[0]
        causes = []
        for tools in choices:
            monitor = self._run(snapshot, tools, output)
            self._check_behaviour(source, monitor)
            name = monitor.guest.produced
            if name and monitor.breach is None:
                _check_wheel(output, name, source, self._limits)
                return name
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
            interpreter=target_interpreter(),
            mounts={layout.SOURCE: snapshot.root, layout.BUILD_TOOLS: self._install_tools(tools)},
        )
        with output.open("wb") as result:
            return run_task(find_runsc(), task, Monitor(self._limits), result)

    def _check_behaviour(self, source: IndexFile, monitor: Monitor) -> None:
        found = findings_of(monitor, None, during=f"the build of the dependency {source.project}")
        if unusual := [finding for finding in found if finding.rule not in _PART_OF_BUILDING]:
            self._findings += unusual
            raise BuildError(unusual[0].message)
        if monitor.lost or monitor.detections.overflowed:
            raise BuildError("not all that its build did was seen")


def _is_of(filename: str, source: IndexFile) -> bool:
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return False
    return "/" not in filename and (name, version) == (source.project, Version(source.version))


def _check_wheel(wheel: Path, name: str, source: IndexFile, limits: TrialLimits) -> None:
    """A build may not pose as another package, or fill the host's disk."""
    if not _is_of(name, source):
        raise BuildError(f"it produced {name}")
    try:
        with zipfile.ZipFile(wheel) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.disk_mib * MIB:
            raise ValueError("it is larger than the disk limit")
        _metadata(wheel)
    except Exception as error:  # zipfile passes on the errors of each decompressor.
        raise BuildError(f"its wheel cannot be used: {error}") from error


def _metadata(wheel: Path) -> Metadata:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist())
        return Metadata.parse(archive.read(name))
