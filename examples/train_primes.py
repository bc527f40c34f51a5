"""Learns a table of action values, while the environment's code stays in the sandbox."""

import sys
from collections import defaultdict

import envaudit

policy = sys.argv[1] if len(sys.argv) > 1 else None
values = defaultdict(lambda: [1.0, 1.0])  # Hopeful, so that each action is tried if need be.

with envaudit.make("examples/primes", "Primes-v0", policy=policy) as env:
    for episode in range(1, 21):
        number, _ = env.reset(seed=episode)
        total, ended = 0.0, False
        while not ended:
            action = values[number].index(max(values[number]))
            following, reward, terminated, truncated, _ = env.step(action)
            values[number][action] = reward
            number, total, ended = following, total + reward, terminated or truncated
        if episode in (1, 20):
            print(f"Episode {episode}: {total:.0f} of 20 right")
