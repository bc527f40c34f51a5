"""The tables in `rules/trial/`."""

import platform
import re
from enum import StrEnum
from functools import cache

from msgspec.structs import replace

from envaudit.knowledge.environments import Constraint, frameworks
from envaudit.knowledge.files import load
from envaudit.model.errors import SandboxError
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability


class Role(StrEnum):
    OPEN = "open"
    EXECUTE = "execute"
    SPAWN = "spawn"
    SEND = "send"
    LISTEN = "listen"
    CHANGE = "change"
    FILL = "fill"
    MEMORY_FILE = "memory-file"
    FORBIDDEN = "forbidden"


class Syscall(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    role: Role
    x86_64: int
    aarch64: int | None = None
    purpose: str = ""
    capability: Capability = Capability.TAMPERING

    @property
    def result_matters(self) -> bool:
        return self.role in (Role.SPAWN, Role.CHANGE, Role.FILL)


class _Syscalls(Record, frozen=True):
    syscalls: tuple[Syscall, ...]


@cache
def syscalls() -> dict[int, Syscall]:
    """The calls that are traced raw, by their number on this machine."""
    machine = platform.machine()
    if machine not in ("x86_64", "aarch64"):
        raise SandboxError(f"gVisor does not run on {machine}.", "Use `envaudit scan` here.")
    table = load("trial/syscalls.toml", _Syscalls).syscalls
    return {getattr(c, machine): c for c in table if getattr(c, machine) is not None}


class DecoyFile(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: str
    content: str
    readers: tuple[str, ...] = ()


class Activity(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    decoy_files: tuple[DecoyFile, ...]
    decoy_variables: dict[str, str]
    credential_paths: tuple[str, ...]
    startup_paths: tuple[str, ...]
    scratch_paths: tuple[str, ...]
    download_and_run: tuple[str, ...]


@cache
def activity() -> Activity:
    return load("trial/activity.toml", Activity)


class Background(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    programs: tuple[tuple[str, ...], ...]
    launchers: tuple[str, ...]
    sockets: tuple[str, ...]
    writes: tuple[str, ...]


@cache
def background() -> Background:
    return load("trial/background.toml", Background)


class Symptom(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    error: str
    requirements: tuple[str, ...] = ()
    advice: str | None = None
    when_imported: str | None = None


class Runtime(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    variables: dict[str, str]
    online_variables: dict[str, str]
    software_opengl: dict[str, dict[str, str]]
    fixed_variables: tuple[str, ...]
    implied: tuple[str, ...]
    too_large_to_add: tuple[str, ...]
    jit_compilers: tuple[str, ...]
    implied_in_builds: tuple[str, ...]
    distributions: dict[str, str]
    build_tools: tuple[tuple[str, ...], ...]
    symptoms: tuple[Symptom, ...]
    model_clients: tuple[str, ...]
    peripheral_paths: tuple[str, ...]
    constraints: tuple[Constraint, ...] = ()


@cache
def runtime() -> Runtime:
    """The table, with what each framework adds to it."""
    table = load("trial/runtime.toml", Runtime)
    for framework in frameworks().values():
        table = replace(
            table,
            implied=table.implied + framework.implied,
            distributions=table.distributions | framework.distributions,
            constraints=table.constraints + framework.constraints,
        )
    return table


@cache
def any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.DOTALL)
