"""Timings for `--debug`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from logging import Logger


@contextmanager
def timed(log: Logger, what: str, *arguments: object) -> Iterator[None]:
    """Log how long the block took. `what` is a format string, as for `log.debug`."""
    started = time.monotonic()
    try:
        yield
    finally:
        log.debug(f"{what} took %.2f s", *arguments, time.monotonic() - started)
