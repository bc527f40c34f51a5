"""How each scanner is run. The other tools run with their default settings."""

from pathlib import Path

from benchmarks.harness import Measurement, measure, tool


def envaudit(*arguments: object, cache: Path, repeats: int = 1) -> Measurement:
    # Neither the operator's cache nor their own policy may touch the figures.
    env = {"ENVAUDIT_CACHE_DIR": str(cache), "ENVAUDIT_CONFIG_DIR": str(cache)}
    command = [tool("envaudit"), "scan", "--format", "json", *arguments]
    return measure(command, env=env, repeats=repeats).expect(0, 1, 3)


def bandit(target: Path, repeats: int = 1) -> Measurement:
    command = [tool("bandit"), "--quiet", "--recursive", "--format", "json", target]
    return measure(command, repeats=repeats).expect(0, 1)


def hexora(target: Path, repeats: int = 1) -> Measurement:
    command = [tool("hexora"), "audit", "--output-format", "json", target]
    return measure(command, repeats=repeats).expect(0)
