"""What a submission names but does not hold, and so was not examined with it."""

import re
from enum import StrEnum

from envaudit.model.record import Record


class ExternalKind(StrEnum):
    IMAGE = "image"
    DOWNLOAD = "download"
    DATASET = "dataset"
    MODEL = "model"
    ENDPOINT = "endpoint"


class External(Record, frozen=True, kw_only=True, order=True):
    kind: ExternalKind
    name: str
    """As the submission writes it, with the variables that are known filled in."""
    pinned: bool
    """Whether a digest, a checksum or a commit fixes its bytes. A tag or a version does not."""


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{6,64}", revision))
