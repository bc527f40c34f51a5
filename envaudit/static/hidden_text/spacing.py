"""Cheap checks for code that blank space pushes out of sight."""

import re
from collections.abc import Iterator
from typing import Final

from envaudit.static.caps import Cap, Effect
from envaudit.static.hidden_text.candidates import IN_CODE, QUOTED, Candidate, Text, settings

_TAB_COLUMNS: Final = 8
_REST_OF_LINE = Cap(500, Effect.CAUTIOUS, "So much code off screen counts as having an effect.")
_LINES_ABOVE = Cap(3, Effect.CAUTIOUS, "A line that is far above does not excuse an indent.")
# What can have an effect: a call, an import or an assignment, before any comment.
_ACTIVE = re.compile(r"[^#|]*?(?:[\w)\]] ?\(|\bimport\b|\w ?=[^=])|;")


def candidates(text: Text) -> Iterator[Candidate]:
    yield from _pushed_right(text)
    yield from _pushed_down(text)


def _pushed_right(text: Text) -> Iterator[Candidate]:
    limits, content = settings(), text.content
    shortest = limits.blank_columns_at_semicolon
    if " " * shortest not in content and "\t" not in content and "\f" not in content:
        return
    for gap in re.finditer(f"[ \t\f]{{{shortest // _TAB_COLUMNS},}}", content):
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
            yield _candidate(gap.end(), f"{width} blank columns", rest)


def _is_aligned(text: Text, line: int, width: int) -> bool:
    """Whether a line just above reaches this far, as when arguments line up under a bracket."""
    above = (text.line(number).rstrip() for number in _LINES_ABOVE.first(range(line - 1, 0, -1)))
    return any(len(other.expandtabs(_TAB_COLUMNS)) >= width - _TAB_COLUMNS for other in above)


def _pushed_down(text: Text) -> Iterator[Candidate]:
    content, least = text.content, settings().blank_lines
    # Each match takes in the comments after the blank lines, so that no text is searched twice.
    for gap in re.finditer(rf"\n\s{{{least - 1},}}+(?:#.*+\s*+)*+(?=(.*))", content):
        blank_runs = re.findall(rf"\n\s{{{least - 1},}}", gap[0])
        if gap[1] and (count := max(run.count("\n") for run in blank_runs) - 1) >= least:
            yield _candidate(gap.start(1), f"{count} empty lines", gap[1])


def _candidate(offset: int, distance: str, code: str) -> Candidate:
    message = f"After {distance} comes: {QUOTED.first(code.strip())}"
    return Candidate("off-screen-code", offset, message, IN_CODE)
