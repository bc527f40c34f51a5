import os
import signal

import pytest

from envaudit.system.cache import cache_root
from tests.index.server import IndexServer


@pytest.fixture(autouse=True, scope="session")
def _no_operator_configuration(tmp_path_factory):
    """The developer's own policy and waivers must not change a result."""
    os.environ["ENVAUDIT_CONFIG_DIR"] = str(tmp_path_factory.mktemp("configuration"))


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell's background job ignores Ctrl-C, and so would each command that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def index_server(tmp_path_factory, monkeypatch):
    """An empty package index on loopback as the only one, and a cache that holds only gVisor."""
    cache = tmp_path_factory.mktemp("cache")
    (cache / "gvisor").symlink_to(cache_root() / "gvisor")
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(cache))
    with IndexServer() as server:
        server.use(monkeypatch)
        yield server
