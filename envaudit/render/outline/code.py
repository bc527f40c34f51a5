"""A finding's code, trimmed so that the part that matters is on the screen.

It is never syntax-highlighted: a frame can start inside a string, and a highlighter that took
code for a comment would help to hide it.
"""

import re
from dataclasses import dataclass

from envaudit.model.finding import Finding
from envaudit.render.text import shorten

_LONGEST_FLAGGED = 320
_LONGEST_CONTEXT = 160
_LEAD_IN = 60
_WIDE_BLANK = re.compile(r" {40,}")


@dataclass(frozen=True)
class CodeLine:
    number: int
    text: str
    flagged: bool


def code_lines(finding: Finding) -> list[CodeLine]:
    frame = finding.frame
    if frame is None:
        return []
    first = finding.line or frame.first_line
    flagged = range(first, max(finding.end_line or first, first) + 1)
    texts = {
        number: _around(text, finding.column if number == first else None).expandtabs(4).rstrip(" ")
        for number, text in enumerate(frame.lines, frame.first_line)
    }
    shown = [number for number, text in texts.items() if text or number == first]
    if not shown:
        return []
    indent = min(len(text) - len(text.lstrip(" ")) for text in [*texts.values(), " " * 39] if text)
    return [
        CodeLine(number, _fit(texts[number][indent:], number in flagged), number in flagged)
        for number in range(shown[0], shown[-1] + 1)
    ]


def flagged_code(finding: Finding) -> str:
    """The flagged lines as one, for a list. None is joined to a comment, which would hide it."""
    lines = [line.text.strip(" ") for line in code_lines(finding) if line.flagged]
    last = next((index for index, line in enumerate(lines) if "#" in line), len(lines))
    return " ".join(lines[: last + 1] + ["..."] * (last + 1 < len(lines)))


def _around(text: str, column: int | None) -> str:
    if column and _LONGEST_FLAGGED - _LEAD_IN < column <= len(text):
        before = _WIDE_BLANK.sub(_count_blanks, text[: column - 1])
        return ("..." + before[-_LEAD_IN:] if len(before) > _LEAD_IN else before) + text[
            column - 1 :
        ]
    return text


def _fit(text: str, flagged: bool) -> str:
    text = _WIDE_BLANK.sub(_count_blanks, text)
    return shorten(text, _LONGEST_FLAGGED if flagged else _LONGEST_CONTEXT)


def _count_blanks(match: re.Match[str]) -> str:
    return f" <{len(match[0])} spaces> "
