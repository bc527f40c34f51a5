"""The walk-throughs' commands work as written, and print what the pages show."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ENVAUDIT, ROOT, run

STEP = re.compile(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
AUTHOR = {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
SLOW = (pytest.mark.gvisor, pytest.mark.heavy)


def follow(page, clone):
    """Each block of commands, with the output that the page shows and what really came."""
    for folder in ("examples", "fixtures/honest/corridor", "fixtures/hostile"):
        shutil.copytree(ROOT / folder, clone / folder)
    path = f"{Path(ENVAUDIT).parent}:{os.environ['PATH']}"
    environment = os.environ | AUTHOR | {"PATH": path, "COLUMNS": "100"}
    place = clone / "place"
    place.write_text(str(clone))
    for commands, shown in STEP.findall(page):
        if "pip install" in commands:
            continue
        result = subprocess.run(
            ["bash", "-ec", f'trap \'printf %s "$PWD" > "$0"\' EXIT\n{commands}', place],
            cwd=place.read_text(),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert result.returncode == int(commands.partition("# exit ")[2] or 0), result.stdout
        yield commands, shown, result.stdout


def steady(text):
    """Without dates, counts, digests and layout."""
    return " ".join(re.sub(r"\b[0-9a-f]{7,}\b|\d+|─+", "#", text).split())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("review-a-package", marks=SLOW),
        "guard-a-repository",
        pytest.param("run-a-gate", marks=pytest.mark.gvisor),
        pytest.param("train-in-the-sandbox", marks=SLOW),
    ],
)
def test_a_reader_can_follow_it(name, tmp_path):
    steps = list(follow((ROOT / "docs" / f"{name}.md").read_text("utf-8"), tmp_path))
    assert steps
    for commands, shown, printed in steps:
        printed = re.sub(r"(?m)^\[ *\d+ s\] .*", "", printed)  # Progress, on a slow machine.
        for part in re.split(r"(?m)^\.\.\.$", shown):
            assert steady(part) in steady(printed), commands


@pytest.mark.gvisor
def test_what_ci_suggests_names_only_files_that_are_there(tmp_path):
    steps = follow((ROOT / "docs/guard-a-repository.md").read_text("utf-8"), tmp_path)
    suggested = re.findall(r"(?m)^ +envaudit (vet envs/corridor .*)", next(steps)[2])
    assert run(*shlex.split(suggested[0]), cwd=tmp_path / "demo/hub").returncode == 0
    assert "--policy .envaudit" not in list(steps)[-1][2]
