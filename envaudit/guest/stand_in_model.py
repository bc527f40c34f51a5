"""The source of actions for frameworks that ask a model: a chat server that says the marker."""

from __future__ import annotations

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

from .random_source import marker_answers

_servers: list[TCPServer] = []


def listen(port: int, marker: str) -> None:
    answers = marker_answers(marker)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answers.append(answers.pop(0))
            body = json.dumps(_completion(answers[-1])).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    _servers.append(TCPServer(("127.0.0.1", port), Handler))


def serve() -> None:
    threading.Thread(target=_servers[0].serve_forever, daemon=True).start()


def _completion(answer: str) -> dict[str, Any]:
    message = {"role": "assistant", "content": answer}
    return {
        "id": "stand-in",
        "object": "chat.completion",
        "created": 0,
        "model": "stand-in",
        "choices": [{"index": 0, "finish_reason": "stop", "message": message, "text": answer}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }
