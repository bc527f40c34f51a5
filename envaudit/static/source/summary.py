"""All that the source analysis concludes about one submission, in a form that can be cached."""

from envaudit.model.external import External
from envaudit.model.finding import Finding, Gap, Location
from envaudit.model.inventory import DeclaredEnvironment
from envaudit.model.record import Record
from envaudit.model.vocabulary import Phase
from envaudit.static.second_opinion import Opinion


class Draft(Record, frozen=True):
    """A finding whose phase is not yet part of its fingerprint, since its file may yet load."""

    finding: Finding
    phase_if_loaded: Phase


class Resolution(Record, frozen=True, kw_only=True):
    """What a module, or a name in one, stands for."""

    module_path: str | None
    definition: Location | None
    outside: tuple[str, ...]


class Summary(Record, frozen=True, kw_only=True):
    drafts: tuple[Draft, ...]
    gaps: tuple[Gap, ...]
    opinions: tuple[Opinion, ...]
    environments: tuple[DeclaredEnvironment, ...]
    checkout_names: tuple[str, ...]
    external_imports: tuple[str, ...]
    phases: dict[str, Phase]
    """For each file that loadable code imports or names."""
    uses: dict[str, tuple[str, ...]]
    """The files that each module imports or names. `*` stands for every module."""
    modules: tuple[str, ...]
    main_guards: dict[str, tuple[tuple[int, int], ...]]
    """The lines that run only when a file is started as a script, which nothing does."""
    external: tuple[External, ...]
    """The data sets, models and endpoints that loadable code names."""
    loaders: dict[str, tuple[Location, ...]]
