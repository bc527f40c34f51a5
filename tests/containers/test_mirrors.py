"""A real Debian installs with apt and pip, through mirrors on loopback. It needs `mmdebstrap`."""

import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.containers.support import BASE, assert_solved, vet_task
from tests.support import write_files
from tests.trial.support import seen

pytestmark = [pytest.mark.heavy, pytest.mark.gvisor]

DOCKERFILE = """
RUN rm -f /etc/apt/sources.list.d/* \\
    && echo 'deb [trusted=yes] http://packages.invalid/debian ./' > /etc/apt/sources.list
RUN apt-get update && apt-get install -y greeter
RUN pip install --break-system-packages walls
"""
PACKAGE = {
    "DEBIAN/control": "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: envaudit\n"
    "Description: A greeting\n",
    "usr/share/greeting": "hello",
}


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    root = tmp_path_factory.mktemp("debian") / "root.tar"
    command = ["mmdebstrap", "--quiet", "--variant=apt", "--include=python3-pip", "bookworm", root]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=900)
    return root


@pytest.fixture
def apt_mirror(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return super().translate_path(urlsplit(path).path)

    (folder := tmp_path / "mirror/debian").mkdir(parents=True)
    package = write_files(tmp_path / "greeter", PACKAGE)
    subprocess.run(["dpkg-deb", "--build", package, folder / "greeter.deb"], check=True)
    listing = subprocess.run(
        ["dpkg-scanpackages", "."], cwd=folder, capture_output=True, check=True
    )
    (folder / "Packages").write_bytes(listing.stdout)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def test_apt_and_pip_install_only_through_the_mirrors(tmp_path, debian, apt_mirror, index_server):
    def vet(**limits):
        check = "ls /usr/share/greeting; python3 -c 'import walls'"
        limits |= {"total_seconds": 600}
        return vet_task(tmp_path, DOCKERFILE, check, images={BASE: debian}, limits=limits)

    index_server.add_wheel("walls", "1.0")  # The operator's index is the mirror for pip.
    closed = vet()
    assert {f.targets for f in seen(closed, "trial-network")} == {("packages.invalid",)}
    assert "mirror" in closed.gaps[0].remedy

    report = vet(mirrors={"apt": apt_mirror})
    assert_solved(report)
    assert len([each for each in report.trial.connections if each.received_bytes]) == 2
