"""Whether these exact bytes are approved."""

from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from envaudit.model.errors import UsageError
from envaudit.model.limits import InputLimits
from envaudit.model.record import Record
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Decision, Status, Submission, Tried
from envaudit.registry.errors import Cause, Refusal, never_vetted, tampered
from envaudit.registry.history import (
    read_history,
    read_report,
    report_bytes,
    revoked,
    tried_in,
    untrusted,
)
from envaudit.registry.identity import Identity, identify
from envaudit.registry.keys import TrustedKeys, load_public_keys
from envaudit.registry.revocation_list import Revocations, read_revocations, revocation_of
from envaudit.registry.store import ReadableStore, Store, subject_path


class Verification(Record, frozen=True, kw_only=True):
    """The answer of `verify`. It is true in an `if` only when the bytes are approved."""

    schema_version: int = 1
    approved: bool
    sha256: str
    message: str
    cause: Cause | None = None
    """Why they are not approved."""
    revocation_checked: bool
    expires: datetime | None = None
    scope: str | None = None
    reviewer: str | None = None
    """Who admitted them, if the gate alone did not."""
    tried: Tried | None = None
    """What the trial ran, if there was one and its record says."""
    reason: str | None = None
    """The reviewer's."""
    carried_from: Submission | None = None
    """The earlier version that the reviewer admitted, if it was not these bytes."""

    def __bool__(self) -> bool:
        return self.approved


def verify(
    target: str,
    *,
    keys: list[Path],
    store: str | None,
    attestation_file: Path | None,
    revocation_list: Path | None,
    limits: InputLimits,
) -> Verification:
    if (store is None) == (attestation_file is None):
        raise UsageError("verify needs a store or one attestation file, and not both.")
    if not keys:
        raise UsageError("verify needs the registry's public key.")
    trusted = load_public_keys(keys)
    identity = identify(target, limits)
    checked = store is not None or revocation_list is not None
    try:
        listed = read_revocations(revocation_list, trusted)
        if revocation := listed.get(identity):
            raise revoked(revocation)
        if attestation_file is not None:
            approval = _approval(_read_file(attestation_file, trusted), identity)
            check_origin(approval, None, trusted, listed)
        else:
            assert store is not None
            approval = approval_in(open_store(store), identity, trusted, listed)
    except Refusal as refusal:
        return Verification(
            approved=False,
            sha256=identity.sha256,
            message=str(refusal),
            cause=refusal.cause,
            revocation_checked=checked,
        )
    assert approval.vetting
    message = f"{approval.submission.label} is approved until {approval.expires:%Y-%m-%d}."
    if approval.vetting.scope == "static":
        message += " It was scanned, but not tried."
    elif approval.vetting.tried:
        message += f" Its trial {approval.vetting.tried}."
    else:
        message += " Its record does not say whether the trial stepped anything."
    if not checked:
        message += " Revocation was not checked: that needs the store."
    if origin := approval.carried_from:
        message += f" Only its documents differ from {origin.label} (sha256 {origin.sha256[:12]}),"
        message += f" which was admitted by {approval.reviewer}: {approval.reason}"
    elif approval.reviewer:
        message += f" It was admitted by {approval.reviewer}: {approval.reason}"
    return Verification(
        approved=True,
        sha256=identity.sha256,
        message=message,
        revocation_checked=checked,
        expires=approval.expires,
        scope=approval.vetting.scope,
        reviewer=approval.reviewer,
        tried=approval.vetting.tried,
        reason=approval.reason,
        carried_from=approval.carried_from,
    )


def open_store(location: str) -> ReadableStore:
    store: ReadableStore
    if location.startswith(("http://", "https://")):
        from envaudit.registry.served_store import ServedStore

        store = ServedStore(location)
    else:
        store = Store(Path(location))
    if not store.exists():
        message = f"There is no store at {location}, so there is no record of these bytes."
        raise Refusal(Cause.UNKNOWN, message, "Check where the store is.")
    return store


def _read_file(path: Path, keys: TrustedKeys) -> Attestation:
    try:
        with path.open("rb") as stream:
            content = stream.read(attestation.LARGEST)
    except OSError as error:
        raise UsageError(f"Cannot read the attestation {path}: {error.strerror}.") from error
    return attestation.read(content, keys, str(path))


def approval_in(
    store: ReadableStore, identity: Identity, keys: TrustedKeys, listed: Revocations
) -> Decision:
    history = read_history(store, identity.sha256, keys).about(identity.folder)
    # For want of any, a record of the other kind explains the refusal.
    record = revocation_of(history, listed) or history.current or next(iter(history.chain), None)
    if record is None:
        raise never_vetted(identity.sha256)
    approval = _approval(record, identity)
    check_origin(approval, store, keys, listed)
    assert approval.vetting
    # A mirror may leave reports out, but may not alter them.
    if report_bytes(store, approval) and approval.vetting.scope == "full":
        # A record of 0.1 says what was tried only in its report.
        tried = approval.vetting.tried or tried_in(read_report(store, approval))
        return replace(approval, vetting=replace(approval.vetting, tried=tried))
    return approval


def check_origin(
    approval: Decision, store: ReadableStore | None, keys: TrustedKeys, listed: Revocations
) -> None:
    """An approval that was carried over lapses when the version that it came from is revoked."""
    if (origin := approval.carried_from) is None:
        return
    revocation = listed.get((origin.sha256, origin.folder))
    if store and not revocation:
        history = read_history(store, origin.sha256, keys).about(origin.folder)
        if not history.records:
            raise tampered(store.place(subject_path(origin.sha256)), "is missing")
        revocation = history.revocation
    if revocation:
        raise Refusal(
            Cause.REVOKED,
            f"The approval of {approval.submission.label} was carried over, and "
            f"{revoked(revocation).message}",
            "`envaudit gate` puts it in the queue for a review of its own.",
        )


def _approval(record: Attestation, identity: Identity) -> Decision:
    decision, submission = record.decision, record.decision.submission
    is_about_it = submission.sha256 == identity.sha256 and identity.folder in decision.kinds
    if decision.status is Status.REVOKED and is_about_it:
        raise revoked(record)
    if not record.trusted:
        raise untrusted(record, "Give the registry's public key. After a rotation, give both.")
    if submission.sha256 != identity.sha256:
        raise Refusal(
            Cause.OTHER_BYTES,
            f"The attestation is for other bytes: it has sha256 {submission.sha256}, "
            f"and the target has {identity.sha256}.",
        )
    if submission.folder != identity.folder:
        vetted, given = ("folder", "file") if submission.folder else ("file", "folder")
        raise Refusal(Cause.OTHER_BYTES, f"What was vetted is a {vetted}, and this is a {given}.")
    if decision.status is Status.REJECTED:
        raise Refusal(Cause.REJECTED, f"{submission.label} was rejected.")
    if decision.status is Status.REVIEW:
        message = f"{submission.label} is waiting for review."
        raise Refusal(Cause.IN_REVIEW, message, "A reviewer can admit it with `envaudit approve`.")
    if decision.expired:
        message = f"The approval of {submission.label} expired on {decision.expires:%Y-%m-%d}."
        raise Refusal(Cause.EXPIRED, message, "`envaudit gate` vets it again.")
    return decision
