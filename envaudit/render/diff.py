"""A unified diff of submitted source: safe to print, and for ordinary code, fit for `git apply`."""

import difflib
import re

from envaudit.render.text import inert

_LINE = re.compile(r"[^\n]*\n|[^\n]+")  # `splitlines` would also break at a form feed.
_ALL_BUT_TABS_AND_LINE_END = re.compile(r"(?:(?!\t|\r?\n).)+")
_COLORS = {"+": "32", "-": "31", "@": "36"}


def unified_diff(path: str, before: str, after: str, *, color: bool) -> str:
    name = inert(path).lstrip("/")
    name += "\t" * (" " in name)  # Or `patch` ends the name at the space.
    lines = difflib.unified_diff(
        _LINE.findall(before), _LINE.findall(after), f"a/{name}", f"b/{name}"
    )
    return "".join(_shown(line, color) for line in lines)


def _shown(line: str, color: bool) -> str:
    text = _ALL_BUT_TABS_AND_LINE_END.sub(lambda match: inert(match[0]), line).removesuffix("\n")
    if color and line[0] in _COLORS:
        text = f"\x1b[{_COLORS[line[0]]}m{text}\x1b[0m"
    return text + ("\n" if line.endswith("\n") else "\n\\ No newline at end of file\n")
