"""What a record says. These types are a stored format, so they share nothing with the report's."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from envaudit.model.record import Record
from envaudit.model.trial import ImageUse, Remedies

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Moment = Annotated[datetime, Meta(tz=True)]


class Status(StrEnum):
    APPROVED = "approved"
    REVIEW = "review"
    REJECTED = "rejected"
    REVOKED = "revoked"


class Submission(Record, frozen=True, kw_only=True):
    name: str
    version: str | None
    sha256: Sha256
    folder: bool
    """A folder's digest is that of a listing, so a file that holds the listing has it too."""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


class Terms(Record, frozen=True, kw_only=True):
    """What a vetting was held to. Under the same terms, it is not repeated."""

    envaudit_version: str
    rules_sha256: str
    policy_sha256: str
    trial_request_sha256: str | None
    """None when there was no trial."""
    dependency_request_sha256: str | None = None
    """None without `--as-of`, `--locked` and `--advisories`."""


class ResolvedDependency(Record, frozen=True, kw_only=True):
    """The records of 0.1 have only the name and the version."""

    name: str
    version: str
    sha256: Sha256 | None = None
    filename: str | None = None
    url: str | None = None
    examined: str | None = None


class Tried(Record, frozen=True, kw_only=True):
    """How much a trial ran. A scope of `full` says only that there was one."""

    environments: int
    """How many were found."""
    stepped: int
    """How many of those ran to the end."""
    steps: int
    pickles_loaded: int

    def __str__(self) -> str:
        text = f"stepped {self.stepped:,} of {self.environments:,} environments"
        text = f"{text} ({self.steps:,} steps)" if self.stepped else "stepped no environment"
        if self.pickles_loaded:
            text += f" and loaded {self.pickles_loaded:,} of its pickles"
        return text


class Allowance(Record, frozen=True, kw_only=True, omit_defaults=True):
    """An action that a run may take. Without `target` and `summary`, all that its rule reports."""

    rule: str
    """The trial rule that reports the action."""
    target: str | None = None
    """A program, an address or a path."""
    summary: str | None = None
    """For an action that has no target, such as `Forked a process`."""
    install_only: bool = False


class Profile(Record, frozen=True, kw_only=True):
    """What a run may do. `profile.py` makes one from a report."""

    version: int = 1
    allowed: tuple[Allowance, ...] = ()


class Vetting(Record, frozen=True, kw_only=True):
    verdict: str
    scope: str
    created: Moment
    terms: Terms
    policy_name: str
    approval_days: int
    gvisor_version: str | None
    trial_options: tuple[str, ...]
    dependencies: tuple[ResolvedDependency, ...]
    report_sha256: Sha256
    tried: Tried | None = None
    """None for a static scan, and in the records of 0.1."""
    other_dependencies: tuple[ResolvedDependency, ...] = ()
    advisories_sha256: str | None = None
    profile: Profile | None = None
    """It holds only in an approval. Where there is none, as in 0.1, a run reads the report."""
    remedies: Remedies | None = None
    """What the trial changed to get it running. A run takes its Python and writable copy."""
    behaviour_sha256: Sha256 | None = None
    """The same for two submissions that differ only in their documents and version number."""
    images: tuple[ImageUse, ...] = ()


class Decision(Record, frozen=True, kw_only=True):
    """The predicate of a statement."""

    status: Status
    submission: Submission
    sequence: int
    """The record's place among those of this digest, from 1."""
    previous: str | None
    """The SHA-256 of the payload of the record before it."""
    created: Moment
    expires: Moment | None = None
    vetting: Vetting | None = None
    """Every record but a revocation has one."""
    reviewer: str | None = None
    reason: str | None = None
    carried_from: Submission | None = None
    """What the reviewer admitted, if that was not these bytes but an earlier version."""
    one_kind: bool = False
    """A revocation without this, as in 0.1, bars both the folder and the file of its digest."""

    @property
    def kinds(self) -> tuple[bool, ...]:
        """The values of `folder` that it is about."""
        bars_both = self.status is Status.REVOKED and not self.one_kind
        return (False, True) if bars_both else (self.submission.folder,)

    @property
    def reference(self) -> str:
        """Names this very record on a command line."""
        return f"{self.submission.sha256}@{self.sequence}"

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= now()


def now() -> datetime:
    return datetime.now(UTC)
