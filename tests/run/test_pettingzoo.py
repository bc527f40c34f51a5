"""PettingZoo environments appear as PettingZoo's own types."""

import copy

import pettingzoo
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

from tests.run.environments import exactly, make, outside

pytestmark = pytest.mark.gvisor


def test_turn_based_passes_the_api_tests():
    with make(id="guessing:env") as env:
        assert isinstance(env, pettingzoo.AECEnv)
        api_test(env, num_cycles=30)
        seed_test(lambda: copy.copy(env), num_cycles=10)


def test_parallel_passes_the_api_tests():
    with make(id="guessing:parallel_env") as env:
        assert isinstance(env, pettingzoo.ParallelEnv)
        parallel_api_test(env, num_cycles=30)
        parallel_seed_test(lambda: copy.copy(env), num_cycles=10)


def test_turn_based_is_bit_equal():
    def play(env):
        env.reset(seed=3)
        for turn, agent in enumerate(env.agent_iter()):
            yield agent, exactly((last := env.last(), env.state(), env.render(), env.rewards))
            env.step(None if any(last[2:4]) else turn % 3)

    with make(id="guessing:env", render_mode="ansi") as env:
        assert list(play(env)) == list(play(outside("guessing")["env"](render_mode="ansi")))


def test_parallel_is_bit_equal():
    def play(env):
        yield exactly(env.reset(seed=3))
        while env.agents:
            yield exactly(env.step(dict.fromkeys(env.agents, 1)))

    with make(id="guessing:parallel_env") as env:
        assert list(play(env)) == list(play(outside("guessing")["parallel_env"]()))
