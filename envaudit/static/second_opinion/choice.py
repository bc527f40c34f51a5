"""The chosen bandit tests, and the cheap check of whether one can fire on a file."""

import re
import unicodedata
from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability


class ChosenTest(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One entry of `rules/bandit.toml`, which explains the fields."""

    ids: tuple[str, ...]
    capability: Capability
    words: tuple[str, ...]
    pattern: str = ""
    method: bool = False
    alone: str | None = None


class _File(Record, frozen=True, forbid_unknown_fields=True):
    test: tuple[ChosenTest, ...]


@cache
def _entries() -> tuple[ChosenTest, ...]:
    return load("bandit.toml", _File).test


@cache
def chosen_tests() -> dict[str, ChosenTest]:
    return {test_id: entry for entry in _entries() for test_id in entry.ids}


def can_fire(text: str) -> bool:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)  # As Python does with names.
    return any(
        any(word in text for word in entry.words) and re.search(entry.pattern, text)
        for entry in _entries()
    )
