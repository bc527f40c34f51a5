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

_DIGEST = re.compile(rf"(sha256:)?([0-9a-f]{{{SHORT_DIGEST},64}})")


class Identity(NamedTuple):
    sha256: str
    folder: bool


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


def digest_of(target_or_digest: str, store: Store, limits: InputLimits, *, whole: bool) -> str:
    """`whole` refuses the start of a digest, which a submitter can make two submissions share."""
    typed = _DIGEST.fullmatch(target_or_digest.strip().lower())
    if typed is None:
        return identify(target_or_digest, limits).sha256
    if not typed[1] and os.path.lexists(target_or_digest):
        # A submitter can name a file after the digest of something else.
        raise UsageError(
            f"{typed[2]} is both a path and a digest.",
            f"Write ./{target_or_digest} or sha256:{typed[2]}.",
        )
    if len(typed[2]) == 64:
        return typed[2]
    if whole:
        raise UsageError(
            "An approval needs the whole digest.",
            f"`envaudit history {typed[2]} --report` shows it with the report.",
        )
    match store.digests(typed[2]):
        case [sha256]:
            return sha256
        case []:
            message = f"No digest in the store starts with {typed[2]}."
            raise Refusal(Cause.UNKNOWN, message, "`envaudit history` lists those that it has.")
    raise UsageError(f"Several digests start with {typed[2]}.", "Give more of it.")
