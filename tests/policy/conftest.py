import pytest


@pytest.fixture(autouse=True)
def config(tmp_path_factory, monkeypatch):
    """An empty configuration folder of each test's own, and no trace of a surrounding CI job."""
    folder = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("ENVAUDIT_CONFIG_DIR", str(folder))
    for name in ("GITHUB_EVENT_NAME", "PRE_COMMIT_FROM_REF", "GIT_INDEX_FILE", "GIT_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder
