"""`envaudit.make_vec` behaves as Gymnasium's `SyncVectorEnv` does."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import envaudit
from tests.run.environments import exactly, make, outside, trajectory

pytestmark = pytest.mark.gvisor


def local(id, count, mode=AutoresetMode.NEXT_STEP, **kwargs):
    outside("sampler")
    options = {"vector_kwargs": {"autoreset_mode": mode}, "disable_env_checker": True}
    return gymnasium.make_vec(id, count, "sync", **options, **kwargs)


@pytest.fixture(scope="module")
def envs():
    with make(num_envs=3, sandboxes=2, render_mode="ansi") as envs:
        yield envs


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(("id", "sandboxes"), [("Echo-v0", 2), ("CartPole-v1", 1)])
def test_trajectories_are_bit_equal(id, sandboxes, mode):
    reference = local(id, 5, mode)
    with make(id=id, num_envs=5, sandboxes=sandboxes, autoreset_mode=mode) as envs:
        assert isinstance(envs, gymnasium.vector.VectorEnv)
        assert envs.metadata == reference.metadata
        assert envs.observation_space == reference.observation_space
        assert trajectory(envs) == trajectory(reference)


def test_without_autoreset_the_caller_resets_by_mask():
    def play(envs):
        envs.action_space.seed(0)
        yield exactly(envs.reset(seed=[5, 1, 9]))
        for _ in range(80):
            yield exactly(step := envs.step(envs.action_space.sample()))
            if (ended := step[2] | step[3]).any():
                yield exactly(envs.reset(options={"reset_mask": ended}))

    with make(id="CartPole-v1", num_envs=3, sandboxes=2, autoreset_mode="Disabled") as envs:
        assert list(play(envs)) == list(play(local("CartPole-v1", 3, "Disabled")))
        with pytest.raises(envaudit.EnvironmentRaised, match="reset_mask"):
            trajectory(envs, 200)


def test_each_environment_is_reached(envs):
    envs.reset(seed=4)
    envs.set_attr("scale", [1, 2, 3])
    assert envs.call("scaled", 2, plus=1) == (3, 5, 7)
    envs.set_attr("scale", 1.0)
    assert envs.get_attr("scale") == (1.0,) * 3
    assert envs.render() == ("step 0",) * 3
    assert envs.np_random_seed == (4, 5, 6)


def test_vector_wrappers_work(envs):
    def returns(inner):
        wrapped = gymnasium.wrappers.vector.RecordEpisodeStatistics(inner)
        trajectory(wrapped)
        return list(wrapped.return_queue)

    assert returns(envs) == returns(local("Echo-v0", 3)) != []


def test_results_are_writable(envs):
    envs.reset()
    observations, *arrays, _ = envs.step(envs.action_space.sample())
    assert all(array.flags.writeable for array in [observations["image"], *arrays])


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda envs: gymnasium.make_vec(envs.spec)])
def test_a_copy_is_sandboxed_too(envs, copier):
    with copier(envs) as other:
        assert type(other) is type(envs)
        assert trajectory(other) == trajectory(envs)


def test_the_wrong_number_of_actions_is_refused():
    with make(id="CartPole-v1", num_envs=2, sandboxes=1) as envs:
        envs.reset()
        with pytest.raises(ValueError, match="3 actions for 2"):
            envs.step(np.zeros(3, int))
        assert envs.step([0, 1])[1].tolist() == [1, 1]
