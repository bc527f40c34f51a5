"""Running the operator's command in the sandbox, joined to our stdin, stdout and stderr."""

import codecs
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from envaudit.render.text import inert
from envaudit.run.launch import Prepared
from envaudit.sandbox import layout
from envaudit.sandbox.network import Network
from envaudit.sandbox.session import ProgramExited

CHUNK_BYTES = 64 * 1024
KILLED_BY_SIGNAL = 128  # A shell adds the signal's number to this.


def run_command(prepared: Prepared, command: Sequence[str], network: Network) -> int:
    """Gives the command's exit code. A violation or a breached limit is raised."""
    declared = prepared.plan.snapshot.project.entry_points
    given = {
        **prepared.plan.scenario(prepared.packages),
        "command": list(command),
        "scripts": {each.name: each.value for each in declared if each.group == "console_scripts"},
        "scripts_folder": layout.SCRIPTS,
    }
    with (
        _standard_streams() as pipes,
        prepared.start(
            "command", given, network=network, descriptors=pipes, command=command
        ) as run,
    ):
        try:
            while True:
                run.receive()
        except ProgramExited:
            if (status := run.monitor.guest.worker_status) is None:
                raise
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else KILLED_BY_SIGNAL - code


@contextmanager
def _standard_streams() -> Iterator[tuple[int, ...]]:
    """Pipes for the command. It never holds our own descriptors, which may be a terminal's."""
    with ExitStack() as cleanup:
        theirs = []
        for number in range(3):
            reading, writing = os.pipe()
            os.fchmod(reading, 0o666)  # For a command that opens /dev/stderr.
            own, other = (reading, writing) if number else (writing, reading)
            copier = threading.Thread(target=_copy, args=[number, own], daemon=True)
            copier.start()
            if number:
                cleanup.callback(copier.join)  # It ends when the sandbox has, and we close `other`.
            cleanup.callback(os.close, other)
            theirs.append(other)
        yield tuple(theirs)


def _copy(standard: int, pipe: int) -> None:
    """Closing the pipe passes on the end of our stdin, or that our output has lost its reader."""
    source, sink = (pipe, standard) if standard else (standard, pipe)
    # A job in the background would be stopped for reading its terminal.
    is_wanted = not os.isatty(source)
    convert = _for_terminal() if os.isatty(sink) else bytes
    with suppress(OSError):
        while is_wanted and (data := os.read(source, CHUNK_BYTES)):
            data = convert(data)
            while data:
                data = data[os.write(sink, data) :]
    os.close(pipe)


def _for_terminal() -> Callable[[bytes], bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def convert(data: bytes) -> bytes:
        text = re.sub(r"\r\n?", "\n", decoder.decode(data))
        return re.sub(r"[^\n\t]+", lambda match: inert(match[0]), text).encode()

    return convert
