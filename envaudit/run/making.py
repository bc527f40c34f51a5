"""Choosing the host's type for a sandboxed environment. The frameworks are optional, so what
needs one is imported only once it is known to be there.
"""

import importlib
import warnings
from typing import Any

from packaging.version import Version

from envaudit.model.errors import UsageError
from envaudit.run.recipe import Recipe

OLDEST = {"gymnasium": "1.1", "pettingzoo": "1.24"}


def make(recipe: Recipe) -> Any:
    _check(recipe)
    from envaudit.run.connection import Connection
    from envaudit.run.gymnasium_env import SandboxedEnv

    connection = Connection(recipe)
    kind = connection.description["kind"]
    if kind == "gymnasium":
        return SandboxedEnv(connection)
    try:
        _require("pettingzoo")
    except UsageError:
        connection.close()
        raise
    from envaudit.run.pettingzoo_env import SandboxedAECEnv, SandboxedParallelEnv

    return (SandboxedAECEnv if kind == "aec" else SandboxedParallelEnv)(connection)


def make_vec(recipe: Recipe, num_envs: int, sandboxes: int | None, autoreset_mode: Any) -> Any:
    counts = {"num_envs": num_envs, "sandboxes": 1 if sandboxes is None else sandboxes}
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"`{name}` must be a whole number, 1 or more, not {count!r}.")
    _check(recipe)
    from envaudit.run.gymnasium_env import SandboxedVectorEnv

    return SandboxedVectorEnv(recipe, num_envs, sandboxes, autoreset_mode)


def _check(recipe: Recipe) -> None:
    _require("gymnasium")
    limit = recipe.max_episode_steps
    if limit is not None and not (isinstance(limit, int) and (limit > 0 or limit == -1)):
        raise UsageError(f"`max_episode_steps` must be 1 or more, or -1 for none, not {limit!r}.")
    if recipe.render_mode == "human":
        warnings.warn(
            "The sandbox has no screen, so `human` shows nothing. For a window, make the "
            "environment with render_mode='rgb_array' and wrap it in Gymnasium's HumanRendering.",
            stacklevel=4,
        )


def _require(package: str) -> None:
    remedy = f"Install it beside envaudit: pip install '{package}>={OLDEST[package]}'"
    try:
        version = importlib.import_module(package).__version__
    except ImportError as error:
        raise UsageError(f"Training needs {package} on the host ({error}).", remedy) from None
    if Version(version) < Version(OLDEST[package]):
        raise UsageError(f"The host's {package} {version} is too old for training.", remedy)
