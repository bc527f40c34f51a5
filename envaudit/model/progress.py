"""How long work says what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]
"""Takes one short line, which may hold submitted text."""


def silent(message: str) -> None:
    """The progress callback that shows nothing."""
