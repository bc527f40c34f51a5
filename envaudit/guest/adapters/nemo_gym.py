"""NeMo Gym's resources servers. Requests go straight to the application, with no socket or Ray."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
from itertools import islice
from pathlib import Path
from typing import Any, Iterator, Sequence

from ..actions import Actions, Text
from ..answers import PLAIN_TEXT
from ..channel import say
from ..schemas import instance_of
from ..stand_ins.clients import POLICY
from .base import BaseAdapter, Environment, Step, Tool, awaited, extends, inherits, type_hints

MOST_ROWS = 5
PROMPT = "responses_create_params"  # The field of a row that has the messages and the tools.
NOT_TOOLS = ("seed_session", "close_session", "verify", "aggregate_metrics", "reset", "step", "mcp")


class Adapter(BaseAdapter):
    def construct(self, target: Any) -> Any:
        if not (isinstance(target, type) and extends(target, "nemo_gym", "BaseResourcesServer")):
            return NotImplemented
        folder = _folder_of(target)
        os.chdir(folder)  # As the launcher does.
        settings = {**next(_settings_in(folder), {}), **self.options.env_kwargs}
        address = {"host": "127.0.0.1", "port": self.options.model_port or 0}
        config_class = getattr(target, "model_fields")["config"].annotation  # noqa: B009
        config = config_class.model_validate(
            {"name": "trial", "entrypoint": "app.py", **settings, **address}
        )
        # The server's client looks up other servers, such as a judge, in the launcher's settings.
        others = [value for value in settings.values() if isinstance(value, dict)]
        servers = {
            o["name"]: {o["type"]: {POLICY: address}} for o in others if {"name", "type"} <= set(o)
        }
        os.environ["NEMO_GYM_CONFIG_DICT"] = json.dumps(servers)
        client = importlib.import_module("nemo_gym.server_utils").ServerClient(
            head_server_config=address,
            global_config_dict=importlib.import_module("omegaconf").DictConfig(servers),
        )
        return target(config=config, server_client=client)

    def wrap(self, built: Any) -> Environment | None:
        return Server(built) if inherits(built, "nemo_gym", "BaseResourcesServer") else None


class Server(Environment):
    """An action is the model's reply. `/verify` scores it, or a Gymnasium server's `/step`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        httpx, app = importlib.import_module("httpx"), env.setup_webserver()
        self._lifespan = app.router.lifespan_context(app)
        awaited(self._lifespan.__aenter__())
        self._client = httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://server"
        )
        posts = [route for route in app.routes if "POST" in (getattr(route, "methods", None) or ())]
        self._routes = {route.path.lstrip("/"): route for route in posts}
        is_gymnasium = {"reset", "step"} <= set(self._routes)
        self._start, self._score = ("reset", "step") if is_gymnasium else ("seed_session", "verify")
        self.single_question = not is_gymnasium
        self._rows = _rows_in(_folder_of(type(env))) or [self._made_up_row()]
        self._calls: dict[str, dict[str, Any]] = {}  # The latest call of each tool.

    def reset(self, seed: int) -> Step:
        self._client.cookies.clear()  # The cookie holds the session.
        self._row = self._rows[seed % len(self._rows)]
        reply = self._post(self._start, self._row)
        self._prompt = reply.get("observation") or self._row[PROMPT].get("input")
        return Step(self._prompt, raw=reply)

    def actions(self) -> Actions:
        return Text(self._prompt)

    def step(self, action: Any) -> Step:
        content = [{"type": "output_text", "text": action, "annotations": []}]
        message = {"type": "message", "id": POLICY, "role": "assistant", "content": content}
        # A verifier often goes through the episode's calls.
        calls, self._calls = list(self._calls.values()) if self.single_question else [], {}
        reply = self._respond([*calls, message])
        self._prompt = reply.get("observation")
        ended = self.single_question or reply.get("terminated") or reply.get("truncated")
        return Step(self._prompt, reply.get("reward"), bool(ended), reply)

    def tools(self) -> Sequence[Tool]:
        names = [name for name in self._routes if name not in NOT_TOOLS and "{" not in name]
        schemas = {name: self._body_schema(name) for name in names}
        for tool in self._row[PROMPT].get("tools") or ():
            if "name" in tool:
                schemas[tool["name"]] = tool.get("parameters") or {}
        return [Tool(name, schema) for name, schema in schemas.items()]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        call = {"type": "function_call", "call_id": name, "name": name}
        self._calls[name] = {**call, "arguments": json.dumps(arguments)}
        if not any(route.path_regex.match(f"/{name}") for route in self._routes.values()):
            return self._respond([self._calls[name]])  # The server finds the call in the reply.
        reply = self._post(name, arguments)
        return reply.get("output", reply) if isinstance(reply, dict) else reply

    def close(self) -> None:
        awaited(self._lifespan.__aexit__(None, None, None))

    def _respond(self, output: list[dict[str, Any]]) -> Any:
        response = {"id": POLICY, "created_at": 0, "model": POLICY, "object": "response"}
        tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        reply = self._post(
            self._score, {**self._row, "response": {**response, **tools, "output": output}}
        )
        if failure := reply.get("_ng_failure_judge_error"):  # The framework scores this as zero.
            raise RuntimeError(f"its judge failed: {failure}")
        return reply

    def _post(self, path: str, body: Any) -> Any:
        reply = awaited(self._client.post(f"/{path}", json=body))
        if reply.is_error:
            raise RuntimeError(f"/{path} answered {reply.status_code}: {reply.text}")
        return reply.json() if "json" in reply.headers.get("content-type", "") else reply.text

    def _body_schema(self, path: str) -> dict[str, Any]:
        types = type_hints(self._routes[path].endpoint)
        bodies = (types[name] for name in types if name != "return")
        return next((b.model_json_schema() for b in bodies if hasattr(b, "model_json_schema")), {})

    def _made_up_row(self) -> dict[str, Any]:
        say("stood-in", kind="row", name=type(self.env).__name__)
        fields = instance_of({"type": "object", **self._body_schema(self._score)}, PLAIN_TEXT)
        return {**fields, PROMPT: {"input": [{"role": "user", "content": PLAIN_TEXT}]}}


def _folder_of(server_class: type) -> Path:
    return Path(sys.modules[server_class.__module__].__file__ or "").parent


def _settings_in(folder: Path) -> Iterator[dict[str, Any]]:
    """Those of each resources server in `configs/`, first from a file of the server's own name."""
    yaml, found = importlib.import_module("yaml"), []
    for file in sorted(folder.glob("configs/*.y*ml")):
        # Paths may start at the top of NeMo Gym's repository.
        text = re.sub(
            r"(?<=[ \"'])resources_servers/\w+/([\w./-]+)",
            lambda m: m[1] if (folder / m[1]).exists() else m[0],
            file.read_text("utf-8-sig"),
        )
        for instance in (yaml.safe_load(text) or {}).values():
            servers = instance.get("resources_servers", {}) if isinstance(instance, dict) else {}
            found += [(name != file.stem, settings) for name, settings in servers.items()]
    return (settings for _, settings in sorted(found, key=lambda pair: pair[0]))


def _rows_in(folder: Path) -> list[dict[str, Any]]:
    for file in sorted(
        folder.glob("data/*.jsonl"), key=lambda path: (path.stem != "example", path)
    ):
        with file.open(encoding="utf-8-sig") as lines:
            rows = (json.loads(line) for line in lines if line.lstrip().startswith("{"))
            found = [row for row in islice(rows, MOST_ROWS) if PROMPT in row]
        if found:
            return found
    return []
