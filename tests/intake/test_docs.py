"""What docs/targets.md states can be checked."""

import re
import subprocess

import msgspec

from envaudit.model.limits import InputLimits
from tests.intake.builders import MAZE, take
from tests.support import ROOT, write_files

PAGE = (ROOT / "docs/targets.md").read_text("utf-8")


def test_the_shell_recipe_gives_the_folder_digest(tmp_path):
    write_files(tmp_path, MAZE | {"maze.txt": "", "größe 1.txt": "3"})
    recipe = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    printed = subprocess.check_output(["bash", "-c", recipe], cwd=tmp_path, text=True)
    assert printed.split()[0] == take(tmp_path).subject.sha256


def test_the_limits_are_the_defaults():
    stated = {key: int(value) for key, value in re.findall(r"\| `(\w+)` \| (\d+) \|", PAGE)}
    assert stated == msgspec.structs.asdict(InputLimits())
