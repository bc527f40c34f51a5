"""Code that no environment imports is loadable if users, a build or a library are invited to."""

import pytest

from tests.source.cases import in_step, own, report_of

RISKY = "import os\ndef prepare(): os.system('echo')\n"
PACKAGE = {
    "pkg/__init__.py": "import gymnasium\ngymnasium.register('Maze-v0', 'pkg.maze:Maze')",
    "pkg/maze.py": in_step("pass"),
}
PROJECT = "[project]\nname='pkg'\ndependencies=['left-pad']\n"
EXTRA = {"pkg/extra.py": RISKY}
TRAINS = "import gymnasium, ray\ndef main():\n    ray.init()\n"


def extra(code):
    return {"pkg/extra.py": RISKY + code}


OFFERED = [
    extra("import gymnasium\nclass Clip(gymnasium.RewardWrapper): pass"),
    extra("from gymnasium.wrappers import TimeLimit\nclass Short(TimeLimit): pass"),
    extra("from stable_baselines3.common.vec_env import VecEnvWrapper as W\nclass A(W): pass"),
    extra("from torchrl.envs import EnvBase\nclass A(EnvBase): pass"),
    extra("import tf_agents\nclass A(tf_agents.PyEnvironment):\n    def _step(self, a): pass"),
    extra("class Chess:\n    def step(self, action): pass"),
    {"pkg/wrappers/video.py": RISKY},
    EXTRA | {"README.md": "    from pkg import (maze,\n        extra)"},
    EXTRA | {"README.rst": b"\xef\xbb\xbf>>> import os, pkg.extra as e\r\n"},
    EXTRA | {"README.md": "First call `pkg.extra.prepare()`."},
    EXTRA | {"docs/api.rst": ".. automodule:: pkg.extra"},
    EXTRA | {"pkg-1.dist-info/METADATA": "Name: pkg\n\nfrom pkg.extra import *"},
    EXTRA | {"pkg/__init__.py": PACKAGE["pkg/__init__.py"] + "\n__all__ = ['extra']"},
    {"pkg/train.py": RISKY, "README.md": "from pkg.train import prepare"},
    {"about.py": RISKY + "V = str(1)", "setup.cfg": "[metadata]\nversion = attr: about.V"},
    {"v.py": RISKY, "pyproject.toml": PROJECT + "[tool.setuptools_scm]\nlocal_scheme='v:prepare'"},
    {"v.py": RISKY, "pyproject.toml": PROJECT + "[tool.setuptools.cmdclass]\nsdist='v.prepare'"},
    {"hatch_build.py": RISKY, "pyproject.toml": PROJECT + "[tool.hatch.build.hooks.custom]"},
    {"kit.py": RISKY, "setup.py": "from setuptools import setup\nsetup(py_modules=['kit'])"},
    {"left_pad.py": RISKY, "pyproject.toml": PROJECT},
    {"cv2.py": RISKY},
    {"moviepy.py": RISKY},
    {"imageio/__init__.py": "", "imageio/v3.py": RISKY},
]
IDLE = [
    EXTRA,
    EXTRA | {"README.md": "Run `python -m pkg.extra`, or see pkg/extra.py."},
    EXTRA | {"CHANGELOG.md": "Nothing uses `pkg.extra` now."},
    extra("class Window:\n    def step(self, action): pass\nif __name__ == '__main__': Window()"),
    extra("import textwrap\nclass Lines(textwrap.TextWrapper): pass"),
    extra("class Learner:\n    def reset(self): pass\n    def step(self, action, reward): pass"),
    {"pkg/train.py": RISKY + "import gymnasium\nclass Clip(gymnasium.Wrapper): pass"},
    {"tests/test_a.py": RISKY + "import gymnasium\nclass Clip(gymnasium.Wrapper): pass"},
    {"pkg/train.py": TRAINS, "README.md": "`pkg.train` trains a baseline."},
    {"train.py": TRAINS + "    gymnasium.register('Big-v0', 'pkg.maze:Maze')"},
    {"about.py": RISKY + "V = '1'", "setup.cfg": "[metadata]\nversion = attr: about.V"},
    {"evaluate.py": RISKY},
]


@pytest.mark.parametrize(
    ("files", "action"), [*((f, "review") for f in OFFERED), *((f, "note") for f in IDLE)]
)
def test_only_what_is_offered_needs_review(tmp_path, files, action):
    [finding] = own(report_of(tmp_path, PACKAGE | files), "process-start")
    assert finding.action == action


def test_offering_a_wrapper_keeps_the_fingerprints_of_the_code_that_it_shares(tmp_path):
    files = PACKAGE | EXTRA | {"pkg/maze.py": in_step("prepare()", "from .extra import prepare")}
    wrapper = "import gym, pkg.extra\nclass A(gym.Wrapper):\n def reset(self): pkg.extra.prepare()"
    [before] = own(report_of(tmp_path / "a", files))
    [after] = own(report_of(tmp_path / "b", files | {"pkg/more.py": wrapper}))
    assert before.fingerprint == after.fingerprint


def test_a_folder_that_is_named_like_a_library_is_still_imported(tmp_path):
    files = {"maze.py": in_step("prepare()", "from agents.extra import prepare")}
    [finding] = own(report_of(tmp_path, files | {"agents/extra.py": RISKY}))
    assert finding.phase == "step"
