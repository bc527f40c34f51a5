"""Say whether a number is prime."""

import subprocess

import gymnasium
from gymnasium import spaces

NUMBERS = range(2, 30)


class Primes(gymnasium.Env):
    def __init__(self):
        self.observation_space = spaces.Discrete(len(NUMBERS), start=NUMBERS.start)
        self.action_space = spaces.Discrete(2)
        question = " ".join(map(str, NUMBERS))
        answer = subprocess.check_output(["factor"], input=question, text=True)
        self.is_prime = [len(line.split()) == 2 for line in answer.splitlines()]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        reward = float(action == self.is_prime[self.number - NUMBERS.start])
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.number = int(self.np_random.choice(NUMBERS))
        return self.number


gymnasium.register("Primes-v0", entry_point=Primes, max_episode_steps=20)
