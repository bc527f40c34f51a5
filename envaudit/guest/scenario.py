"""What the host tells each task. These cross as JSON, and mypy checks both sides against them.

Paths are the sandbox's. An `id` is the name under which the guest reports on something.
The source's constants are not sent: in the guest, `conditions.Source().constants(path)` reads them.
"""

from __future__ import annotations

from typing import Any, TypedDict


class Build(TypedDict):
    """How to build a wheel from a source tree."""

    source: str
    folder: str  # For a writable copy of `source`.
    installed: str  # Where the wheel is unpacked.
    tools: str  # Where the build requirements are.
    version: str
    backend: str
    backend_path: tuple[str, ...]
    digests: list[str]  # Of the source's files, to tell them from code that the build made.


class SourceFile(TypedDict):
    id: str
    module: str
    path: str


class DeclaredCallable(SourceFile):
    """A class or factory that the static scan found."""

    framework: str
    entry_point: str
    is_served: bool  # It is passed to one of the framework's `apps`.


class Pickle(TypedDict):
    id: str
    path: str
    loader: str
    packages: list[str]  # Those that loading it imports.


class Example(TypedDict):
    """Arguments that the submission's own files give a constructor."""

    name: str  # A registered id, or the name of a class or factory.
    arguments: dict[str, str]  # Expressions, by keyword, by position in digits, or under `**`.
    variables: dict[str, str]  # The expressions that their names stand for.
    path: str


class Scenario(TypedDict):
    """What a trial is to install, import and try, and for how long."""

    root: str
    copy_from: str | None  # If `root` is writable, and starts empty.
    linked: list[str]  # Names in `root` that the working folder links to.
    import_roots: list[str]
    packages: list[str]  # The folders that hold dependencies.
    own_folders: list[str]  # Code in these is the submission's.
    dependency_folders: list[str]
    own_packages: list[str]
    checkout_names: tuple[str, ...]  # Further names under which `root` is a package.
    build: Build | None
    built_wheel: str | None  # If the build has run already. The file is absent if it failed.

    adapters: dict[str, str]  # Each framework's adapter module, in order of precedence.
    operator_adapter: str | None  # Its source. Only a trial uses it.
    import_first: list[str]  # Frameworks' modules, imported ahead of the submission.
    modules: list[SourceFile]  # Imported before the registries are read.
    plugins: list[str]  # Entry points that register environments.
    declared_ids: list[str]
    factories: list[DeclaredCallable]
    classes: list[DeclaredCallable]
    pickles: list[Pickle]

    chosen: tuple[str, ...]  # The operator's `--env`. If any, nothing else is tried.
    env_kwargs: dict[str, Any]
    data: dict[str, str]  # The path of each of the operator's `--data`, by its name on the hub.
    key_variables: list[str]  # API keys that the source names, and that a judge may need.
    examples: list[Example]
    steps: int
    step_budget_seconds: float  # For all the steps of one environment.
    further_ids_seconds: float  # After this, only one id of each entry point is tried.
    last_start_seconds: float  # After this, nothing more is started.
    # For guided runs:
    flagged: list[tuple[str, int]]  # The calls that the scan flagged, by the end of their path.
    fixed_variables: list[str]
    most_steps: int
    guided_seconds: float  # For all runs.
    guided_run_seconds: float  # For one, after which it is killed.
    room_to_grow_mib: float
    # When a trial goes on in a fresh sandbox after a hang:
    tried: list[str]  # Entry points.
    seconds_used: float


class TrialInput(Scenario):
    """The scenario, with what every sandbox tells its task about itself."""

    scratch: str
    working_folder: str
    decoys: dict[str, str]  # The content of each fake credential file, by path.
    decoy_variables: list[str]
    decoy_values: list[str]
    marker: str  # A harmless answer. If it turns up as code, the environment evaluates answers.
    model_port: int | None
    descriptors: list[int]  # Those of the spec.


class TrainingInput(TrialInput):
    watches: bool  # See `Mailbox`.


class CommandInput(TrialInput):
    command: list[str]
    scripts: dict[str, str]  # The `module:function` of each console script that is declared.
    scripts_folder: str


class PickleToConvert(TypedDict):
    packages: list[str]
    path: str
    loader: str
    format: str
    modules: list[str]  # Libraries that the pickle needs.
    optional_modules: list[str]  # Where one is missing, its classes are replaced by plain ones.
