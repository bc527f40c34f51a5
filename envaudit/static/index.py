"""What the pickle and package scans may ask of the source analysis."""

from collections.abc import Set
from typing import Protocol

from envaudit.model.finding import Location
from envaudit.model.vocabulary import Phase


class SourceIndex(Protocol):
    def module_path(self, module: str) -> str | None:
        """The file that importing `module` would run, if the submission has one."""

    def definition(self, module: str, qualified_name: str) -> Location | None:
        """The submission's own `class` or `def` that this name leads to, through re-exports."""

    def resolve(self, module: str, qualified_name: str) -> frozenset[str]:
        """The outside callables, such as `os.system`, that a name in the submission stands for."""

    def loaders_of(self, path: str) -> tuple[Location, ...]:
        """The lines that deserialize this file, where the path can be worked out."""

    def phase_of(self, path: str, also_loaded: Set[str]) -> Phase:
        """When a file of any kind is first used: imported, or named by loadable code."""
