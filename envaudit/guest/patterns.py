"""Turning a simple regular expression into a text that it matches."""

import re

from .answers import PLAIN_TEXT

_REWRITES = (
    (r"\(\?[a-z]+\)|\\[bAZ]|\?P<\w+>|\?:|^\^|\$$|\|[^)]*", ""),
    (r"\\s[+*]?", " "),
    (r"\\d[+*]?|(\\[wS]|(?<!\\)\.)[+*]", PLAIN_TEXT),
    (r"\\n", "\n"),
    (r"\[[^\]]+\][+*]", "a"),
    (r"(?<!\\)[()?+*]", ""),
    (r"\\(.)", r"\1"),
)


def text_for(pattern: str) -> str:
    for part, text in _REWRITES:
        pattern = re.sub(part, text, pattern)
    return pattern
