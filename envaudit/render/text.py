"""Making submitted text harmless to show, and the small words that every format shares."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Python calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# GitHub, Azure and TeamCity obey `##[`, `##vso[` and `##teamcity[` anywhere in a line of a log.
_BRACKET_COMMAND = re.compile(r"(##[A-Za-z]*)\[")
_COLON_COMMAND = re.compile(
    r"::(?=error|warning|notice|debug|group|endgroup|echo|stop-commands"
    r"|(?:set|add|save|remove)-[a-z])",
    re.IGNORECASE,
)
_LEADING_COLONS = re.compile(r"^([^\S\n]*)::", re.MULTILINE)


def inert(text: str, limit: int | None = None) -> str:
    """`text` as one line that does nothing in a terminal or a CI log, and hides nothing.

    Control, invisible and direction-changing characters become visible escapes. Each format
    still quotes the result for its own syntax.
    """
    if limit is not None:
        text = shorten(text, limit)
    return without_log_commands(_NOT_PLAIN_ASCII.sub(_visible, text))


def without_log_commands(text: str) -> str:
    """Break up what a CI runner would obey. Joining or wrapping inert texts can make more."""
    text = _BRACKET_COMMAND.sub(r"\1\\[", text)
    return _LEADING_COLONS.sub(r"\1:\\:", _COLON_COMMAND.sub(r":\\:", text))


def ascii_only(text: str) -> str:
    return text.replace("…", "...").encode("ascii", "backslashreplace").decode("ascii")


def _visible(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK.match(character) and not _piles_up(match):
        return character
    return character.encode("unicode_escape").decode("ascii")


def _piles_up(match: re.Match[str]) -> bool:
    """A tall stack of combining marks draws over the lines around it."""
    run = match.string[max(match.start() - 3, 0) : match.end()]
    return len(run) == 4 and all(unicodedata.category(mark) in ("Mn", "Me") for mark in run)


def inert_json(value: Any, *, indent: int | None = 2) -> str:
    """JSON in plain ASCII that decodes to `value`, and does nothing when it is printed in a log."""
    text = json.dumps(value, ensure_ascii=False)
    # Strict parsers refuse a lone surrogate, which an undecodable file name gives.
    text = _SURROGATE.sub(lambda match: f"\\\\u{ord(match[0]):04x}", text)
    text = re.sub(r"[^ -~]+", lambda match: json.dumps(match[0])[1:-1], text)
    if indent:
        with suppress(msgspec.DecodeError):  # NaN, which only `json` takes.
            text = msgspec.json.format(text, indent=indent)  # `json` would indent in slow Python.
    text = _BRACKET_COMMAND.sub(r"\1\\u005b", text)
    return _COLON_COMMAND.sub(r":\\u003a", text) + "\n"


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Sequence[str], most: int | None = None) -> str:
    """`a, b and c`, or with `most`, `a, b and 7 more`."""
    items = list(items)
    if most is not None and len(items) > most + 1:
        items[most:] = [f"{len(items) - most:,} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def paragraph(text: str) -> str:
    """Prose that was wrapped in its source, as one line."""
    return " ".join(text.split())


def quantity(amount: float, unit: str) -> str:
    """A measurement in one of the units of `ResourceUse`."""
    if unit == "bytes":
        for power, name in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
            if amount >= 2**power:
                return f"{_rounded(amount / 2**power)} {name}"
        return f"{amount:.0f} B"
    if unit == "seconds":
        return f"{_rounded(amount * 1000)} ms" if 0 < amount < 1 else f"{_rounded(amount)} s"
    return f"{amount:,.0f}"


def _rounded(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.1f}".removesuffix(".0")
