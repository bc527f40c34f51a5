"""What an adapter implements, and the helpers that adapters share.

An adapter never chooses an action, and imports its framework only once the submission has.
"""

from __future__ import annotations

import importlib
import inspect
from abc import ABC, abstractmethod
from contextlib import contextmanager
from functools import lru_cache, wraps
from types import ModuleType
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence, get_type_hints

from ..actions import Actions
from ..channel import say
from ..frames import Origins

RENDER_MODES = ("rgb_array", "ansi")  # Those that need no screen.
ANY_RENDER_MODE = "*"
NO_STEP_LIMIT = 2**62


class Options(NamedTuple):
    env_kwargs: dict[str, Any]  # The operator's arguments for constructors.
    root: str  # The submission's folder.
    model_port: int | None  # Where a model answers on the loopback, if the framework calls one.
    render_mode: str | None = ANY_RENDER_MODE
    max_episode_steps: int | None = None  # In place of the registered limit. -1 is no limit.
    origins: Origins = Origins([], [])  # Tells the submission's lines in an exception.


class Registration(NamedTuple):
    id: str
    entry_point: Any  # A class or factory, or its `module:name`.
    build: Callable[[], Any]


class Step(NamedTuple):
    """What a reset or a step gave. In a turn-based game, the observation comes with the `Turn`."""

    observation: Any = None
    reward: Any = None
    ended: bool = False
    raw: Any = None  # The framework's own result, with whatever else it holds.


class Tool(NamedTuple):
    name: str
    schema: dict[str, Any]  # The JSON Schema of its arguments.


class ToolError(Exception):
    """A tool answered with an error."""


class Environment(ABC):
    """The face that environments of all frameworks share. `env` is the framework's own object."""

    examples: Sequence[Any] = ()
    """Valid first actions that the author supplies. They are read after each reset."""
    single_question = False
    """Each step scores another answer to the same question."""
    fixed_seed = False
    """The trial seeds each episode with 0, and not with the episode's number."""

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int) -> Step: ...

    @abstractmethod
    def actions(self) -> Actions:
        """Describe what `step` would take now. It is asked at most once before each step."""

    @abstractmethod
    def step(self, action: Any) -> Step: ...

    def tools(self) -> Sequence[Tool]:
        """The tools that the agent is offered. It is asked once, after a reset."""
        return ()

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Give the tool's answer. Raise if it failed, also where the framework hides that."""
        raise NotImplementedError

    def seed_spaces(self, seed: int) -> None:  # noqa: B027 - optional
        """Seed the framework's own samplers, after the first reset."""

    def render(self) -> Any:
        return awaited(self.env.render()) if hasattr(self.env, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            awaited(self.env.close())


class BaseAdapter:
    """Finds, builds and recognises one framework's environments. Each default does nothing."""

    def __init__(self, options: Options) -> None:
        self.options = options

    def registered(self) -> Iterable[Registration]:
        """What is in the framework's registry. Nothing, if the framework is not imported."""
        return ()

    def application_in(self, module: ModuleType) -> Any:
        """The object that a call of one of the table's `apps` left in `module`, or None."""

    def construct(self, target: Any) -> Any:
        """Build from a class or factory that needs more than `env_kwargs`."""
        return NotImplemented

    def wrap(self, built: Any) -> Environment | None:
        """`built` behind the common face, if it is an environment of this framework."""
        return None

    def wrap_lookalike(self, built: Any) -> Environment | None:
        """The same, going by its methods. Asked only if no adapter's `wrap` took it."""
        return None

    def build(self, creator: Any, make: Callable[..., Any]) -> Any:
        """Call `make` with `env_kwargs`, and with a render mode if `creator` works with one."""
        metadata, kwargs = getattr(creator, "metadata", None), self.options.env_kwargs
        if (wanted := self.options.render_mode) != ANY_RENDER_MODE:
            # In the old API the mode is an argument of `render`.
            is_old = isinstance(metadata, dict) and "render.modes" in metadata
            takes_it = wanted and not is_old and accepts(creator, "render_mode")
            return make(render_mode=wanted, **kwargs) if takes_it else make(**kwargs)
        if isinstance(metadata, dict):
            modes = [mode for mode in RENDER_MODES if mode in (metadata.get("render_modes") or ())]
        else:
            modes = [RENDER_MODES[0]]
        if modes and "render_mode" not in kwargs and accepts(creator, "render_mode"):
            try:
                return make(render_mode=modes[0], **kwargs)
            except MemoryError:
                raise
            except Exception:
                pass
        return make(**kwargs)


def watched_reward(function: Callable[..., Any], origins: Origins) -> Callable[..., Any]:
    """`function`, made to report each call's outcome. For frameworks that swallow its errors."""
    name = getattr(function, "__name__", type(function).__name__)

    @contextmanager
    def reported() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say("called", kind="reward", name=name, problem=origins.describe(error))
            raise
        say("called", kind="reward", name=name, problem=None)

    async def call_async(*arguments: Any, **options: Any) -> Any:
        with reported():
            return await function(*arguments, **options)

    is_async = inspect.iscoroutinefunction(function)
    return wraps(function)(call_async) if is_async else reported()(function)


def accepts(function: Any, name: str) -> bool:
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters_of(function))


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def required_of(function: Any) -> list[inspect.Parameter]:
    named = (p for p in parameters_of(function) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [parameter for parameter in named if parameter.default is parameter.empty]


def type_hints(function: Any) -> dict[str, Any]:
    try:
        return get_type_hints(function)
    except Exception:  # An annotation may name what only a type checker imports.
        return {}


def seed_argument(function: Any, seed: int) -> dict[str, int]:
    return {"seed": seed} if accepts(function, "seed") else {}


def inherits(built: Any, package: str, *names: str) -> bool:
    """Go by the names of base classes: version numbers mislead, and an import would run code."""
    return extends(type(built), package, *names)


def extends(cls: type, package: str, *names: str) -> bool:
    return any(
        base.__name__ in names and base.__module__.partition(".")[0] == package
        for base in cls.__mro__
    )


def awaited(result: Any) -> Any:
    """The result of a call that may have been asynchronous."""
    return _event_loop().run_until_complete(result) if inspect.isawaitable(result) else result


@lru_cache(maxsize=None)
def _event_loop() -> Any:
    asyncio = importlib.import_module("asyncio")  # Slow to import, and seldom needed.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop
