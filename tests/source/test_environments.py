"""The environments that the trial is told about."""

import pytest

from envaudit.knowledge.environments import frameworks
from tests.source.cases import analysed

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
