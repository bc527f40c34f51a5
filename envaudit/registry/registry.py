"""What the holder of the key does to a store: record a vetting, approve, revoke."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from envaudit.model.errors import UsageError
from envaudit.model.names import normal_name
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.coverage import covers, same_lock
from envaudit.registry.decision import Decision, Status, Submission, now
from envaudit.registry.errors import (
    Cause,
    Refusal,
    StoreError,
    UnstoredRevocation,
    damage_as_failure,
    never_vetted,
)
from envaudit.registry.history import (
    History,
    read_history,
    read_report,
    required_report_bytes,
    revoked,
    untrusted,
)
from envaudit.registry.keys import SigningKey, TrustedKeys
from envaudit.registry.revocation_list import Revocations, read_revocations, revocation_of
from envaudit.registry.store import ATTESTATION, REPORT, Store, record_path

log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPTS = 100


@dataclass(frozen=True)
class Registry:
    """A store, with the key that signs its records and the keys that they are checked against."""

    store: Store
    key: SigningKey
    trusted: TrustedKeys
    revocations: Revocations = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        root: Path,
        key: SigningKey,
        trust: Iterable[Path] = (),
        revocation_list: Path | None = None,
        *,
        create: bool = False,
    ) -> "Registry":
        if str(root).startswith(("http:", "https:")):
            raise UsageError("Only `verify` takes a store's URL.", "Give the store's folder.")
        if key.path.resolve().is_relative_to(root.resolve()):
            message = (
                f"The signing key {key.path} is inside the store, which is made to be published."
            )
            raise UsageError(message, "Keep it elsewhere.")
        trusted = key.with_others(trust)
        with damage_as_failure():
            revocations = read_revocations(revocation_list, trusted)
            store = Store.open_or_create(root) if create else Store.open(root)
        return cls(store, key, trusted, revocations)

    def history(self, sha256: str) -> History:
        return read_history(self.store, sha256, self.trusted)

    def revocation(self, history: History) -> Attestation | None:
        return revocation_of(history, self.revocations)

    def retrying(self, attempt: Callable[[], T | None]) -> T:
        """Repeat a step that reads a history and adds to it, until no other writer came between."""
        for _ in range(_ATTEMPTS):
            if (result := attempt()) is not None:
                return result
        raise StoreError(f"Other writers keep changing {self.store.root}.", "Try again.")

    def append(self, history: History, report: bytes, **fields: Any) -> Decision | None:
        """Sign and add the record that follows `history`. None if that is no longer the latest."""
        decision = Decision(
            sequence=len(history.chain) + 1,
            previous=history.chain[-1].payload_sha256 if history.chain else None,
            created=now(),
            **fields,
        )
        self.store.note_name(_name_digest(decision.submission.name), history.sha256)
        log.debug("Signing record %d of %s: %s", decision.sequence, history.sha256, decision.status)
        files = {ATTESTATION: attestation.sign(decision, self.key), REPORT: report}
        return decision if self.store.add(history.sha256, decision.sequence, files) else None

    def versions(self, name: str, *, everywhere: bool = False) -> tuple[list[History], list[str]]:
        """The histories under a name, and the digests of those that are damaged and may be.

        Without `everywhere`, this goes by the store's index, where 0.1 noted only approvals.
        """
        found, damaged = [], []
        for sha256 in self.store.digests() if everywhere else self.noted_as(name):
            try:
                found += self.history(sha256).parts()
            except Refusal:
                damaged.append(sha256)
        name = normal_name(name)
        return [
            history
            for history in found
            if any(normal_name(r.decision.submission.name) == name for r in history.records)
        ], damaged

    def noted_as(self, name: str) -> list[str]:
        return self.store.digests_named(_name_digest(name))

    def approve(
        self,
        sha256: str,
        folder: bool | None = None,
        read: int | None = None,
        *,
        reviewer: str,
        reason: str,
    ) -> tuple[Decision, bool]:
        """Admit what was left at review. Returns the approval, and whether it is new.

        `read` is the number of the record whose report the reviewer read. By default, the latest.
        """
        history = self.history(sha256).meant_by(folder, read)
        latest = self._approvable(history)
        seen = history.chain[read - 1] if read else history.records[-1]
        kind = latest.submission.folder
        return self.retrying(
            lambda: self._try_approve(self.history(sha256).about(kind), seen, reviewer, reason)
        )

    def revoke(
        self,
        sha256: str,
        folder: bool | None = None,
        sequence: int | None = None,
        *,
        reason: str,
        reviewer: str | None,
        force: bool = False,
    ) -> bytes:
        """Bar these bytes for good. Returns the revocation's envelope, maybe an earlier one."""
        if sequence or not force:  # Else a digest bars both its file and its folder.
            with suppress(Refusal):
                folder = self.history(sha256).meant_by(folder, sequence).folder
        return self.retrying(lambda: self._try_revoke(sha256, folder, reviewer, reason, force))

    def _try_approve(
        self, history: History, seen: Attestation, reviewer: str, reason: str
    ) -> tuple[Decision, bool] | None:
        latest = self._approvable(history)
        # One that was carried over gives way to a decision on these very bytes.
        if latest.status is Status.APPROVED and not latest.carried_from:
            return latest, False
        if seen.decision != latest and not self._is_no_worse(latest, seen):
            raise Refusal(
                Cause.IN_REVIEW,
                f"{latest.submission.label} has been vetted again since record "
                f"{seen.decision.sequence}, and has other findings, gaps or dependencies.",
                f"Read `envaudit history {latest.reference} --report`, and approve that.",
            )
        assert latest.vetting
        added = self.append(
            history,
            required_report_bytes(self.store, latest),
            status=Status.APPROVED,
            submission=latest.submission,
            vetting=latest.vetting,
            expires=now() + timedelta(days=latest.vetting.approval_days),
            reviewer=reviewer,
            reason=reason,
        )
        return (added, True) if added else None

    def _is_no_worse(self, latest: Decision, seen: Attestation) -> bool:
        if not seen.trusted:
            return False
        then, today = read_report(self.store, seen.decision), read_report(self.store, latest)
        return covers(then, today) and same_lock(then, today)

    def _approvable(self, history: History) -> Decision:
        if revocation := self.revocation(history):
            raise revoked(revocation)
        if history.current is None:
            raise never_vetted(history.sha256)
        if not history.current.trusted:
            raise untrusted(history.current, "If it is yours, add --trust KEY.pub.")
        latest = history.current.decision
        label = latest.submission.label
        if latest.status is Status.REJECTED:
            message = f"{label} was rejected, and no reviewer can overrule that."
            raise Refusal(Cause.REJECTED, message, "Its author must mend it and submit it again.")
        assert latest.vetting
        too_old = now() - latest.vetting.created > timedelta(days=latest.vetting.approval_days)
        if latest.expired or (too_old and (latest.status is Status.REVIEW or latest.carried_from)):
            message = f"{label} was vetted too long ago, on {latest.vetting.created:%Y-%m-%d}."
            raise Refusal(Cause.EXPIRED, message, "Vet it with `envaudit gate --again` first.")
        return latest

    def _try_revoke(
        self, sha256: str, folder: bool | None, reviewer: str | None, reason: str, force: bool
    ) -> bytes | None:
        sequence, previous = self.store.free_sequence(sha256), None
        is_known = sequence > 1
        submission = Submission(name=sha256[:12], version=None, sha256=sha256, folder=bool(folder))
        with suppress(Refusal):  # Damage must not keep bytes from being revoked.
            history = self.history(sha256)
            records = history.records if folder is None else history.about(folder).records
            for record in records:
                earlier = record.decision
                is_wide_enough = folder is not None or not earlier.one_kind
                if record.trusted and earlier.status is Status.REVOKED and is_wide_enough:
                    return self.store.read(
                        record_path(sha256, earlier.sequence), attestation.LARGEST
                    )
                if folder in (None, earlier.submission.folder):
                    submission = earlier.submission
            is_known, sequence = bool(records), len(history.chain) + 1
            previous = history.chain[-1].payload_sha256 if history.chain else None
        if not is_known and not force:
            message = never_vetted(sha256).message
            raise Refusal(Cause.UNKNOWN, message, "To bar them all the same, add --force.")
        decision = Decision(
            status=Status.REVOKED,
            submission=submission,
            sequence=sequence,
            previous=previous,
            created=now(),
            reviewer=reviewer,
            reason=reason,
            one_kind=folder is not None,
        )
        envelope = attestation.sign(decision, self.key)
        try:
            return envelope if self.store.add(sha256, sequence, {ATTESTATION: envelope}) else None
        except (StoreError, Refusal) as error:
            raise UnstoredRevocation(error, envelope) from error


def _name_digest(name: str) -> str:
    """The name is the submitter's, so it is never part of a path."""
    return hashlib.sha256(normal_name(name).encode()).hexdigest()
