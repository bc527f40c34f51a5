"""What a policy can say. These types are also the shape of a policy file."""

import hashlib
import re
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from envaudit.formats.image_reference import parse_image_reference
from envaudit.knowledge.dependencies import known_libraries
from envaudit.model.limits import InputLimits, OperatorAdapter, TrialLimits
from envaudit.model.names import normal_name
from envaudit.model.record import Record
from envaudit.model.vocabulary import Action, Capability

Text = Annotated[str, Meta(min_length=1)]

# These count in a digest only when they are set, so that an older policy keeps its digest.
_ADDED_SINCE_FIRST_RELEASE = (
    "nothing_to_step",
    "trial.allowed_hosts",
    "trial.adapter",
    "trial.image_mib",
    "trial.script_seconds",
    "trial.mirrors",
    "images",
    "registry.carry_over",
)


class Actions(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Actions that replace the catalogue's. One for a rule wins over one for its capability."""

    rules: dict[str, Action] = msgspec.field(default_factory=dict)
    capabilities: dict[Capability, Action] = msgspec.field(default_factory=dict)


class Grant(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Leave to use one capability on the named programs, hosts, files or variables."""

    capability: Literal["process", "network", "filesystem", "native", "secrets"]
    targets: Annotated[tuple[Text, ...], Meta(min_length=1)]
    projects: tuple[Text, ...] = ()
    """If any, the grant holds only for submissions that declare one of these names."""
    reason: str = ""


class ProjectSettings(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What holds only for the targets that come from certain places."""

    sources: Annotated[tuple[Text, ...], Meta(min_length=1)]
    """Paths from the policy's `root`, or patterns as under `[sources]`."""
    env_kwargs: dict[str, Any] = msgspec.field(default_factory=dict)
    data: dict[Text, Text] = msgspec.field(default_factory=dict)
    requirements: tuple[Text, ...] = ()
    allowed_hosts: tuple[Text, ...] = ()
    grants: tuple[Grant, ...] = msgspec.field(default=(), name="grant")


class Sources(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where submissions may come from. Being allowed skips no examination."""

    allowed: tuple[Text, ...] | None = None
    """If given, every other source is refused."""
    blocked: tuple[Text, ...] = ()


class Images(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The container images that submissions may use."""

    allowed: tuple[Text, ...] | None = None
    """Registries, repositories or exact images. If given, every other image is refused."""

    def allows(self, image: str) -> bool:
        """Whether `allowed` names it. One that a variable chooses could be any."""
        used = parse_image_reference(image)
        for pattern in self.allowed or () if re.fullmatch(r"(?!.*\.\.)[\w./:@-]+", image) else ():
            is_registry = re.fullmatch(r"(?:localhost|[^/:]+\.[^/:]+)(?::\d+)?", pattern)
            wanted = parse_image_reference(f"{pattern}/*/" if is_registry else pattern)
            wanted = wanted._replace(repository="*") if is_registry else wanted
            # A registry serves an image by its digest, whatever tag is written before it.
            if wanted.tag and used.digest and not wanted.digest:
                continue
            if all(
                not want or fnmatchcase(have or "", want)
                for want, have in zip(wanted, used, strict=True)
            ):
                return True
        return False


class RegistryPolicy(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of the registry gate."""

    sign_static: bool = False
    """Whether a result without a trial may be signed as approved."""
    minimum_gvisor: Text | None = None
    """The oldest gVisor release whose trial counts, such as `20250113` or `20250113.0`."""
    approval_days: Annotated[int, Meta(gt=0, le=36_500)] = 365
    known_dependencies: tuple[Text, ...] | None = None
    """The libraries that are trusted, and so not scanned. By default, those envaudit lists."""
    extra_known_dependencies: tuple[Text, ...] = ()
    """Additions to `known_dependencies`."""
    carry_over: bool = True
    """Whether a reviewer's approval also holds for a version in which only documents changed."""

    @property
    def known(self) -> frozenset[str]:
        listed = known_libraries() if self.known_dependencies is None else self.known_dependencies
        return frozenset(map(normal_name, (*listed, *self.extra_known_dependencies)))


class Policy(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the operator accepts. Get one from `load_policy` or `default_policy`."""

    version: Literal[1] = 1
    name: Text = "default"
    extends: Text = "default"
    """The shipped profile that supplies whatever the file leaves out."""
    unused_code: Literal["note", "review"] = "note"
    """What a `review` finding becomes in a module that nothing loadable imports."""
    nothing_to_step: Literal["review", "note"] = "review"
    """What it means when a trial imports a package and finds no environment in it."""
    pickles: Literal["examine", "reject"] = "examine"
    actions: Actions = msgspec.field(default_factory=Actions)
    grants: tuple[Grant, ...] = msgspec.field(default=(), name="grant")
    projects: tuple[ProjectSettings, ...] = msgspec.field(default=(), name="project")
    root: Text | None = None
    """Where the paths of `[[project]]` start. Loading makes it absolute."""
    sources: Sources = Sources()
    images: Images = Images()
    input: InputLimits = InputLimits()
    trial: TrialLimits = TrialLimits()
    registry: RegistryPolicy = RegistryPolicy()

    @property
    def digest(self) -> str:
        """Covers the settings in effect, so not comments, layout, or how they were arrived at."""
        # Converting spells each number one way: a default of 30 and a file's 30.0 are the same.
        settings = msgspec.to_builtins(msgspec.convert(msgspec.to_builtins(self), Policy))
        del settings["name"], settings["extends"], settings["root"]
        if not self.projects:
            del settings["project"]
        if isinstance(self.trial.adapter, OperatorAdapter):  # Its path differs between machines.
            settings["trial"]["adapter"] = self.trial.adapter.sha256
        for name in _ADDED_SINCE_FIRST_RELEASE:
            if attrgetter(name)(self) == attrgetter(name)(Policy()):
                table, _, key = name.rpartition(".")
                del (settings[table] if table else settings)[key]
        return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()
