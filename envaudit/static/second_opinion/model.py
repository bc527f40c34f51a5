"""The bandit tests that envaudit uses, and their results in a form that can be cached."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect

SHOWN_TEXT = Cap(300, Effect.HARMLESS, "A message from bandit is shown in part.")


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


class Issue(Record, frozen=True, kw_only=True):
    """One test's result on one call."""

    test: str
    text: str
    callee: str
    line: int
    end_line: int
    column: int
    code_sha256: str
    """Of the call's text without its layout, to tie a waiver to it."""
    failed: bool = False
    """The test raised an error, which `text` holds."""
    shadowed: bool = False
    """The file gives the called name a meaning of its own, which bandit cannot follow."""


class Opinion(Record, frozen=True, kw_only=True):
    path: str
    issues: tuple[Issue, ...] = ()
    failure: str | None = None
    """Why bandit could not run. The cause may pass, so do not cache such an opinion."""


@cache
def all_entries() -> tuple[ChosenTest, ...]:
    return load("bandit.toml", _File).test


@cache
def chosen_tests() -> dict[str, ChosenTest]:
    return {test_id: entry for entry in all_entries() for test_id in entry.ids}


def can_fire(text: str, entries: Sequence[ChosenTest] = ()) -> bool:
    """A cheap check of whether a chosen test could report anything, before parsing."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)  # As Python does with names.
    return any(
        any(word in text for word in entry.words) and re.search(entry.pattern, text)
        for entry in entries or all_entries()
    )
