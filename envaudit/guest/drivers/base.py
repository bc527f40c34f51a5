"""What the drivers share."""

from __future__ import annotations

import importlib
import inspect
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, Callable, NamedTuple, Protocol

from ..importing import load_object, reference_to

RENDER_MODES = ("rgb_array", "ansi")


class Settings(NamedTuple):
    marker: str
    """A harmless answer. Where it turns up as code, the environment evaluates answers."""
    env_kwargs: dict[str, Any]
    model_port: int | None
    root: str


class Candidate(NamedTuple):
    id: str
    framework: str | None
    entry_point: str
    build: Callable[[], Any]
    """Gives an `Episode`, or an object that a driver recognises."""
    preload: Callable[[], object]
    """Imports what `build` needs, before the fork, so that it is imported only once."""


class Episode(ABC):
    """An environment, behind the calls that the trial makes."""

    framework: str
    most_steps: int | None = None

    def __init__(self, env: Any, settings: Settings) -> None:
        self.env = env
        self.settings = settings

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def step(self) -> bool:
        """Take one action, and say whether the episode is over."""

    def render(self) -> None:
        if hasattr(self.env, "render"):
            settled(self.env.render())

    def close(self) -> None:
        if hasattr(self.env, "close"):
            settled(self.env.close())


class Driver(Protocol):
    def registered(self, settings: Settings) -> list[Candidate]: ...

    def episode(self, built: Any, settings: Settings) -> Episode | None: ...


def registration(id: str, framework: str, entry_point: Any, build: Callable[[], Any]) -> Candidate:
    return Candidate(id, framework, reference_to(entry_point), build, lambda: resolved(entry_point))


def resolved(entry_point: Any) -> Any:
    return load_object(entry_point) if isinstance(entry_point, str) else entry_point


def with_render_mode(creator: Any, build: Callable[..., Any], settings: Settings) -> Any:
    """Build with a render mode that needs no screen, or without one if that fails."""
    metadata = getattr(creator, "metadata", None)
    if isinstance(metadata, dict):
        modes = [mode for mode in RENDER_MODES if mode in (metadata.get("render_modes") or ())]
    else:
        modes = [RENDER_MODES[0]]
    if modes and "render_mode" not in settings.env_kwargs and accepts(creator, "render_mode"):
        try:
            return build(render_mode=modes[0], **settings.env_kwargs)
        except MemoryError:
            raise
        except Exception:
            pass
    return build(**settings.env_kwargs)


def accepts(function: Any, name: str) -> bool:
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters_of(function))


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def seed_for(function: Any, seed: int) -> dict[str, int]:
    return {"seed": seed} if accepts(function, "seed") else {}


def inherits(built: Any, package: str, *names: str) -> bool:
    """Go by base classes, because version numbers mislead and importing a framework runs it."""
    return extends(type(built), package, *names)


def extends(cls: type, package: str, *names: str) -> bool:
    return any(
        base.__name__ in names and base.__module__.partition(".")[0] == package
        for base in cls.__mro__
    )


def settled(result: Any) -> Any:
    """The result of a call that may have been asynchronous."""
    return _event_loop().run_until_complete(result) if inspect.isawaitable(result) else result


@lru_cache(maxsize=None)
def _event_loop() -> Any:
    asyncio = importlib.import_module("asyncio")
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop
