"""Decisions as in-toto statements in DSSE envelopes."""

import hashlib
import json
from dataclasses import dataclass

import msgspec
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import FormatError, VerificationError

from envaudit.model.record import Record
from envaudit.registry.decision import Decision, Status
from envaudit.registry.errors import StoreError, tampered
from envaudit.registry.keys import SigningKey, TrustedKeys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
# A type for each status, so that a tool that reads no predicate cannot take a refusal for approval.
PREDICATE_TYPES = {
    Status.APPROVED: "urn:envaudit:approval:v1",
    Status.REVIEW: "urn:envaudit:review:v1",
    Status.REJECTED: "urn:envaudit:rejection:v1",
    Status.REVOKED: "urn:envaudit:revocation:v1",
}
LARGEST = 4 * 1024 * 1024


class _Subject(Record, frozen=True):
    name: str
    digest: dict[str, str]


class _Statement(Record, frozen=True, kw_only=True):
    type: str = msgspec.field(name="_type")
    subject: tuple[_Subject, ...]
    predicate_type: str = msgspec.field(name="predicateType")
    predicate: msgspec.Raw


@dataclass(frozen=True, kw_only=True)
class Attestation:
    decision: Decision
    place: str
    payload_sha256: str
    key_ids: tuple[str, ...]
    trusted: bool
    """A trusted key signed it. If not, it may count against the bytes, but never for them."""


def sign(decision: Decision, key: SigningKey) -> bytes:
    envelope = Envelope(msgspec.json.encode(_statement(decision)), PAYLOAD_TYPE, {})
    envelope.sign(key.signer)
    return json.dumps(envelope.to_dict()).encode() + b"\n"


def read(content: bytes, keys: TrustedKeys, place: str) -> Attestation:
    """Check and parse an envelope. `place` names it in errors."""
    try:
        envelope = Envelope.from_dict(json.loads(content))
        if envelope.payload_type != PAYLOAD_TYPE or not envelope.signatures:
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, FormatError):
        raise tampered(place, "is not a signed in-toto envelope") from None
    signers = [keys[key_id] for key_id in envelope.signatures if key_id in keys]
    if signers:
        try:
            envelope.verify(signers, 1)
        except VerificationError:
            raise tampered(place, "has a signature that does not match its payload") from None
    return Attestation(
        decision=_decision(envelope.payload, place, trusted=bool(signers)),
        place=place,
        payload_sha256=hashlib.sha256(envelope.payload).hexdigest(),
        key_ids=tuple(map(str, envelope.signatures)),
        trusted=bool(signers),
    )


def _statement(decision: Decision) -> _Statement:
    submission = decision.submission
    return _Statement(
        type=STATEMENT_TYPE,
        subject=(_Subject(submission.name, {"sha256": submission.sha256}),),
        predicate_type=PREDICATE_TYPES[decision.status],
        predicate=msgspec.Raw(msgspec.json.encode(decision)),
    )


def _decision(payload: bytes, place: str, *, trusted: bool) -> Decision:
    try:
        statement = msgspec.json.decode(payload, type=_Statement)
        kind = statement.predicate_type
        if trusted and kind.startswith("urn:envaudit:") and kind not in PREDICATE_TYPES.values():
            raise StoreError(f"{place} is of a newer kind, {kind}.", "Upgrade envaudit.")
        decision = msgspec.json.decode(statement.predicate, type=Decision)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise tampered(place, "does not hold an envaudit statement") from None
    expected = _statement(decision)
    consistent = (
        (statement.type, statement.subject, kind)
        == (expected.type, expected.subject, expected.predicate_type)
        and (decision.vetting is None) == (decision.status is Status.REVOKED)
        and (decision.expires is not None) == (decision.status is Status.APPROVED)
    )
    if not consistent:
        raise tampered(place, "holds a statement that contradicts itself")
    return decision
