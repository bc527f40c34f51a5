"""Which bytes a target, or a digest that someone typed, stands for."""

import hashlib
import os
import re
from datetime import date
from typing import NamedTuple

from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.names import is_remote
from envaudit.model.snapshot import SubjectKind
from envaudit.registry.errors import Cause, Refusal
from envaudit.registry.store import Store

SHORT_DIGEST = 12

_DIGEST = re.compile(rf"(sha256:)?([0-9a-f]{{{SHORT_DIGEST},64}})(?:@([1-9][0-9]{{0,5}}))?")


class Identity(NamedTuple):
    sha256: str
    folder: bool


class Reference(NamedTuple):
    """What someone named. A path gives `folder`, and `DIGEST@N` gives `sequence`."""

    sha256: str
    folder: bool | None = None
    sequence: int | None = None


def identify(target: str, limits: InputLimits, as_of: date | None = None) -> Identity:
    if os.path.isfile(target) and not is_remote(target):  # An archive need not be unpacked.
        try:
            with open(target, "rb") as stream:
                if os.fstat(stream.fileno()).st_size <= limits.file_mib * MIB:
                    return Identity(hashlib.file_digest(stream, "sha256").hexdigest(), folder=False)
        except OSError as error:
            raise TargetError(f"Cannot read {target!r}: {error.strerror}.") from error

    from envaudit.intake import digest_target

    subject = digest_target(target, limits, as_of)
    return Identity(subject.sha256, folder=subject.kind is SubjectKind.FOLDER)


def is_digest(text: str) -> bool:
    return bool(_DIGEST.fullmatch(text.strip().lower()))


def look_up(
    target_or_digest: str, store: Store, limits: InputLimits, *, whole: bool = False
) -> Reference:
    """`whole` refuses the start of a digest, which a submitter can make two submissions share."""
    typed = _DIGEST.fullmatch(target_or_digest.strip().lower())
    if typed is None:
        return Reference(*identify(target_or_digest, limits))
    if not typed[1] and os.path.lexists(target_or_digest):
        # A submitter can name a file after the digest of something else.
        raise UsageError(
            f"{typed[0]} is both a path and a digest.",
            f"Write ./{target_or_digest} or sha256:{typed[0]}.",
        )
    sequence = int(typed[3]) if typed[3] else None
    if len(typed[2]) == 64:
        return Reference(typed[2], sequence=sequence)
    if whole:
        raise UsageError(
            "An approval needs the whole digest.",
            "Copy it from `envaudit queue`.",
        )
    match store.digests(typed[2]):
        case [sha256]:
            return Reference(sha256, sequence=sequence)
        case []:
            message = f"No digest in the store starts with {typed[2]}."
            raise Refusal(Cause.UNKNOWN, message, "`envaudit history` lists those that it has.")
    raise UsageError(f"Several digests start with {typed[2]}.", "Give more of it.")
