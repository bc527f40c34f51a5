"""Which files describe a container. This is cheap to import, unlike the parsers that read them."""

import re

from envaudit.model.snapshot import SnapshotFile
from envaudit.static.package.submission import Submission, without_nulls

DOCKERFILE = r"(?:.*\.)?(?:Docker|Container)file(?:[.-].*)?"
TASK = r"task\.toml"
YAML = r".*\.ya?ml"
COMPOSE_NAME = re.compile(r"compose[^/]*\.ya?ml$", re.IGNORECASE)
# The key near the margin, or anywhere in a document that is itself indented further.
_SERVICES = re.compile(
    rb"""^(?:\xef\xbb\xbf)?\{?\s{0,8}["']?services["']?\s*:"""
    rb"|\A(?:[ \t]*+(?:#.*+|---)?\r?\n)*+\{?\s{9}(?s:.*?)services",
    re.MULTILINE,
)


def is_compose(submission: Submission, file: SnapshotFile) -> bool:
    pieces = map(without_nulls, submission.pieces(file))
    has_services = (b"services" in piece and _SERVICES.search(piece) for piece in pieces)
    return bool(COMPOSE_NAME.search(file.path)) or any(has_services)


def has_container_files(submission: Submission) -> bool:
    is_named = any(submission.named(f"{DOCKERFILE}|{TASK}"))
    return is_named or any(is_compose(submission, file) for file in submission.named(YAML))
