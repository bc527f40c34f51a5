"""`rules/scripts.toml`: what a shell script can be seen to do."""

import re
from dataclasses import dataclass
from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record


class _Entry(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    rule: str
    does: str
    patterns: tuple[str, ...]
    honest_for_people: bool = False


class _ScriptsFile(Record, frozen=True, forbid_unknown_fields=True):
    words: dict[str, str]
    behaviour: tuple[_Entry, ...]
    lists: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class ScriptBehaviour:
    rule: str
    does: str
    pattern: re.Pattern[str]
    honest_for_people: bool


def is_word(kind: str, text: str) -> bool:
    """Whether the whole text matches a pattern in the list of that name."""
    return _list(kind).fullmatch(text) is not None


@cache
def _list(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{each})" for each in _file().lists[kind]), re.DOTALL)


@cache
def _file() -> _ScriptsFile:
    return load("scripts.toml", _ScriptsFile)


@cache
def script_behaviours() -> tuple[ScriptBehaviour, ...]:
    file = _file()

    def compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
        whole = re.sub(r"<([a-z]+)>", lambda word: f"(?:{file.words[word[1]]})", "|".join(patterns))
        return re.compile(whole, re.IGNORECASE)

    return tuple(
        ScriptBehaviour(entry.rule, entry.does, compiled(entry.patterns), entry.honest_for_people)
        for entry in file.behaviour
    )
