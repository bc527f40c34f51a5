"""Cheap checks for code that blank space pushes out of sight."""

import re
from collections.abc import Iterator

from envaudit.static.hidden_text.suspect import IN_CODE, Suspect, Text, settings

_TAB_COLUMNS = 8
# What can have an effect: a call, an import or an assignment, before any comment.
_ACTIVE = re.compile(r"[^#|]{0,400}?(?:[\w)\]] ?\(|\bimport\b|\w ?=[^=])|;")


def suspects(text: Text) -> Iterator[Suspect]:
    yield from _pushed_right(text)
    yield from _pushed_down(text)


def _pushed_right(text: Text) -> Iterator[Suspect]:
    limits, content = settings(), text.content
    shortest = limits.blank_columns_at_semicolon
    if " " * shortest not in content and "\t" not in content and "\f" not in content:
        return
    for gap in re.finditer(f"[ \t\f]{{{shortest // _TAB_COLUMNS},}}", content):
        width = len(gap[0]) + gap[0].count("\t") * (_TAB_COLUMNS - 1)
        if width < shortest:
            continue
        rest = re.split("[\r\n]", content[gap.end() : gap.end() + 500], maxsplit=1)[0]
        line, column = text.position(gap.start())
        if column == 0:
            hidden = width >= limits.indent_columns and not _is_aligned(text, line, width)
        elif content[gap.start() - 1] == ";" or rest.startswith(";"):
            hidden = True
        else:
            hidden = width >= limits.blank_columns
        if hidden and _ACTIVE.match(rest):
            yield _suspect(gap.end(), f"{width} blank columns", rest)


def _is_aligned(text: Text, line: int, width: int) -> bool:
    """Whether a line just above reaches this far, as when arguments line up under a bracket."""
    above = (text.line(number).rstrip() for number in range(line - 3, line))
    return any(len(other.expandtabs(_TAB_COLUMNS)) >= width - _TAB_COLUMNS for other in above)


def _pushed_down(text: Text) -> Iterator[Suspect]:
    content, least = text.content, settings().blank_lines
    for gap in re.finditer(rf"\n\s{{{least - 1},}}", content):
        if (count := gap[0].count("\n") - 1) >= least and gap.end() < len(content):
            code = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE).search(
                content, content.rindex("\n", 0, gap.end()), gap.end() + 10_000
            )
            if code:
                yield _suspect(code.start(1), f"{count} empty lines", code[1])


def _suspect(offset: int, distance: str, code: str) -> Suspect:
    return Suspect(
        rule="off-screen-code",
        offset=offset,
        message=f"After {distance} comes: {code.strip()[:120]}",
        only_in=IN_CODE,
    )
