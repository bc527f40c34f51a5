"""What the operator asks about dependencies, the lock, and what a report says of each."""

import os
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from envaudit.model.errors import UsageError
from envaudit.model.record import Record


class DependencyRequest(Record, frozen=True, kw_only=True):
    as_of: date | None = None
    """`--as-of`: pass over the files that were uploaded after this day."""
    locked: Path | None = None
    """`--locked`: a `pylock.toml` to use in place of resolving."""
    advisories: str | None = None
    """`--advisories`: a folder, a zip or a URL of OSV records."""

    @classmethod
    def of(
        cls,
        *,
        as_of: date | str | None,
        locked: str | os.PathLike[str] | None,
        advisories: str | os.PathLike[str] | None,
    ) -> "DependencyRequest":
        """From what a user gave. Raises `UsageError`."""
        if as_of and locked:
            raise UsageError("A lock has its versions already, so --as-of does not apply to it.")
        if advisories == "":
            raise UsageError("--advisories is empty.", "Name a folder, a zip or a URL.")
        try:
            day = None if as_of is None else datetime.fromisoformat(str(as_of).strip()).date()
        except ValueError as error:
            raise UsageError(f"--as-of cannot be {as_of!r}.", "Write YYYY-MM-DD.") from error
        return cls(
            as_of=day,
            locked=None if locked is None else Path(locked),
            advisories=None if advisories is None else os.fspath(advisories),
        )


class Distribution(Record, frozen=True, kw_only=True):
    """One exact file of one release: a wheel or a source distribution."""

    name: str
    """In normal form."""
    version: str
    filename: str
    sha256: str
    url: str
    """Without credentials."""
    known: bool = False
    """It is on the operator's list of libraries that are trusted not to be malicious."""
    requires: tuple[str, ...] = ()
    """The names of the distributions in the same lock that it needs."""
    needed_for: str | None = None
    """For one of a lock's `others`: `build`, or the marker or condition that asks for it."""

    @property
    def is_source(self) -> bool:
        return not self.filename.endswith(".whl")


class DistributionFiles(NamedTuple):
    """Where a distribution's bytes are on this machine."""

    archive: Path
    built_wheel: Path | None = None
    """What a source distribution gave in the sandbox, if it was built."""


class Lock(Record, frozen=True, kw_only=True):
    """The files that meet a set of requirements."""

    distributions: tuple[Distribution, ...] = ()
    """Sorted by name."""
    direct: tuple[str, ...] = ()
    """The names that were asked for. The others are there because these need them."""
    others: tuple[Distribution, ...] = ()
    """What is installed only for a build, or only on another platform. No known library is here."""
    notes: tuple[str, ...] = ()
    """Where this differs from what an installer would choose, and why."""
    missing: tuple[str, ...] = ()
    """A sentence for each dependency that could not be had."""
    substituted: tuple[str, ...] = ()
    """The names whose version is not one that an installer could choose."""
    was_built: bool = False
    """Its source distributions were built in the sandbox, and not only read."""


class Examined(StrEnum):
    SCANNED = "scanned"
    KNOWN = "known"
    NO = "no"


class ReportedDependency(Record, frozen=True, kw_only=True):
    """Without a lock, as in a plain scan, only the name is known."""

    name: str
    version: str | None = None
    sha256: str | None = None
    examined: Examined
    filename: str | None = None
    url: str | None = None
    direct: bool = True
    needed_for: str | None = None
    """In `other_dependencies`: `build`, or the marker or condition that asks for it."""


class AdvisorySource(Record, frozen=True, kw_only=True):
    """The advisories that the locked versions were checked against."""

    location: str
    """As the operator gave it, less any credentials."""
    records: int
    """How many of its records are about Python packages and not withdrawn."""
    sha256: str
    """Changes when those records do."""


class DependencySummary(Record, frozen=True, kw_only=True):
    """What the report is to say of the dependencies."""

    dependencies: tuple[ReportedDependency, ...] = ()
    notes: tuple[str, ...] = ()
    advisories: AdvisorySource | None = None
