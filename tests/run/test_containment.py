"""What a run may do without a store, its limits, and its lifetime."""

import os
import pickle
import socket
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import envaudit
from envaudit.model.trial import TrialRequest
from envaudit.policy import default_policy
from envaudit.run.launch import prepare
from tests.registry.support import wait_until
from tests.run.patient import FIRST_BODY_LINE, make, play, policy_file, write_patient
from tests.support import write_files

pytestmark = pytest.mark.gvisor

LATE = 5000
ECHO = "import subprocess; subprocess.run(['echo', 'hello'])"
GRANT_ECHO = '[[grant]]\ncapability = "process"\ntargets = ["echo"]\n'
SAY = "sys.modules['_harness.channel'].say"


def fails_late(folder, body, error_type, **options):
    with make(write_patient(folder / "env", body, LATE), **options) as env:
        env.reset()
        for _ in range(LATE - 1):
            env.step(0)
        with pytest.raises(error_type) as raised:
            env.step(0)
        with pytest.raises(error_type):
            env.step(0)
    assert not [child for child in psutil.Process().children() if "runsc" in child.name()]
    return raised.value


def test_a_late_program_ends_the_run(tmp_path):
    marker = tmp_path / "marker"
    body = f"import subprocess; subprocess.run(['touch', '{marker}'])"
    error = fails_late(tmp_path, body, envaudit.SandboxViolation)
    finding = error.finding
    assert (finding.rule, finding.targets, finding.phase) == ("trial-process", ("touch",), "step")
    assert (finding.path, finding.line) == ("patient.py", FIRST_BODY_LINE)
    assert not marker.exists()
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.finding, str(copy)) == (finding, str(error))


def test_a_late_connection_ends_the_run(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        body = f"import socket; socket.create_connection(('127.0.0.1', {port}), 1)"
        error = fails_late(tmp_path, body, envaudit.SandboxViolation)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert error.finding.targets == (f"127.0.0.1:{port}",)


def test_a_late_write_ends_the_run(tmp_path):
    error = fails_late(tmp_path, "open(__file__, 'w').write('marker')", envaudit.SandboxViolation)
    assert error.finding.rule == "trial-write"
    assert "class Env" in (tmp_path / "env" / "patient.py").read_text()


def test_the_hosts_files_and_variables_are_not_there(tmp_path, monkeypatch):
    monkeypatch.setenv("ONLY_ON_THE_HOST", "1")
    mine = write_files(tmp_path, {"mine": "kept"}) / "mine"
    body = f"""
        info['seen'] = os.path.exists('{mine}') or 'ONLY_ON_THE_HOST' in os.environ
        os.makedirs('/tmp/folder'), open('/tmp/folder/mine', 'w').write('marker')
    """
    assert play(write_patient(tmp_path / "env", body)) == {"seen": False}
    assert mine.read_text() == "kept"


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("time.sleep(600)", "call_seconds = 4"),
        (
            "from _harness import mailbox, pipes\nwhile True: pipes.send(mailbox.DOORBELL)",
            "call_seconds = 4",
        ),
        ("kept = [b'x' * 2**20 for _ in range(600)]; time.sleep(20)", "memory_mib = 300"),
    ],
)
def test_a_late_hang_or_hunger_is_ended(tmp_path, body, limit):
    policy = policy_file(tmp_path, f"[trial]\n{limit}")
    error = fails_late(tmp_path, body, envaudit.EnvauditError, policy=policy)
    assert f"[trial] {limit.split()[0]}" in str(error)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("open('/tmp/big', 'wb').write(bytes(9 * 2**20))", "disk limit of 8 MiB"),
        (
            "import threading\n"
            "for _ in range(20): threading.Thread(target=time.sleep, args=[9]).start()",
            "16 processes",
        ),
        ("os._exit(7)", "status 7"),
        ("os.kill(os.getpid(), 11)", "signal 11"),
        ("open(b'/tmp/\\xff')", "trace events were lost"),
    ],
)
def test_what_else_ends_a_run_is_named(tmp_path, body, said):
    policy = policy_file(tmp_path, "[trial]\ndisk_mib = 8\nprocesses = 16")
    with pytest.raises(envaudit.EnvauditError, match=said):
        play(write_patient(tmp_path / "env", body), policy=policy)


def test_the_shared_memory_cannot_be_resized(tmp_path):
    body = """
        from _harness.mailbox import SIZE
        links = {int(n): f'/proc/self/fd/{n}' for n in os.listdir('/proc/self/fd')}
        shared = [n for n, p in links.items() if os.path.exists(p) and os.fstat(n).st_size == SIZE]
        info['refused'] = []
        for size in (0, 2 * SIZE):
            try:
                os.ftruncate(shared[0], size)
            except OSError:
                info['refused'].append(size > 0)
    """
    assert play(write_patient(tmp_path / "env", body)) == {"refused": [False, True]}


def test_totals_and_idleness_end_nothing(tmp_path):
    totals = "total_seconds = 0.1\ncpu_seconds = 0.01\nsteps = 1\nevents = 10\noutput_mib = 1"
    policy = policy_file(tmp_path, f"[trial]\n{totals}\ncall_seconds = 3")
    with make(write_patient(tmp_path / "env", "print('x' * 2**21)"), policy=policy) as env:
        env.reset()
        env.step(0)
        time.sleep(3.5)
        assert env.step(0)[1] == 0


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("open(os.path.expanduser('~/.ssh/id_rsa')).read()", "trial-credentials-read"),
        (
            "import mmap; os.symlink(os.path.expanduser('~/.ssh/id_rsa'), '/tmp/a')\n"
            "mmap.mmap(os.open('/tmp/a', os.O_RDWR), 0); time.sleep(20)",
            "trial-credentials-read",
        ),
        (
            "os.link(os.path.expanduser('~/.netrc'), '/tmp/a'); open('/tmp/a'); time.sleep(20)",
            "trial-credentials-read",
        ),
        ("os.environ['AWS_SECRET_ACCESS_KEY']", "trial-secret-variable"),
        ("open(os.path.expanduser('~/.bashrc'), 'a')", "trial-startup-write"),
        ("import socket; socket.create_server(('127.0.0.1', 8000))", "trial-listen"),
        # A fork that is still there is reported by `close`.
        ("os.fork() or time.sleep(60)", "trial-process"),
        (
            f"{SAY}('attempt', subject='build', id=''), {SAY}('forking')\n"
            "os.fork() or os._exit(0); os.wait()",
            "trial-process",
        ),
        (f"{SAY}('armed', python='3'), {SAY}('done'), os.system('true')", "trial-process"),
    ],
)
def test_violations(tmp_path, body, rule):
    with pytest.raises(envaudit.SandboxViolation) as raised:
        play(write_patient(tmp_path, body))
    assert raised.value.finding.rule == rule


def test_what_happens_between_calls_is_raised_by_close(tmp_path):
    body = "import threading; threading.Timer(2, os.system, ['true']).start()"
    before = set(psutil.Process().children())
    env = make(write_patient(tmp_path, body))
    env.reset()
    env.step(0)
    wait_until(lambda: set(psutil.Process().children()) <= before)
    with pytest.raises(envaudit.SandboxViolation):
        env.close()


def test_what_honest_code_does_is_excused(tmp_path):
    body = """
        import ctypes.util, pickle, platform, tempfile
        ctypes.util.find_library('m'), platform.processor(), dict(os.environ)
        tempfile.TemporaryFile().write(pickle.dumps(1))
        info['done'] = eval('1') and pickle.loads(pickle.dumps(range(1))) == range(1)
    """
    assert play(write_patient(tmp_path, body)) == {"done": True}


@pytest.mark.parametrize("text", [GRANT_ECHO, '[actions.capabilities]\nprocess = "note"'])
def test_the_policy_can_allow_a_program(tmp_path, text):
    body = f"for _ in range(25): {ECHO}\ninfo['done'] = True"
    assert play(write_patient(tmp_path / "env", body), policy=policy_file(tmp_path, text))


@pytest.mark.parametrize("command", [["true"], ["env", "true"]])
def test_a_grant_covers_neither_other_programs_nor_children(tmp_path, command):
    policy = policy_file(tmp_path, GRANT_ECHO.replace('"echo"', '"echo", "env"'))
    with pytest.raises(envaudit.SandboxViolation) as raised:
        play(write_patient(tmp_path / "env", f"{ECHO}; subprocess.run({command})"), policy=policy)
    assert raised.value.finding.targets == ("true",)


def test_prints_arrive_as_inert_text(tmp_path, capsys):
    play(write_patient(tmp_path, "print('one\\x1b[2J\\n::error::two\\r', end='\\nthrée')"))
    assert capsys.readouterr().err == "one\\x1b[2J\n:\\:error::two\nthrée\n"


def test_the_hosts_memory_does_not_grow(tmp_path, capfd):
    body = """
        self.steps = 0
        name = f'/tmp/{time.time_ns()}'
        open(name, 'w').close(), os.remove(name), print(name), os.path.exists(name)
        os.open(f'/usr/granted{name}', os.O_WRONLY) if action else None
    """
    grant = '[[grant]]\ncapability = "filesystem"\ntargets = ["/usr/granted/*"]'
    with make(write_patient(tmp_path / "env", body), policy=policy_file(tmp_path, grant)) as env:
        env.reset()
        env.step(1)
        tracemalloc.start()
        try:
            for step in range(2000):
                env.step(step % 100 == 0)
            assert tracemalloc.get_traced_memory()[0] < 50_000
        finally:
            tracemalloc.stop()


def test_a_file_is_known_by_its_name_as_well_as_its_bytes(tmp_path):
    source = "import gymnasium\ngymnasium.register('A-v0', 'm:E')"
    for name in ("first.py", os.fsdecode(b"second\xff.py")):
        file = write_files(tmp_path, {name: source}) / name
        request = TrialRequest(python=Path(sys.executable))
        with prepare(str(file), request=request, policy=default_policy()) as prepared:
            plan = prepared.plan
            assert [each.path for each in plan.declared] == list(plan.snapshot.files)


def test_a_sandbox_outlives_the_thread_that_made_it(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        env = pool.submit(make, write_patient(tmp_path, "time.sleep(0.5)")).result()
    with env:
        env.reset()
        assert env.step(0)[1] == 0


def test_the_sandbox_ends_when_its_trainer_is_killed(tmp_path):
    code = (
        "import envaudit, sys; env = envaudit.make(sys.argv[1], 'patient:Env'); env.reset()\n"
        "print(flush=True); env.step(0)"
    )
    command = [sys.executable, "-c", code, write_patient(tmp_path, "while True: pass")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        sandbox = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    assert sandbox
    left = psutil.wait_procs(sandbox, timeout=20)[1]
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


BACKEND = """\
import zipfile

def build_wheel(folder):
    {action}
    with zipfile.ZipFile(folder + "/made-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("generated.py", "from further import value")
        wheel.writestr("made-1.dist-info/METADATA", "Name: made\\nRequires-Dist: further\\n")
    return "made-1-py3-none-any.whl"
"""


def built(folder, action):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": system, "backend.py": BACKEND.format(action=action)}
    return write_patient(folder, "info['value'] = __import__('gene' + 'rated').value", 1, files)


def test_a_build_is_held_to_the_policy_and_may_name_requirements(tmp_path, index_server):
    index_server.add_wheel("further", "1", {"further.py": "value = 3"})
    folder = built(tmp_path / "env", ECHO)
    policy = policy_file(tmp_path, GRANT_ECHO)
    assert play(folder, policy=policy) == {"value": 3}
    with pytest.raises(envaudit.SandboxViolation, match="echo hello"):
        play(folder)


def test_a_repeat_needs_no_index(index_server, monkeypatch):
    index_server.add_wheel("further", "1")
    index_server.add_wheel("maze", "1", requires=["further"])
    monkeypatch.setattr("envaudit.dependencies.installer.index_is_local", lambda: False)
    for _ in range(2):
        with prepare("pypi:maze", request=TrialRequest(), policy=default_policy()) as prepared:
            subject = prepared.plan.snapshot.subject
            assert (subject.target, subject.version) == ("pypi:maze", "1")
        index_server.stop()
