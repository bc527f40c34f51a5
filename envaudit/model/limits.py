"""The limits that a policy can change. Their defaults are stated here and nowhere else."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from envaudit.model.errors import UsageError
from envaudit.model.record import Record

MIB = 1024 * 1024

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]
# With no login, since the submission is told the address.
MirrorUrl = Annotated[str, Meta(pattern=r"^https?://[\w.:\[\]-]+(/[\w./~%+-]*)?$")]


class InputLimits(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    total_mib: Count = 4096
    file_mib: Count = 2048
    files: Count = 100_000
    expansion_ratio: Count = 200
    nesting: Count = 8
    """Containers inside containers."""


class OperatorAdapter(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The operator's own adapter, read once so that what is reported is what ran."""

    path: str
    source: str

    @classmethod
    def of(cls, path: str, content: bytes) -> "OperatorAdapter":
        try:
            source = content.decode()
            compile(source.removeprefix("\ufeff"), path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"The adapter {path} is not Python in UTF-8: {error}.") from error
        return cls(path=path, source=source)

    def check_outside(self, submitted: Path) -> None:
        """A relative path is in the base commit of `envaudit ci`, which a change cannot edit."""
        path = Path(self.path)
        places = (path.resolve(), path.parent.resolve() / path.name) if path.is_absolute() else ()
        if any(place.is_relative_to(submitted.resolve()) for place in places):
            raise UsageError(
                f"The adapter {path} is inside {submitted}, and a submission cannot bring its own.",
                "Read it, and keep a copy elsewhere. For `ci`, name it in the policy.",
            )

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()


class TrialLimits(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    memory_mib: Count = 2048
    disk_mib: Count = 512
    processes: Count = 128
    """Processes and threads together."""
    output_mib: Count = 16
    events: Count = 2_000_000
    """Trace events."""
    call_seconds: Seconds = 30
    """For each construct, reset, step, render or close."""
    import_seconds: Seconds = 180
    install_seconds: Seconds = 600
    total_seconds: Seconds = 900
    """For one trial, from start to end."""
    cpu_seconds: Seconds = 1800
    """For one trial, over all its processes."""
    steps: Count = 200
    step_budget_seconds: Seconds = 5
    """An environment is stepped no further after this long."""
    further_ids_seconds: Seconds = 20
    """Further ids of stepped entry points are tried until the trial has run this long."""
    image_mib: Count = 8192
    """A container image, unpacked, and the files of its build."""
    script_seconds: Seconds = 300
    """For each solution, test script or other command of a container task."""
    mirrors: dict[Literal["apt", "pip", "npm", "go"], MirrorUrl] = field(default_factory=dict)
    """The package mirrors that a container may use."""
    allowed_hosts: tuple[str, ...] = ()
    """Each `HOST[:PORT]` that the sandbox may reach, through the recording proxy."""
    adapter: str | OperatorAdapter | None = None
    """The path of the operator's adapter, from the policy's folder. Loading reads the file."""
