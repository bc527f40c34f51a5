"""OpenEnv. The environment behind the application is called directly, with no server."""

from __future__ import annotations

import gc
import importlib
import json
import os
from types import ModuleType
from typing import Any, Sequence, get_type_hints

from ..actions import Actions, Schema
from .base import BaseAdapter, Environment, Step, Tool, ToolError, awaited, inherits, seed_argument


class Adapter(BaseAdapter):
    def application_in(self, module: ModuleType) -> Any:
        """It holds the action's class, and the factory with the author's own arguments."""
        return next(filter(_is_application, vars(module).values()), None)

    def construct(self, target: Any) -> Any:
        return target if _is_application(target) else NotImplemented  # Callable, but no factory.

    def wrap(self, built: Any) -> Environment | None:
        if _is_application(built) and (server := _server()):
            env = server._env_factory() if hasattr(server, "_env_factory") else server.env
            return OpenEnvEnvironment(env, server.action_cls, self.options.root)
        if any(inherits(built, package, "Environment") for package in ("openenv", "openenv_core")):
            hints = get_type_hints(built.step)
            if "action" not in hints:
                raise TypeError("its step() does not say which class its action has")
            return OpenEnvEnvironment(built, hints["action"], self.options.root)
        return None


class OpenEnvEnvironment(Environment):
    """An action is the fields of `action_class`, as a dict."""

    fixed_seed = True

    def __init__(self, env: Any, action_class: Any, root: str) -> None:
        super().__init__(env)
        self._action_class = action_class
        script = _validation_script(root)
        self._reset_arguments, self.examples = script.get("reset", {}), script.get("actions", ())

    def reset(self, seed: int) -> Step:
        reset = self._method("reset")
        result = awaited(reset(**{**seed_argument(reset, seed), **self._reset_arguments}))
        return Step(result, raw=result)

    def actions(self) -> Actions:
        return Schema(self._action_class.model_json_schema())

    def step(self, action: Any) -> Step:
        result = awaited(self._method("step")(self._action_class(**action)))
        return Step(result, getattr(result, "reward", None), bool(result.done), result)

    def tools(self) -> Sequence[Tool]:
        if not inherits(self.env, "openenv", "MCPEnvironment"):
            return ()
        listed = self._mcp_step("ListToolsAction")
        if error := listed.metadata.get("error"):
            raise RuntimeError(f"its tools could not be listed: {error}")
        return [Tool(tool.name, tool.input_schema) for tool in listed.tools]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        answer = self._mcp_step("CallToolAction", tool_name=name, arguments=arguments)
        if error := getattr(answer, "error", None):
            raise ToolError(getattr(error, "message", error))
        return getattr(getattr(answer, "result", None), "data", None)

    def _mcp_step(self, action: str, **fields: Any) -> Any:
        types = importlib.import_module("openenv.core.env_server.mcp_types")
        return awaited(self._method("step")(getattr(types, action)(**fields)))

    def _method(self, name: str) -> Any:
        """As OpenEnv's server chooses. The inherited `*_async` pass on what many cannot take."""
        method = getattr(self.env, f"{name}_async", None)
        is_overridden = method and method.__qualname__ != f"Environment.{name}_async"
        return method if is_overridden else getattr(self.env, name)


def _is_application(value: Any) -> bool:
    return inherits(value, "starlette", "Starlette")


def _server() -> Any:
    """The application does not keep its server, but its routes' closures keep that alive."""
    gc.unfreeze()  # `get_objects` leaves out what was frozen before the fork.
    servers = [found for found in gc.get_objects() if type(found).__name__ == "HTTPEnvServer"]
    return servers[-1] if servers else None


def _validation_script(root: str) -> dict[str, Any]:
    """The reset arguments and valid actions that the author supplies for `openenv validate`."""
    path = os.path.join(root, "validation", "runtime.json")
    if not os.path.exists(path):
        return {}
    with open(path, encoding="utf-8-sig") as file:
        return dict(json.load(file))
