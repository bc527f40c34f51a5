"""The libraries that are trusted not to be malicious, from `rules/known_dependencies.toml`."""

from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record


class _KnownFile(Record, frozen=True, forbid_unknown_fields=True):
    known: dict[str, tuple[str, ...]]


@cache
def known_libraries() -> frozenset[str]:
    groups = load("known_dependencies.toml", _KnownFile).known
    return frozenset(name for names in groups.values() for name in names)
