"""How the time of a cold scan grows with ten times the code."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import scanners
from benchmarks.corpus import unpack
from benchmarks.harness import Bench, Table, in_turns, ratio

COPIES = 10


def run(bench: Bench) -> Iterator[Table]:
    folder, cache = bench.scratch / "scale", bench.scratch / "scale-cache"
    for number in range(COPIES):
        _write_copy(bench, folder / f"copy{number}", number)
    once, tenfold = in_turns(
        bench.repeats,
        lambda: scanners.envaudit("--no-cache", folder / "copy0", cache=cache),
        lambda: scanners.envaudit("--no-cache", folder, cache=cache),
    )
    lines = sum(package.python_lines for package in bench.packages)
    yield Table(
        "Ten times the code",
        ("Lines", "Time (s)", "CPU (s)", "Peak MiB a process", "Growth in time"),
        [
            (
                f"{lines * copies:,}",
                scan.seconds,
                scan.cpu_seconds,
                round(scan.peak_mib),
                ratio(scan.seconds, once.seconds),
            )
            for copies, scan in ((1, once), (COPIES, tenfold))
        ],
        note="Each copy's Python files end in a different comment, so none can share its work.",
    )


def _write_copy(bench: Bench, folder: Path, number: int) -> None:
    for package in bench.packages:
        unpack(bench.wheel(package), folder / package.name)
    for file in folder.rglob("*.py"):
        with file.open("ab") as stream:
            stream.write(f"\n# Copy {number}\n".encode())
