import pytest

from envaudit.system.cache import cache_root


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """One that holds only gVisor, so that no test meets another's layers."""
    folder = tmp_path_factory.mktemp("cache")
    (folder / "gvisor").symlink_to(cache_root() / "gvisor")
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(folder))
    return folder
