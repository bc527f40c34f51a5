"""Moving code keeps a fingerprint. Changing the code, its arguments or its reach does not."""

import pytest

from tests.source.cases import own, report_of

CODE = """
import gymnasium, subprocess
PROGRAM = 'sumo'
def launch(file):
    flags = ['-c', file]
    subprocess.run([PROGRAM, *flags])
class Maze(gymnasium.Env):
    def reset(self):
        launch(self.grid)
    def step(self, action):
        return 0
"""


def fingerprint(folder, code, name="maze.py"):
    return own(report_of(folder, {name: code}), "process-start")[0].fingerprint


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("import g", "# A maze.\n\n\nimport g", True),
        ("[PROGRAM, *flags]", "\n        [PROGRAM,  # The simulator.\n *flags],\n", True),
        ("    flags =", "    print(1)\n    other = 2\n    flags =", True),
        ("'sumo'", '"sumo"', True),
        ("'sumo'", "'sh'", False),
        ("'-c'", "'-x'", False),
        ("*flags])", "*flags], shell=True)", False),
        ("self.grid", "input()", False),
        ("def reset", "def __init__", False),
        ("return 0", "launch(self.grid)", False),
    ],
)
def test_edits(tmp_path, old, new, is_kept):
    edited = CODE.replace(old, new)
    assert (fingerprint(tmp_path / "a", CODE) == fingerprint(tmp_path / "b", edited)) == is_kept


def test_a_moved_file_keeps_it(tmp_path):
    assert fingerprint(tmp_path / "a", CODE) == fingerprint(tmp_path / "b", CODE, "envs/grid.py")


def test_padding_hides_no_change(tmp_path):
    padded = CODE.replace("['-c', file]", "[" + "str(file), " * 9000 + "input('a')]")
    changed = padded.replace("input('a')", "open('a')")
    assert fingerprint(tmp_path / "a", padded) != fingerprint(tmp_path / "b", changed)
