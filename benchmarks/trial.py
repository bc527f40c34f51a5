"""What a repeat `vet` costs, beside the same episode under plain runsc."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from benchmarks.harness import Bench, Table, in_turns, measure, ratio, tool
from envaudit.dependencies.installer import Installer, dependency_cache
from envaudit.dependencies.requirements import Wanted
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import silent
from envaudit.model.trial import TrialRequest
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import task_spec
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import write_bundle
from envaudit.trial.runner import Runner

SMALL = ("buffalo-gym", "buffalo_gym", "Buffalo-v0")
MANY_IDS = "minigrid"
STEPS = 200
EPISODE = """
import sys
sys.path += [{source!r}, {packages!r}]
import gymnasium, {module}
env = gymnasium.make({id!r}, disable_env_checker=True)
env.reset(seed=0)
for _ in range({steps}):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
env.close()
"""
# The product has no switch for this, since a trial without guided runs sees less.
UNGUIDED = """
from envaudit.cli import main
from envaudit.trial.plan import Plan
scenario = Plan.scenario
Plan.scenario = lambda *arguments: scenario(*arguments) | {"guided_seconds": 0}
main()
"""


def run(bench: Bench) -> Iterator[Table]:
    package, module, name = SMALL
    repeats = max(bench.repeats, 7)
    words = ["vet", bench.wheel(package), "--env", name]
    vet, unguided = [tool("envaudit"), *words], [sys.executable, "-P", "-c", UNGUIDED, *words]
    for command in (vet, unguided):  # These runs also fill the caches.
        report = json.loads(measure([*command, "--format", "json"]).expect(0).stdout)
        if (steps := sum(entry["steps"] for entry in report["environments"])) != STEPS:
            raise click.ClickException(f"The trial took {steps} steps, and the script {STEPS}.")
    commands = {
        "plain runsc, untraced": _plain_runsc(
            bench.scratch / "bundle", bench.unpacked(package), module, name
        ),
        "envaudit vet, the same steps": unguided,
        "envaudit vet, with its guided runs": vet,
    }
    rivals = (partial(measure, command, timeout=120) for command in commands.values())
    seconds = [result.expect(0).seconds for result in in_turns(repeats, *rivals)]
    yield Table(
        f"{STEPS} steps of {name}",
        ("Command", "Seconds", "Times plain runsc"),
        [(label, s, ratio(s, seconds[0])) for label, s in zip(commands, seconds, strict=True)],
        note=f"The median of {repeats} runs, taken in turns.",
    )

    vet = [tool("envaudit"), "vet", bench.wheel(MANY_IDS), "--format", "json"]
    rows = []
    for label in ("first", "repeat"):
        result = measure(vet).expect(0, 3)
        statuses = [entry["status"] for entry in json.loads(result.stdout)["environments"]]
        rows.append((label, result.seconds, len(statuses), statuses.count("exercised")))
    yield Table(f"{MANY_IDS}, with no options", ("Run", "Seconds", "Ids", "Stepped"), rows)


def _plain_runsc(bundle: Path, source: Path, module: str, name: str) -> list[str]:
    """The trial's own root and packages, with a plain script in place of the guest."""
    limits = TrialLimits()
    with dependency_cache() as cache:
        runner = Runner(Installer(folder=cache, limits=limits, progress=silent), TrialRequest())
        python = runner.install(Wanted(requirements=("gymnasium",)))
    task = runner.task("exercise", {}, python, {layout.SOURCE: source})
    write_bundle(bundle, task_spec(task, Monitor(limits)))
    specification = json.loads((bundle / "config.json").read_text())
    specification["process"]["args"][-1] = EPISODE.format(
        source=layout.SOURCE, packages=layout.PACKAGES, module=module, id=name, steps=STEPS
    )
    (bundle / "config.json").write_text(json.dumps(specification))
    flags = [f"--root={bundle}/state", "--network=none", "--ignore-cgroups"]
    flags += ["--rootless"] * (os.geteuid() != 0)
    return [runner.runsc.path, *flags, "run", f"--bundle={bundle}", "plain"]
