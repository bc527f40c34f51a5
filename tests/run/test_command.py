"""`envaudit run`. Every server and client is the test's own, on the loopback."""

import os
import pty
import signal
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

import envaudit
from envaudit.dependencies.installer import Installer, dependency_cache
from envaudit.dependencies.requirements import Wanted
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import silent
from tests.sandbox.support import survivors
from tests.support import ENVAUDIT, FIXTURES, run, web_server, write_files

pytestmark = pytest.mark.gvisor

PROJECT = {
    "pyproject.toml": """\
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "maze"
version = "1.0"
description = ""
dependencies = ["uvicorn"]
scripts = { maze = "maze:main" }
""",
    "src/maze/__init__.py": "def main():\n    print('maze')\n",
    "tools/show.py": "import importlib.metadata as m, maze\nprint(m.version('maze'))\n",
}


@pytest.fixture
def loose(tmp_path):
    return write_files(
        tmp_path / "loose",
        {"hello.txt": "hello", "spawn.py": "import os\nprint('before')\nos.system('echo after')\n"},
    )


def run_in(target, *command, options=(), **given):
    given = given or {"stdin": subprocess.DEVNULL}
    return run("run", target, *options, "--", *command, timeout=300, **given)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(target, *command, inside):
    """Gives the process and the host's port, as soon as a client can connect to that."""
    port = free_port()
    words = [ENVAUDIT, "run", target, "--publish", f"{port}:{inside}", "--", *command]
    with psutil.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            while not process.net_connections():
                with pytest.raises(psutil.TimeoutExpired):
                    process.wait(0.2)
            yield process, port
        finally:
            if process.poll() is None:
                process.terminate()
            print(process.stderr.read().decode())


def test_streams_and_the_exit_code_pass_through(loose):
    script = "cat - hello.txt; echo warning > /dev/stderr; env A=1 python -c 'exit(7)'"
    result = run_in(loose, "sh", "-c", script, input="\x1b[1m")
    assert (result.returncode, result.stdout, result.stderr) == (7, "\x1b[1mhello", "warning\n")


def test_a_terminal_gets_no_control_sequences(loose):
    ours, theirs = pty.openpty()
    command = [ENVAUDIT, "run", loose, "--", "printf", r"\033]0;title\007é\n"]
    subprocess.run(command, stdin=theirs, stdout=theirs, timeout=300, check=True)
    assert os.read(ours, 100).decode() == "\\x1b]0;title\\x07é\r\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("command", "code"),
    [(["absent"], 127), (["./hello.txt"], 126), (["sh", "-c", "kill -9 $$"], 137)],
)
def test_exit_codes_are_as_in_a_shell(loose, command, code):
    assert run_in(loose, *command).returncode == code


def test_the_submission_is_installed_with_its_dependencies(tmp_path):
    script = "maze && python tools/show.py && uvicorn --version && python -m uvicorn --version"
    result = run_in(write_files(tmp_path, PROJECT), "sh", "-c", script)
    assert (result.returncode, result.stderr) == (0, "")
    firsts = [line.split()[0] for line in result.stdout.splitlines()]
    assert firsts == ["maze", "1.0", "Running", "Running"]


@pytest.mark.parametrize("command", [("python", "spawn.py"), ("sh", "-c", "python -m spawn; echo")])
def test_a_program_that_the_submission_starts_is_a_violation(loose, command):
    result = run_in(loose, *command)
    assert (result.returncode, result.stdout[:7]) == (125, "before\n")
    assert "trial-process" in result.stderr
    assert "spawn.py:3" in result.stderr


def test_the_submissions_shell_script_may_start_python_and_no_more(loose):
    write_files(loose, {"start.sh": "python -c 'print(1)'\nsleep 20\n"})
    result = run_in(loose, "sh", "start.sh")
    assert (result.returncode, result.stdout) == (125, "1\n")
    assert "Ran `sleep 20`" in result.stderr


def test_a_breached_limit_has_its_own_code_and_no_time_limit_applies(loose, tmp_path):
    limits = "[trial]\nmemory_mib = 200\ncall_seconds = 0.1\ntotal_seconds = 0.1\n"
    options = ["--policy", write_files(tmp_path, {"p.toml": limits}) / "p.toml"]
    code = "import time; time.sleep(1); print('awake'); b = b'x' * 400_000_000; time.sleep(60)"
    result = run_in(loose, "python", "-c", code, options=options)
    assert (result.returncode, result.stdout) == (124, "awake\n")
    assert "memory_mib" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_server_is_published_on_the_loopback_until_it_is_stopped(loose, stop):
    def get(_):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/hello.txt", timeout=200).read()

    with serving(loose, "python", "-m", "http.server", "8000", inside=8000) as (process, port):
        assert [each.laddr.ip for each in process.net_connections()] == ["127.0.0.1"]
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(get, range(20))) == {b"hello"}
        family = process.children(recursive=True)
        process.send_signal(stop)
        assert process.wait(60) == 130
    assert not survivors(family)


def test_listening_on_another_port_is_a_violation(loose):
    options = ["--publish", f"{free_port()}:8000"]
    result = run_in(loose, "python", "-m", "http.server", "8001", options=options)
    assert result.returncode == 125
    assert "trial-listen" in result.stderr


def test_wrong_options_are_refused_at_once(loose):
    with web_server() as taken:
        for options, message in [
            (["--publish", taken.port], "address already in use"),
            (["--publish", "0.0.0.0:80:80"], "127.0.0.1 only"),
            (["--publish", "70000"], "cannot be"),
            (["--allow-host", "https://a.invalid"], "is not a host"),
            (["--store", loose], "go together"),
        ]:
            result = run_in(loose, "true", options=options)
            assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_command_reaches_only_the_allowed_host(loose):
    code = "import sys, urllib.request as r\nfor url in sys.argv[1:]: print(r.urlopen(url).read())"
    with web_server() as allowed, web_server() as other:
        options = ["--allow-host", allowed.host]
        result = run_in(loose, "python", "-c", code, allowed.url, other.url, options=options)
    assert (result.returncode, result.stdout, other.requests) == (125, "b'hello'\n", [])
    assert f"envaudit: 1 connection to {allowed.host}" in result.stderr
    assert f"Tried to connect to {other.host}" in result.stderr


def test_make_reaches_only_the_allowed_host(tmp_path):
    source = """\
import gymnasium, urllib.request

class Env(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {"page": urllib.request.urlopen(options["url"]).read().decode()}
"""
    write_files(tmp_path, {"online.py": source})
    with (
        web_server() as allowed,
        web_server() as other,
        envaudit.make(tmp_path, "online:Env", allowed_hosts=allowed.host) as env,
    ):
        assert env.reset(options={"url": allowed.url})[1] == {"page": "hello"}
        with pytest.raises(envaudit.SandboxViolation, match=other.host):
            env.reset(options={"url": other.url})
    assert not other.requests


OPENENV_CLIENT = """\
import site, sys
site.addsitedir(sys.argv[1])
from openenv.core import GenericEnvClient

client = GenericEnvClient(base_url=sys.argv[2], connect_timeout_s=200, message_timeout_s=200)
with client.sync() as env:
    print(env.reset().observation["hint"])
    for word in ("maple", "oak"):
        result = env.step({"word": word, "confidence": 0.5})
        print(result.observation["hint"], result.done)
"""


@pytest.mark.heavy
def test_openenvs_own_client_resets_and_steps_a_server():
    with dependency_cache() as cache:
        installer = Installer(folder=cache, limits=TrialLimits(), progress=silent)
        packages = installer.install(installer.lock(Wanted(requirements=("openenv",)))).folder
        target = FIXTURES / "honest/frameworks/openenv"
        with serving(target, "uvicorn", "server.app:app", inside=8000) as (process, port):
            url = f"http://127.0.0.1:{port}"
            for _ in range(4):  # On a busy machine, its imports outlast one wait for the server.
                with suppress(ConnectionError), urllib.request.urlopen(f"{url}/health", None, 900):
                    break
            client = [sys.executable, "-I", "-S", "-B", "-c", OPENENV_CLIENT, packages, url]
            output = subprocess.check_output(client, text=True, timeout=600)
            assert process.poll() is None
    assert output.splitlines() == ["Guess.", "maple False", "oak True"]
