"""Copies of revocations, kept where those who can write to the store cannot delete them."""

import os
from pathlib import Path

from envaudit.model.errors import UsageError
from envaudit.registry import attestation
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Status
from envaudit.registry.errors import StoreError, tampered
from envaudit.registry.keys import TrustedKeys

Revocations = dict[str, Attestation]
"""By the digest of what was revoked."""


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
            revocations[record.decision.submission.sha256] = record
    return revocations


def add_revocation(path: Path, envelope: bytes) -> None:
    line = b" ".join(envelope.split()) + b"\n"
    try:
        with path.open("a+b", buffering=0) as stream:
            stream.seek(0)
            before = stream.read()
            if line.strip() in before:
                return
            if before and not before.endswith(b"\n"):
                line = b"\n" + line
            if stream.write(line) != len(line):
                stream.truncate(len(before))
                raise OSError(0, "the disk is full")
            os.fsync(stream.fileno())
    except OSError as error:
        raise StoreError(
            f"The store has the revocation, but the list {path} does not: {error.strerror}.",
            "Mend that, and run the same command again.",
        ) from error
