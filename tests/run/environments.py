"""Making the same environment inside the sandbox and outside, and comparing what they give."""

import runpy
import sys
from functools import cache

import numpy as np

import envaudit
from tests.support import FIXTURES, write_files

TRAINING = FIXTURES / "honest" / "training"

SMALL = """\
import gymnasium, numpy as np
from gymnasium import spaces

class Small(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {{}}

{body}

gymnasium.register("Small-v0", entry_point=Small)
"""


def make(target=TRAINING, id="Echo-v0", **options):
    """With this interpreter's packages, so that both sides have the same release of each."""
    function = envaudit.make_vec if "num_envs" in options else envaudit.make
    return function(target, id, python=sys.executable, **options)


def make_small(folder, body, **options):
    write_files(folder, {"small.py": SMALL.format(body=body)})
    return make(folder, "Small-v0", **options)


@cache
def outside(module):
    """The names of one of our own fixtures, which is run here but not imported."""
    return runpy.run_path(str(TRAINING / f"{module}.py"))


def exactly(value):
    """A form in which two values are equal only if their types and all their bits are."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return "objects", exactly(value.tolist())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(exactly, value))
    return type(value), value if isinstance(value, set) else repr(value)


def trajectory(env, steps=60, seed=7, **reset):
    env.action_space.seed(seed)
    results = [exactly(env.reset(seed=seed, **reset))]
    for _ in range(steps):
        result = env.step(env.action_space.sample())
        results.append(exactly(result))
        if not hasattr(env, "num_envs") and any(result[2:4]):
            results.append(exactly(env.reset()))
    return results
