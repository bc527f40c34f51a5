"""A fault of the index is retried if that may help, and is never a verdict."""

import pytest

from envaudit.index.errors import IndexFault
from envaudit.model.limits import MIB
from tests.index.server import FAULTS, Reply
from tests.registry.support import Site
from tests.support import run

PAGE, FILE = "/simple/maze/", "/files/*.whl"
TRANSIENT = (500, 503, 429, "timeout", "reset", "truncated")


@pytest.fixture(autouse=True)
def wheel(index_server):
    return index_server.add_wheel("maze", "1.0")


@pytest.fixture
def fail(index_server, monkeypatch):
    def inject(path, fault, times=None):
        if fault == "timeout":
            monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
        index_server.fail(path, fault, times)

    return inject


def fetch(index):
    return index.fetch(*index.files("maze"), MIB).read_bytes()


@pytest.mark.parametrize("path", [PAGE, FILE])
@pytest.mark.parametrize("fault", TRANSIENT)
def test_a_passing_fault_is_retried(client, wheel, fail, path, fault):
    fail(path, fault, times=1)
    assert fetch(client()) == wheel.content


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [
        (503, 4, "503 Service Unavailable. Try again"),
        ("truncated", 4, "broke off"),
        ("reset", 4, "broke off"),
        ("timeout", 2, "did not answer in time.*UV_HTTP_TIMEOUT"),
        (401, 1, "401 Unauthorized. Check the credentials"),
        ("login", 1, "a login page"),
        (Reply(302, headers={"Location": PAGE}), 10, "in a circle"),
    ],
)
def test_a_lasting_fault_is_named(
    index_server, client, fail, monkeypatch, pauses, fault, tries, message
):
    monkeypatch.delenv("UV_HTTP_RETRIES")
    fail(PAGE, fault)
    with pytest.raises(IndexFault, match=message):
        fetch(client())
    assert len(index_server.requests) == tries
    assert sum(pauses) < 3


@pytest.mark.parametrize(("header", "pause"), [("2", 2), ("86400", 10), ("soon", 0)])
def test_retry_after_is_obeyed_up_to_a_ceiling(client, fail, pauses, header, pause):
    fail(PAGE, Reply(429, headers={"Retry-After": header}), times=1)
    fetch(client())
    assert pauses == [pause]


def test_a_fault_is_not_remembered(index_server, client, wheel):
    index = client()
    index_server.fail(PAGE, 401, times=1)
    with pytest.raises(IndexFault):
        fetch(index)
    assert fetch(index) == wheel.content


@pytest.mark.parametrize("variable", ["UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES", "UV_INDEX_STRATEGY"])
def test_a_wrong_setting_is_named(client, monkeypatch, variable):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(IndexFault, match=variable):
        client()


def gate(tmp_path):
    """The exit code, all that was printed, and the files in the store."""
    site = Site(tmp_path)
    result = run(*site.gate_words("pypi:maze"), env=site.environment)
    stored = [path for path in site.store.rglob("*") if path.is_file()]
    stored.remove(site.store / "store.json")  # Marks the folder as a store.
    return result.returncode, " ".join((result.stdout + result.stderr).split()), stored


def test_the_gate_stores_a_verdict_when_the_index_works(tmp_path):
    code, _, stored = gate(tmp_path)
    assert (code, bool(stored)) == (0, True)


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        *((PAGE, fault) for fault in FAULTS),
        *((FILE, fault) for fault in (503, 403, 404, "truncated", "login", Reply(200, b"PK"))),
        ("*", 404),
        ("*", "refused"),
    ],
)
def test_the_gate_exits_4_and_stores_nothing(tmp_path, index_server, fail, path, fault):
    if fault == "refused":
        index_server.stop()
    else:
        fail(path, fault)
    code, output, stored = gate(tmp_path)
    assert (code, stored) == (4, [])
    assert "could not be listed" in output or "could not be downloaded" in output
