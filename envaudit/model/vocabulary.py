"""The fixed words of a report. Scripts depend on these values."""

from enum import StrEnum
from functools import cache


class Ranked(StrEnum):
    @property
    def rank(self) -> int:
        """The member's position. Compare this, because the members compare as strings."""
        return _positions(type(self))[self]


@cache
def _positions(members: type[Ranked]) -> dict[Ranked, int]:
    return {member: position for position, member in enumerate(members)}


class Capability(Ranked):
    PROCESS = "process"
    NETWORK = "network"
    DYNAMIC_CODE = "dynamic-code"
    DESERIALIZE = "deserialize"
    NATIVE = "native"
    FILESYSTEM = "filesystem"
    SECRETS = "secrets"
    RESOURCES = "resources"
    OBFUSCATION = "obfuscation"
    TAMPERING = "tampering"


class Severity(Ranked):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"


class Action(Ranked):
    NOTE = "note"
    REVIEW = "review"
    REJECT = "reject"


class Verdict(Ranked):
    APPROVE = "approve"
    REVIEW = "review"
    REJECT = "reject"


class Scope(StrEnum):
    STATIC = "static"
    FULL = "full"


class Origin(StrEnum):
    SOURCE = "source"
    PICKLE = "pickle"
    PACKAGE = "package"
    TRIAL = "trial"


class Phase(Ranked):
    """When code runs, in the order of an environment's life."""

    INSTALL = "install"
    IMPORT = "import"
    LOAD = "load"  # A pickle is being loaded.
    CONSTRUCT = "construct"
    RESET = "reset"
    STEP = "step"
    RENDER = "render"
    CLOSE = "close"
    UNCALLED = "uncalled"  # In a loadable module, with no known caller.
    UNUSED = "unused"  # In a module that nothing loadable imports.


class Confirmation(StrEnum):
    """How the static scan and the trial compare on one finding."""

    CONFIRMED = "confirmed"
    NOT_REACHED = "not-reached"
    TRIAL_ONLY = "trial-only"


class EnvironmentStatus(StrEnum):
    EXERCISED = "exercised"
    FAILED = "failed"
    NOT_EXERCISED = "not-exercised"
