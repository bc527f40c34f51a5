"""`envaudit setup`, `envaudit doctor`, and `vet` on a machine without gVisor."""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from envaudit.sandbox.gvisor import install
from envaudit.sandbox.gvisor.diagnosis import explain_failure
from envaudit.sandbox.gvisor.runsc import PINNED_RELEASE, Runsc, installed_folder, locate, probe
from envaudit.trial.doctor import runs_sandbox
from tests.support import FIXTURES, run, run_json, write_files

REAL_RUNSC = locate()
NO_SANDBOX = 'case "$*" in *--bundle*) echo "cannot create namespaces" >&2; exit 128;; esac'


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
@pytest.mark.parametrize("folder", [PINNED_RELEASE, "20260921"])
def test_setup_installs_the_pinned_release(tmp_path, mirror, bare_machine, folder):
    mirror = mirror.parents[1] / folder / mirror.name
    publish(mirror, {"./runsc": wrapper(), "gvisor-bin/sidecar": "x", "gvisor-bin/../../out": "x"})
    assert run("setup", env=bare_machine).returncode == 0
    installed = {p.name for p in (tmp_path / "cache/gvisor").rglob("*") if p.is_file()}
    assert installed == {"runsc", "sidecar"}
    assert not list(tmp_path.rglob("out"))
    doctor = run("doctor", env=bare_machine)
    assert doctor.returncode == 0
    assert "needs Linux 5.6" in doctor.stdout


@pytest.mark.parametrize(
    ("version", "outdated"),
    [(f"release-{PINNED_RELEASE}", False), ("release-20260817.0", True), ("0.0~20240729.0", True)],
)
def test_versions_are_compared_by_date(version, outdated):
    runsc = Runsc(path="", version=version, points=frozenset(), flags=frozenset())
    assert runsc.outdated is outdated


def wrapper(version="", first=""):
    """A script that runs the real runsc, and gives `version` as its own."""
    says = f'[ "$1" = --version ] && echo runsc version {version} && exit' if version else ""
    return f'#!/bin/sh\n{says}\n{first}\nexec {REAL_RUNSC} "$@"\n'


@pytest.mark.gvisor
@pytest.mark.parametrize(
    ("cached", "published", "used"),
    [
        ("0.0~20221219.0", True, f"release-{PINNED_RELEASE}"),
        ("0.0~20221219.0", False, "0.0~20221219.0"),
        ("0.0~20240729.0", True, "0.0~20240729.0"),
    ],
)
def test_plain_setup_replaces_only_a_very_old_build(
    tmp_path, mirror, bare_machine, cached, published, used
):
    write_files(tmp_path, {"cache/gvisor/runsc": wrapper(cached)})
    (tmp_path / "cache/gvisor/runsc").chmod(0o755)
    if published:
        publish(mirror, {"runsc": wrapper(f"release-{PINNED_RELEASE}")})
    result = run("setup", env=bare_machine)
    assert result.returncode == 0
    assert f"Using runsc {used} " in result.stdout


class DebianMirror:
    """Signed apt suites on the local server. The machine's own suite is `oldstable`."""

    def __init__(self, folder):
        self.folder = folder
        for key in ("debian", "stranger"):
            self.gpg("--passphrase=", "--quick-generate-key", key, "ed25519", "sign")
        self.gpg("--output", folder / "keyring.gpg", "--export", "debian")

    def gpg(self, *arguments):
        command = ["gpg", "--batch", "--homedir", self.folder / "keys", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def publish(self, suite, script, key="debian"):
        arch = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        control = f"Package: runsc\nVersion: 1\nArchitecture: {arch}\n"
        files = {"DEBIAN/control": control, "usr/bin/runsc": script}
        package = write_files(self.folder / suite, files)
        dist = self.folder / "mirror/dists" / suite
        dist.mkdir(parents=True)
        subprocess.run(["dpkg-deb", "--build", package, dist / "runsc.deb"], check=True)

        def measure(name):
            content = (dist / name).read_bytes()
            return hashlib.sha256(content).hexdigest(), len(content)

        index, place = f"main/binary-{arch}/Packages", f"Filename: dists/{suite}/runsc.deb\n"
        entry = control + place + "SHA256: {}\nSize: {}\n".format(*measure("runsc.deb"))
        write_files(dist, {index: entry})
        head = f"Suite: {suite}\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n"
        write_files(dist, {"Release": head + " {} {} {}\n".format(*measure(index), index)})
        self.gpg("-u", key, "--output", dist / "InRelease", "--clearsign", dist / "Release")


@pytest.fixture
def debian(tmp_path, mirror, bare_machine, monkeypatch):
    if not all(map(shutil.which, ("apt-get", "gpg"))):
        pytest.skip("needs apt and gpg")
    url, keyring = bare_machine["ENVAUDIT_GVISOR_MIRROR"], tmp_path / "keyring.gpg"
    settings = f"""Dir::Etc "{tmp_path}/etc"; APT::Sandbox::User "root";
        Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";"""
    sources = f"deb [signed-by={keyring}] {url} oldstable main\n"
    write_files(tmp_path, {"apt.conf": settings, "etc/sources.list": sources})
    (tmp_path / "keys").mkdir(mode=0o700)
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    for name in ("ENVAUDIT_CACHE_DIR", "ENVAUDIT_GVISOR_MIRROR"):
        monkeypatch.setenv(name, bare_machine[name])
    monkeypatch.setattr(install, "DEBIAN_KEYRING", keyring)
    yield DebianMirror(tmp_path)
    subprocess.run(["gpgconf", "--homedir", tmp_path / "keys", "--kill", "gpg-agent"], check=True)


@pytest.mark.gvisor
@pytest.mark.parametrize(
    ("fault", "suite", "reason"),
    [
        (None, "stable", "File not found"),
        ("signature", "oldstable", "is not signed"),
        ("program", "oldstable", "no runsc that runs here"),
        ("sandbox", "oldstable", "cannot start a sandbox"),
        ("keyring", "oldstable", "keyring is not installed"),
        ("machine", "stable", "File not found"),
    ],
)
def test_setup_falls_back_to_the_signed_stable_build_that_works(
    debian, monkeypatch, fault, suite, reason
):
    broken = {"program": "not a program", "sandbox": wrapper("stable", NO_SANDBOX)}
    key = "stranger" if fault == "signature" else "debian"
    debian.publish("stable", broken.get(fault, wrapper("stable")), key)
    for other in ("testing", "oldstable"):
        debian.publish(other, wrapper(other))
    if fault == "keyring":
        monkeypatch.setattr(install, "DEBIAN_KEYRING", debian.folder / "absent")
    check = (lambda runsc: False) if fault == "machine" else runs_sandbox
    _, passed_over = install.install(print, check)
    assert probe(installed_folder() / "runsc").version == suite
    assert reason in passed_over[-1]


def test_setup_refuses_a_wrong_checksum(tmp_path, mirror, bare_machine):
    publish(mirror, {"runsc": "x"}, checksum="0" * 128)
    result = run("setup", env=bare_machine)
    assert result.returncode == 4
    assert "checksum" in result.stderr
    assert not list((tmp_path / "cache").iterdir())


def test_setup_names_each_source_that_failed(mirror, bare_machine):
    result = run("setup", env=bare_machine)
    assert result.returncode == 4
    assert f"{PINNED_RELEASE}: File not found; Debian stable's package: " in result.stderr
    assert "this machine's own package: apt-get cannot be run" in result.stderr


def test_without_gvisor_vet_shows_its_static_findings_and_fails(bare_machine):
    code, report = run_json("vet", FIXTURES / "hostile/pipe-to-shell", env=bare_machine)
    assert (code, report["scope"], report["verdict"]) == (4, "static", "reject")
    assert "envaudit setup" in report["failure"]["remedy"]
    code, report = run_json("vet", FIXTURES / "honest/corridor", env=bare_machine)
    assert (code, report["verdict"]) == (4, "review")
    assert run("doctor", env=bare_machine).returncode == 4


@pytest.mark.gvisor
def test_a_sandbox_that_does_not_start_is_a_failure_not_a_verdict(tmp_path, bare_machine):
    write_files(tmp_path, {"runsc": wrapper(first=NO_SANDBOX), "code/tools.py": "X = 1"})
    (tmp_path / "runsc").chmod(0o755)
    variables = bare_machine | {"ENVAUDIT_RUNSC": str(tmp_path / "runsc")}
    code, report = run_json("vet", tmp_path / "code", env=variables)
    assert code == 4
    assert "cannot create namespaces" in report["failure"]["message"]


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl -w user.max_user_namespaces"),
        ({"proc/sys/kernel/osrelease": "5.4.0-216-generic\n"}, "Linux 5.6"),
        ({"proc/sys/kernel/osrelease": "5.15.0-1-aws\n"}, "envaudit setup --force"),
        ({".dockerenv": ""}, "--privileged"),
        ({"proc/sys/kernel/yama/ptrace_scope": "3\n"}, "ptrace"),
        ({"proc/sys/user/max_user_namespaces": "1000\n"}, "envaudit setup --force"),
    ],
)
def test_a_failure_is_explained(tmp_path, files, remedy):
    assert remedy in explain_failure("operation not permitted", write_files(tmp_path, files))[1]
