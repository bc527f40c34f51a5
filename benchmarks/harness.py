"""What the parts of the benchmark share.

A part is a module in this folder with `run(bench: Bench) -> Iterator[Table]`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from benchmarks.corpus import Package, download, read_table, unpack

_SAMPLE_SECONDS = 0.2
# pip compiles the other tools as it installs them. A checkout is compiled on its first run.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Bench:
    packages: tuple[Package, ...]
    downloads: Path
    scratch: Path
    """Removed when the run ends."""
    repeats: int = 1

    def wheel(self, package: Package | str) -> Path:
        package = self._find(package)
        download([package], self.downloads)
        return self.downloads / package.wheel

    def unpacked(self, package: Package | str) -> Path:
        package = self._find(package)
        folder = self.scratch / "unpacked" / package.name
        return folder if folder.is_dir() else unpack(self.wheel(package), folder)

    def _find(self, package: Package | str) -> Package:
        if isinstance(package, Package):
            return package
        return {known.name: known for known in (*read_table(), *self.packages)}[package]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def markdown(self) -> str:
        rows = [list(map(_cell, row)) for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
        return "\n\n".join(filter(None, [f"### {self.title}", "\n".join(lines), self.note])) + "\n"


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value).replace("|", "\\|")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    """Of the largest single process."""
    exit_code: int
    stdout: str
    stderr: str

    def expect(self, *exit_codes: int) -> "Measurement":
        """Stop unless the command did its job: a crash is quick, and would pass for speed."""
        if self.exit_code not in exit_codes:
            raise click.ClickException(f"A command exited with {self.exit_code}:\n{self.stderr}")
        return self


def tool(name: str) -> str:
    """A program that is installed beside this interpreter."""
    found = shutil.which(name, path=str(Path(sys.executable).parent))
    if not found:
        raise click.ClickException(f'{name} is missing. Run: pip install --editable ".[bench]"')
    return found


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.1f}x"


def measure(
    command: Sequence[object],
    *,
    timeout: float = 1800,
    env: Mapping[str, str] | None = None,
    repeats: int = 1,
) -> Measurement:
    """Run a command `repeats` times, and give the run with the median time."""
    words = [str(word) for word in command]
    return _median([_run_once(words, timeout, env or {}) for _ in range(repeats)])


def in_turns(rounds: int, *rivals: Callable[[], Measurement]) -> list[Measurement]:
    """The median run of each. Taking turns spreads a shared machine's slow spells over all."""
    runs = [[rival() for rival in rivals] for _ in range(rounds)]
    return [_median(own) for own in zip(*runs, strict=True)]


def _median(runs: Sequence[Measurement]) -> Measurement:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def _run_once(command: list[str], timeout: float, env: Mapping[str, str]) -> Measurement:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=stdout, stderr=stderr, env={**_ENVIRONMENT, **env}
        )
        watcher = _Watcher(process.pid, started + timeout)
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        finally:
            watcher.stop()
        process.returncode = os.waitstatus_to_exitcode(status)
        if seconds >= timeout:
            raise click.ClickException(f"{Path(command[0]).name} took over {timeout:.0f} s.")
        stdout.seek(0)
        stderr.seek(0)
        return Measurement(
            seconds=seconds,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            peak_mib=max(usage.ru_maxrss * _MAXRSS_BYTES, watcher.peak_bytes) / 2**20,
            exit_code=process.returncode,
            stdout=stdout.read().decode(errors="replace"),
            stderr=stderr.read().decode(errors="replace"),
        )


class _Watcher:
    """Keeps the deadline, and samples memory: `wait4` misses workers that nobody waited for."""

    def __init__(self, pid: int, deadline: float) -> None:
        self.peak_bytes = 0
        self._process = psutil.Process(pid)
        self._deadline = deadline
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._stopped.wait(_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                late = time.perf_counter() - self._deadline
                if late > 10:
                    self._process.kill()
                elif 0 < late <= 2 * _SAMPLE_SECONDS:
                    self._process.terminate()  # First, so that envaudit can end its sandboxes.
                for child in self._process.children(recursive=True):
                    self.peak_bytes = max(self.peak_bytes, child.memory_info().rss)
