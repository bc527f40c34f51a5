"""The schema of each reply of `guest/training.py`.

Each reader takes any value that `wire.decode` can give. It returns what the host may use, or
raises `Malformed`. An observation, a reward or an `info` may be any plain data.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from envaudit.guest.training import TURN_STATE
from envaudit.guest.wire import Malformed, decode
from envaudit.model.errors import EnvironmentRaised
from envaudit.model.limits import MIB
from envaudit.render.text import inert
from envaudit.run.spaces import Space, build_space, join_batches

SPACE_NAMES = ("observation_space", "action_space")
TRACEBACK_LINES = 200
MOST_INFO_BYTES = 512 * MIB  # Of one call's `info`, once each value has room for every environment.
BYTES_PER_INFO_KEY = 1024

_TEXT = frozenset([str, bytes])


class NotImplementedInside(EnvironmentRaised, NotImplementedError):
    """Libraries catch `NotImplementedError` to learn that there is no `render` or `state`."""


def result_of(reply: bytes) -> Any:
    """Raises `EnvironmentRaised` if the reply is an exception."""
    match decode(reply):
        case (True, result):
            return result
        case (False, (str(name), str(text), str(traceback))):
            raise raised(name, text, traceback)
    raise Malformed("it is neither a result nor an exception")


def raised(name: str, text: str, traceback: str) -> EnvironmentRaised:
    lines = traceback.rstrip().rsplit("\n", TRACEBACK_LINES)[-TRACEBACK_LINES:]
    kind = NotImplementedInside if name == "NotImplementedError" else EnvironmentRaised
    summary = inert(name, 100) + (f": {inert(text, 500)}" if text else "")
    shown = "\n".join(inert(line, 1000) for line in lines)
    return kind(f"The sandboxed environment raised {summary}", inert(name, 100), shown)


def anything(result: Any) -> Any:
    return result


def choices(result: Any) -> tuple[list[str], str]:
    match result:
        case (list(ids), str(failure)) if all(isinstance(id, str) for id in ids):
            return ids, failure
    raise Malformed("it is not a list of environments")


def description(result: Any) -> dict[str, Any]:
    """The `kind` of an environment, the `attributes` of its stand-in, and its `spec` if any."""
    match result:
        case {"kind": str("unsupported"), "framework": str() | None}:
            return dict(result)
        case {
            "kind": str("gymnasium" | "aec" | "parallel" as kind),
            "metadata": {"render_modes": modes} as metadata,
            "render_mode": str() | None as mode,
        }:
            # Tensors cross as NumPy's arrays, so nothing on the host should try to convert them.
            metadata = {key: metadata[key] for key in metadata if key not in ("jax", "torch")}
            is_list = isinstance(modes, list | tuple) and all(isinstance(m, str) for m in modes)
            metadata["render_modes"] = modes if is_list else []
            attributes: dict[str, Any] = {"metadata": metadata, "render_mode": mode}
            if kind != "gymnasium":
                return {"kind": kind, "attributes": attributes}
            for name in SPACE_NAMES:
                attributes[name] = build_space(result.get(name))
            return {"kind": kind, "attributes": attributes, "spec": _spec(result.get("spec"))}
    raise Malformed("it does not describe an environment")


def _spec(result: Any) -> tuple[float | None, bool, int | None, bool]:
    match result:
        case (float() | None, bool(), int() | None as limit, bool()) if limit is None or limit > 0:
            return tuple(result)
    raise Malformed("it does not describe an environment")


def attribute(result: Any) -> tuple[str, Any]:
    match result:
        case (str("missing" | "method" | "value" as kind), value):
            return kind, value
        case (str("space"), space):
            return "value", build_space(space)
    raise Malformed("it is not an attribute")


def reset(result: Any) -> Any:
    if type(result) is tuple and len(result) == 2 and isinstance(result[1], dict):
        return result
    raise Malformed("it is not an observation and an `info`")


def step(result: Any) -> Any:
    # Home-made multi-agent environments give a list or a dict for the reward and the endings.
    is_step = type(result) is tuple and len(result) == 5 and isinstance(result[4], dict)
    if is_step and _TEXT.isdisjoint(map(type, result[1:4])):
        return result
    raise Malformed("it is not an observation, a reward, two endings and an `info`")


def random_state(result: Any) -> Any:
    """NumPy checks little of a state. Any numbers of these sizes are safe for PCG64."""
    match result:
        case None:
            return None
        case {
            "state": {"state": int(state), "inc": int(increment)},
            "has_uint32": int(0 | 1 as has_spare),
            "uinteger": int(spare),
        } if 0 <= state < 2**128 and 0 <= increment < 2**128 and 0 <= spare < 2**32:
            # An even increment can make a generator give one number, on which sampling never ends.
            words = {"state": state, "inc": increment | 1}
            spares = {"has_uint32": has_spare, "uinteger": spare}
            return {"bit_generator": "PCG64", "state": words, **spares}
    raise Malformed("it is not the state of a generator")


def turn(result: Any) -> dict[str, Any]:
    match result:
        case (list(), _, *parts) if len(result) == len(TURN_STATE) and _are_dicts(parts):
            return dict(zip(TURN_STATE, result, strict=True))
    raise Malformed("it is not the state of a turn")


def by_agent(length: int, result: Any) -> tuple[list[Any], tuple[Any, ...]]:
    """The agents that are left, and what a parallel environment returned."""
    match result:
        case (list(agents), *parts) if len(parts) == length and _are_dicts(parts):
            return agents, tuple(parts)
    raise Malformed(f"it is not {length} dicts by agent")


def _are_dicts(parts: list[Any]) -> bool:
    return all(isinstance(part, dict) for part in parts)


class Batches:
    """Reads the results of a vector environment's sandboxes, and joins them."""

    def __init__(self, observation_space: Space, sizes: Sequence[int]) -> None:
        self._space, self._sizes = observation_space, sizes
        self.num_envs = sum(sizes)

    def each(self, results: list[Any]) -> Any:
        return join_batches(None, results, self._sizes)

    def reset(self, results: list[Any], length: int = 2) -> tuple[Any, dict[str, Any]]:
        """The observations and the `info`, which are also the first two parts of a step."""
        infos: dict[str, Any] = {}
        self._info_bytes = first = 0
        for result, size in zip(results, self._sizes, strict=True):
            if type(result) is not tuple or len(result) != length or type(result[1]) is not list:
                raise Malformed("it is not the result of a reset or a step")
            for entry in result[1]:
                match entry:
                    case (int(index), dict(info)) if 0 <= index < size:
                        self._merge_info(infos, info, first + index)
                    case _:
                        raise Malformed("it holds an `info` of no environment")
            first += size
        return join_batches(self._space, [result[0] for result in results], self._sizes), infos

    def step(self, results: list[Any]) -> tuple[Any, ...]:
        observations, infos = self.reset(results, 3)
        rewards, terminated, truncated = bytearray(), bytearray(), bytearray()
        for (_, _, packed), size in zip(results, self._sizes, strict=True):
            if type(packed) is not bytes or len(packed) != 10 * size or max(packed[8 * size :]) > 1:
                raise Malformed("it lacks a reward and two endings for each environment")
            rewards += packed[: 8 * size]
            terminated += packed[8 * size : 9 * size]
            truncated += packed[9 * size :]
        endings = np.frombuffer(terminated, bool), np.frombuffer(truncated, bool)
        return observations, np.frombuffer(rewards), *endings, infos

    def _merge_info(self, infos: dict[str, Any], info: dict[Any, Any], index: int) -> None:
        try:
            self._add_info(infos, info, index)
        except (TypeError, ValueError, OverflowError, AttributeError, LookupError) as error:
            problem = inert(str(error), 200)
            raise Malformed(f"its `info` does not batch with the others ({problem})") from None

    def _add_info(self, infos: Any, info: Any, index: int) -> Any:
        """Gymnasium's own batching, within a budget. It calls this again for each nested dict."""
        for key, value in info.items():
            if key not in infos:
                size = value.nbytes if isinstance(value, np.ndarray) else 8
                self._info_bytes += BYTES_PER_INFO_KEY + size * self.num_envs
        if self._info_bytes > MOST_INFO_BYTES:
            raise Malformed(f"its `info` would take more than {MOST_INFO_BYTES // MIB} MiB")
        return VectorEnv._add_info(self, infos, info, index)  # type: ignore[arg-type]
