"""What the operator asks of a trial, and what the trial reports."""

import json
from collections.abc import Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import field

from envaudit.model.dependencies import Lock
from envaudit.model.errors import UsageError
from envaudit.model.finding import Observations
from envaudit.model.hosts import Connection
from envaudit.model.limits import OperatorAdapter, TrialLimits
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability, EnvironmentStatus, Phase


class TrialRequest(Record, frozen=True, kw_only=True):
    environments: tuple[str, ...] = ()
    """`--env`: registered ids or `module:callable`. Empty means all that can be found."""
    env_kwargs: dict[str, Any] | None = None
    requirements: tuple[str, ...] = ()
    """`--with`."""
    python: Path | None = None
    """`--python`: use this interpreter's packages and install none."""
    rootfs: Path | None = None
    """`--rootfs`: a root file system to use in place of the host's system folders."""
    allowed_hosts: tuple[str, ...] = ()
    """`--allow-host`. They add to the policy's."""
    data: dict[str, Path] = field(default_factory=dict)
    """`--data`: local copies of data sets and models, by their names on the hub."""
    images: dict[str, Path] = field(default_factory=dict)
    """`--image`: local copies of container images, by their names."""
    adapter: OperatorAdapter | None = None
    """`--adapter`. It takes the place of the policy's."""

    def adapter_under(self, limits: TrialLimits) -> OperatorAdapter | None:
        chosen = self.adapter or limits.adapter
        return chosen if isinstance(chosen, OperatorAdapter) else None


def request_options(request: TrialRequest | None) -> tuple[str, ...]:
    """The command-line words that ask for this."""
    request = request or TrialRequest()
    kwargs = json.dumps(request.env_kwargs) if request.env_kwargs else None
    pairs = [
        *(("--env", name) for name in request.environments),
        ("--env-kwargs", kwargs),
        *(("--with", requirement) for requirement in request.requirements),
        ("--adapter", request.adapter and request.adapter.path),
        ("--python", request.python),
        ("--rootfs", request.rootfs),
        *(("--allow-host", host) for host in request.allowed_hosts),
        *(("--data", f"{name}={path}") for name, path in request.data.items()),
        *(("--image", f"{name}={path}") for name, path in request.images.items()),
    ]
    return tuple(word for option, value in pairs if value for word in (option, str(value)))


def local_copies(
    data: Mapping[str, str | PathLike[str]], option: str = "--data"
) -> dict[str, Path]:
    """The value of `TrialRequest.data` or `.images`, from what the operator gave."""
    example = "openai/gsm8k=./gsm8k" if option == "--data" else "python:3.12=./python.tar"
    paths = {name: Path(path).expanduser() for name, path in data.items()}
    for name, path in paths.items():
        if not name or not data[name]:
            raise UsageError(f"{option} takes NAME=PATH.", f"For example: {option} {example}")
        if not (path.is_file() or path.is_dir()):
            raise UsageError(f"{option} {name}: there is no file or folder {path}.")
    return {name: path.resolve() for name, path in paths.items()}


def requirement_from_index(text: str, label: str = "") -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    remedy = "Name a package of the index, such as 'pygame>=2.5', and not a path, URL or option."
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise UsageError(f"{label}{text!r} is not a requirement.", remedy) from error
    # Installers read a name with one of these endings as a file.
    if requirement.url or requirement.name.lower().endswith((".whl", ".zip", ".tar.gz", ".tgz")):
        raise UsageError(f"{label}{text!r} is not from the package index.", remedy)
    return str(requirement)


class Remedies(Record, frozen=True, kw_only=True):
    """What the trial changed by itself to get the submission running."""

    requirements: tuple[str, ...] = ()
    """Known libraries that it added, or held to older versions."""
    as_of: date | None = None
    """The day of the submission's release, if it preferred the versions of that time."""
    python: str | None = None
    """The minor version, such as `3.12`, if that is not envaudit's own."""
    writable: bool = False
    """The submission had a copy of its files that it could change."""


class EnvironmentResult(Record, frozen=True, kw_only=True):
    id: str
    status: EnvironmentStatus
    steps: int = 0
    framework: str | None = None
    entry_point: str | None = None
    reason: str | None = None
    """Why it failed or was not tried."""


class ToolUse(Record, frozen=True, kw_only=True):
    """A tool that an environment offers the agent, on the guest's word."""

    environment: str
    name: str
    calls: int
    succeeded: int


class Dependency(Record, frozen=True, kw_only=True):
    name: str
    version: str
    built_from_source: bool = False


class ResourceUse(Record, frozen=True, kw_only=True):
    name: str
    """Such as `memory` or `slowest step`."""
    unit: str
    """`bytes`, `seconds` or `count`."""
    used: float
    limit: float | None = None
    enforced_by: str | None = None
    breached: bool = False


class TimelineEntry(Record, frozen=True, kw_only=True):
    """A stretch of the trial, or with a `capability`, a moment at which something was seen."""

    start_seconds: float
    seconds: float
    phase: Phase
    environment: str | None = None
    capability: Capability | None = None
    detail: str = ""


class Coverage(Record, frozen=True, kw_only=True):
    """How much of the submission's code ran, on the guest's word."""

    modules_run: int
    modules: int
    functions_run: int
    functions: int


class PickleLoad(Record, frozen=True, kw_only=True):
    path: str
    loaded: bool
    detail: str
    """The type that came out, or the error."""


class ImageUse(Record, frozen=True, kw_only=True):
    """A container image that the trial ran, or built on."""

    name: str
    digest: str
    source: str
    """`registry`, or `copy` for one from `--image`."""


class TaskReward(Record, frozen=True, kw_only=True):
    """What a container task's tests gave, on the task's own word. None where they gave nothing."""

    task: str
    step: str | None = None
    solved: dict[str, float] | None = None
    unsolved: dict[str, float] | None = None


def describe_rewards(rewards: Mapping[str, float] | None) -> str:
    if rewards and "reward" in rewards:
        return f"{rewards['reward']:g}"
    first = [*(rewards or {}).items()][:5]
    return ", ".join(f"{name} {value:g}" for name, value in first) or "no reward"


class TrialSummary(Record, frozen=True, kw_only=True):
    gvisor_version: str
    gvisor_outdated: bool
    """Older than the release that `envaudit setup` pins."""
    python_version: str
    seconds: float
    narrowed_to: tuple[str, ...] = ()
    """The `--env` choices. Other environments were not tried."""
    options: tuple[str, ...] = ()
    """The command-line words that repeat this trial's request."""
    events: int = 0
    dependencies: tuple[Dependency, ...] = ()
    resources: tuple[ResourceUse, ...] = ()
    timeline: tuple[TimelineEntry, ...] = ()
    coverage: Coverage | None = None
    pickles: tuple[PickleLoad, ...] = ()
    notes: tuple[str, ...] = ()
    """Worth knowing but no gap: a failed render, a pin that was relaxed."""
    allowed_hosts: tuple[str, ...] = ()
    """Each `host:port` that was open."""
    connections: tuple[Connection, ...] = ()
    """The proxy's record of their use."""
    tools: tuple[ToolUse, ...] = ()
    adapter: str | None = None
    """The file name of the operator's adapter."""
    adapter_sha256: str | None = None
    remedies: Remedies | None = None
    images: tuple[ImageUse, ...] = ()
    rewards: tuple[TaskReward, ...] = ()


EVERY_PATH = "*"


class TrialOutcome(Record, frozen=True, kw_only=True):
    summary: TrialSummary
    lock: Lock
    """What was installed."""
    observations: Observations
    environments: tuple[EnvironmentResult, ...]
    loaded_paths: frozenset[str]
    """The submission's modules that the trial loaded, which are therefore loadable."""
    loaded_in_packages: frozenset[str] = frozenset()
    """The paths inside site-packages that it opened. `EVERY_PATH` if they were too many to keep."""
    reached: frozenset[tuple[Capability, str, int]] = frozenset()
    """The lines that used a capability which makes no system call, such as `eval`."""
