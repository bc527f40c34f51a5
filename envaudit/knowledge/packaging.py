"""`rules/packaging.toml`: what the package scan knows about Python packaging."""

from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record


class Packaging(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    standard_modules: frozenset[str]
    idle_modules: frozenset[str]
    commands: tuple[str, ...]
    compiling_backends: frozenset[str]
    environment_groups: tuple[str, ...]
    environment_libraries: frozenset[str]
    automatic_groups: dict[str, str]
    libraries: dict[str, tuple[str, ...]]


@cache
def packaging() -> Packaging:
    return load("packaging.toml", Packaging)
