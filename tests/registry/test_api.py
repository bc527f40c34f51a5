import json
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path
from wsgiref.simple_server import make_server

import pytest

import envaudit
from examples.upload_handler import UploadHandler
from tests.registry.support import DOUBTFUL, HONEST, HOSTILE
from tests.support import FIXTURES


def test_importing_envaudit_imports_nothing():
    code = (
        "import sys; before = set(sys.modules); import envaudit; print(*set(sys.modules) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["envaudit"]


def test_every_public_name_is_there():
    assert all(getattr(envaudit, name) for name in envaudit.__all__)
    assert not hasattr(envaudit, "gate")


def test_scan(site):
    report = envaudit.scan(site.submit("env.py", DOUBTFUL), policy="strict")
    assert isinstance(report, envaudit.Report)
    assert (report.verdict, report.scope, report.policy.name) == ("review", "static", "strict")


def test_no_verdict_is_an_exception(site):
    with pytest.raises(envaudit.UsageError, match="no file or folder"):
        envaudit.scan(Path("pypi:absent"))
    with pytest.raises(envaudit.EnvauditError, match="empty"):
        envaudit.scan(site.submit("empty.py", ""))
    with pytest.raises(envaudit.UsageError, match="public key"):
        envaudit.verify(site.submit("env.py"), store=site.store, keys=[])


@pytest.mark.gvisor
def test_vet():
    report = envaudit.vet(FIXTURES / "honest/corridor", timeout=900)
    assert (report.verdict, report.scope) == ("approve", "full")
    assert {environment.status for environment in report.environments} == {"exercised"}


@pytest.fixture
def call(site):
    handler = UploadHandler(site.folder, site.public, examine=envaudit.scan)
    with make_server("127.0.0.1", 0, handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def call(name, content=None):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            request = urllib.request.Request(url, content, method="PUT" if content else "GET")
            try:
                with urllib.request.urlopen(request, timeout=120) as response:
                    return response.status, response.read()
            except urllib.error.HTTPError as error:
                return error.code, error.read()

        yield call
        server.shutdown()


def test_the_upload_handler_serves_only_what_is_approved(site, call):
    assert call("env.py", HOSTILE.encode())[0] == 422
    assert call("env.whl", b"PK\x03\x04 cut short")[0] == 503
    assert call("..%2Fkey", b"overwritten")[0] == 400
    assert call("env.py")[0] == 404

    status, body = call("env.py", HONEST.encode())
    assert (status, call("env.py")[0]) == (202, 403)
    assert site.gate(*site.folder.glob("uploads/*/*"))[0] == 0
    assert call("env.py", DOUBTFUL.encode())[0] == 202
    assert call("env.py") == (200, HONEST.encode())

    site.signed("revoke", json.loads(body)["sha256"], "--reason=It leaks.")
    assert json.loads(call("env.py")[1]) == {"causes": ["revoked", "unknown"]}


def test_a_timeout_that_is_used_up_is_not_taken_for_none(site):
    with pytest.raises(envaudit.EnvauditError, match="took over 0 s"):
        envaudit.scan(site.submit("env.py"), timeout=0)
