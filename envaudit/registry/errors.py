"""What can go wrong with a store, or with a request to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from envaudit.model.errors import EnvauditError


class Cause(StrEnum):
    """Why bytes do not count as approved. Scripts depend on these values."""

    UNKNOWN = "unknown"
    OTHER_BYTES = "other-bytes"
    UNTRUSTED_KEY = "untrusted-key"
    TAMPERED = "tampered"
    IN_REVIEW = "in-review"
    REJECTED = "rejected"
    EXPIRED = "expired"
    REVOKED = "revoked"


class Refusal(EnvauditError):
    """The records do not allow what was asked."""

    exit_code = 1

    def __init__(self, cause: Cause, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy)
        self.cause = cause


class StoreError(EnvauditError):
    """The store cannot be read or written."""


class UnstoredRevocation(StoreError):
    """A revocation was signed, but the store did not take it. A revocation list still can."""

    def __init__(self, cause: EnvauditError, envelope: bytes) -> None:
        super().__init__(cause.message, cause.remedy)
        self.envelope = envelope


@contextmanager
def damage_as_failure() -> Iterator[None]:
    """For where no submission is judged, so that a refusal's exit code would pass for a verdict."""
    try:
        yield
    except Refusal as damage:
        raise StoreError(damage.message, damage.remedy) from damage


def tampered(place: str, fault: str) -> Refusal:
    return Refusal(
        Cause.TAMPERED,
        f"{place} {fault}.",
        "It was damaged or tampered with. Restore it from version control or a backup.",
    )


def never_vetted(sha256: str) -> Refusal:
    return Refusal(
        Cause.UNKNOWN,
        f"The store has no record of these bytes (sha256 {sha256}).",
        "They were never vetted, or have changed since. `envaudit gate` vets them.",
    )
