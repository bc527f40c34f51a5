"""Stable-Baselines3's PPO learns CartPole, whose code stays in the sandbox."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import envaudit

torch.set_num_threads(1)  # The network is tiny, and the sandbox needs a core too.

with Monitor(envaudit.make("pypi:gymnasium", "CartPole-v1")) as env:
    model = PPO("MlpPolicy", env, seed=0)
    for steps in (0, 20_000):
        model.learn(steps)
        mean, _ = evaluate_policy(model, env, n_eval_episodes=5)
        print(f"Mean return after {model.num_timesteps:,} steps: {mean:.0f}")
