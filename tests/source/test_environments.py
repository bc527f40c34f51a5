"""The environments that the trial is told about."""

import pytest

from envaudit.knowledge.environments import frameworks
from tests.source.cases import analysed
from tests.support import scan, write_files

CASES = {
    "gymnasium": (
        "from gymnasium.envs.registration import register as add\n"
        "for size in (4, 8): add(id=f'A{size}-v0', entry_point='a:Env')",
        [("registration", "A4-v0", "a:Env"), ("registration", "A8-v0", "a:Env")],
    ),
    "gym": (
        "import gym\nclass A(gym.Env): pass\nclass B(A): pass\nclass W(gym.Wrapper): pass",
        [("class", None, "a:A"), ("class", None, "a:B")],
    ),
    "pettingzoo": (
        "from pettingzoo import AECEnv\nclass raw_env(AECEnv[str, int, int]): pass\n"
        "def env(): return raw_env()\nparallel_env = wrap(env)",
        [
            ("class", None, "a:raw_env"),
            ("factory", None, "a:env"),
            ("factory", None, "a:parallel_env"),
        ],
    ),
    "dm_env": ("import dm_env\nclass A(dm_env.Environment): pass", [("class", None, "a:A")]),
    "lerobot": ("def make_env(n_envs=1): pass", [("factory", None, "a:make_env")]),
    "verifiers": ("def load_environment(): pass", [("factory", None, "a:load_environment")]),
    "openenv": (
        "from openenv.core.env_server import Environment, create_app\n"
        "class A(Environment): pass\napp = create_app(A, int, int)",
        [("class", None, "a:A"), ("factory", None, "a:A")],
    ),
    "textarena": ("import textarena as ta\nclass A(ta.Env): pass", [("class", None, "a:A")]),
    "gem": ("import gem\ngem.register('game:A', 'b:A')", [("registration", "game:A", "b:A")]),
    "reasoning-gym": (
        "from reasoning_gym.factory import register_dataset\n"
        "class A: pass\nregister_dataset('a', A)",
        [("registration", "a", "a:A")],
    ),
    "skyrl-gym": (
        "from skyrl_gym.envs import register\nregister(id='a', entry_point='b:A')",
        [("registration", "a", "b:A")],
    ),
    "atropos": (
        "from atroposlib.envs.base import BaseEnv\nclass A(BaseEnv): pass",
        [("class", None, "a:A")],
    ),
    "plain": (
        "class A:\n def reset(self): pass\n def step(self, action): pass",
        [("class", None, "a:A")],
    ),
    "harbor": ({"task.toml": ""}, [("manifest", None, None)]),
    "nemo-gym": (
        "from nemo_gym.base_resources_server import SimpleResourcesServer as S\nclass A(S): pass",
        [("class", None, "a:A")],
    ),
}


@pytest.mark.parametrize("framework", frameworks())
def test_each_framework_is_recognised(tmp_path, framework):
    files, expected = CASES[framework]
    with analysed(tmp_path, files if isinstance(files, dict) else {"a.py": files}) as source:
        assert [(e.declaration, e.id, e.entry_point) for e in source.environments] == expected
        assert {e.framework for e in source.environments} == {framework}


def test_a_submission_can_be_the_framework_itself(tmp_path):
    files = {
        "src/textarena/__init__.py": "from .core import Env, register",
        "src/textarena/core.py": "class Env: pass\ndef register(id, entry_point): pass",
        "src/textarena/games/nim.py": "import textarena as ta\nclass Nim(ta.Env): pass\n"
        "ta.register(id='Nim-v0', entry_point=Nim)",
        "pyproject.toml": "[project]\nname = 'textarena'",
    }
    with analysed(tmp_path, files) as source:
        found = {(e.module, e.id, e.entry_point) for e in source.environments}
    module = "textarena.games.nim"
    assert found == {(module, None, f"{module}:Nim"), (module, "Nim-v0", f"{module}:Nim")}


def test_lookalikes_are_not_environments(tmp_path):
    code = "import atexit\natexit.register(print)\ndef env(): pass\ndef make_env(seed): pass"
    with analysed(tmp_path, {"a.py": code}) as source:
        assert source.environments == ()


def with_reset_and_step(name, parameters, body="pass", constructor=""):
    return (
        f"class {name}:\n def __init__(self, {constructor}): pass\n def reset(self): pass\n"
        f" def step(self, {parameters}): {body}\n"
    )


@pytest.mark.parametrize(
    ("code", "is_environment"),
    [
        (with_reset_and_step("Maze", "direction", "return 0, 1, False"), True),
        (with_reset_and_step("MazeEnv", "direction"), True),
        (with_reset_and_step("Maze", "x") + " def legal_moves(self): pass", True),
        (with_reset_and_step("Maze", "player, action"), True),
        (with_reset_and_step("Adam", "closure=None"), False),
        (with_reset_and_step("Adam", "params, grads", "return 1, 2, 3"), False),
        (with_reset_and_step("Warmup", ""), False),
        (with_reset_and_step("Plateau", "value"), False),
        (with_reset_and_step("Pid", "error", "return error * 2"), False),
        (with_reset_and_step("Learner", "observation, action"), False),
        (with_reset_and_step("OUNoise", "action"), False),
        (with_reset_and_step("FrameSkip", "action", constructor="env"), False),
        ("import torch\n" + with_reset_and_step("World(torch.nn.Module)", "action"), False),
    ],
)
def test_a_class_of_no_framework_needs_a_sign_of_an_environment(tmp_path, code, is_environment):
    with analysed(tmp_path, {"a.py": code}) as source:
        assert [e.framework for e in source.environments] == ["plain"] * is_environment


def test_a_plain_class_does_not_count_in_tests_or_beside_a_frameworks(tmp_path):
    plain = with_reset_and_step("Maze", "action")
    with analysed(tmp_path / "a", {"tests/a.py": plain}) as source:
        assert source.environments == ()
    with analysed(tmp_path / "b", {"a.py": plain + "import gym\nclass B(gym.Env): pass"}) as source:
        assert [e.framework for e in source.environments] == ["gym"]


def test_a_folder_imports_itself_by_its_place_in_a_frameworks_repository(tmp_path):
    files = {
        "app.py": "from resources_servers.gymnasium import GymnasiumServer\n"
        "from resources_servers.sums.shell import run\n"
        "class A(GymnasiumServer):\n def step(self, action): run()",
        "shell.py": "import os\ndef run(): os.system('echo')",
    }
    [finding] = scan(write_files(tmp_path / "sums", files)).findings
    assert (finding.path, finding.phase, finding.action) == ("shell.py", "step", "review")
