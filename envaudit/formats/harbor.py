"""A Harbor task: its `task.toml`, and which image or folder each of its containers comes from.

The names and defaults are those of Harbor 0.25, which also ignores keys that it does not know.
"""

import math
import posixpath
from collections.abc import Container
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import field

from envaudit.formats.compose import Service
from envaudit.formats.toml import parse_toml
from envaudit.model.record import Record

NetworkMode = Literal["public", "no-network", "allowlist"]
Rewards = dict[str, float]
MOST_REWARDS = 50


class Healthcheck(Record, frozen=True, kw_only=True):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    retries: int = 3


class McpServer(Record, frozen=True, kw_only=True):
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()


class EnvironmentTable(Record, frozen=True, kw_only=True):
    docker_image: str | None = None
    os: str = "linux"
    workdir: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    """A value that is wholly `${NAME}` or `${NAME:-default}` is taken from the host."""
    build_timeout_sec: float = 600
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    network_mode: NetworkMode = "public"
    allowed_hosts: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    mcp_servers: tuple[McpServer, ...] = ()


class AgentTable(Record, frozen=True, kw_only=True):
    timeout_sec: float | None = None
    user: str | int | None = None
    network_mode: NetworkMode | None = None
    """None for the environment's."""
    allowed_hosts: tuple[str, ...] = ()


class CollectCommand(Record, frozen=True, kw_only=True):
    command: str
    service: str = "main"
    timeout_sec: float = 60
    user: str | int | None = None


class VerifierTable(AgentTable, frozen=True, kw_only=True):
    timeout_sec: float = 600
    env: dict[str, str] = field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: tuple[CollectCommand, ...] = ()


class SolutionTable(Record, frozen=True, kw_only=True):
    env: dict[str, str] = field(default_factory=dict)


class Artifact(Record, frozen=True, kw_only=True):
    source: str


class TaskStep(Record, frozen=True, kw_only=True):
    name: str
    """Its files are in `steps/<name>/`."""
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = field(default_factory=VerifierTable)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[str | Artifact, ...] = ()


class ImageSource(Record, frozen=True, kw_only=True):
    """Where a container comes from. Paths are relative to the submission's root."""

    folder: str
    image: str | None
    """If there is one, Harbor runs it and does not build the Dockerfile."""
    dockerfile: str | None
    compose: str | None
    """Laid over the service `main`."""

    def prebuilt(self, main: Service) -> str | None:
        """The image that runs, if none is built. Compose builds unless it is told to pull."""
        pulls = main.image if main.pull_policy not in (None, "build") else None
        return (main.image or self.image) if self.image else pulls


class HarborTask(Record, frozen=True, kw_only=True):
    folder: str
    environment: EnvironmentTable = field(default_factory=EnvironmentTable)
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = field(default_factory=VerifierTable)
    solution: SolutionTable = field(default_factory=SolutionTable)
    steps: tuple[TaskStep, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] | None = None
    artifacts: tuple[str | Artifact, ...] = ()
    """The paths that a separate verifier is given."""

    @property
    def verifiers(self) -> list[VerifierTable]:
        return [self.verifier, *(step.verifier for step in self.steps)]

    @property
    def environments(self) -> list[EnvironmentTable]:
        return [self.environment, *(v.environment for v in self.verifiers if v.environment)]

    def sources(self, files: Container[str]) -> list[ImageSource]:
        """The agent's first."""
        verifiers = [self.verifier_source(step, files) for step in self.steps or [None]]
        return list(dict.fromkeys(filter(None, [self.agent_source(files), *verifiers])))

    def agent_source(self, files: Container[str]) -> ImageSource:
        return self._source("environment", self.environment, files)

    def verifier_source(self, step: TaskStep | None, files: Container[str]) -> ImageSource | None:
        """None if the tests run in the agent's container."""
        tables = [(step.verifier, f"steps/{step.name}/tests")] if step else []
        tables.append((self.verifier, "tests"))
        modes = (v.environment_mode or (v.environment and "separate") for v, _ in tables)
        if next(filter(None, modes), "shared") == "shared":
            return None
        own = (self._source(folder, v.environment, files) for v, folder in tables)
        defined = (source for source in own if source.image or source.dockerfile or source.compose)
        return next(defined, self.agent_source(files))

    def _source(
        self, name: str, table: EnvironmentTable | None, files: Container[str]
    ) -> ImageSource:
        folder = posixpath.join(self.folder, name)
        dockerfile, compose = f"{folder}/Dockerfile", f"{folder}/docker-compose.yaml"
        return ImageSource(
            folder=folder,
            image=(table and table.docker_image) or None,
            dockerfile=dockerfile if dockerfile in files else None,
            compose=compose if compose in files else None,
        )


def parse_task(text: str, folder: str) -> HarborTask:
    """`text` is the `task.toml` in `folder`. Raises ValueError for what it cannot read."""
    data: dict[str, Any] = parse_toml(text) | {"folder": folder}
    try:
        verifiers = [table.get("verifier", {}) for table in (data, *data.get("steps", ()))]
        for table in (data, *verifiers):
            _rename_older_keys(table.get("environment", {}))
        task = msgspec.convert(data, HarborTask, strict=False)
    except (AttributeError, TypeError, OverflowError) as error:
        raise ValueError("a table holds a value of the wrong kind") from error
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    if any(step.name in ("", ".", "..") or "/" in step.name for step in task.steps):
        raise ValueError("a step's name is not the name of a folder")
    return task


def ignore_patterns(folder: str, text: str) -> list[str]:
    """A `.harborignore` in `folder`, from git's syntax to that of a `.dockerignore`."""
    patterns = []
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            pattern = line.removeprefix("!")
            anywhere = "" if "/" in pattern.rstrip("/") else "**/"
            patterns.append("!" * (pattern != line) + f"{folder}/{anywhere}{pattern.strip('/')}")
    return patterns


def parse_rewards(as_json: bytes, as_text: bytes) -> Rewards | None:
    """From `reward.json`, or else `reward.txt`. None for what Harbor would call an error."""
    with suppress(ValueError, msgspec.DecodeError):
        rewards = {"reward": float(as_text)} if not as_json else {}
        for name, value in msgspec.json.decode(
            as_json or b"{}", type=dict[str, float | bool]
        ).items():
            if len(rewards) < MOST_REWARDS or name == "reward":
                rewards[name[:100]] = float(value)
        if rewards and all(map(math.isfinite, rewards.values())):
            return rewards
    return None


def _rename_older_keys(table: dict[str, Any]) -> None:
    if table.get("allow_internet") is not None and "allowed_hosts" not in table:
        is_open = msgspec.convert(table["allow_internet"], bool, strict=False)
        table.setdefault("network_mode", "public" if is_open else "no-network")
    for key in ("memory", "storage"):
        if isinstance(size := table.get(key), str):
            size = size.strip().upper()
            if not (unit := {"G": 1024, "M": 1, "K": 1 / 1024}.get(size[-1:])):
                raise ValueError(f"`{key}` needs a unit, as in `512M` or `2G`")
            table.setdefault(f"{key}_mb", int(float(size[:-1]) * unit))
