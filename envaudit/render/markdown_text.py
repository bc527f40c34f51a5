"""Quoting submitted text for Markdown.

Backslashes are not enough: GitHub and GitLab find links, mentions and emoji after they have
removed them. So any word that is not plain goes in a code span, where nothing is interpreted.
"""

import re
from collections.abc import Iterable
from itertools import groupby

from envaudit.render.text import inert

_PLAIN_WORD = re.compile(r"""[("']?[^\W_]+(?:[-'.,/_][^\W_]+)*(?:\(\))?[)"']?[.,;:?!]?""")
_AUTOLINKED = re.compile(r"www\.|\bGH-\d", re.IGNORECASE)
_WORD_OR_CODE = re.compile(r"(?<![^ ])`(?P<code>[^`]+)`(?P<tail>[.,;:]?)(?![^ ])|[^ ]+")
_LONGEST = 1200


def prose(text: str) -> str:
    words = list(_WORD_OR_CODE.finditer(inert(text, _LONGEST)))
    parts = []
    for kind, run in groupby(words, _kind):
        if kind == "code":
            parts += [code(word["code"]) + word["tail"] for word in run]
        else:
            joined = " ".join(word[0] for word in run)
            parts.append(joined if kind == "plain" else code(joined))
    # At the start of a line, `1.` would begin a list.
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", " ".join(parts))


def _kind(word: re.Match[str]) -> str:
    if word["code"]:
        return "code"
    return "plain" if _PLAIN_WORD.fullmatch(word[0]) and not _AUTOLINKED.search(word[0]) else "odd"


def code(text: str) -> str:
    """A code span. Keep it out of tables, where a `|` inside it would still end the cell."""
    text = inert(text, _LONGEST).strip()
    if not text:
        return ""
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(lines: Iterable[str], language: str = "text") -> str:
    body = "\n".join(map(inert, lines))
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
