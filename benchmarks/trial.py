"""What a repeat `vet` costs, beside the same episode under plain runsc."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Table, measure, ratio, tool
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
EPISODE = """
import sys
sys.path += [{source!r}, {packages!r}]
import gymnasium, {module}
env = gymnasium.make({id!r}, disable_env_checker=True)
env.reset(seed=0)
for _ in range(200):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
env.close()
"""


def run(bench: Bench) -> Iterator[Table]:
    package, module, name = SMALL
    repeats = max(bench.repeats, 7)
    vet = [tool("envaudit"), "vet", bench.wheel(package), "--env", name]
    measure(vet).expect(0)  # Fills the caches.
    plain = _plain_runsc(bench.scratch / "bundle", bench.unpacked(package), module, name)
    theirs = measure(plain, repeats=repeats, timeout=120).expect(0).seconds
    ours = measure(vet, repeats=repeats).expect(0).seconds
    yield Table(
        f"One episode of {name}",
        ("Command", "Seconds", "Times plain runsc"),
        [("plain runsc, untraced", theirs, "1.0x"), ("envaudit vet", ours, ratio(ours, theirs))],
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
        source=layout.SOURCE, packages=layout.PACKAGES, module=module, id=name
    )
    (bundle / "config.json").write_text(json.dumps(specification))
    flags = [f"--root={bundle}/state", "--network=none", "--ignore-cgroups"]
    flags += ["--rootless"] * (os.geteuid() != 0)
    return [runner.runsc.path, *flags, "run", f"--bundle={bundle}", "plain"]
