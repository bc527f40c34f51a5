"""Environments for the `training` part. This file is also the submission that it runs."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Frames(gymnasium.Env):
    """Each observation is an Atari screen, of 100,800 bytes."""

    observation_space = spaces.Box(0, 255, (210, 160, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.frame = np.zeros((210, 160, 3), np.uint8)
        return self.frame, {}

    def step(self, action):
        self.frame = self.frame + 1
        return self.frame, 1.0, False, False, {}


class Slow(gymnasium.Env):
    """Each step does `loops` rounds of arithmetic. Waiting for a clock would need no core."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(2)

    def __init__(self, loops=0):
        self.loops = loops

    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}

    def step(self, action):
        sum(range(self.loops))
        return np.zeros(4, np.float32), 1.0, False, False, {}


def loops_in_a_millisecond():
    env, started = Slow(10**7), time.process_time()
    env.step(0)
    return int(env.loops / (time.process_time() - started) / 1000)


gymnasium.register("Frames-v0", entry_point=Frames)
gymnasium.register("Slow-v0", entry_point=Slow)
