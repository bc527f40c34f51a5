"""A run with a store: the approval decides whether it starts, with what, and what it may do."""

import shutil
from datetime import timedelta

import msgspec
import pytest

import envaudit
from envaudit.knowledge.catalogue import rule
from envaudit.model.vocabulary import Phase
from envaudit.registry import decision
from envaudit.registry.profile import allows, profile_of
from tests.registry.support import Site, statement_of
from tests.released.support import FOLDER, read, unpack
from tests.run.patient import make, play, policy_file, write_patient
from tests.support import run, scan, write_files

# The scan sees a call of `echo`. It cannot see what the last line runs.
ECHO_THEN = """
    import subprocess
    self.steps -= 1  # So that each later step does the same.
    subprocess.run(['echo', 'hello'])
    if action:
        next(f for name, f in vars(subprocess).items() if name[::-1] == 'llac')([action])
"""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def admit(site, folder):
    """Try it at the gate, and have a reviewer approve whatever is open."""
    words = ["--policy", site.policy, "--env", "patient:Env"]
    assert site.signed("gate", folder, *words).returncode in (0, 3)
    assert site.signed("approve", folder, "--reviewer=r", "--reason=Read it.").returncode == 0
    return {"store": site.store, "keys": site.public}


@pytest.mark.gvisor
@pytest.mark.parametrize("step", [1, 300], ids=["seen in the trial", "only read"])
def test_a_run_may_do_what_was_accepted_and_no_more(site, step):
    folder = write_patient(site.folder / "env", ECHO_THEN, step)
    approved = admit(site, folder)
    profile = statement_of(site.records()[-1])["predicate"]["vetting"]["profile"]
    assert profile == {"version": 1, "allowed": [{"rule": "trial-process", "target": "echo"}]}
    lax = policy_file(site.folder / "lax", '[actions.capabilities]\nprocess = "note"')
    with make(folder, policy=lax, **approved) as env:
        env.reset()
        for _ in range(step + 1):
            env.step(0)
        with pytest.raises(envaudit.SandboxViolation) as raised:
            env.step("true")
    assert raised.value.finding.targets == ("true",)


@pytest.mark.gvisor
def test_the_signed_lock_is_used_whatever_the_index_has(site, index_server):
    index_server.add_wheel("levels", "1", {"levels.py": "version = 1"})
    body = "import levels; info['version'] = levels.version"
    folder = write_patient(site.folder / "env", body, files={"requirements.txt": "levels"})
    approved = admit(site, folder)
    index_server.add_wheel("levels", "2", {"levels.py": "version = 2"})
    assert play(folder) == {"version": 2}
    index_server.stop()
    assert play(folder, **approved) == {"version": 1}


@pytest.mark.gvisor
def test_a_record_without_files_gets_its_versions(site, index_server):
    """As the records of 0.1 are."""
    index_server.add_wheel("levels", "1", {"levels.py": "version = 1"})
    body = "import levels; info['version'] = levels.version"
    folder = write_patient(site.folder / "env", body, files={"requirements.txt": "levels"})
    admission, report = site.admission(), site.report(folder)

    def record(version):
        bare = [msgspec.structs.replace(d, version=version) for d in report.dependencies]
        site.admission(again=True).record(msgspec.structs.replace(report, dependencies=bare))
        admission.registry.approve(report.subject.sha256, reviewer="r", reason="Read it.")

    index_server.add_wheel("levels", "2", {"levels.py": "version = 2"})
    record("1")
    assert play(folder, store=site.store, keys=site.public) == {"version": 1}
    record("1.5")
    with pytest.raises(envaudit.EnvauditError, match=r"levels 1\.5"):
        play(folder, store=site.store, keys=site.public)


@pytest.mark.gvisor
def test_an_approval_from_the_first_release_runs(tmp_path):
    release = FOLDER / "0.1.1"
    folders = unpack(read(release, "submissions.json")["decided"], tmp_path)
    store = shutil.copytree(release / "store", tmp_path / "store")
    approved = {"store": store, "keys": release / "key.pub"}
    with envaudit.make(folders["launcher"], "bare:Env", **approved) as env:
        env.reset()
        assert env.step("move")[1] == 0
    with envaudit.make(folders["launcher"], "bare:Env") as env:
        env.reset()
        with pytest.raises(envaudit.SandboxViolation):
            env.step("move")
    with pytest.raises(envaudit.EnvauditError, match="revoked"):
        envaudit.make(folders["downloader"], **approved)


def test_nothing_starts_without_a_valid_approval(site, monkeypatch):
    def refused(message, **options):
        with pytest.raises(envaudit.EnvauditError, match=message):
            make(folder, **{"store": site.store, "keys": site.public} | options)

    folder = write_patient(site.folder / "env", "os.system('echo')")
    refused("no store")
    sha256 = site.record(folder).decision.submission.sha256
    refused("waiting for review")
    site.registry().approve(sha256, reviewer="r", reason="Read it.")
    run("keygen", site.folder / "other")
    refused("not trusted", keys=site.folder / "other.pub")
    write_files(folder, {"added.txt": ""})
    refused("no record of these bytes")
    (folder / "added.txt").unlink()
    later = decision.now() + timedelta(days=400)
    with monkeypatch.context() as patch:
        patch.setattr(decision, "now", lambda: later)
        refused("expired")
    rolled_back, listed = shutil.copytree(site.store, site.folder / "old"), site.folder / "list"
    listed.write_bytes(site.registry().revoke(sha256, reason="Withdrawn.", reviewer=None))
    refused("revoked")
    refused("revoked", store=rolled_back, revocation_list=listed)
    words = ("--store", rolled_back, "--key", site.public, "--revocation-list", listed)
    assert "was revoked" in run("run", folder, *words, "--", "true").stderr


@pytest.mark.parametrize(
    "options",
    [{"store": "s"}, {"keys": "k"}, {"store": "s", "keys": "k", "requirements": ["levels"]}],
)
def test_wrong_usage(tmp_path, options):
    with pytest.raises(envaudit.UsageError, match=r"go together|signed lock"):
        make(tmp_path, **options)


def ran(*programs):
    return rule("trial-process").finding("Ran it.", identity=[], targets=programs)


def reached(address):
    return rule("trial-network").finding("Tried it.", identity=[], targets=(address,))


FORK = rule("trial-process").finding("Forked a process, through joblib.", identity=[])
KEY = rule("trial-secret-variable").finding("Read the credential $GITHUB_TOKEN.", identity=[])


@pytest.mark.parametrize(
    ("code", "allowed", "refused"),
    [
        ("subprocess.run(['/usr/bin/sumo'])", [ran("sumo")], [ran("sh"), ran("/tmp/sumo"), FORK]),
        ("subprocess.run(['/usr/bin/'])", [], [ran("sh")]),
        ("os.system('sumo -c x')", [ran("sh"), ran("sumo")], [ran("curl")]),
        ("subprocess.run(input())", [ran("sumo"), FORK], [reached("127.0.0.1:1")]),
        ("multiprocessing.Pool()", [FORK, ran("python3.12")], [ran("sh")]),
        ("os.fork()", [FORK], [ran("sh")]),
        ("os.kill(1, 0)", [], [ran("sh"), FORK]),
        (
            "socket.create_connection(('localhost', 8813))",
            [reached("127.0.0.1:8813"), reached("[::1]:8813")],
            [reached("127.0.0.1:22"), ran("sh")],
        ),
        (
            "urllib.request.urlopen('https://levels.invalid:8443/1')",
            [reached("levels.invalid"), reached("levels.invalid:8443")],
            [reached("other.invalid"), reached("levels.invalid:22")],
        ),
        ("os.environ['GITHUB_TOKEN']", [KEY], []),
        ("os.environ['AWS_ACCESS_KEY_ID']", [], [KEY]),
        ("eval(input())", [], [ran("sh"), reached("levels.invalid")]),
    ],
)
def test_what_accepted_source_allows(tmp_path, code, allowed, refused):
    imports = "import multiprocessing, os, socket, subprocess, urllib.request"
    profile = profile_of(scan(write_files(tmp_path, {"env.py": f"{imports}\n{code}"}) / "env.py"))
    assert [f for f in [*allowed, *refused] if allows(profile, f, False)] == allowed


def test_neither_a_build_nor_unused_code_widens_training(tmp_path):
    unknown = "import subprocess\nsubprocess.run(input())\n"
    files = {
        "setup.py": f"from setuptools import setup\n{unknown}setup(packages=['maze'])",
        "maze/__init__.py": "import gymnasium\nclass Maze(gymnasium.Env): pass",
        "tests/test_maze.py": "import socket\nsocket.create_connection(input())",
    }
    report = scan(write_files(tmp_path, files))
    assert Phase.UNUSED in {finding.phase for finding in report.findings}
    profile = profile_of(report)
    assert [allows(profile, ran("gcc"), installing) for installing in (True, False)] == [
        True,
        False,
    ]
    assert not allows(profile, reached("levels.invalid"), True)
