"""`envaudit setup`, `envaudit doctor`, and `vet` on a machine without gVisor."""

import hashlib
import io
import os
import platform
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from envaudit.sandbox.gvisor.diagnosis import explain_failure
from envaudit.sandbox.gvisor.runsc import PINNED_RELEASE, locate
from tests.support import FIXTURES, run, run_json, write_files


@pytest.fixture
def bare_machine(tmp_path):
    """Variables under which there is no runsc and no apt."""
    variables = {name: value for name, value in os.environ.items() if name != "ENVAUDIT_RUNSC"}
    return variables | {"PATH": "/absent", "ENVAUDIT_CACHE_DIR": str(tmp_path / "cache")}


@pytest.fixture
def mirror(tmp_path, bare_machine):
    """The folder of the pinned release, on a local server."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bare_machine["ENVAUDIT_GVISOR_MIRROR"] = f"http://127.0.0.1:{server.server_port}"
        yield tmp_path / "mirror" / PINNED_RELEASE / platform.machine()
        server.shutdown()


def publish(folder, members, checksum=None):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:bz2") as tar:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    checksum = checksum or hashlib.sha512(content.getvalue()).hexdigest()
    files = {"gvisor.tar.bz2": content.getvalue()}
    write_files(folder, files | {"gvisor.tar.bz2.sha512": f"{checksum}  gvisor.tar.bz2\n"})


@pytest.mark.gvisor
def test_setup_installs_the_pinned_release(tmp_path, mirror, bare_machine):
    real = f'#!/bin/sh\nexec {locate()} "$@"\n'
    publish(mirror, {"./runsc": real, "gvisor-bin/sidecar": "x", "gvisor-bin/../../out": "x"})
    assert run("setup", env=bare_machine).returncode == 0
    installed = {p.name for p in (tmp_path / "cache/gvisor").rglob("*") if p.is_file()}
    assert installed == {"runsc", "sidecar"}
    assert not list(tmp_path.rglob("out"))
    assert run("doctor", env=bare_machine).returncode == 0


def test_setup_refuses_a_wrong_checksum(tmp_path, mirror, bare_machine):
    publish(mirror, {"runsc": "x"}, checksum="0" * 128)
    result = run("setup", env=bare_machine)
    assert result.returncode == 4
    assert "checksum" in result.stderr
    assert not list((tmp_path / "cache").iterdir())


def test_setup_names_each_source_that_failed(mirror, bare_machine):
    result = run("setup", env=bare_machine)
    assert result.returncode == 4
    assert "Upstream: File not found. apt: apt-get cannot be run" in result.stderr


def test_without_gvisor_vet_shows_its_static_findings_and_fails(bare_machine):
    code, report = run_json("vet", FIXTURES / "hostile/pipe-to-shell", env=bare_machine)
    assert (code, report["scope"], report["verdict"]) == (4, "static", "reject")
    assert "envaudit setup" in report["failure"]["remedy"]
    code, report = run_json("vet", FIXTURES / "honest/corridor", env=bare_machine)
    assert (code, report["verdict"]) == (4, "review")
    assert run("doctor", env=bare_machine).returncode == 4


@pytest.mark.gvisor
def test_a_sandbox_that_does_not_start_is_a_failure_not_a_verdict(tmp_path, bare_machine):
    script = f"""#!/bin/sh
case "$*" in *--bundle*) echo "cannot create namespaces" >&2; exit 128;; esac
exec {locate()} "$@"
"""
    write_files(tmp_path, {"runsc": script, "code/tools.py": "X = 1"})
    (tmp_path / "runsc").chmod(0o755)
    variables = bare_machine | {"ENVAUDIT_RUNSC": str(tmp_path / "runsc")}
    code, report = run_json("vet", tmp_path / "code", env=variables)
    assert code == 4
    assert "cannot create namespaces" in report["failure"]["message"]


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl -w user.max_user_namespaces"),
        ({".dockerenv": ""}, "--privileged"),
        ({"proc/sys/kernel/yama/ptrace_scope": "3\n"}, "ptrace"),
        ({"proc/sys/user/max_user_namespaces": "1000\n"}, "envaudit setup --force"),
    ],
)
def test_a_failure_is_explained(tmp_path, files, remedy):
    assert remedy in explain_failure("operation not permitted", write_files(tmp_path, files))[1]
