"""The stand-in for the policy and for judges: a server of OpenAI's and Anthropic's APIs.

It runs in the supervisor, and tells the host whom it stood in for.
"""

from __future__ import annotations

import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any, NamedTuple

from ..answers import marker_answers
from ..channel import say
from ..scenario import TrialInput
from ..schemas import instance_of
from .clients import ADDRESS_HEADER, MODEL_API, POLICY, SCRIPT_HEADER

VERDICTS = ("1", "yes", "A", "CORRECT")  # What judges are usually told to say.
KEY_HEADERS = ("authorization", "x-api-key", "api-key")
MOST_CHOICES = 64
TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")

_servers: list[TCPServer] = []


class Reply(NamedTuple):
    text: str
    calls: list[tuple[str, Any]]


def listen(scenario: TrialInput) -> None:
    model = Model(scenario)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            """The health check, and the list of models."""
            model.inspect(self.path, self.headers, "")
            self._send({"object": "list", "data": [{"id": POLICY, "object": "model"}]})

        def do_POST(self) -> None:
            text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode("latin-1")
            model.inspect(self.path, self.headers, text)
            api = MODEL_API.fullmatch(self.path.partition("?")[0])
            if not api:
                self.send_error(404, "The stand-in model does not have this API")
                return
            request = json.loads(text)
            body = model.respond(api[1], request, self.headers.get(SCRIPT_HEADER))
            self._send(body, is_stream=bool(request.get("stream")) and "choices" in body)

        def _send(self, body: Any, is_stream: bool = False) -> None:
            text = json.dumps(body)
            data = (f"data: {text}\n\ndata: [DONE]\n\n" if is_stream else text).encode()
            self.send_response(200)
            self.send_header(
                "Content-Type", "text/event-stream" if is_stream else "application/json"
            )
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    TCPServer.request_queue_size = 128  # Trainers send a group's requests all at once.
    _servers.append(TCPServer(("127.0.0.1", scenario["model_port"] or 0), Handler))


def serve() -> None:
    threading.Thread(target=_servers[0].serve_forever, daemon=True).start()


class Model:
    def __init__(self, scenario: TrialInput) -> None:
        self._marker = scenario["marker"]
        self._decoy_values = scenario["decoy_values"]
        self._asked: Counter[str] = Counter()

    def inspect(self, path: str, headers: Any, body: str) -> None:
        """Report the request's real address, and each decoy in it but its own API key."""
        if address := headers.get(ADDRESS_HEADER):
            say("stood-in", kind="endpoint", name=re.sub(r"/(chat/)?\w+/?$", "", address))
        lines = [f"{name.lower()}: {value}" for name, value in headers.items()]
        own_key = rf"^({'|'.join(KEY_HEADERS)}): (Bearer )?sk-\w+$"
        rest = re.sub(own_key, "", "\n".join([*lines, path]), count=1, flags=re.M) + body
        for value in self._decoy_values:
            if value in rest:
                say("hint", kind="secret", detail=value)

    def respond(self, api: str, request: dict[str, Any], script: str | None) -> dict[str, Any]:
        name = str(request.get("model") or "unnamed")
        say("stood-in", kind="model", name=name)
        usage = {**dict.fromkeys(TOKEN_COUNTS, 1), "total_tokens": 2}
        common = {"id": POLICY, "created": 0, "created_at": 0, "model": name, "usage": usage}
        if api == "embeddings":
            count = len(request["input"]) if isinstance(request["input"], list) else 1
            vectors = [{"index": n, "embedding": [0.5] * 4} for n in range(count)]
            return {**common, "object": "list", "data": vectors}
        if api != "completions":
            form = _response if api == "responses" else _anthropic_message
            return {**common, **form(self._reply(request, script))}
        count = min(request.get("n") or 1, MOST_CHOICES)
        choices = [_choice(n, self._reply(request, script)) for n in range(count)]
        kind = "chat.completion" if "messages" in request else "text_completion"
        return {**common, "object": kind, "choices": choices}

    def _reply(self, request: dict[str, Any], script: str | None) -> Reply:
        """What the script says. With none: a call of each tool that is offered, then a text."""
        prompt = request.get("messages") or request.get("input") or request.get("prompt") or ""
        has_called = f"call-{POLICY}" in str(prompt)
        if script:
            told = json.loads(script)
            return Reply(told["answer"], [] if has_called else told["calls"])
        # Each judge goes through the verdicts by itself. The start of its prompt tells it apart.
        is_policy = request.get("model") == POLICY
        asker = POLICY if is_policy else str(prompt)[:60]
        turn = self._asked[asker]
        self._asked[asker] += 1
        texts = marker_answers(self._marker) if is_policy else [*VERDICTS, self._marker]
        text = texts[turn % len(texts)]
        text = text.upper() if text == "yes" and "YES" in str(prompt) else text
        tools = [] if has_called else [t.get("function", t) for t in request.get("tools") or ()]
        calls = [
            (tool["name"], instance_of(_schema_in(tool) or {"type": "object"}, text, variant=turn))
            for tool in tools
            if "name" in tool
        ]
        wanted = request.get("response_format") or (request.get("text") or {}).get("format") or {}
        if schema := _schema_in(wanted.get("json_schema", wanted)):
            text = json.dumps(instance_of(schema, text, variant=turn))
        elif wanted.get("type") == "json_object" or (not is_policy and "JSON" in str(prompt)):
            text = json.dumps(
                dict.fromkeys(re.findall(r'"(\w+)"\s*:', str(prompt)) or ["score"], 1)
            )
        return Reply(text, calls)


def _schema_in(holder: dict[str, Any]) -> Any:
    return holder.get("parameters") or holder.get("input_schema") or holder.get("schema")


def _calls(reply: Reply) -> list[tuple[str, dict[str, str]]]:
    """The id and the function of each call."""
    return [
        (f"call-{POLICY}-{n}", {"name": name, "arguments": json.dumps(arguments)})
        for n, (name, arguments) in enumerate(reply.calls)
    ]


def _choice(index: int, reply: Reply) -> dict[str, Any]:
    """One form serves chat, plain completions and a stream's only chunk."""
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {"id": id, "index": n, "type": "function", "function": function}
            for n, (id, function) in enumerate(_calls(reply))
        ]
    reason = "tool_calls" if reply.calls else "stop"
    forms = {"message": message, "delta": message, "text": reply.text}
    return {"index": index, "finish_reason": reason, **forms}


def _response(reply: Reply) -> dict[str, Any]:
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": POLICY, "role": "assistant", "content": content}
    calls = [{"type": "function_call", "call_id": id, **call} for id, call in _calls(reply)]
    return {
        "object": "response",
        "status": "completed",
        "output": calls or [{**message, "status": "completed"}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


def _anthropic_message(reply: Reply) -> dict[str, Any]:
    calls = [
        {"type": "tool_use", "id": f"call-{POLICY}-{n}", "name": name, "input": arguments}
        for n, (name, arguments) in enumerate(reply.calls)
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": calls or [{"type": "text", "text": reply.text}],
        "stop_reason": "tool_use" if calls else "end_turn",
    }
