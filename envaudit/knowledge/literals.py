"""`rules/literals.toml`: the paths, commands and names in source that mean something."""

import re
from functools import cache, lru_cache

from envaudit.knowledge.files import load


@lru_cache(maxsize=1024)  # The variants of a command share most of their words.
def is_one_of(kind: str, text: str) -> bool:
    """Whether the text matches any pattern in the list of that name."""
    return _pattern(kind).search(text) is not None


@cache
def _pattern(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in _lists()[kind]), re.IGNORECASE)


@cache
def _lists() -> dict[str, list[str]]:
    return load("literals.toml", dict[str, list[str]])
