"""Requests to an index: logins, proxies, certificates, redirects and retries, set as for uv.

A URL may hold a secret in its user, path or query. So messages and the log name only its origin,
and no error of urllib3's, which may quote a URL, is passed on.
"""

import base64
import logging
import netrc
import os
import posixpath
import re
import ssl
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import responses
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import requests.utils
import urllib3
from urllib3 import exceptions

from envaudit import __version__
from envaudit.index.errors import IndexFault
from envaudit.index.setting import IndexSetting, is_offline, is_switched_on, without_credentials

log = logging.getLogger(__name__)

T = TypeVar("T")

CHECK_THE_URL = "Check the URL in UV_DEFAULT_INDEX, UV_INDEX or PIP_INDEX_URL."
CHECK_THE_LOGIN = (
    "Check the credentials: in the index's URL, in UV_INDEX_<NAME>_USERNAME and _PASSWORD, "
    "or in .netrc."
)
TRY_AGAIN = "Try again. If it lasts, tell whoever runs the index."

_MAX_CONNECTIONS = 16  # That are kept open to one origin.
_MAX_REDIRECTS = 10
_MAX_PAUSE_SECONDS = 10  # Between two tries, whatever Retry-After asks for.
_BODY_SECONDS = 1800


class RequestFailure(Exception):
    """Why one request failed. The client turns it into an IndexFault that says what was wanted."""

    def __init__(self, cause: str, remedy: str = TRY_AGAIN, *, transient: bool = False) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.transient = transient


class BadStatus(RequestFailure):
    def __init__(self, origin: str, status: int, body: bytes, retry_after: str | None) -> None:
        super().__init__(
            f"{origin} answered {status} {responses.get(status, '')}".rstrip(),
            CHECK_THE_LOGIN if status in (401, 403) else TRY_AGAIN,
            transient=status in (408, 429) or status >= 500,
        )
        self.status = status
        self.body = body
        self.retry_after = retry_after

    @property
    def is_not_found(self) -> bool:
        return self.status in (404, 410)


class _Silence(RequestFailure):
    """A timeout."""


class Response:
    """A successful answer, whose body is still to be read."""

    def __init__(self, url: str, raw: urllib3.BaseHTTPResponse) -> None:
        self.url = without_credentials(url)
        self.origin = origin_of(url)
        self.status = raw.status
        self.headers = raw.headers
        self._raw = raw

    @property
    def has_known_end(self) -> bool:
        """If not, the body ends when the connection does, and a break looks like its end."""
        return "Content-Length" in self.headers or self._raw.chunked

    def chunks(self, *, decode: bool = False) -> Iterator[bytes]:
        deadline = monotonic() + _BODY_SECONDS
        with _network_errors(self.origin):
            while chunk := self._raw.read1(256 * 1024, decode_content=decode):
                if monotonic() > deadline:
                    raise RequestFailure(f"{self.origin} took more than {_BODY_SECONDS} s")
                yield chunk

    def read(self, limit: int, *, decode: bool = True) -> bytes:
        """The body. Reading stops once it is longer than `limit`, which the caller can see."""
        body = bytearray()
        for chunk in self.chunks(decode=decode):
            body += chunk
            if len(body) > limit:
                break
        return bytes(body)


class Transport:
    """Makes GET requests over connections that it reuses. Thread-safe."""

    def __init__(self, indexes: Sequence[IndexSetting]) -> None:
        self._logins = _Logins(indexes)
        self._timeout = urllib3.Timeout(
            connect=_number("UV_HTTP_CONNECT_TIMEOUT", 10) or None,
            read=_number("UV_HTTP_TIMEOUT", 30) or None,
        )
        self._retry = urllib3.Retry(
            total=int(_number("UV_HTTP_RETRIES", 3)),
            backoff_factor=0.3,
            backoff_jitter=0.2,
            backoff_max=_MAX_PAUSE_SECONDS,
        )
        self._lock = threading.Lock()
        self._pools: dict[str, urllib3.PoolManager] = {}
        self._tls: dict[bool, ssl.SSLContext] = {}

    def get(self, url: str, headers: Mapping[str, str], read: Callable[[Response], T]) -> T:
        """What `read` makes of the answer. If the body breaks off, `read` is called afresh."""
        if is_offline():
            raise RequestFailure("it is not in the cache, and UV_OFFLINE is set", "Unset it.")
        retry = self._retry
        timeouts = 0
        while True:
            try:
                with self._open(url, headers) as response:
                    return read(response)
            except RequestFailure as failure:
                timeouts += isinstance(failure, _Silence)
                # A timeout is a long wait already, so it gets only one more try.
                if not failure.transient or not retry.total or timeouts > 1:
                    raise
                retry = retry.increment()
                pause = _pause(retry, failure)
                log.debug("Trying again in %.1f s: %s", pause, failure.cause)
            sleep(pause)

    @contextmanager
    def _open(self, url: str, headers: Mapping[str, str]) -> Iterator[Response]:
        """Redirects are followed here, so that each address gets its own login or none."""
        for _ in range(_MAX_REDIRECTS):
            origin = origin_of(url)
            raw = self._send(url, headers)
            try:
                response = Response(url, raw)
                if raw.status in (200, 203, 206):
                    yield response
                    return
                body = response.read(64 * 1024)  # Read to its end, the connection can be reused.
                if not (location := raw.get_redirect_location()):
                    raise BadStatus(origin, raw.status, body, raw.headers.get("Retry-After"))
                with _network_errors(origin):
                    url = urljoin(url, location)
            finally:
                raw.close()  # Ends the connection only if some of the body is unread.
                raw.release_conn()
        raise RequestFailure(f"{origin} redirects in a circle", CHECK_THE_LOGIN)

    def _send(self, url: str, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        origin, parts = origin_of(url), urlsplit(url)
        headers = {"User-Agent": f"envaudit/{__version__}", **headers}
        if login := self._logins.for_url(url):
            headers["Authorization"] = _basic(*login)
        with _network_errors(origin):
            return self._pool(origin).urlopen(
                "GET",
                # Built from the origin, so that the login goes to the host that it was chosen for.
                origin + (parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
                headers=headers,
                timeout=self._timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )

    def _pool(self, origin: str) -> urllib3.PoolManager:
        with self._lock:
            if origin not in self._pools:
                proxy = requests.utils.select_proxy(
                    origin, requests.utils.get_environ_proxies(origin)
                )
                tls = None
                if origin.startswith("https:") or (proxy or "").startswith("https:"):
                    verify = not _is_insecure_host(origin)
                    tls = self._tls[verify] = self._tls.get(verify) or _tls_context(verify)
                self._pools[origin] = _pool_manager(proxy, tls)
            return self._pools[origin]


def origin_of(url: str) -> str:
    """The scheme, the host, and the port unless it is the usual one."""
    with suppress(ValueError):
        parts = urlsplit(url)
        usual = {"http": 80, "https": 443}.get(parts.scheme)
        if usual and re.fullmatch(r"[\w.:-]+", host := parts.hostname or ""):
            port = "" if parts.port in (None, usual) else f":{parts.port}"
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    raise RequestFailure("its address is not an http or https URL", CHECK_THE_URL)


class _Logins:
    """Which user name and password go to which address."""

    def __init__(self, indexes: Sequence[IndexSetting]) -> None:
        self._indexes = [index for index in indexes if index.url.startswith("http")]
        self._netrc: dict[str, tuple[str, str]] = {}
        try:
            # With a path, Python does not insist on the file's permissions. Neither does uv.
            file = netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc"))
            self._netrc = {
                host.lower(): (user, password or "")
                for host, (user, _, password) in file.hosts.items()
            }
        except (OSError, ValueError, netrc.NetrcParseError) as error:
            log.debug("No netrc file is used: %s", type(error).__name__)
        self._netrc_default = self._netrc.pop("default", None)

    def for_url(self, url: str) -> tuple[str, str] | None:
        parts, origin = urlsplit(url), origin_of(url)
        if parts.username or parts.password:
            return unquote(parts.username or ""), unquote(parts.password or "")
        from_netrc = self._netrc.get(parts.hostname or "")
        indexes = [index for index in self._indexes if origin_of(index.url) == origin]
        if not indexes:
            # A netrc entry names no scheme, and a page must not get it sent in the clear.
            return from_netrc if parts.scheme == "https" else None
        from_netrc = from_netrc or self._netrc_default

        def nearness(index: IndexSetting) -> int:
            return len(posixpath.commonpath([urlsplit(index.url).path, parts.path or "/"]))

        # One server may hold several indexes, each with its own login.
        logins = (index.login for index in sorted(indexes, key=nearness, reverse=True))
        login = next(filter(None, logins), None)
        if login is None or (from_netrc and login == (from_netrc[0], "")):
            return from_netrc
        return login


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}"


def _pause(retry: urllib3.Retry, failure: RequestFailure) -> float:
    if isinstance(failure, BadStatus) and failure.retry_after:
        with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
            return min(retry.parse_retry_after(failure.retry_after), _MAX_PAUSE_SECONDS)
    return retry.get_backoff_time()


@contextmanager
def _network_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.HTTPError, OSError, ValueError) as error:
        raise _explain(origin, error) from None


def _explain(origin: str, error: Exception) -> RequestFailure:
    if isinstance(error, exceptions.ProxyError):
        remedy = "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."
        return RequestFailure(f"the proxy did not connect to {origin}", remedy, transient=True)
    if isinstance(error, exceptions.SSLError):
        if any(isinstance(reason, ssl.CertificateError) for reason in error.args):
            remedy = "Name its authority in SSL_CERT_FILE, or set UV_SYSTEM_CERTS=1."
            return RequestFailure(f"the certificate of {origin} was not accepted", remedy)
        remedy = "If it asks for a client certificate, name one in SSL_CLIENT_CERT."
        return RequestFailure(f"the TLS connection to {origin} failed", remedy, transient=True)
    if isinstance(error, exceptions.NewConnectionError):  # urllib3 counts it as a timeout.
        remedy = f"Check the network. {CHECK_THE_URL}"
        return RequestFailure(f"{origin} could not be reached", remedy, transient=True)
    if isinstance(error, exceptions.TimeoutError | TimeoutError):
        remedy = "Check the network, or allow more seconds with UV_HTTP_TIMEOUT."
        return _Silence(f"{origin} did not answer in time", remedy, transient=True)
    if isinstance(error, ValueError):
        return RequestFailure(f"an address from {origin} is not valid")
    return RequestFailure(f"the answer from {origin} broke off", transient=True)


def _pool_manager(proxy: str | None, tls: ssl.SSLContext | None) -> urllib3.PoolManager:
    options = {
        "maxsize": _MAX_CONNECTIONS,
        "ssl_context": tls,
        "cert_reqs": tls and tls.verify_mode,
    }
    if not proxy:
        return urllib3.PoolManager(1, None, **options)
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if parts.scheme.startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager  # Seldom needed.

            return SOCKSProxyManager(address, user or None, password or None, 1, None, **options)
        headers = {"Proxy-Authorization": _basic(user, password)} if user else None
        return urllib3.ProxyManager(address, 1, None, headers, tls, False, None, None, **options)
    except ValueError:
        remedy = "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
        raise RequestFailure("the proxy's URL is not valid", remedy) from None


def _is_insecure_host(origin: str) -> bool:
    """Whether UV_INSECURE_HOST has `*`, or this origin's `HOST[:PORT]`, alone or as a URL."""
    wanted = urlsplit(origin)
    for entry in os.environ.get("UV_INSECURE_HOST", "").split():
        with suppress(ValueError):
            named = urlsplit(entry if "://" in entry else f"https://{entry}")
            is_same = (named.scheme, named.hostname) == (wanted.scheme, wanted.hostname)
            if entry == "*" or (is_same and named.port in (None, wanted.port or 443)):
                return True
    return False


def _tls_context(verify: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        warnings.simplefilter("ignore", exceptions.InsecureRequestWarning)
    elif authorities := _named_authorities():
        for path in authorities:
            _trust(context, path)
    elif is_switched_on("UV_SYSTEM_CERTS") or is_switched_on("UV_NATIVE_TLS"):
        context.load_default_certs()
    else:
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    if client := os.environ.get("SSL_CLIENT_CERT"):
        try:
            context.load_cert_chain(client, password="")  # Without one, OpenSSL would prompt.
        except OSError:
            remedy = "It must name a PEM file with a certificate and its unencrypted key."
            raise RequestFailure("SSL_CLIENT_CERT cannot be used", remedy) from None
    return context


def _named_authorities() -> list[Path]:
    """The files and folders of certificates that replace the default ones."""
    names = [os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")]
    names += os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    return [Path(name) for name in dict.fromkeys(names) if name and os.path.exists(name)]


def _trust(context: ssl.SSLContext, path: Path) -> None:
    """As in uv, a folder's files may have any names, and what is no certificate is passed over."""
    files = {file.resolve() for file in path.glob("*")} if path.is_dir() else {path}
    for file in filter(os.path.isfile, files):
        with suppress(OSError):
            context.load_verify_locations(file)


def _number(variable: str, default: float) -> float:
    text = os.environ.get(variable, "").strip()
    if text and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text):
        raise IndexFault(f"{variable} is not a number.", "Correct it, or unset it.")
    return float(text or default)
