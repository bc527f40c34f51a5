"""The time and memory of a static scan of the whole corpus as one folder, and of starting up."""

from collections.abc import Iterator

from benchmarks import scanners
from benchmarks.corpus import unpack
from benchmarks.harness import Bench, Measurement, Table, in_turns, measure, ratio, tool

_SMALL_FILE = '''\
"""A corridor with a reward at its end."""

import gymnasium


class Corridor(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position += action
        return self.position, float(self.position == 9), self.position == 9, False, {}
'''
_FEWEST_STARTS = 9


def run(bench: Bench) -> Iterator[Table]:
    yield _starting(bench)
    yield _scanning(bench)


def _starting(bench: Bench) -> Table:
    file = bench.scratch / "corridor.py"
    file.write_text(_SMALL_FILE)
    repeats = max(bench.repeats, _FEWEST_STARTS)
    env = {"ENVAUDIT_CACHE_DIR": str(bench.scratch / "start-cache")}
    commands = {
        "envaudit": ["scan", "--no-cache", "--policy", "default", file],
        "bandit": [file],
        "hexora": ["audit", file],
    }
    rows = [
        (
            name,
            measure([tool(name), "--help"], repeats=repeats).expect(0).seconds,
            measure([tool(name), *words], env=env, repeats=repeats).expect(0).seconds,
        )
        for name, words in commands.items()
    ]
    columns = ("Tool", "--help (s)", "One small clean file (s)")
    return Table("Starting", columns, rows, note=f"The median of {repeats} runs.")


def _scanning(bench: Bench) -> Table:
    folder, cache = bench.scratch / "speed", bench.scratch / "speed-cache"
    for package in bench.packages:
        unpack(bench.wheel(package), folder / package.name)
    filling = scanners.envaudit(folder, cache=cache)
    cold, bandit, repeat, hexora = in_turns(
        bench.repeats,
        lambda: scanners.envaudit("--no-cache", folder, cache=cache),
        lambda: scanners.bandit(folder),
        lambda: scanners.envaudit(folder, cache=cache),
        lambda: scanners.hexora(folder),
    )

    def row(name: str, run: Measurement) -> tuple[object, ...]:
        speeds = ratio(bandit.seconds, run.seconds), ratio(hexora.seconds, run.seconds)
        return name, run.seconds, run.cpu_seconds, round(run.peak_mib), *speeds

    return Table(
        f"Scanning {sum(package.python_lines for package in bench.packages):,} lines as one folder",
        ("Run", "Time (s)", "CPU (s)", "Peak MiB a process", "Against bandit", "Against hexora"),
        [
            row("envaudit, no cache", cold),
            row("envaudit, filling its cache", filling),
            row("envaudit, repeat", repeat),
            row("bandit", bandit),
            row("hexora", hexora),
        ],
        note=f"Over 1x is faster than that tool. The median of {bench.repeats} runs, taken in "
        "turns, but one run of filling the cache.",
    )
