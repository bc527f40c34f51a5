"""What the commands write: results on stdout, errors and progress on stderr."""

import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import click

from envaudit.cli.debug import is_debugging
from envaudit.model.errors import EnvauditError
from envaudit.model.progress import Progress
from envaudit.render.display import Display
from envaudit.render.text import ascii_only, inert
from envaudit.system.files import write_named_output

LOG_SECONDS = 3.0
"""In a log, work that is over sooner than this says nothing, and lines come no faster."""

_SPINNER_DELAY = 0.3
_NARROWEST, _WIDEST = 40, 120


def show_error(error: BaseException) -> None:
    debugging = is_debugging()
    if debugging:
        for line in "".join(traceback.format_exception(error)).splitlines():
            click.echo(inert(line), err=True)
    if isinstance(error, EnvauditError):
        message, remedy = error.message, error.remedy
    else:
        message = f"envaudit failed and gives no verdict: {type(error).__name__}: {error}"
        remedy = "This is a bug in envaudit. Please report it"
        remedy += "." if debugging else ", with the traceback that --debug shows."
    # Further lines are indented, so that a file name in the message cannot pose as our output.
    first, *others = [inert(line, 2000) for line in f"{message}\n{remedy or ''}".split("\n")]
    heading = click.style("Error:", fg="red", bold=True)
    click.echo(f"{heading} {first}", err=True, color=_wants_color(sys.stderr))
    for line in filter(None, others):
        click.echo(f"  {line}", err=True)


def warn(message: str) -> None:
    click.echo(f"Warning: {inert(message)}", err=True)


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A spinner on a terminal, and in a log, a line now and then."""
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not is_debugging()
    ticker = _Spinner() if is_terminal else _ProgressLog()
    thread = threading.Thread(target=ticker.run, daemon=True)
    thread.start()
    try:
        yield ticker.show
    finally:
        ticker.stopped.set()
        thread.join()


class _Ticker:
    """Shows the latest message from a thread, so that a long, silent step is named too.

    It writes straight to the descriptor and imports nothing, so it holds no lock that a worker
    process could inherit at a fork.
    """

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._message = ""
        self._started = time.monotonic()

    def show(self, message: str) -> None:
        self._message = ascii_only(inert(message, 200))  # One cell each, in any locale.

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            os.write(sys.stderr.fileno(), text.encode())


class _ProgressLog(_Ticker):
    def run(self) -> None:
        written = ""
        while not self.stopped.wait(LOG_SECONDS):
            if (message := self._message) != written:
                self._write(f"[{self._elapsed():3.0f} s] {message}\n")
                written = message


class _Spinner(_Ticker):
    def run(self) -> None:
        frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏" if _takes_unicode(sys.stderr) else "|/-\\"
        drawn = 0
        self.stopped.wait(_SPINNER_DELAY)
        with suppress(OSError):
            while not self.stopped.wait(0.1):
                room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
                frame = frames[int(self._elapsed() * 10) % len(frames)]
                line = f"{frame} {self._elapsed():.0f} s  {self._message}"[:room]
                self._write("\r" + line.ljust(min(drawn, room)))
                drawn = len(line)
        if drawn:
            self._write("\r" + " " * drawn + "\r")


def display_for(output: Path | None, *, verbose: bool = False) -> Display:
    """How to draw for a file, or with None, for stdout."""
    if output is not None:
        return Display(verbose=verbose)
    columns = shutil.get_terminal_size((Display.width, 24)).columns
    return Display(
        width=max(_NARROWEST, min(columns, _WIDEST)),
        color=_wants_color(sys.stdout),
        unicode=_takes_unicode(sys.stdout),
        verbose=verbose,
    )


def _wants_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _takes_unicode(stream: TextIO) -> bool:
    # Python writes UTF-8 in a C locale, which says nothing of what the terminal can show.
    if os.environ.get("LC_ALL") in ("C", "POSIX") or sys.platform == "win32":
        return False
    return (stream.encoding or "").lower().replace("-", "") == "utf8"


def write_output(text: str, output: Path | None) -> None:
    """Write a result to a file, or with None, to stdout."""
    try:
        if output is None:
            _write_stdout(text)
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_named_output(output, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise EnvauditError(
            f"Cannot write to {output or 'stdout'}: {error.strerror}.",
            "Choose another place with --output.",
        ) from error


def write_line(line: str) -> None:
    """Write one line to stdout. It may hold submitted text."""
    write_output(f"{inert(line)}\n", None)


def _write_stdout(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False, color=True)
    except OSError as error:
        # Python flushes once more as it exits, and a failure there would replace the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # `| head` has read all that it wants.
            raise


def repository_path(target: str) -> str | None:
    """Where a local target lies in the repository that holds the working folder, if it does."""
    if not os.path.exists(target):
        return None
    here, path = Path.cwd().resolve(), Path(target).resolve()
    root = next((up for up in (here, *here.parents) if os.path.exists(up / ".git")), here)
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None
