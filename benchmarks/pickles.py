"""Large pickles, beside picklescan. `python -m benchmarks.pickles` runs this part alone."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Table, measure, ratio, tool

# Written by a child, since a process that is measured inherits its parent's peak memory.
FILES = {
    "2 million tuples": "[(n, n % 7, n / 3) for n in range(2_000_000)]",
    "200 MB array": "numpy.random.default_rng(0).random(25_000_000)",
    "50,000 transitions": "[{'obs': numpy.ones(4) * n, 'reward': numpy.float32(n)} "
    "for n in range(50_000)]",
}
_WRITE = "import numpy, pickle, sys; pickle.dump({}, open(sys.argv[1], 'wb'), 4)"


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    file = bench.scratch / "large.pkl"
    for name, value in FILES.items():
        subprocess.run([sys.executable, "-c", _WRITE.format(value), file], check=True)
        ours = measure([tool("envaudit"), "scan", "--no-cache", file], repeats=bench.repeats)
        theirs = measure([tool("picklescan"), "--path", file], repeats=bench.repeats)
        ours.expect(0)
        theirs.expect(0)
        rows.append(
            (
                name,
                round(file.stat().st_size / 1e6),
                ours.cpu_seconds,
                round(ours.peak_mib),
                theirs.cpu_seconds,
                round(theirs.peak_mib),
                ratio(theirs.cpu_seconds, ours.cpu_seconds),
            )
        )
    file.unlink()
    columns = ("Pickle", "MB", "envaudit s", "MiB", "picklescan s", "MiB", "Speed-up")
    note = "Processor time and peak memory of the whole command. envaudit also copies and hashes."
    yield Table("Large pickles", columns, rows, note=note)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="envaudit-benchmark-") as scratch:
        for table in run(Bench(packages=(), downloads=Path(scratch), scratch=Path(scratch))):
            print(table.markdown())
