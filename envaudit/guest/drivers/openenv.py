"""OpenEnv. The environment behind the application is driven directly, with no server."""

from __future__ import annotations

import gc
import json
import os
from typing import Any, get_type_hints

from .answers import Player
from .base import Candidate, Episode, Settings, inherits, seed_for, settled
from .json_schema import example_of

PACKAGES = ("openenv", "openenv_core")


def registered(settings: Settings) -> list[Candidate]:
    return []


def episode(built: Any, settings: Settings) -> Episode | None:
    if inherits(built, "starlette", "Starlette"):
        server = _server()
        if server is None:
            return None
        made = server._env_factory() if hasattr(server, "_env_factory") else server.env
        return OpenEnvEpisode(made, settings, server.action_cls)
    if _is(built, "Environment"):
        return OpenEnvEpisode(built, settings, _action_class(built))
    return None


class OpenEnvEpisode(Episode):
    framework = "openenv"

    def __init__(self, env: Any, settings: Settings, action_class: Any) -> None:
        super().__init__(env, settings)
        self._action_class = action_class
        self._player = Player(settings.marker)
        self._script = _authors_script(settings.root)
        self._actions: list[Any] = []

    def reset(self) -> None:
        reset = self._method("reset")
        settled(reset(**{**seed_for(reset, 0), **self._script.get("reset", {})}))
        self._actions = list(self._script.get("actions", ()))

    def step(self) -> bool:
        if self._actions:
            fields = self._actions.pop(0)
        else:
            fields = example_of(self._action_class.model_json_schema(), self._player.answer(""))
        return bool(settled(self._method("step")(self._action_class(**fields))).done)

    def _method(self, name: str) -> Any:
        return getattr(self.env, f"{name}_async", None) or getattr(self.env, name)


def _is(built: Any, name: str) -> bool:
    return any(inherits(built, package, name) for package in PACKAGES)


def _server() -> Any:
    """The application does not keep its environment's factory, but its routes' closures do."""
    gc.unfreeze()
    servers = [found for found in gc.get_objects() if type(found).__name__ == "HTTPEnvServer"]
    return servers[-1] if servers else None


def _action_class(env: Any) -> Any:
    hints = get_type_hints(env.step)
    if "action" not in hints:
        raise TypeError("its step() does not say which class its action has")
    return hints["action"]


def _authors_script(root: str) -> dict[str, Any]:
    """The reset arguments and valid actions that the author supplies for validation."""
    path = os.path.join(root, "validation", "runtime.json")
    if not os.path.exists(path):
        return {}
    with open(path, encoding="utf-8-sig") as file:
        return dict(json.load(file))
