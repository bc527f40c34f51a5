"""`rules/frameworks.toml`: how each framework looks in source, and what running it takes."""

from functools import cache
from typing import Literal

from msgspec import field

from envaudit.knowledge.apis import Argument
from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.model.vocabulary import Phase

PLAIN = "plain"
"""In place of a framework, for a class that has `reset` and `step` and belongs to none."""


class Register(Record, frozen=True, forbid_unknown_fields=True):
    id: Argument
    entry_point: Argument


class Markers(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the static scan knows a framework by."""

    name: str
    packages: tuple[str, ...]
    bases: tuple[str, ...] = ()
    base_suffixes: tuple[str, ...] = ("Env",)
    wrappers: tuple[str, ...] = ()
    """Classes that take part in an environment's life without being one."""
    registers: dict[str, Register] = field(default_factory=dict)
    registers_in_trainer: bool = False
    checkout_folders: tuple[str, ...] = ()
    """The folders of its repository that hold environments, and start their imports."""
    factories: tuple[str, ...] = ()
    factory_needs: Literal["class", "n_envs"] | None = None
    """What tells a factory from any function of that name: a class nearby, or a parameter."""
    apps: tuple[str, ...] = ()
    """Functions that serve the environment which is their first argument."""
    manifest: str | None = None
    objects: dict[str, str] = field(default_factory=dict)
    """The class of each object that the framework hands over, by the name that it goes by."""


class Constraint(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A version that old packages need and do not ask for. It is dropped if it cannot be met."""

    requirement: str
    why: str
    when_installed: str | None = None
    when_factory: str | None = None


class Framework(Markers, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The markers, and what the trial needs. `docs/frameworks.md` explains each field."""

    adapter: str | None = None
    precedence: int = 100
    implied: tuple[str, ...] = ()
    distributions: dict[str, str] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    import_first: tuple[str, ...] = ()
    plugin_groups: tuple[str, ...] = ()
    calls_a_model: bool = False
    python: str | None = None


class ActionParameters(Record, frozen=True, forbid_unknown_fields=True):
    methods: frozenset[str]
    reward_parameters: frozenset[str]
    own_parameters: frozenset[str]
    own_tool_parameters: frozenset[str]
    own_attributes: frozenset[str]
    tool_marks: frozenset[str]
    route_marks: frozenset[str]
    replies: frozenset[str]
    model_methods: frozenset[str]


class PlainSigns(Record, frozen=True, forbid_unknown_fields=True):
    names: str
    parameters: str
    members: str
    other_names: str
    other_parameters: str
    wrapped: str


class EnvironmentKnowledge(Record, frozen=True, forbid_unknown_fields=True):
    actions: ActionParameters
    plain: PlainSigns
    phases: dict[Phase, tuple[str, ...]]
    framework: tuple[Framework, ...]


@cache
def environment_knowledge() -> EnvironmentKnowledge:
    return load("frameworks.toml", EnvironmentKnowledge)


@cache
def checkout_folders() -> frozenset[str]:
    return frozenset(name for each in frameworks().values() for name in each.checkout_folders)


def frameworks() -> dict[str, Framework]:
    return {framework.name: framework for framework in environment_knowledge().framework}
