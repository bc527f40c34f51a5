"""What the holder of the key does to a store: record a vetting, approve, revoke."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from envaudit.model.names import normal_name
from envaudit.model.report import Report
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Decision, Status, Submission, now
from envaudit.registry.errors import Cause, Refusal, StoreError, UnstoredRevocation, never_vetted
from envaudit.registry.history import (
    History,
    read_history,
    read_report,
    required_report_bytes,
    revoked,
    untrusted,
)
from envaudit.registry.keys import SigningKey, TrustedKeys
from envaudit.registry.revocation_list import Revocations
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

    def history(self, sha256: str) -> History:
        return read_history(self.store, sha256, self.trusted)

    def revocation(self, history: History) -> Attestation | None:
        return history.revocation or self.revocations.get(history.sha256)

    def retrying(self, attempt: Callable[[], T | None]) -> T:
        """Repeat a step that reads a history and adds to it, until no other writer came between."""
        for _ in range(_ATTEMPTS):
            if (result := attempt()) is not None:
                return result
        raise StoreError(f"Other writers keep changing {self.store.root}.", "Try again.")

    def append(self, history: History, report: bytes, **fields: Any) -> Decision | None:
        """Sign and add the record that follows `history`. None if that is no longer the latest."""
        decision = Decision(
            sequence=len(history.records) + 1,
            previous=history.records[-1].payload_sha256 if history.records else None,
            created=now(),
            **fields,
        )
        if decision.status is Status.APPROVED:
            self.store.note_name(_name_digest(decision.submission.name), history.sha256)
        log.debug("Signing record %d of %s: %s", decision.sequence, history.sha256, decision.status)
        files = {ATTESTATION: attestation.sign(decision, self.key), REPORT: report}
        return decision if self.store.add(history.sha256, decision.sequence, files) else None

    def last_approved_report(self, submission: Submission) -> Report | None:
        """Of other bytes under the same name."""
        approvals = []
        for sha256 in self.store.digests_named(_name_digest(submission.name)):
            with suppress(Refusal):  # Damage to one version must not hold up the next.
                history = self.history(sha256)
                decision = history.trusted_decision
                if (
                    decision
                    and decision.status is Status.APPROVED
                    and not self.revocation(history)
                    and sha256 != submission.sha256
                    and normal_name(decision.submission.name) == normal_name(submission.name)
                ):
                    approvals.append(decision)
        for decision in sorted(approvals, key=lambda d: d.created, reverse=True):
            with suppress(Refusal):
                return read_report(self.store, decision)
        return None

    def approve(self, sha256: str, *, reviewer: str, reason: str) -> tuple[Decision, bool]:
        """Admit what was left at review. Returns the approval, and whether it is new."""
        return self.retrying(lambda: self._try_approve(sha256, reviewer, reason))

    def revoke(
        self, sha256: str, *, reason: str, reviewer: str | None, force: bool = False
    ) -> bytes:
        """Bar these bytes for good. Returns the revocation's envelope, maybe an earlier one."""
        return self.retrying(lambda: self._try_revoke(sha256, reviewer, reason, force))

    def _try_approve(self, sha256: str, reviewer: str, reason: str) -> tuple[Decision, bool] | None:
        history = self.history(sha256)
        latest = self._approvable(history)
        if latest.status is Status.APPROVED:
            return latest, False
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
        if latest.expired or (too_old and latest.status is Status.REVIEW):
            message = f"{label} was vetted too long ago, on {latest.vetting.created:%Y-%m-%d}."
            raise Refusal(Cause.EXPIRED, message, "Vet it with `envaudit gate --again` first.")
        return latest

    def _try_revoke(
        self, sha256: str, reviewer: str | None, reason: str, force: bool
    ) -> bytes | None:
        sequence = self.store.free_sequence(sha256)
        if sequence == 1 and not force:
            message = never_vetted(sha256).message
            raise Refusal(Cause.UNKNOWN, message, "To bar them all the same, add --force.")
        submission = Submission(name=sha256[:12], version=None, sha256=sha256, folder=False)
        previous = None
        with suppress(Refusal):  # Damage must not keep bytes from being revoked.
            for record in self.history(sha256).records:
                if record.trusted and record.decision.status is Status.REVOKED:
                    path = record_path(sha256, record.decision.sequence)
                    return self.store.read(path, attestation.LARGEST)
                submission, previous = record.decision.submission, record.payload_sha256
                sequence = record.decision.sequence + 1
        decision = Decision(
            status=Status.REVOKED,
            submission=submission,
            sequence=sequence,
            previous=previous,
            created=now(),
            reviewer=reviewer,
            reason=reason,
        )
        envelope = attestation.sign(decision, self.key)
        try:
            return envelope if self.store.add(sha256, sequence, {ATTESTATION: envelope}) else None
        except (StoreError, Refusal) as error:
            raise UnstoredRevocation(error, envelope) from error


def _name_digest(name: str) -> str:
    """The name is the submitter's, so it is never part of a path."""
    return hashlib.sha256(normal_name(name).encode()).hexdigest()
