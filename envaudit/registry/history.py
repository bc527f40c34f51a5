"""The records of one submission, checked against their signatures and each other."""

import hashlib
import io
from dataclasses import dataclass, replace

from envaudit.model.errors import UsageError
from envaudit.model.limits import MIB
from envaudit.model.report import Report
from envaudit.model.vocabulary import EnvironmentStatus
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Decision, Status, Tried
from envaudit.registry.errors import Cause, Refusal, tampered
from envaudit.registry.keys import TrustedKeys
from envaudit.registry.store import REPORT, ReadableStore, record_path
from envaudit.render.json_report import LARGEST_MIB, read_reports

LARGEST_REPORT = LARGEST_MIB * MIB


@dataclass(frozen=True)
class History:
    sha256: str
    records: tuple[Attestation, ...]
    """The oldest first."""
    chain: tuple[Attestation, ...]
    """The records of both a folder and a file that holds its listing, which share a digest."""
    folder: bool | None = None
    """Which of the two `records` is about. None until that is chosen."""

    def about(self, folder: bool) -> "History":
        records = tuple(record for record in self.chain if folder in record.decision.kinds)
        return replace(self, records=records, folder=folder)

    def parts(self) -> list["History"]:
        """One for the file and one for the folder, where they were recorded."""
        known = (r.decision for r in self.chain if len(r.decision.kinds) == 1)
        return [self.about(kind) for kind in sorted({d.submission.folder for d in known})] or [self]

    def meant_by(self, folder: bool | None, sequence: int | None) -> "History":
        """The part that someone named by a path, by a record's number, or by the digest alone."""
        if sequence is not None:
            if sequence > len(self.chain):
                message = f"The store has no record {self.sha256}@{sequence}."
                raise Refusal(Cause.UNKNOWN, message, "`envaudit history` lists those that it has.")
            folder = self.chain[sequence - 1].decision.submission.folder
        parts = self.parts() if folder is None else [self.about(folder)]
        if len(parts) > 1:
            file, directory = (part.records[-1].decision.reference for part in parts)
            raise UsageError(
                "A file and a folder have this digest: the file holds the folder's listing.",
                f"Give a path, or {file} for the file, or {directory} for the folder.",
            )
        return parts[0]

    @property
    def revocation(self) -> Attestation | None:
        """Whoever signed it: it may be from a key that has since been retired."""
        return next((r for r in self.records if r.decision.status is Status.REVOKED), None)

    @property
    def current(self) -> Attestation | None:
        """The record that is in force. A revocation is final."""
        return self.revocation or (self.records[-1] if self.records else None)

    @property
    def trusted_decision(self) -> Decision | None:
        return self.current.decision if self.current and self.current.trusted else None


def read_history(store: ReadableStore, sha256: str, keys: TrustedKeys) -> History:
    """Raises if any record is damaged, for the damaged one might be a revocation."""
    records: list[Attestation] = []
    for sequence in range(1, store.last_sequence(sha256) + 1):
        path = record_path(sha256, sequence)
        content = store.read(path, attestation.LARGEST)
        if content is None:
            raise tampered(store.place(path), "is missing from the history")
        record = attestation.read(content, keys, store.place(path))
        if record.decision.submission.sha256 != sha256:
            raise tampered(record.place, "is about other bytes than its folder says")
        follows = records[-1].payload_sha256 if records else None
        if (record.decision.sequence, record.decision.previous) != (sequence, follows):
            raise tampered(record.place, "does not follow the record before it")
        records.append(record)
    return History(sha256, tuple(records), tuple(records))


def report_bytes(store: ReadableStore, decision: Decision) -> bytes | None:
    """The very report that the decision was signed for, or None if the store has none."""
    path = record_path(decision.submission.sha256, decision.sequence, REPORT)
    if decision.vetting is None or (content := store.read(path, LARGEST_REPORT)) is None:
        return None
    if hashlib.sha256(content).hexdigest() != decision.vetting.report_sha256:
        raise tampered(store.place(path), "is not the report that was signed")
    return content


def required_report_bytes(store: ReadableStore, decision: Decision) -> bytes:
    content = report_bytes(store, decision)
    if content is None:
        path = record_path(decision.submission.sha256, decision.sequence, REPORT)
        raise tampered(store.place(path), "is missing")
    return content


def read_report(store: ReadableStore, decision: Decision) -> Report:
    return read_reports(io.BytesIO(required_report_bytes(store, decision)), "The stored report")[0]


def tried_in(report: Report) -> Tried | None:
    if report.trial is None:
        return None
    stepped = [e for e in report.environments if e.status is EnvironmentStatus.EXERCISED]
    return Tried(
        environments=len(report.environments),
        stepped=len(stepped),
        steps=sum(environment.steps for environment in stepped),
        pickles_loaded=sum(pickle.loaded for pickle in report.trial.pickles),
    )


def untrusted(record: Attestation, remedy: str) -> Refusal:
    signer = ", ".join(key_id[:16] for key_id in record.key_ids[:3])
    message = f"{record.place} is signed by a key that is not trusted (key id {signer})."
    return Refusal(Cause.UNTRUSTED_KEY, message, remedy)


def revoked(record: Attestation) -> Refusal:
    decision = record.decision
    doubt = "" if record.trusted else " (by a key that is not trusted)"
    return Refusal(
        Cause.REVOKED,
        f"{decision.submission.label} was revoked on {decision.created:%Y-%m-%d}{doubt}: "
        f"{decision.reason}",
        "A revocation is final. A mended version has other bytes and is vetted afresh.",
    )
