"""Stepping through the sandbox, with the trace on, beside Gymnasium's own vector environments."""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil

import envaudit
from benchmarks import workloads
from benchmarks.harness import Bench, Table, in_turns, measure, ratio

TARGET = workloads.__file__
TURN_SECONDS = 0.5
MEMORY_STEPS, MEMORY_ENVS = 1_000_000, 16


def run(bench: Bench) -> Iterator[Table]:
    slow = {"loops": workloads.loops_in_a_millisecond()}
    rows = [
        ("CartPole, `make`", "CartPole-v1", None, {}, None),
        ("CartPole", "CartPole-v1", 1, {}, None),
        ("CartPole", "CartPole-v1", 16, {}, None),
        ("CartPole, `sandboxes=1`", "CartPole-v1", 16, {}, 1),
        ("100 KB frames", "Frames-v0", os.cpu_count(), {}, None),
        ("100 KB frames, `sandboxes=1`", "Frames-v0", os.cpu_count(), {}, 1),
        ("100 KB frames", "Frames-v0", 16, {}, None),
        ("A step of 1 ms", "Slow-v0", os.cpu_count(), slow, None),
        ("A step of 1 ms", "Slow-v0", 16, slow, None),
    ]
    yield Table(
        "Steps a second, and CPU microseconds a step",
        ("Work", "Environments", "SyncVectorEnv", "AsyncVectorEnv", "envaudit", "Against async"),
        [(work, row[1] or 1, *_compare(*row, bench.repeats)) for work, *row in rows],
    )
    yield _repeat_make(bench.repeats)
    yield _memory()


def _compare(
    id: str, count: int | None, kwargs: dict[str, Any], sandboxes: int | None, repeats: int
) -> list[str]:
    """With no `count`, envaudit's side is a plain environment."""
    theirs = partial(gymnasium.make_vec, id, count or 1, disable_env_checker=True, **kwargs)
    ours = (
        partial(envaudit.make_vec, num_envs=count, sandboxes=sandboxes) if count else envaudit.make
    )
    rivals = []
    with ExitStack() as cleanup:
        for make in (
            partial(theirs, "sync"),
            partial(theirs, "async"),
            partial(ours, TARGET, id, env_kwargs=kwargs),
        ):
            before = set(psutil.Process().children())
            env = cleanup.enter_context(closing(make()))
            started = set(psutil.Process().children()) - before
            family = [*started, *(p for own in started for p in own.children(recursive=True))]
            env.reset(seed=0)
            rivals.append(partial(_turn, env, family))
        turns = [[rival() for rival in rivals] for _ in range(repeats + 1)][1:]  # One to warm up.
    medians = [list(map(statistics.median, zip(*own))) for own in zip(*turns)]  # noqa: B905
    cells = [f"{speed:,.0f} ({cpu * 1e6:.0f})" for speed, cpu in medians]
    return [*cells, f"{medians[2][0] / medians[1][0]:.2f}x"]


def _turn(env: Any, family: list[psutil.Process]) -> tuple[float, float]:
    """Steps a second, and CPU seconds a step over this process and the environment's own."""
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    actions = [env.action_space.sample() for _ in range(20)]
    steps, cpu, started = 0, _cpu_seconds(family), time.perf_counter()
    while (seconds := time.perf_counter() - started) < TURN_SECONDS:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if not is_vector and (terminated or truncated):
                env.reset()
        steps += len(actions) * (env.num_envs if is_vector else 1)
    return steps / seconds, (_cpu_seconds(family) - cpu) / steps


def _cpu_seconds(family: list[psutil.Process]) -> float:
    seconds = time.process_time()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:2])
    return seconds


def _repeat_make(repeats: int) -> Table:
    scripts = {
        "`gymnasium.make`": "import gymnasium; gymnasium.make('CartPole-v1').close()",
        "`envaudit.make`": f"import envaudit; envaudit.make({TARGET!r}, 'CartPole-v1').close()",
    }
    rivals = [partial(measure, [sys.executable, "-c", script]) for script in scripts.values()]
    seconds = [result.expect(0).seconds for result in in_turns(max(repeats, 5), *rivals)]
    # The same target was made above, so this process has its imports and the caches are full.
    calls = []
    for _ in range(max(repeats, 5)):
        started = time.perf_counter()
        with envaudit.make(TARGET, "CartPole-v1"):
            calls.append(time.perf_counter() - started)
    labels = [*(f"A fresh process that calls {name}" for name in scripts), "The call alone"]
    seconds.append(statistics.median(calls))
    rows = [
        (label, own, ratio(own, seconds[0])) for label, own in zip(labels, seconds, strict=True)
    ]
    return Table("A repeat `make`", ("CartPole", "Seconds", "Times the first"), rows)


def _memory() -> Table:
    steps, sizes = range(0, MEMORY_STEPS + 1, MEMORY_STEPS // 4), []
    with envaudit.make_vec(TARGET, "CartPole-v1", num_envs=MEMORY_ENVS) as envs:
        envs.reset(seed=0)
        actions = np.zeros(MEMORY_ENVS, int)
        for done in steps:
            for _ in range(steps.step // MEMORY_ENVS if done else 0):
                envs.step(actions)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    columns = ("Steps", *(f"{done:,}" for done in steps))
    return Table("The trainer's memory", columns, [("Resident MiB", *sizes)])
