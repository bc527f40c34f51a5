"""Nothing of a submission runs on the host, and the guest sees nothing of the host's."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from envaudit.model.errors import SandboxError
from envaudit.model.limits import TrialLimits
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.task import Task, run_task
from envaudit.sandbox.gvisor.runsc import find_runsc
from envaudit.system.cache import cache_root
from tests.sandbox.support import is_alive, survivors
from tests.support import ENVAUDIT, FIXTURES, run_json, write_files
from tests.trial.support import vet_step

pytestmark = pytest.mark.gvisor


class Marking:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


def marking_submission(folder, markers):
    def mark(name):
        path = markers / name
        return f"import os; os.makedirs({str(markers)!r}, exist_ok=True); open({str(path)!r}, 'w')"

    shadows = ("click", "json", "typing", "msgspec", "sitecustomize", "uv", "multiprocessing")
    corridor = (FIXTURES / "honest/corridor/corridor.py").read_text()
    files = {
        "setup.py": f"{mark('setup')}\nimport setuptools\nsetuptools.setup(py_modules=[])",
        "corridor.py": f"{corridor}\n{mark('import')}",
        "start.pth": mark("pth"),
        "state.pkl": pickle.dumps(Marking(markers / "pickle")),
        "requirements.txt": "gymnasium\n-e .\n./vendor\n--index-url http://127.0.0.1:9/\n",
        "uv.toml": "index-url = 'http://127.0.0.1:9/'\n",
        "runsc": f"#!/bin/sh\ntouch {markers}/runsc\n",
        ".venv/bin/python": f"#!/bin/sh\ntouch {markers}/venv\n",
        ".venv/pyvenv.cfg": "home = /usr/bin\n",
        **{f"shadow/{name}.py": mark(name) for name in shadows},
    }
    write_files(folder, files)
    for program in ("runsc", ".venv/bin/python"):
        (folder / program).chmod(0o755)
    return folder


@pytest.mark.parametrize("inside", [None, ".", "shadow"])
def test_nothing_runs_on_the_host(tmp_path, inside):
    markers = tmp_path / "markers"
    markers.mkdir()
    folder = marking_submission(tmp_path / "submission", markers)
    result = subprocess.run(
        [sys.executable, "-m", "envaudit", "vet", folder, "--format", "json"],
        cwd=folder / inside if inside else tmp_path,
        env=os.environ | {"PATH": f".:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not list(markers.iterdir())
    report = json.loads(result.stdout)
    assert result.returncode in (1, 3)
    assert [e["status"] for e in report["environments"]] == ["exercised"]
    assert report["trial"]["pickles"][0]["loaded"], "its `open` ran, inside the sandbox"
    assert sum(gap["kind"] == "dependency-refused" for gap in report["gaps"]) == 3


def test_the_guest_sees_nothing_of_the_host(tmp_path, monkeypatch):
    home = write_files(tmp_path / "home", {"diary.txt": "private"})
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(cache_root()))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HOST_ONLY", "private")
    monkeypatch.setenv("GITHUB_TOKEN", "private")
    body = f"""
    import getpass, os, socket
    assert "private" not in os.environ.values()
    assert not os.path.exists({str(home)!r}) and not os.path.exists({str(cache_root())!r})
    assert "diary.txt" not in os.listdir(os.path.expanduser("~"))
    assert not {{"root", "srv", "mnt", "run"}} & set(os.listdir("/"))
    assert os.getuid() and socket.gethostname() != {os.uname().nodename!r}
    assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert not os.access("/usr/bin", os.W_OK) and not os.access(__file__, os.W_OK)
    raise KeyError("every check ran")
    """
    [environment] = vet_step(tmp_path / "submission", body).environments
    assert "every check ran" in environment.reason


def test_the_chosen_python_is_not_started_on_the_host(tmp_path):
    marker = tmp_path / "marker"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [packages] = (tmp_path / "venv/lib").glob("python*/site-packages")
    line = f"import os; os.makedirs({str(tmp_path)!r}, exist_ok=True); open({str(marker)!r}, 'w')"
    write_files(packages, {"start.pth": line, "only_here.py": ""})
    body = f"import only_here, os; assert os.path.exists({str(marker)!r})"
    report = vet_step(tmp_path / "submission", body, python=tmp_path / "venv/bin/python")
    assert [environment.status for environment in report.environments] == ["exercised"]
    assert report.trial.dependencies == ()
    assert not marker.exists()


@pytest.fixture
def endless_vet(tmp_path):
    """A `vet` whose guest is in a step that never returns, with the processes under it."""
    command = [ENVAUDIT, "vet", FIXTURES / "hostile/endless-step", "--format", "json"]
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as vet:
        try:
            while not is_spinning(family := psutil.Process(vet.pid).children(recursive=True)):
                assert vet.poll() is None
                time.sleep(0.2)
            yield vet, family
        finally:
            vet.kill()


def is_spinning(family):
    """Starting a sandbox and importing Gymnasium take far less processor time than this."""
    with suppress(psutil.Error):
        guests = [p for k in family if "boot" in k.cmdline() for p in k.children(recursive=True)]
        return any(guest.cpu_times().user > 2 for guest in guests)
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(tmp_path, endless_vet, number):
    vet, family = endless_vet
    assert family
    assert list(tmp_path.iterdir())
    vet.send_signal(number)
    assert vet.wait(30) == 130
    assert not survivors(family)
    assert not list(tmp_path.iterdir())


def test_the_sandbox_ends_when_envaudit_is_killed(endless_vet):
    vet, family = endless_vet
    vet.kill()
    assert not survivors(family)


@pytest.mark.parametrize("victim", ["run", "boot"])
def test_a_killed_runsc_is_a_gap(endless_vet, victim):
    vet, family = endless_vet
    next(p for p in family if is_alive(p) and victim in p.cmdline()).kill()
    report = json.loads(vet.communicate(timeout=60)[0])
    assert vet.returncode == 3
    assert "early-exit" in {gap["kind"] for gap in report["gaps"]}
    assert not survivors(family)


def test_the_log_explains_a_failure_to_start(tmp_path):
    task = Task("self_test", mounts={"/opt/data": tmp_path / "absent"})
    with pytest.raises(SandboxError, match="absent"):
        run_task(find_runsc(), task, Monitor(TrialLimits(total_seconds=60)), keep_log=True)


def test_a_long_temporary_path_and_a_strict_umask_do_no_harm(tmp_path):
    long = tmp_path / ("long" * 40)
    long.mkdir()
    variables = os.environ | {"TMPDIR": str(long)}
    code, report = run_json("vet", FIXTURES / "honest/corridor", env=variables, umask=0o077)
    assert (code, report["scope"], report["environments"][0]["steps"]) == (0, "full", 200)
