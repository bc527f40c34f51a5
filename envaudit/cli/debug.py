"""`--debug`: each stage's log, and the traceback of an error, on stderr."""

import logging
import re

import click

from envaudit.render.text import inert

_LOG = logging.getLogger("envaudit")


def start_debugging() -> None:
    if not is_debugging():
        _LOG.setLevel(logging.DEBUG)
        _LOG.addHandler(_Handler())


def is_debugging() -> bool:
    return _LOG.isEnabledFor(logging.DEBUG)


class _Handler(logging.Handler):
    """One line a record. A record may quote the submission, or a URL with a password in it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = re.sub(r"(?<=://)[^/\s]*@", "", record.getMessage())
        stage = record.name.removeprefix("envaudit.")
        line = f"[{record.relativeCreated / 1000:6.2f} s] {stage}: {message}"
        click.echo(inert(line, 4000), err=True)
