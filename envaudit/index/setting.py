"""The indexes that the operator chose, read from the same variables as uv reads.

This is apart from `client.py`, which is slow to import.
"""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envaudit.index.errors import IndexFault

_EXTRA_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL")
_DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
_SECRET_PARAMETER = re.compile(
    r"(^|&)[^=&]*(auth|cred|key|pass|secret|sig|token|jwt)", re.IGNORECASE
)


@dataclass(frozen=True)
class IndexSetting:
    url: str
    """Ends in a slash, and holds no credentials. Empty for the public index."""
    login: tuple[str, str] | None = field(default=None, repr=False)
    """A user name and a password."""
    query: str = field(default="", repr=False)
    """What followed `?` in the URL. It may be a token."""

    @property
    def is_folder(self) -> bool:
        return self.url.startswith("file:")


def configured_indexes() -> list[IndexSetting]:
    """In the order in which they are asked."""
    indexes = [
        _parse(variable, text)
        for variable in _EXTRA_VARIABLES
        for text in os.environ.get(variable, "").split()
    ]
    for variable in _DEFAULT_VARIABLES:
        if text := os.environ.get(variable, "").strip():
            return [*indexes, _parse(variable, text)]
    return [*indexes, IndexSetting("")]


def index_strategy() -> str:
    """How the releases of a name that several indexes have are combined."""
    strategy = os.environ.get("UV_INDEX_STRATEGY") or _STRATEGIES[0]
    if strategy not in _STRATEGIES:
        raise IndexFault("UV_INDEX_STRATEGY is not valid.", f"Use {' or '.join(_STRATEGIES)}.")
    return strategy


def index_identity() -> str:
    """For cache keys: changes whenever the configured indexes do, and holds no credentials."""
    urls = (f"{index.url or 'public'}?{index.query}" for index in configured_indexes())
    return " ".join([index_strategy(), *(without_credentials(url).rstrip("?") for url in urls)])


def index_is_local() -> bool:
    """Whether any index is a folder or on loopback."""
    return any(_is_local(index.url) for index in configured_indexes())


def is_offline() -> bool:
    return is_switched_on("UV_OFFLINE")


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y", "on")


def without_credentials(url: str) -> str:
    """Without its user and password, and without a query that holds a token or a signature."""
    if "@" in url:
        url = re.sub(r"^(\w+://)[^/?#]*@", r"\1", url)
    address, _, query = url.partition("?")
    return address if query and _SECRET_PARAMETER.search(query) else url


def public_index_url() -> str:
    """The index that installers use when they are told nothing."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import.

    return PYPI_SIMPLE_ENDPOINT


def is_public_index(url: str) -> bool:
    return url.rstrip("/") == public_index_url().rstrip("/")


def _parse(variable: str, text: str) -> IndexSetting:
    """`text` is `[NAME=]URL` or `[NAME=]FOLDER`."""
    name = None
    if named := re.fullmatch(r"([\w.-]+)=(.+)", text, re.ASCII):
        name, text = named.groups()
    # The text is never shown: a password in a malformed URL cannot be told from the rest.
    malformed = IndexFault(
        f"{variable} names neither a folder nor a valid http, https or file URL.",
        "Percent-encode any special characters in a password.",
    )
    if "://" not in text:
        if "@" in text and not os.path.isdir(text):
            raise malformed
        text = Path(text).absolute().as_uri()
    try:
        parts = urlsplit(text)
        is_host = re.fullmatch(r"[\w.:-]+", parts.hostname or "") and parts.port != 0
    except ValueError:
        raise malformed from None
    is_web = parts.scheme in ("http", "https") and is_host
    # An unencoded `/`, `?` or `#` in a password ends the host early, and leaves the `@` after it.
    is_split = "@" in parts.path + parts.query + parts.fragment and "." not in parts.netloc
    if parts.scheme != "file" and (not is_web or is_split):
        raise malformed
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
    login = (unquote(parts.username or ""), unquote(parts.password or ""))
    if name and not parts.password:
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        given = (os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", ""))
        login = given if any(given) else login
    return IndexSetting(url, login if any(login) else None, parts.query)


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return url.startswith("file:") or host.rpartition(".")[2] == "localhost"
