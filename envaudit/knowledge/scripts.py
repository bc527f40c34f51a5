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


@dataclass(frozen=True)
class ScriptBehaviour:
    rule: str
    does: str
    pattern: re.Pattern[str]
    honest_for_people: bool


@cache
def script_behaviours() -> tuple[ScriptBehaviour, ...]:
    file = load("scripts.toml", _ScriptsFile)

    def compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
        whole = re.sub(r"<([a-z]+)>", lambda word: f"(?:{file.words[word[1]]})", "|".join(patterns))
        return re.compile(whole, re.IGNORECASE)

    return tuple(
        ScriptBehaviour(entry.rule, entry.does, compiled(entry.patterns), entry.honest_for_people)
        for entry in file.behaviour
    )
