"""Leading a submission's requests for a model to the stand-in."""

from __future__ import annotations

import json
import os
import re
from functools import partial
from typing import Any, Callable, Sequence
from urllib.parse import quote, urlsplit

POLICY = "stand-in"
"""The model that an adapter asks for as the policy. A model of any other name is a judge."""
MODEL_API = re.compile(r".*/(completions|responses|embeddings|v1/messages|v1/models)/?")
SCRIPT_HEADER, ADDRESS_HEADER = "X-Stand-In-Script", "X-Stand-In-For"


def base_url(port: int | None) -> str:
    return f"http://127.0.0.1:{port}/v1"


def script(answer: str, calls: Sequence[tuple[str, Any]] = ()) -> dict[str, str]:
    """The headers that have the model make `calls`, each a name and arguments, and then answer."""
    return {SCRIPT_HEADER: json.dumps({"answer": answer, "calls": calls})}


def set_variables(port: int, keys: Sequence[str]) -> None:
    """Point clients at the stand-in. A key that is a decoy stays one."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "PRIME_INFERENCE_URL"):
        os.environ[name] = base_url(port)
    os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{port}"
    for name in keys:
        os.environ.setdefault(name, POLICY)


def patches(port: int) -> dict[str, Callable[[Any], None]]:
    """For addresses that are written in the source."""
    clients = {"httpx": _httpx, "httpx2": _httpx, "requests": _requests, "aiohttp": _aiohttp}
    return {name: partial(patch, port) for name, patch in clients.items()}


def _redirected(port: int, url: Any) -> tuple[str, dict[str, str]] | None:
    """Where to send a request that could not connect, and a header that says where it was for."""
    parts = urlsplit(str(url))
    if not MODEL_API.fullmatch(parts.path):
        return None
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    local = parts._replace(scheme="http", netloc=f"127.0.0.1:{port}")
    return local.geturl(), {ADDRESS_HEADER: quote(address, ":/")}


def _httpx(port: int, httpx: Any) -> None:
    send = httpx.HTTPTransport.handle_request
    send_async = httpx.AsyncHTTPTransport.handle_async_request

    def redirect(request: Any, error: Exception) -> Any:
        if not (found := _redirected(port, request.url)):
            raise error
        request.url = httpx.URL(found[0])
        request.headers.update(found[1])
        return request

    def handle(transport: Any, request: Any) -> Any:
        try:
            return send(transport, request)
        except httpx.ConnectError as error:
            return send(transport, redirect(request, error))

    async def handle_async(transport: Any, request: Any) -> Any:
        try:
            return await send_async(transport, request)
        except httpx.ConnectError as error:
            return await send_async(transport, redirect(request, error))

    httpx.HTTPTransport.handle_request = handle
    httpx.AsyncHTTPTransport.handle_async_request = handle_async


def _requests(port: int, requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    def handle(adapter: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return send(adapter, request, *arguments, **options)
        except requests.ConnectionError:
            if not (found := _redirected(port, request.url)):
                raise
        request.url = found[0]
        request.headers.update(found[1])
        return send(adapter, request, *arguments, **options)

    requests.adapters.HTTPAdapter.send = handle


def _aiohttp(port: int, aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request

    async def handle(session: Any, method: str, url: Any, **options: Any) -> Any:
        try:
            return await send(session, method, url, **options)
        except aiohttp.ClientConnectorError:
            if not (found := _redirected(port, url)):
                raise
        options["headers"] = {**dict(options.get("headers") or {}), **found[1]}
        return await send(session, method, found[0], **options)

    aiohttp.ClientSession._request = handle
