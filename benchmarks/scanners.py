"""How each scanner is run. The other tools run with their default settings."""

from pathlib import Path

from benchmarks.harness import Measurement, measure, tool


def envaudit(*arguments: object, cache: Path) -> Measurement:
    # Neither the operator's cache nor their own policy may touch the figures.
    env = {"ENVAUDIT_CACHE_DIR": str(cache), "ENVAUDIT_CONFIG_DIR": str(cache)}
    command = [tool("envaudit"), "scan", "--format", "json", *arguments]
    return measure(command, env=env).expect(0, 1, 3)


def bandit(target: Path) -> Measurement:
    command = [tool("bandit"), "--quiet", "--recursive", "--format", "json", target]
    return measure(command).expect(0, 1)


def hexora(target: Path) -> Measurement:
    command = [tool("hexora"), "audit", "--output-format", "json", target]
    return measure(command).expect(0)
