"""Parses TOML that a submitter wrote."""

import re
import tomllib

# `tomllib` takes quadratic time in the number of parts of a dotted key.
_ENDLESS_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){40}"""
)


def parse_toml(text: str) -> dict[str, object]:
    """Raises ValueError, and no other error, for what it cannot read."""
    if _ENDLESS_KEY.search(text):
        raise ValueError("a key is nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("a value is nested too deeply") from error
