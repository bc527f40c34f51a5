"""`rules/containers.toml`: the settings that reach the host, and those of mirrors."""

from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability


class Setting(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    keys: tuple[str, ...]
    value: str
    effect: str
    capability: Capability = Capability.TAMPERING


class Instruction(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pattern: str
    effect: str
    capability: Capability = Capability.TAMPERING


class Mirror(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    variables: dict[str, str]
    file: str = ""


class Containers(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    harness_folders: tuple[str, ...]
    certificate_variables: tuple[str, ...]
    mirror: dict[str, Mirror]
    setting: tuple[Setting, ...]
    instruction: tuple[Instruction, ...]


@cache
def containers() -> Containers:
    return load("containers.toml", Containers)
