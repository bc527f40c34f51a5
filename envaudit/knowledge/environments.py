"""`rules/environments.toml`: how each framework's environments look in source."""

from functools import cache
from typing import Literal

from msgspec import field

from envaudit.knowledge.apis import Argument
from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.model.vocabulary import Framework, Phase


class Register(Record, frozen=True, forbid_unknown_fields=True):
    id: Argument
    entry_point: Argument


class Markers(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Framework
    packages: tuple[str, ...]
    bases: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    """Classes that take part in an environment's life without being one."""
    registers: dict[str, Register] = field(default_factory=dict)
    factories: tuple[str, ...] = ()
    factory_needs: Literal["class", "n_envs"] | None = None
    """What tells a factory from any function of that name: a class nearby, or a parameter."""
    apps: tuple[str, ...] = ()
    """Functions that serve the environment which is their first argument."""
    manifest: str | None = None


class Actions(Record, frozen=True, forbid_unknown_fields=True):
    methods: frozenset[str]
    reward_parameters: frozenset[str]
    own_parameters: frozenset[str]


class EnvironmentKnowledge(Record, frozen=True, forbid_unknown_fields=True):
    actions: Actions
    phases: dict[Phase, tuple[str, ...]]
    framework: tuple[Markers, ...]


@cache
def environment_knowledge() -> EnvironmentKnowledge:
    return load("environments.toml", EnvironmentKnowledge)
