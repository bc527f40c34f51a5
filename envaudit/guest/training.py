"""Task: build one environment, or several of one kind, and answer a trainer's requests.

A request is a method's name and its arguments. A reply is `(True, result)`, or for an exception
`(False, (its class name, its text, its traceback))`. `run/connection.py` is the host's half.
"""

from __future__ import annotations

import gc
import traceback
from contextlib import suppress
from typing import Any

from . import pipes, wire
from .adapters import Adapters
from .adapters.base import NO_STEP_LIMIT, Options, accepts, awaited, inherits, parameters_of
from .adapters.gymnasium import GymnasiumEnvironment, VectorEnvironment
from .channel import begin
from .discovery import Discovery
from .exercise import Trial, prepare
from .hints import Hints
from .mailbox import Mailbox
from .processes import flush_output
from .scenario import TrainingInput, TrialInput
from .space_data import describe, stacker

__all__ = ["prepare", "work"]

TURN_STATE = (
    "agents",
    "agent_selection",
    "rewards",
    "_cumulative_rewards",
    "terminations",
    "truncations",
    "infos",
)


def work(scenario: TrainingInput) -> None:
    server = Server(scenario)

    def answer(request: bytes) -> bytes:
        try:
            name, *arguments = wire.decode(request)
            return wire.encode((True, getattr(server, name)(*arguments)), or_text=True)
        except BaseException as error:  # Pygame code often calls `sys.exit()`.
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            return wire.encode((False, (type(error).__name__, wire.text_of(error), "".join(lines))))

    mailbox = Mailbox(scenario["descriptors"][0], is_host=False, watches=scenario["watches"])
    while True:
        mailbox.send(answer(mailbox.receive(pipes.receive)), pipes.send)


class Served:
    """An environment of any framework, with what they all share."""

    kind: str

    def __init__(self, env: Any, render_mode: str | None) -> None:
        self.env, self.render_mode = env, render_mode
        self.inner = getattr(env, "unwrapped", env)

    def describe(self) -> dict[str, Any]:
        metadata = getattr(self.env, "metadata", None)
        metadata = dict(metadata) if isinstance(metadata, dict) else {}
        metadata.setdefault("render_modes", metadata.get("render.modes", []))
        if "video.frames_per_second" in metadata:
            metadata.setdefault("render_fps", metadata["video.frames_per_second"])
        mode = getattr(self.env, "render_mode", None) or self.render_mode
        mode = mode if isinstance(mode, str) else None
        return {"kind": self.kind, "metadata": metadata, "render_mode": mode}

    def start(self, seed: int | None, options: Any) -> Any:
        """Call `reset` with what it takes. The old APIs are seeded by a method of their own."""
        given = {} if options is None else {"options": options}
        if seed is not None and accepts(self.env.reset, "seed") and self._takes_seed():
            given["seed"] = seed
        elif seed is not None and callable(getattr(self.env, "seed", None)):
            with suppress(NotImplementedError):
                self.env.seed(seed)
        return awaited(self.env.reset(**given))

    def _takes_seed(self) -> bool:
        """Gym's wrappers pass any argument on, whether or not the environment takes it."""
        return not inherits(self.env, "gym", "Wrapper") or accepts(self.inner.reset, "seed")

    def render(self) -> Any:
        takes_mode = any(p.name == "mode" for p in parameters_of(self.inner.render))
        if takes_mode and self.render_mode and not getattr(self.env, "render_mode", None):
            return self.env.render(mode=self.render_mode)
        return awaited(self.env.render())

    def close(self) -> None:
        with suppress(SystemExit):
            awaited(getattr(self.env, "close", lambda: None)())
        flush_output()

    def _owner(self, name: str) -> Any:
        """The outermost wrapper that has this attribute itself, or else the environment."""
        env = self.env
        while env is not self.inner and not hasattr(type(env), name) and name not in vars(env):
            env = vars(env).get("env", self.inner)
        return env

    def get(self, name: str) -> tuple[Any, ...]:
        try:
            value = getattr(self._owner(name), name)
        except AttributeError:
            return "missing", None
        if inherits(value, "gymnasium", "Space") or inherits(value, "gym", "Space"):
            return "space", describe(value)
        return ("method", None) if callable(value) else ("value", value)

    def set(self, name: str, value: Any, force: bool) -> bool:
        owner = self._owner(name)
        if not force and not hasattr(owner, name):
            return False
        setattr(owner, name, value)
        return True

    def call(self, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        value = getattr(self._owner(name), name)
        return awaited(value(*arguments, **keywords)) if callable(value) else value


class SingleAgent(Served):
    """A Gymnasium or Gym environment, with Gymnasium's API."""

    kind = "gymnasium"
    step_limit: int | None = None
    _steps = 0

    def describe(self) -> dict[str, Any]:
        spec = getattr(self.env, "spec", None)
        threshold = getattr(spec, "reward_threshold", None)
        limit = self.step_limit or getattr(spec, "max_episode_steps", None)
        return {
            **super().describe(),
            "observation_space": describe(getattr(self.env, "observation_space", None)),
            "action_space": describe(getattr(self.env, "action_space", None)),
            "spec": (
                None if threshold is None else float(threshold),
                bool(getattr(spec, "nondeterministic", False)),
                int(limit) if limit and 0 < limit < NO_STEP_LIMIT else None,
                bool(getattr(spec, "additional_wrappers", ())),
            ),
        }

    def reset(self, seed: int | None, options: Any) -> tuple[Any, dict[Any, Any]]:
        result = self.start(seed, options)
        self._steps = 0
        is_pair = isinstance(result, tuple) and len(result) == 2
        if is_pair and (isinstance(result[1], dict) or inherits(self.env, "gymnasium", "Env")):
            return result[0], _as_info(result[1])
        return result, {}  # The old API has no `info`.

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if type(result) is not tuple:
            result = awaited(result)
        if len(result) == 4:
            observation, reward, done, info = result
            truncated = bool(_as_info(info).get("TimeLimit.truncated"))
            terminated = False if truncated else done
        else:
            observation, reward, terminated, truncated, info = result
        if self.step_limit:
            self._steps += 1
            truncated = self._steps >= self.step_limit or truncated
        return observation, reward, terminated, truncated, _as_info(info)

    def random_state(self) -> Any:
        """The state of `np_random`, if it is the kind of generator that Gymnasium makes."""
        with suppress(AttributeError):
            state = self.inner.np_random.bit_generator.state
            return state if state["bit_generator"] == "PCG64" else None
        return None

    def set_random_state(self, state: Any) -> None:
        self.inner.np_random.bit_generator.state = state


def _as_info(info: Any) -> dict[Any, Any]:
    return info if isinstance(info, dict) else {} if info is None else {"info": info}


class TurnBased(Served):
    """PettingZoo's `AECEnv`. Each reset and step gives the attributes that it may have changed."""

    kind = "aec"

    def reset(self, seed: int | None, options: Any) -> Any:
        self.start(seed, options)
        return self._state()

    def step(self, action: Any) -> Any:
        self.env.step(action)
        return self._state()

    def _state(self) -> list[Any]:
        # PettingZoo's wrappers do not all pass on a name that starts with an underscore.
        agents, *rest = (
            getattr(self.env if hasattr(self.env, name) else self.inner, name)
            for name in TURN_STATE
        )
        return [list(agents), *rest]

    def space(self, name: str, agent: Any) -> Any:
        return describe(getattr(self.env, name)(agent))


class Parallel(TurnBased):
    """PettingZoo's `ParallelEnv`. Each reset and step also gives the agents that are left."""

    kind = "parallel"

    def reset(self, seed: int | None, options: Any) -> Any:
        result = self.start(seed, options)
        if not isinstance(result, tuple):  # Before PettingZoo 1.23.
            result = result, {agent: {} for agent in result}
        return (list(self.env.agents), *result)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return (list(self.env.agents), *result)


class Server:
    """Its public methods are the requests."""

    def __init__(self, scenario: TrialInput) -> None:
        self._trial = Trial(scenario)
        self._envs: list[Any] = []
        self._observations: dict[int, Any] = {}
        self._ended: set[int] = set()

    def install(self) -> None:
        Hints(self._trial.scenario, self._trial.origins).install()
        self._trial.install()

    def find(self, render_mode: str | None, step_limit: int | None) -> Any:
        """The ids to choose from, and the traceback of the first import that failed."""
        scenario = self._trial.scenario
        self._render_mode, self._step_limit = render_mode, step_limit
        self._kwargs: dict[str, Any] = {}  # Arrays in them can only be decoded after the imports.
        options = Options(self._kwargs, scenario["root"], None, render_mode, step_limit)
        self._adapters = Adapters(scenario["adapters"], options)
        begin("import")
        discovery = Discovery(scenario, self._trial.origins, self._adapters)
        self._candidates = discovery.find()
        if len(self._candidates) == 1:
            try:
                self._candidates[0].preload()
            except LookupError:
                if not discovery.failures:
                    raise
                self._candidates = []
        return [candidate.id for candidate in self._candidates], "".join(discovery.failures[:1])

    def build(self, env_kwargs: dict[str, Any]) -> Any:
        """Add one environment, and describe it."""
        begin("construct")
        self._kwargs.update(env_kwargs)
        built = self._candidates[0].build()
        has_space = hasattr(built, "action_space")
        framework, face = self._adapters.wrap(built, lookalikes=has_space) or (None, None)
        served: Served
        if framework == "pettingzoo":
            kind = TurnBased if inherits(built, "pettingzoo", "AECEnv") else Parallel
            served = kind(built, self._render_mode)
        elif isinstance(face, GymnasiumEnvironment) and not isinstance(face, VectorEnvironment):
            served = SingleAgent(built, self._render_mode)
            limit = self._step_limit
            if limit is None and framework == "gym":  # Its adapter adds no `TimeLimit`.
                limit = getattr(getattr(built, "spec", None), "max_episode_steps", None)
            served.step_limit = limit if limit and limit > 0 else None
        else:
            is_vector = isinstance(face, VectorEnvironment)
            return {"kind": "unsupported", "framework": "vector" if is_vector else framework}
        self._envs.append(served)
        description = served.describe()
        if isinstance(served, SingleAgent):
            self._stack = stacker(description["observation_space"])
        return description

    def ready(self) -> None:
        gc.freeze()  # Or each full collection would walk all that the imports made.
        wire.reuse_large_blocks()
        begin("step")

    def one(self, name: str, *arguments: Any) -> Any:
        return getattr(self._envs[0], name)(*arguments)

    def each(self, name: str, arguments: list[Any]) -> tuple[Any, ...]:
        return tuple(getattr(env, name)(*own) for env, own in zip(self._envs, arguments))

    def reset_all(self, seeds: list[int | None], options: Any, chosen: list[bool]) -> Any:
        infos = []
        for index, env in enumerate(self._envs):
            if chosen[index]:
                self._observations[index], info = env.reset(seeds[index], options)
                self._ended.discard(index)
                infos.append((index, _frozen(info)))
        return self._batch(), infos

    def step_all(self, actions: Any, autoreset_mode: str) -> Any:
        """Rewards and then both endings cross as bare bytes. An empty `info` does not cross."""
        count, observations, ended, infos = len(self._envs), self._observations, self._ended, []
        if ended and autoreset_mode == "Disabled":
            raise RuntimeError("Reset the environments that have ended, with `reset_mask`.")
        rewards, endings = wire.numpy().zeros(count), bytearray(2 * count)
        for index, (env, action) in enumerate(zip(self._envs, actions)):
            if index in ended:
                observation, info = env.reset(None, None)
                ended.remove(index)
            else:
                observation, rewards[index], terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    endings[index], endings[count + index] = bool(terminated), bool(truncated)
                    if autoreset_mode == "SameStep":
                        final = {"final_obs": observation, "final_info": info}
                        infos.append((index, _frozen(final)))
                        observation, info = env.reset(None, None)
                    else:
                        ended.add(index)
            observations[index] = observation
            if info:
                infos.append((index, _frozen(info)))
        return self._batch(), infos, rewards.tobytes() + endings

    def _batch(self) -> Any:
        if len(self._observations) < len(self._envs):
            raise RuntimeError("Call reset() for all the environments first.")
        return self._stack([self._observations[index] for index in range(len(self._envs))])


def _frozen(info: dict[Any, Any]) -> wire.Encoded:
    """Environments often give the same dict each time, and change it in their next call."""
    return wire.Encoded(wire.encode(info, or_text=True))
