"""Pulling an image, by the OCI distribution protocol and Docker's token authentication."""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, cast
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from envaudit.formats.image_reference import ImageReference
from envaudit.images.oci import Image, ImageMissing, explained, image_from, read_document
from envaudit.images.store import Damaged, LayerStore
from envaudit.model.hosts import address_of

_ACCEPTED = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_VALID = re.compile(r"[\w.-]+(?::\d+)? [a-z0-9][a-z0-9._/-]* (?:\w[\w.-]*|sha256:[0-9a-f]{64})")
_SECONDS = 10, 60  # To connect, and between two reads.
_RETRY = urllib3.Retry(
    3,
    other=0,
    backoff_factor=0.3,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)


def pull(name: str, reference: ImageReference, store: LayerStore) -> Image:
    wanted = reference.digest or reference.tag or ""
    if not _VALID.fullmatch(f"{reference.registry} {reference.repository} {wanted}"):
        raise ImageMissing(name, "does not have a valid name")
    remedy = "Try again, or give a copy with `--image NAME=PATH`."
    with explained(name, reference.registry, store, remedy), requests.Session() as session:
        registry = _Repository(name, reference, session)
        top = read_document(partial(registry.open, "manifests", wanted), reference.digest)
        return replace(image_from(name, top, registry.open, store), source="registry")


class _Repository:
    def __init__(self, name: str, reference: ImageReference, session: requests.Session) -> None:
        self._name, self._reference, self._session = name, reference, session
        host = "registry-1." * (reference.registry == "docker.io") + reference.registry
        self._url = f"https://{host}/v2/{reference.repository}"
        self._authorization = ""
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        session.headers["Accept"] = ", ".join(_ACCEPTED)
        session.verify = os.environ.get("SSL_CERT_FILE") or True

    @contextmanager
    def open(self, kind: str, reference: str) -> Iterator[IO[bytes]]:
        try:
            with self._get(f"{kind}/{reference}") as response:
                if response.status_code == 404 and kind == "manifests":
                    raise ImageMissing(self._name, "is not in its registry")
                # Registries also answer so for a repository that does not exist.
                if response.status_code in (401, 403) and kind == "manifests":
                    remedy = "If it is private, log in with `docker login`, or use `--image`."
                    raise ImageMissing(self._name, "is private or does not exist", remedy)
                if response.status_code != 200:
                    raise Damaged(f"the registry answered {response.status_code}")
                response.raw.decode_content = kind == "manifests"
                yield cast(IO[bytes], response.raw)
        except requests.exceptions.SSLError:
            raise Damaged(
                "the TLS connection failed. SSL_CERT_FILE can name its authority"
            ) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError):
            # Their text is left out, since it may quote a signed address.
            raise Damaged("the registry could not be reached, or its answer broke off") from None

    def _get(self, path: str) -> requests.Response:
        try:
            response = self._send(f"{self._url}/{path}")
        except requests.exceptions.SSLError:
            if not _is_loopback(self._url):
                raise
            self._url = self._url.replace("https", "http", 1)  # As Docker does, on loopback alone.
            response = self._send(f"{self._url}/{path}")
        # Not after a redirect, or whoever stores the blobs could ask for the login.
        if response.status_code == 401 and not response.history:
            response.close()
            self._authorization = self._answer(response.headers.get("WWW-Authenticate", ""))
            response = self._send(f"{self._url}/{path}")
        return response

    def _send(self, url: str) -> requests.Response:
        """requests drops the header when a redirect leads to another host."""
        authorize = partial(_authorized, self._authorization)
        return self._session.get(url, auth=authorize, stream=True, timeout=_SECONDS)

    def _answer(self, challenge: str) -> str:
        scheme, _, rest = challenge.partition(" ")
        login = _login(self._reference.registry)
        if scheme.lower() != "bearer":
            return login
        asked = dict(re.findall(r'(\w+)="([^"]*)"', rest))
        realm = asked.get("realm") or ""
        if not (_is_loopback(self._url) if _is_loopback(realm) else realm.startswith("https://")):
            raise Damaged("the registry's token service is not at a secure address")
        scope = f"repository:{self._reference.repository}:pull"
        response = self._session.get(
            realm,
            params={"service": asked.get("service"), "scope": scope},
            auth=partial(_authorized, login),
            timeout=_SECONDS,
        )
        if response.status_code in (401, 403):
            return ""
        with suppress(ValueError, AttributeError):
            if token := response.json().get("token") or response.json().get("access_token"):
                return f"Bearer {token}"
        raise Damaged(f"the token service answered {response.status_code}, with no token")


def _authorized(value: str, request: requests.PreparedRequest) -> requests.PreparedRequest:
    if value:
        request.headers["Authorization"] = value
    return request


def _login(registry: str) -> str:
    """What `docker login` saved, unless a credential helper holds it."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()
    with suppress(OSError, ValueError, LookupError, AttributeError, TypeError):
        for address, entry in json.loads((folder / "config.json").read_bytes())["auths"].items():
            host = address.rpartition("://")[2].partition("/")[0].removeprefix("index.")
            if host == registry and base64.b64decode(entry["auth"], validate=True):
                return f"Basic {entry['auth']}"
    return ""


def _is_loopback(url: str) -> bool:
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        return host == "localhost" or bool((address := address_of(host)) and address.is_loopback)
    return False
