"""What the static scan found for the trial to run."""

from enum import StrEnum

from envaudit.model.finding import Observations
from envaudit.model.record import Record


class Declaration(StrEnum):
    REGISTRATION = "registration"  # A call such as `gymnasium.register(...)`.
    CLASS = "class"  # A subclass of a framework's environment class, direct or not.
    FACTORY = "factory"  # `env()`, `make_env()`, `load_environment()`, `create_app(...)`.
    MANIFEST = "manifest"  # `task.toml` and the like.


class DeclaredEnvironment(Record, frozen=True, kw_only=True):
    framework: str
    """Its name in `rules/frameworks.toml`."""
    declaration: Declaration
    path: str
    line: int | None = None
    module: str | None = None
    """The importable name of the module at `path`."""
    id: str | None = None
    """The registered id, where it is a constant."""
    entry_point: str | None = None
    """`module:name` of the class or factory, where it is known."""


class PickleLoader(StrEnum):
    PICKLE = "pickle"
    JOBLIB = "joblib"
    NUMPY = "numpy"
    TORCH = "torch"
    STABLE_BASELINES3 = "stable-baselines3"


class PickleFile(Record, frozen=True, kw_only=True):
    """A file that holds at least one pickle."""

    path: str
    loader: PickleLoader
    modules: tuple[str, ...] = ()
    """The modules that loading it imports."""


class PickleScan(Record, frozen=True, kw_only=True):
    observations: Observations
    files: tuple[PickleFile, ...]
    """Those that a loader reads as they are. A torch file inside a tar, say, has none."""
    loaded_paths: frozenset[str]
    """The submission's modules that its pickles import."""


class Inventory(Record, frozen=True, kw_only=True):
    environments: tuple[DeclaredEnvironment, ...] = ()
    pickles: tuple[PickleFile, ...] = ()
    imports: tuple[str, ...] = ()
    """The top-level modules from outside the submission that its loadable code imports."""
    checkout_names: tuple[str, ...] = ()
    """The dotted names by which it imports itself, from its place in a framework's repository."""
    contained: frozenset[str] = frozenset()
    """The Python files that run only inside a task's container."""
