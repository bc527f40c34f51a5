"""Gymnasium's `Env` and `VectorEnv`, for environments whose code runs in a sandbox."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import msgspec
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from msgspec.structs import replace

from envaudit.model.errors import UsageError
from envaudit.run import replies
from envaudit.run.attributes import RemoteAttributes
from envaudit.run.connection import Connection
from envaudit.run.recipe import Recipe
from envaudit.run.spaces import ARRAY_SPACES


class SandboxedEnv(RemoteAttributes, gymnasium.Env[Any, Any]):
    """Stands on the host for one environment."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.spec = _spec_of(connection)
        self._generator = np.random.default_rng()
        # While the host may be drawing from `_generator`: the state that the guest's is in.
        self._lent_state: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._generator, self._np_random_seed = seeding.np_random(seed)
            self._lent_state = None
        return self._ask(replies.reset, "reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._ask(replies.step, "step", action)

    def _ask(self, read: Any, *request: Any) -> Any:
        if self._lent_state is not None:
            before, state = self._lent_state, self._generator.bit_generator.state
            self._lent_state = None
            if state != before:
                self._connection.ask(("one", "set_random_state", state))
        return self._connection.ask(("one", *request), read)

    @property
    def _np_random(self) -> np.random.Generator:
        """Wrappers draw from the environment's own generator, so its state goes out and back."""
        if self._lent_state is None and (state := self._ask(replies.random_state, "random_state")):
            self._generator.bit_generator.state = self._lent_state = state
        return self._generator

    @_np_random.setter
    def _np_random(self, generator: np.random.Generator) -> None:
        if not isinstance(generator.bit_generator, np.random.PCG64):
            raise UsageError("Only a PCG64 generator, NumPy's default, can enter the sandbox.")
        self._generator = generator
        self._lent_state = {} if self._ask(replies.random_state, "random_state") else None

    @property
    def np_random_seed(self) -> int:
        seed = self._np_random_seed
        with suppress(AttributeError):  # Gym has no such attribute.
            seed = self._get("np_random_seed") if seed is None else seed
        return seed if isinstance(seed, int) else -1

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._is_local(name):
            return super().set_wrapper_attr(name, value, force=force)
        return self._set(name, value, force=force)


class SandboxedVectorEnv(VectorEnv[Any, Any, Any]):
    """Behaves as `SyncVectorEnv` does. Each sandbox steps its share in answer to one request."""

    def __init__(
        self, recipe: Recipe, num_envs: int, sandboxes: int | None, autoreset_mode: Any
    ) -> None:
        modes = [mode.value for mode in AutoresetMode]
        if getattr(autoreset_mode, "value", autoreset_mode) not in modes:
            raise UsageError(f"`autoreset_mode` must be one of {modes}, not {autoreset_mode!r}.")
        self.num_envs, self.autoreset_mode = num_envs, AutoresetMode(autoreset_mode)
        self._sandboxes = sandboxes
        count = min(num_envs, sandboxes or len(os.sched_getaffinity(0)))
        self._connection = connection = Connection(recipe, num_envs, count)
        if connection.description["kind"] != "gymnasium":
            connection.close()
            raise UsageError(f"{connection.id} is a PettingZoo environment.", "Use `make`.")
        attributes = connection.description["attributes"]
        self.single_observation_space = attributes["observation_space"]
        self.single_action_space = attributes["action_space"]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = attributes["metadata"] | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = attributes["render_mode"]
        self._shares = connection.shares
        self._batches = replies.Batches(self.single_observation_space, connection.sizes)
        self.spec = _spec_of(connection)
        self.spec.vector_entry_point = f"{__name__}:vector_from_spec"
        self.spec.kwargs["num_envs"] = self.num_envs
        self.spec.kwargs["envaudit_vector"] = [self._sandboxes, self.autoreset_mode.value]

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        if seed is None or isinstance(seed, int):
            seed = [None if seed is None else seed + index for index in range(self.num_envs)]
        seeds, chosen = self._one_each(seed, "seeds"), np.ones(self.num_envs, bool)
        if options and "reset_mask" in options:
            options = dict(options)
            chosen = options.pop("reset_mask")
            is_mask = isinstance(chosen, np.ndarray) and chosen.dtype == bool
            if not is_mask or chosen.shape != (self.num_envs,) or not chosen.any():
                raise ValueError(
                    f"`reset_mask` must be an array of {self.num_envs} booleans, not all False."
                )
        requests = [("reset_all", seeds[s], options, chosen[s].tolist()) for s in self._shares]
        return self._ask(self._batches.reset, requests)

    def step(self, actions: Any) -> Any:
        if type(actions) is not np.ndarray or not isinstance(self.action_space, ARRAY_SPACES):
            actions = list(iterate(self.action_space, actions))
        if len(actions) != self.num_envs:
            raise ValueError(f"There are {len(actions)} actions for {self.num_envs} environments.")
        mode = self.autoreset_mode.value
        return self._ask(self._batches.step, [("step_all", actions[s], mode) for s in self._shares])

    def _ask(self, read: Any, requests: list[Any]) -> Any:
        return self._connection.read(read, self._connection.ask_each(requests))

    def render(self) -> Any:
        return self._each("render", [()] * self.num_envs)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call each environment's method. If `name` is not a method, give its value."""
        return self._each("call", [(name, args, kwargs)] * self.num_envs)

    def get_attr(self, name: str) -> Any:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        self._each("set", [(name, value, True) for value in self._one_each(values, "values")])

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        """Copies of the environments' generators. Drawing from one does not move its original."""
        generators = tuple(np.random.default_rng() for _ in range(self.num_envs))
        states = self._each("random_state", [()] * self.num_envs)
        for generator, state in zip(generators, states, strict=True):
            if state := self._connection.read(replies.random_state, state):
                generator.bit_generator.state = state
        return generators

    def _each(self, name: str, arguments: list[tuple[Any, ...]]) -> Any:
        return self._ask(self._batches.each, [("each", name, arguments[s]) for s in self._shares])

    def _one_each(self, values: Sequence[Any], what: str) -> list[Any]:
        if len(values) != self.num_envs:
            raise ValueError(f"There are {len(values)} {what} for {self.num_envs} environments.")
        return list(values)

    def close_extras(self, **_: Any) -> None:
        self._connection.close()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()
        return False

    def __del__(self) -> None:
        """Older Gymnasium closes here, which would run the guest's code. `Connection` cleans up."""

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self._connection.recipe
        return type(self), (recipe, self.num_envs, self._sandboxes, self.autoreset_mode)


def from_spec(*, envaudit: dict[str, Any], **kwargs: Any) -> SandboxedEnv:
    """The entry point of every sandboxed environment's `spec`."""
    return SandboxedEnv(Connection(_recipe_of(envaudit, kwargs)))


def vector_from_spec(
    *, envaudit: dict[str, Any], envaudit_vector: list[Any], num_envs: int, **kwargs: Any
) -> SandboxedVectorEnv:
    envaudit = envaudit | {"max_episode_steps": kwargs.pop("max_episode_steps", -1)}
    return SandboxedVectorEnv(_recipe_of(envaudit, kwargs), num_envs, *envaudit_vector)


def _recipe_of(fields: dict[str, Any], kwargs: dict[str, Any]) -> Recipe:
    mode = kwargs.pop("render_mode", None)
    return replace(msgspec.convert(fields, Recipe), env_kwargs=kwargs, render_mode=mode)


def _spec_of(connection: Connection) -> EnvSpec:
    """Only numbers come from the guest. The entry point and its arguments are the host's own."""
    threshold, nondeterministic, limit, has_wrappers = connection.description["spec"]
    recipe = connection.recipe
    # `gymnasium.make` puts a `TimeLimit` around a copy, which its caller may change or drop. That
    # replaces the limit in the sandbox, unless registered wrappers there count steps differently.
    inner_limit = recipe.max_episode_steps if has_wrappers else -1
    stored = replace(recipe, env_kwargs={}, render_mode=None, max_episode_steps=inner_limit)
    mode = {"render_mode": recipe.render_mode} if recipe.render_mode else {}
    id = re.sub(r"[^\w./-]", ".", connection.id)
    return EnvSpec(
        id=id if re.fullmatch(r"([\w-]+/)?[\w.-]+", id) else "Sandboxed",
        entry_point=f"{__name__}:from_spec",
        reward_threshold=threshold,
        nondeterministic=nondeterministic,
        max_episode_steps=limit,
        order_enforce=False,
        disable_env_checker=True,
        kwargs={**recipe.env_kwargs, **mode, "envaudit": msgspec.to_builtins(stored)},
    )
