"""The text that the cheap checks search, their settings, and the candidates that they give."""

import re
from bisect import bisect_right
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.static.caps import Cap, Effect

QUOTED = Cap(120, Effect.HARMLESS, "Source is quoted in part.")


class TokenKind(StrEnum):
    CODE = "code"
    STRING = "string"
    DOCSTRING = "docstring"
    COMMENT = "comment"


ANYWHERE = frozenset(TokenKind)
IN_CODE = frozenset({TokenKind.CODE})


class Candidate(NamedTuple):
    """A possible finding. Whether it is one depends on the token that it lies in."""

    rule: str
    offset: int
    message: str
    only_in: frozenset[TokenKind] | None
    """Where it does harm. None if the token does not matter."""


class Text:
    """Decoded source, with lines counted as Python counts them."""

    def __init__(self, content: str) -> None:
        self.content = content

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", self.content))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line, from 1, and the column, from 0."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1]

    def line(self, number: int) -> str:
        starts = self.line_starts
        if not 1 <= number <= len(starts):
            return ""
        end = starts[number] if number < len(starts) else None
        return self.content[starts[number - 1] : end].rstrip("\r\n")


class Settings(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`rules/hidden_text.toml`, which explains the fields."""

    invisible: str
    invisible_per_line: int
    invisible_per_file: int
    blank_columns: int
    blank_columns_at_semicolon: int
    indent_columns: int
    blank_lines: int
    suppression: str
    look_alikes: str
    look_like: str


@cache
def settings() -> Settings:
    return load("hidden_text.toml", Settings)
