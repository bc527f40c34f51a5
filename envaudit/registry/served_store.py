"""A store behind a static file server. Records are numbered, so no listing is needed."""

import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from envaudit.model.errors import UsageError
from envaudit.registry import attestation
from envaudit.registry.errors import StoreError, tampered
from envaudit.registry.store import ReadableStore, record_path, subject_path

_TIMEOUT_SECONDS = 30
_MOST_RECORDS = 1000


def _is_private(url: str) -> bool:
    parts = urlsplit(url)
    is_loopback = parts.hostname in ("127.0.0.1", "localhost", "::1")
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback)


class _PrivateRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> urllib.request.Request | None:
        if not _is_private(url := arguments[-1]):
            raise StoreError(
                f"The store redirects to {url}, where anyone on the way can hide a revocation.",
                "Serve it over https alone, or verify against a clone.",
            )
        return super().redirect_request(*arguments)


class ServedStore(ReadableStore):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise UsageError(f"The store's URL is not valid: {error}.") from error
        if "@" in parts.netloc or parts.query:
            raise UsageError("A store's URL takes no password or query.", "Verify against a clone.")
        if not _is_private(url):
            raise UsageError(
                "Over plain HTTP, anyone on the way can hide a revocation.", "Use an https URL."
            )
        self.location = url
        self._fetched: dict[str, bytes | None] = {}

    def read(self, path: str, limit: int) -> bytes | None:
        if path not in self._fetched:
            self._fetched[path] = self._fetch(self.place(path), limit)
        return self._fetched[path]

    def last_sequence(self, sha256: str) -> int:
        for sequence in range(_MOST_RECORDS):
            if self.read(record_path(sha256, sequence + 1), attestation.LARGEST) is None:
                return sequence
        raise tampered(self.place(subject_path(sha256)), f"has over {_MOST_RECORDS} records")

    def _fetch(self, url: str, limit: int) -> bytes | None:
        # A cached "not found" would hide a revocation.
        request = urllib.request.Request(url, headers={"Cache-Control": "no-cache"})
        opener = urllib.request.build_opener(_PrivateRedirects)
        try:
            with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read(limit + 1)
        except (OSError, ValueError, HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == HTTPStatus.NOT_FOUND:
                return None
            raise StoreError(
                f"Cannot fetch {url}: {error}.",
                "The server must answer 404 for a missing file. Or verify against a clone.",
            ) from error
        if len(content) > limit:
            raise tampered(url, "is larger than any file of a store")
        return content
