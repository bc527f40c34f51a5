import os
import re

import pytest

from envaudit.index import transport
from envaudit.index.client import Index


@pytest.fixture(autouse=True)
def _no_operator_network_settings(monkeypatch, tmp_path):
    settings = r"\w+_proxy|SSL_\w+|REQUESTS_CA_BUNDLE|PIP_CERT|UV_(\w+_(TLS|CERTS)|INSECURE_HOST)"
    for name in list(os.environ):
        if re.fullmatch(settings, name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits between tries, which are noted and not made."""
    noted = []
    monkeypatch.setattr(transport, "sleep", noted.append)
    return noted


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "downloads"


@pytest.fixture
def client(index_server, cache):
    """Call it for the client of a new run. All share one cache."""
    return lambda: Index(cache)
