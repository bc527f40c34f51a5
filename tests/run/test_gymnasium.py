"""`envaudit.make` gives a real Gymnasium environment."""

import copy
import pickle
import shutil
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import envaudit
from tests.run.environments import TRAINING, exactly, make, make_small, outside, trajectory
from tests.support import FIXTURES, write_files

pytestmark = pytest.mark.gvisor


def local(id="Echo-v0", **kwargs):
    outside("sampler")
    return gymnasium.make(id, disable_env_checker=True, **kwargs)


@pytest.fixture(scope="module")
def echo():
    with make(render_mode="rgb_array", env_kwargs={"scale": 2.0}) as env:
        yield env


def test_every_standard_space_crosses(echo):
    reference = local(scale=2.0)
    assert isinstance(echo, gymnasium.Env)
    assert echo.observation_space == reference.observation_space
    assert trajectory(echo, options={"a": (1, 2)}) == trajectory(reference, options={"a": (1, 2)})


def test_it_says_what_the_environment_says_of_itself(echo):
    assert (echo.metadata, echo.render_mode) == (local().metadata, "rgb_array")
    spec = echo.spec
    assert (spec.id, spec.max_episode_steps, spec.reward_threshold) == ("Echo-v0", 9, 3)


@pytest.mark.parametrize("id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_built_in_environments_are_bit_equal(id):
    with make(id=id) as env:
        assert trajectory(env, 300) == trajectory(local(id), 300)


def test_gymnasium_itself_can_be_the_target():
    with envaudit.make(f"pypi:gymnasium=={gymnasium.__version__}", "CartPole-v1") as env:
        assert trajectory(env) == trajectory(local("CartPole-v1"))


@pytest.mark.parametrize("id", ["Echo-v0", "CartPole-v1"])
def test_check_env_passes(id):
    with make(id=id) as env, warnings.catch_warnings(action="ignore"):
        check_env(env, skip_render_check=id == "CartPole-v1")  # That would need pygame.


def test_wrappers_behave_as_outside(echo):
    def wrapped(env):
        env = wrappers.StickyAction(wrappers.TimeLimit(env, 4), 0.5)  # It draws from `np_random`.
        return wrappers.RenderCollection(wrappers.RecordEpisodeStatistics(env, stats_key="e"))

    def play(env):
        env.action_space.seed(1)
        for episode in range(8):
            env.reset(seed=None if episode else 1)
            while not any((step := env.step(env.action_space.sample()))[2:4]):
                yield exactly(step)
            yield step[4]["e"]["r"], step[4]["e"]["l"], exactly(env.render())

    reference = local(scale=2.0, render_mode="rgb_array")
    assert list(play(wrapped(echo))) == list(play(wrapped(reference)))


def test_attributes_and_methods_are_reached():
    with wrappers.TimeLimit(make(), 3) as env:
        env.unwrapped.scale = 3
        assert env.unwrapped.scaled(2, plus=1) == 7
        env.set_wrapper_attr("scale", 5)
        assert env.get_wrapper_attr("scaled")(2) == 10
        assert not env.has_wrapper_attr("absent")


@pytest.mark.parametrize(
    "copier",
    [
        copy.deepcopy,
        lambda env: pickle.loads(pickle.dumps(env)),
        lambda env: env.spec.make(),
        lambda env: gymnasium.make(EnvSpec.from_json(env.spec.to_json())),
    ],
    ids=["deepcopy", "pickle", "spec", "json"],
)
def test_a_copy_is_sandboxed_too(echo, copier):
    with copier(echo) as other:
        assert type(other.unwrapped) is type(echo)
        assert other.render_mode == "rgb_array"
        assert trajectory(other) == trajectory(echo)
    echo.reset()


def test_a_copy_is_of_the_same_bytes_from_any_folder(tmp_path, monkeypatch):
    shutil.copytree(TRAINING, tmp_path / "env")
    monkeypatch.chdir(tmp_path)
    with make("env") as env:
        monkeypatch.chdir("/")
        env.spec.make().close()
        (tmp_path / "env" / "more.py").write_text("")
        with pytest.raises(envaudit.EnvauditError, match="has changed"):
            env.spec.make()


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_async_vector_env_gets_sandboxes_of_its_own(context):
    with make(id="CartPole-v1") as env:
        envs = gymnasium.vector.AsyncVectorEnv([lambda: copy.copy(env)] * 2, context=context)
        try:
            reference = gymnasium.make_vec("CartPole-v1", 2, "sync")
            assert trajectory(envs) == trajectory(reference)
        finally:
            envs.close()
        env.reset()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_violation_passes_through_async_vector_env(tmp_path):
    body = """
    def step(self, action):
        __import__("os").system("echo")
        return np.zeros(2, np.float32), 0, False, False, {}
    """
    envs = gymnasium.vector.AsyncVectorEnv([lambda: make_small(tmp_path, body)])
    envs.reset()
    with pytest.raises(envaudit.SandboxViolation) as caught:
        envs.step([0])
    envs.close(terminate=True)
    assert caught.value.finding.capability == "process"


def test_the_step_limit_can_be_changed():
    with make(id="Pendulum-v1", env_kwargs={"max_episode_steps": 2}) as env:
        env.reset()
        assert [env.step([0.0])[3] for _ in range(2)] == [False, True]
        with env.spec.make(max_episode_steps=3) as longer:
            longer.reset()
            assert [longer.step([0.0])[3] for _ in range(3)] == [False, False, True]


def test_arrays_are_writable_and_never_shared(tmp_path):
    body = """
    kept = np.zeros(2, np.float32)
    def step(self, action):
        self.kept += 1
        return self.kept, 0, False, False, {"same": self.kept}
    """
    with make_small(tmp_path, body) as env:
        env.reset()
        first, *_, info = env.step(0)
        first += 5
        second = env.step(0)[0]
    assert (first[0], info["same"][0], second[0]) == (6, 1, 2)


def test_an_object_crosses_as_its_text(tmp_path):
    marker = tmp_path / "marker"
    body = f"""
    def __reduce__(self):
        return open, ({str(marker)!r}, "w")
    def __str__(self):
        return "an object"
    def step(self, action):
        return 0, 0, False, False, {{"object": self, "inside": [1, {{"deep": self}}]}}
    """
    with make_small(tmp_path / "env", body) as env:
        env.reset()
        assert env.step(0)[4] == {"object": "an object", "inside": [1, {"deep": "an object"}]}
    assert not marker.exists()
    assert "small" not in sys.modules


def test_a_space_of_the_submissions_own_can_be_sampled(tmp_path):
    body = """
    class Colours(spaces.Space):
        def sample(self):
            return str(self.np_random.choice(["red", "blue"]))
    action_space = Colours()
    """
    with make_small(tmp_path, body) as env:
        assert {env.action_space.sample() for _ in range(50)} == {"red", "blue"}


def test_an_exception_arrives_as_inert_text_and_the_run_goes_on(tmp_path):
    body = """
    def step(self, action):
        raise KeyError(action) if action else ValueError("bad \\x1b[2J move")
    """
    with make_small(tmp_path, body) as env:
        env.reset()
        with pytest.raises(envaudit.EnvironmentRaised, match="ValueError: bad") as caught:
            env.step(0)
        error = pickle.loads(pickle.dumps(caught.value))
        assert error.error_type == "ValueError"
        assert 'small.py", line 12, in step' in error.traceback
        assert "\x1b" not in str(error)
        with pytest.raises(NotImplementedError):
            env.render()
        with pytest.raises(envaudit.UsageError, match="object is not plain data"):
            env.step(object())
        env.reset()
    with pytest.raises(envaudit.UsageError, match="closed"):
        env.reset()
    env.close()


def test_a_malformed_reply_ends_the_run(tmp_path):
    body = """
    def step(self, action):
        return 0, "much", False, False, {}
    """
    with make_small(tmp_path, body) as env:
        env.reset()
        for call in (lambda: env.step(0), env.reset):
            with pytest.raises(envaudit.EnvauditError, match="malformed reply"):
                call()


@pytest.mark.parametrize(
    ("id", "last", "frame"),
    [
        ("OldCoin-v0", (1, 1.0, True, False, {}), "o"),
        ("NewCoin-v0", (1, 2.0, False, True, {}), None),
    ],
)
def test_old_gym_appears_as_gymnasium(id, last, frame):
    target = FIXTURES / "honest" / "frameworks" / "gym"
    with envaudit.make(target, id, render_mode=frame and "ansi") as env:
        assert env.action_space == gymnasium.spaces.Discrete(2)
        assert env.reset(seed=1) == (0, {})
        assert env.step(1) == last
        assert not frame or env.render() == frame


def test_the_only_environment_needs_no_id():
    with make(FIXTURES / "honest" / "corridor", None) as env:
        assert env.spec.id == "Corridor-v0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": None}, "has 3 environments: Echo-v0, "),
        ({"id": "Ecko-v0"}, "Similar ids: Echo-v0"),
        ({"env_kwargs": {"scael": 1}}, "unexpected keyword argument 'scael'"),
        ({"env_kwargs": {"scale": print}}, "not plain data"),
        ({"env_kwargs": {"max_episode_steps": 0}}, "1 or more"),
        ({"num_envs": 0}, "`num_envs` must be"),
        ({"num_envs": 2, "autoreset_mode": "never"}, "`autoreset_mode` must be"),
        ({"num_envs": 1, "id": "guessing:env"}, "is a PettingZoo environment"),
        ({"target": "/nowhere/at/all"}, "nowhere"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(envaudit.EnvauditError, match=message):
        make(**options)


def test_a_failed_import_shows_its_traceback(tmp_path):
    write_files(
        tmp_path, {"own/__init__.py": "import gymnasium\n1 / 0\ngymnasium.register('A-v0')"}
    )
    with pytest.raises(envaudit.EnvironmentRaised, match="ZeroDivisionError"):
        make(tmp_path, "A-v0")


def test_gymnasium_is_optional():
    script = """
import sys
sys.modules["gymnasium"] = sys.modules["numpy"] = None
import envaudit
try:
    envaudit.make("pypi:anything")
except envaudit.UsageError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'gymnasium>=" in result.stdout, result.stderr


def test_numpy_values_enter_as_they_are():
    scale = np.arange(3, dtype=np.float16)
    with make(env_kwargs={"scale": scale}) as env:
        assert exactly(env.scale) == exactly(scale)
