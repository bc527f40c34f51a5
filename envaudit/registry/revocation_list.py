"""Copies of revocations, kept where those who can write to the store cannot delete them."""

import os
from collections.abc import Callable
from pathlib import Path

from envaudit.model.errors import UsageError
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Status
from envaudit.registry.errors import StoreError, UnstoredRevocation, tampered
from envaudit.registry.history import History
from envaudit.registry.keys import TrustedKeys

Revocations = dict[tuple[str, bool], Attestation]
"""By the digest of what was revoked, and whether that is a folder."""

_NOT_REVOKED = "These bytes are NOT revoked."


def read_revocations(path: Path | None, keys: TrustedKeys) -> Revocations:
    if path is None:
        return {}
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise UsageError(
            f"Cannot read the revocation list {path}: {error.strerror}.",
            "If nothing has been revoked yet, make it an empty file.",
        ) from error
    revocations = {}
    for number, line in enumerate(lines, 1):
        if line.strip():
            record = attestation.read(line, keys, f"{path}, line {number},")
            if record.decision.status is not Status.REVOKED:
                raise tampered(record.place, "is not a revocation")
            for folder in record.decision.kinds:
                revocations[record.decision.submission.sha256, folder] = record
    return revocations


def revocation_of(history: History, listed: Revocations) -> Attestation | None:
    return history.revocation or listed.get((history.sha256, bool(history.folder)))


def revoke_everywhere(revoke: Callable[[], bytes], path: Path | None) -> bytes:
    """Revoke in the store and in the list. If one fails, the other still gets the revocation."""
    unstored = None
    try:
        envelope = revoke()
    except UnstoredRevocation as error:
        envelope, unstored = error.envelope, error
    again = "Mend that, and run the same command again."
    try:
        if path:
            _append(path, b" ".join(envelope.split()) + b"\n")
    except OSError as error:
        failure = f"Cannot write to the revocation list {path}: {error.strerror}."
        if not unstored:
            raise StoreError(f"{failure} The store has the revocation.", again) from error
        raise StoreError(f"{_NOT_REVOKED} {unstored.message} {failure}", again) from error
    if unstored and path:
        message = f"Only the list {path} has the revocation. {unstored.message}"
        remedy = f"Whoever verifies without that list does not see it. {unstored.remedy}"
        raise StoreError(message, remedy) from unstored
    if unstored:
        remedy = f"{unstored.remedy} Until then, `revoke --revocation-list FILE` records it on"
        remedy += " another disk, for those who give that list to `verify`."
        raise StoreError(f"{_NOT_REVOKED} {unstored.message}", remedy) from unstored
    return envelope


def _append(path: Path, line: bytes) -> None:
    with path.open("a+b", buffering=0) as stream:
        stream.seek(0)
        before = stream.read()
        if line.strip() in before:
            return
        if before and not before.endswith(b"\n"):
            line = b"\n" + line
        if stream.write(line) != len(line):
            stream.truncate(len(before))  # Half a line would make the whole list unreadable.
            raise OSError(0, "the disk is full")
        os.fsync(stream.fileno())
