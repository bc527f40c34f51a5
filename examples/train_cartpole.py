"""Stable-Baselines3's PPO learns CartPole, whose code stays in the sandbox."""

from statistics import mean

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor

import envaudit

torch.set_num_threads(1)  # The network is tiny, and the sandbox needs a core too.

with Monitor(envaudit.make("pypi:gymnasium", "CartPole-v1")) as env:
    PPO("MlpPolicy", env, seed=0).learn(10_000)
    returns = env.get_episode_rewards()

first, last = mean(returns[:10]), mean(returns[-10:])
print(f"Mean return: {first:.0f} in the first 10 episodes, {last:.0f} in the last 10")
