"""Helpers that tests of every part share."""

import json
import shlex
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
ENVAUDIT = str(Path(sys.executable).with_name("envaudit"))


def write_files(folder, files):
    """Write `{path: text or bytes}` under `folder`, and return the folder."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def scan(target, **options):
    """The report of a static scan under the default policy, made in this process."""
    from envaudit.audit import AuditOptions, audit
    from envaudit.policy import default_policy

    defaults = {"policy": default_policy(), "use_cache": False, "jobs": 1}
    return audit(str(target), AuditOptions(**defaults | options))


def run(*arguments, timeout=600, **options):
    """Run the real command."""
    command = [ENVAUDIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def run_json(*arguments, **options):
    """Run the real command, and return its exit code and JSON report."""
    result = run(*arguments, "--format", "json", **options)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


@contextmanager
def web_server(certificate=None):
    """A server on the loopback that answers `hello`, and lists the `requests` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.port = [], server.server_port
        server.host = f"127.0.0.1:{server.port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def with_small_disk(folder, kilobytes, script):
    """Run a shell script beside `folder`, which for it alone is an empty disk of that size."""
    folder.mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"mount -t tmpfs -o size={kilobytes}k tmpfs {shlex.quote(str(folder))}"
    if sys.platform != "linux" or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs a mount namespace")
    command = [*private, f"{mount}; {script}"]
    return subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, timeout=120)
