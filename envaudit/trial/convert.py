"""Loading a pickle in the sandbox to get its data out. The host only checks and copies bytes."""

import math
import re
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from typing import IO, Annotated, Literal

import msgspec

from envaudit.dependencies.installer import Installer, dependency_cache
from envaudit.dependencies.requirements import wanted_for
from envaudit.guest.scenario import PickleToConvert
from envaudit.knowledge.pickles import listed_packages
from envaudit.model.errors import EnvauditError
from envaudit.model.finding import Observations
from envaudit.model.inventory import Inventory, PickleFile
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.record import Record
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import TrialRequest
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import run_task
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import advise, describe
from envaudit.trial.results.gaps import evidence_gaps
from envaudit.trial.runner import ProgressMonitor, Runner

Format = Literal["json", "npz"]

_LONGEST_REMARKS = 256 * 1024
_MEMBER_NAME = re.compile(r"(?:(?!\.+/)[^/\\:\x00-\x1f]+/)*[^/\\:\x00-\x1f]+\.npy")
# Exactly what numpy writes for an array of numbers, times or strings.
_NPY_HEADER = re.compile(
    rb"\{'descr': '[<>|]([biufcmMSU])(\d{1,10})(?:\[\w{1,20}\])?', "
    rb"'fortran_order': (?:True|False), 'shape': \(((?:\d{1,19},? ?){0,64}+)\), \} *\n"
)


class Remark(Record, frozen=True, forbid_unknown_fields=True):
    """Something that did not come through as it was. This is the guest's word."""

    what: str
    where: str
    count: Annotated[int, msgspec.Meta(gt=0, lt=2**63 - 1)]
    lost: bool


@dataclass(frozen=True)
class Conversion:
    remarks: tuple[Remark, ...]
    seen: Observations
    """What the pickle did in the sandbox."""


def convert(
    snapshot: Snapshot,
    file: PickleFile,
    output: IO[bytes],
    format_name: Format,
    request: TrialRequest,
    limits: TrialLimits,
    progress: Progress,
) -> Conversion:
    plan = Plan(snapshot, Inventory(pickles=(file,)), request, limits)
    imports = plan.imports | ({"numpy"} if format_name == "npz" else set())
    wanted, _ = wanted_for(snapshot.project, imports, request.requirements)
    libraries = listed_packages() - sys.stdlib_module_names
    with dependency_cache() as cache, tempfile.TemporaryFile() as result:
        runner = Runner(Installer(folder=cache, limits=limits, progress=progress), request)
        python = runner.install(wanted)
        settings: PickleToConvert = {
            "packages": list(python.packages),
            "path": f"{plan.root}/{file.path}",
            "loader": file.loader,
            "format": format_name,
            "modules": sorted(imports & libraries),
            # A stand-in for one of the libraries would give its internals instead of its data.
            "optional_modules": [m for m in file.modules if m.partition(".")[0] not in libraries],
        }
        task = runner.task("convert", settings, python, {plan.root: snapshot.root})
        monitor = run_task(runner.runsc, task, ProgressMonitor(plan, progress), result)
        _require_result(monitor, snapshot, file)
        result.seek(0)
        remarks = copy_result(result, output, format_name)
    findings, gaps = findings_of(monitor, snapshot), evidence_gaps(monitor)
    return Conversion(remarks, Observations(findings=tuple(findings), gaps=tuple(gaps)))


def _require_result(monitor: Monitor, snapshot: Snapshot, file: PickleFile) -> None:
    guest = monitor.guest
    if guest.failures:
        problem = guest.failures[0][1].problem
        reason = monitor.identity.neutral(describe(problem))
        remedy = advise(problem, snapshot.project).remedy
        remedy = remedy or "If it needs other versions of its libraries, name them with --with."
        raise EnvauditError(f"{file.path} did not load in the sandbox. {reason}", remedy)
    if monitor.breach or not guest.produced:
        gap = next(evidence_gaps(monitor), None)
        reason = f" {gap.reason}" if gap else ""
        raise EnvauditError(f"{file.path} was not converted.{reason}", gap.remedy if gap else None)


def copy_result(result: IO[bytes], output: IO[bytes], format_name: Format) -> tuple[Remark, ...]:
    """The pickle may have taken the guest over, so nothing but plain data gets past this."""
    try:
        remarks = msgspec.json.decode(result.readline(_LONGEST_REMARKS), type=tuple[Remark, ...])
        (_copy_npz if format_name == "npz" else _copy_json)(result, output)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # zipfile raises many kinds.
        raise EnvauditError(
            f"What the sandbox gave is not plain {format_name} ({error}), so nothing was written.",
            "Run `envaudit vet` on the pickle to see what it does.",
        ) from error
    return remarks


def _copy_json(result: IO[bytes], output: IO[bytes]) -> None:
    content = result.read()
    if not re.fullmatch(rb"[ -~]*+\n?", content):
        raise ValueError("it is not printable ASCII")
    msgspec.json.decode(content, type=msgspec.Raw)  # Checks the syntax, and builds nothing.
    output.write(content)


def _copy_npz(result: IO[bytes], output: IO[bytes]) -> None:
    """Member by member into a new archive, so that nothing comes along between the members."""
    with zipfile.ZipFile(result) as given, zipfile.ZipFile(output, "w") as archive:
        members = given.infolist()
        if sum(member.file_size for member in members) > given.start_dir:
            raise ValueError("its members are compressed, or overlap")
        if len({member.filename for member in members}) < len(members):
            raise ValueError("two members have one name")
        for member in members:
            if member.compress_type != zipfile.ZIP_STORED or not _MEMBER_NAME.fullmatch(
                member.filename
            ):
                raise ValueError("a member is not a stored .npy file")
            with given.open(member) as source:
                header = _array_header(source, member.file_size)
                copy = zipfile.ZipInfo(member.filename)
                with archive.open(copy, "w", force_zip64=True) as target:
                    target.write(header)
                    shutil.copyfileobj(source, target)


def _array_header(source: IO[bytes], size: int) -> bytes:
    start = source.read(10)
    header = source.read(int.from_bytes(start[8:], "little"))
    match = _NPY_HEADER.fullmatch(header) if start.startswith(b"\x93NUMPY\x01\x00") else None
    if match is None:
        raise ValueError("a member is not an array of numbers, times or strings")
    item_size = int(match[2]) * (4 if match[1] == b"U" else 1)
    count = math.prod(map(int, re.findall(rb"\d+", match[3])))
    if len(start + header) + count * item_size != size:
        raise ValueError("an array has the wrong length")
    return start + header
