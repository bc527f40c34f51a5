"""Cheap checks of the text, for what may hide code from a reader.

They look for characters that reorder text, cannot be seen or imitate others, and for code that
blank space pushes out of sight.
"""

import builtins
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import cache, cached_property
from typing import Final, NamedTuple

from envaudit.knowledge.files import load
from envaudit.model.record import Record
from envaudit.static.caps import Cap, Effect

QUOTED = Cap(120, Effect.HARMLESS, "Source is quoted in part.")

_INVISIBLE = "invisible-characters"
_RIGHT_TO_LEFT = re.compile("[\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_DIRECTION_CONTROL = re.compile("[\u202a-\u202e\u2066-\u2069]")
# An embedding or an isolate that closes before the string or the comment can end.
_INSIDE = "[^'\"#\r\n\u202a-\u202e\u2066-\u2069]*"
_CLOSED_RUN = re.compile(f"[\u202a\u202b]{_INSIDE}\u202c|[\u2066-\u2068]{_INSIDE}\u2069")
_SUBDIVISION_FLAG = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f")
# Backspace, and every escape sequence but a colour. Attribute 8 conceals.
_TERMINAL_CONTROL = re.compile(r"\x08|\x1b(?:\[(?:\d+;)?0?8m|(?!\[[\d;]{0,40}m))")
_LONE_RETURN = re.compile(r"\r(?<![\r\n]\r)(?=[ \t]*[^\s])")
_WORD_OR_PATH = re.compile(r"[\w./:@-]+", re.ASCII)
_NEARBY = Cap(80, Effect.CAUTIOUS, "Text that is far from a character does not excuse it.")

_TAB_COLUMNS: Final = 8
_REST_OF_LINE = Cap(500, Effect.CAUTIOUS, "So much code off screen counts as having an effect.")
_LINES_ABOVE = Cap(3, Effect.CAUTIOUS, "A line that is far above does not excuse an indent.")
# What can have an effect: a call, an import or an assignment, before any comment.
_ACTIVE = re.compile(r"[^#|]*?(?:[\w)\]] ?\(|\bimport\b|\w ?=[^=])|;")


class TokenKind(StrEnum):
    CODE = "code"
    STRING = "string"
    DOCSTRING = "docstring"
    COMMENT = "comment"


_ANYWHERE = frozenset(TokenKind)
_IN_CODE = frozenset({TokenKind.CODE})


class Candidate(NamedTuple):
    """A possible finding. Whether it is one depends on the token that it lies in."""

    rule: str
    offset: int
    message: str
    only_in: frozenset[TokenKind] | None
    """Where it does harm. None if the token does not matter."""


class SourceText:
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


def character_candidates(text: SourceText) -> Iterator[Candidate]:
    yield from _terminal_controls(text)
    if not text.content.isascii():
        yield from _direction_controls(text)
        yield from _invisible(text)
        yield from _look_alikes(text)


def _describe(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


def _terminal_controls(text: SourceText) -> Iterator[Candidate]:
    content = text.content
    if "\x08" in content or "\x1b" in content:
        for found in _TERMINAL_CONTROL.finditer(content):
            name = _describe(found[0][0])
            message = f"The control character {name} can erase text on a terminal."
            yield Candidate(_INVISIBLE, found.start(), message, _ANYWHERE)
    if "\r" in content and "\n" in content:  # With no line feed, it is how the file ends lines.
        for found in _LONE_RETURN.finditer(content):
            message = "A lone carriage return starts a line for Python, but not in a diff."
            yield Candidate(_INVISIBLE, found.end(), message, _IN_CODE)


def _direction_controls(text: SourceText) -> Iterator[Candidate]:
    if not _DIRECTION_CONTROL.search(text.content):
        return

    def blank_if_honest(run: re.Match[str]) -> str:
        reverses_latin = run[0][0] in "\u202b\u2067" and not _RIGHT_TO_LEFT.search(run[0])
        return run[0] if reverses_latin else " " * len(run[0])

    content = _CLOSED_RUN.sub(blank_if_honest, text.content)
    # A closing control alone, which copying from a web page often leaves, reorders nothing.
    for found in re.finditer("[\u202a\u202b\u202d\u202e\u2066-\u2068]", content):
        message = f"{_describe(found[0])} changes the order in which this line is shown."
        yield Candidate("bidirectional-text", found.start(), message, _ANYWHERE)


def _invisible(text: SourceText) -> Iterator[Candidate]:
    limits = settings()
    content = _SUBDIVISION_FLAG.sub(lambda flag: "\U0001f3f4" * len(flag[0]), text.content)
    invisible = re.compile(f"[{limits.invisible}]+")
    unexplained: dict[int, list[int]] = defaultdict(list)
    for run in invisible.finditer(content):
        if _belongs_to_script(run):
            continue
        start, name = run.start(), _describe(run[0][0])
        unexplained[text.position(start)[0]] += range(*run.span())
        if f"a{run[0]}".isidentifier():
            yield Candidate(_INVISIBLE, start, f"{name} is an unseen part of a name.", _IN_CODE)
        if _in_one_word_literal(run, invisible):
            message = f"{name} makes this text differ from what it looks like."
            yield Candidate(_INVISIBLE, start, message, frozenset({TokenKind.STRING}))

    crowded = sum(map(len, unexplained.values())) >= limits.invisible_per_file
    for offsets in unexplained.values():
        if crowded or len(offsets) >= limits.invisible_per_line:
            name = _describe(content[offsets[0]])
            message = f"Invisible characters such as {name} can carry data: {len(offsets)} here."
            yield Candidate(_INVISIBLE, offsets[0], message, _ANYWHERE)


def _belongs_to_script(run: re.Match[str]) -> bool:
    """Emoji, Persian, Indic and Thai text need a joiner, a selector or a mark here and there."""
    if len(run[0]) > 2 or any(character in "\u115f\u1160\u3164\uffa0" for character in run[0]):
        return False
    if any("\U000e0000" <= character <= "\U000e007f" for character in run[0]):
        return False
    before, after = _surroundings(run)
    if not (before[-1:] + after[:1]).isascii():
        return True
    return run[0] in "\u200e\u200f\u061c" and bool(_RIGHT_TO_LEFT.search(before + after))


def _in_one_word_literal(run: re.Match[str], invisible: re.Pattern[str]) -> bool:
    """Whether only one word lies between it and the quotes, as in a string that code compares."""
    before, after = (re.split("['\"]", side) for side in _surroundings(run))
    return bool(_WORD_OR_PATH.fullmatch(invisible.sub("", before[-1] + after[0])))


def _surroundings(run: re.Match[str]) -> tuple[str, str]:
    before = len(_NEARBY.first(range(run.start())))
    after = len(_NEARBY.first(range(run.end(), len(run.string))))
    return run.string[run.start() - before : run.start()], run.string[run.end() : run.end() + after]


def _look_alikes(text: SourceText) -> Iterator[Candidate]:
    to_latin = str.maketrans(settings().look_alikes, settings().look_like)
    in_use: set[str] = set()
    end = 0
    for line in re.finditer(r"[^\x00-\x7f][^\r\n]*", text.content):
        start = max(text.content.rfind(mark, end, line.start()) for mark in "\r\n") + 1
        end = line.end()
        for found in re.compile(r"\w{3,}").finditer(text.content, start, line.end()):
            word = found[0]
            if word.isascii():
                continue
            plain = unicodedata.normalize("NFKC", word)
            if plain.isascii() and _is_restyled(word):
                message = (
                    f"Python reads this name as `{QUOTED.first(plain)}`, which a search would miss."
                )
            elif (latin := word.translate(to_latin)).isascii() and re.search("[A-Za-z]", word):
                in_use = in_use or {*re.findall(r"\w+", text.content), *vars(builtins)}
                if latin not in in_use:
                    continue
                message = f"This name looks like `{QUOTED.first(latin)}`, but is another."
            else:
                continue
            yield Candidate("look-alike-name", found.start(), message, _IN_CODE)


def _is_restyled(word: str) -> bool:
    """Subscripts, as in a formula's names, and the ligatures of pasted prose do not count."""
    styles = ("<font>", "<wide>")
    return any(unicodedata.decomposition(letter).startswith(styles) for letter in word)


def spacing_candidates(text: SourceText) -> Iterator[Candidate]:
    yield from _pushed_right(text)
    yield from _pushed_down(text)


def _pushed_right(text: SourceText) -> Iterator[Candidate]:
    limits, content = settings(), text.content
    shortest = limits.blank_columns_at_semicolon
    has_tabs = "\t" in content or "\f" in content
    if not has_tabs and " " * shortest not in content:
        return
    pattern = f"[ \t\f]{{{shortest // _TAB_COLUMNS},}}" if has_tabs else " " * shortest + " *"
    for gap in re.finditer(pattern, content):
        width = len(gap[0]) + gap[0].count("\t") * (_TAB_COLUMNS - 1)
        if width < shortest:
            continue
        end = _REST_OF_LINE.first(range(gap.end(), len(content))).stop
        rest = re.split("[\r\n]", content[gap.end() : end + 1], maxsplit=1)[0]
        line, column = text.position(gap.start())
        if column == 0:
            hidden = width >= limits.indent_columns and not _is_aligned(text, line, width)
        elif content[gap.start() - 1] == ";" or rest.startswith(";"):
            hidden = True
        else:
            hidden = width >= limits.blank_columns
        runs_on = _REST_OF_LINE.exceeded(len(rest)) and not re.search("[#|]", rest)
        if hidden and (runs_on or _ACTIVE.match(rest)):
            yield _off_screen(gap.end(), f"{width} blank columns", rest)


def _is_aligned(text: SourceText, line: int, width: int) -> bool:
    """Whether a line just above reaches this far, as when arguments line up under a bracket."""
    above = (text.line(number).rstrip() for number in _LINES_ABOVE.first(range(line - 1, 0, -1)))
    return any(len(other.expandtabs(_TAB_COLUMNS)) >= width - _TAB_COLUMNS for other in above)


def _pushed_down(text: SourceText) -> Iterator[Candidate]:
    content, least = text.content, settings().blank_lines
    # Each match takes in the comments after the blank lines, so that no text is searched twice.
    for gap in re.finditer(rf"\n\s{{{least - 1},}}+(?:#.*+\s*+)*+(?=(.*))", content):
        blank_runs = re.findall(rf"\n\s{{{least - 1},}}", gap[0])
        if gap[1] and (count := max(run.count("\n") for run in blank_runs) - 1) >= least:
            yield _off_screen(gap.start(1), f"{count} empty lines", gap[1])


def _off_screen(offset: int, distance: str, code: str) -> Candidate:
    message = f"After {distance} comes: {QUOTED.first(code.strip())}"
    return Candidate("off-screen-code", offset, message, _IN_CODE)
