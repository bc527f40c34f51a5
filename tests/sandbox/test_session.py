"""Live sessions in real gVisor, with programs that know nothing of environments."""

import itertools
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from envaudit.model.errors import SandboxError
from envaudit.sandbox.gvisor.runsc import find_runsc
from envaudit.sandbox.interpreter import own_interpreter
from envaudit.sandbox.limits import LimitExceeded, Limits, SessionEnded
from envaudit.sandbox.session import Listener, ProgramExited, ReplyTooLarge, Session
from envaudit.sandbox.spec import SandboxSpec, python_spec
from envaudit.sandbox.trace import events
from tests.sandbox.support import survivors
from tests.support import ROOT

pytestmark = pytest.mark.gvisor

LIMITS = {"memory_mib": 300, "disk_mib": 8, "processes": 16, "total_seconds": 120}
ECHO = "serve(lambda request: request[::-1])"


def python(code, listener=None, **limits):
    code = f"import os, time\nfrom _harness.pipes import *\n{textwrap.dedent(code)}"
    spec = python_spec(own_interpreter(), code, Limits(**LIMITS | limits))
    return Session(find_runsc(), spec, listener)


def program(*command, **fields):
    return Session(find_runsc(), SandboxSpec(command=command, limits=Limits(**LIMITS), **fields))


def sandbox_processes():
    family = psutil.Process().children(recursive=True)
    found = []
    for process in family:
        with suppress(psutil.Error):
            if "--network=none" in process.cmdline():
                found += [process, *process.children(recursive=True)]
    return found


def in_new_process(code):
    command = [
        sys.executable,
        "-c",
        f"from tests.sandbox.test_session import *\n{textwrap.dedent(code)}",
    ]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_a_thousand_requests_need_nothing_of_the_trial():
    code = """
    with python(ECHO) as session:
        print(sum(session.request(b"%d!" % n) == (b"%d!" % n)[::-1] for n in range(1000)))
    print(*{name.split(".")[1] for name in sys.modules if name.startswith("envaudit.")})
    """
    with in_new_process(code) as owner:
        answered, *packages = owner.communicate(timeout=150)[0].split()
    assert answered == "1000"
    assert "sandbox" in packages
    assert not {"trial", "monitor", "dependencies"} & set(packages)


def test_any_program_can_be_the_command(tmp_path):
    (tmp_path / "note").write_text("mounted")
    tmp_path.chmod(0o755)
    script = 'echo "$(cat note) $USER $COLOUR" >&2; exec cat'
    fields = {"mounts": {"/opt/data": tmp_path}, "working_folder": "/opt/data", "user": "kim"}
    with program("sh", "-c", script, variables={"COLOUR": "red"}, **fields) as session:
        for size in (0, 1, 5 << 20):  # `cat` replies while the request is still being written.
            assert session.request(bytes(size)) == bytes(size)
        assert session.last_output == b"mounted kim red\n"


def test_a_large_request_to_a_guest_that_is_busy_writing():
    code = "for _ in range(4): send(bytes(1 << 20)); print('x' * 200_000)\n" + ECHO
    with python(code) as session:
        session.send(b"ab" * (2 << 20))
        assert [len(session.receive()) for _ in range(4)] == [1 << 20] * 4
        assert session.receive() == b"ba" * (2 << 20)


class Opens(Listener):
    def __init__(self):
        self.paths = []

    def on_event(self, event, seconds):
        if isinstance(event, events.Opened):
            self.paths.append(event.path)
            if event.path == "/tmp/forbidden":
                raise PermissionError(event.path)


def test_the_events_before_a_reply_come_before_it():
    code = "serve(lambda name: [open(name, 'w').close() for _ in range(20)] and b'')"
    with python(code, opens := Opens()) as session:
        for number in range(100):
            session.request(b"/tmp/%d" % number)
            assert opens.paths[-20:] == [f"/tmp/{number}"] * 20


def test_a_listener_can_end_the_session():
    with python("serve(lambda name: open(name, 'w') and b'')", Opens()) as session:
        session.request(b"/tmp/fine")
        with pytest.raises(PermissionError):
            session.request(b"/tmp/forbidden")


@pytest.mark.parametrize(
    ("code", "error", "text"),
    [
        ("os._exit(7)", ProgramExited, "status 7"),
        ("import ctypes; ctypes.string_at(0)", ProgramExited, "status 139"),
        ("os.write(4, b'\\x09\\0\\0\\0half'); os._exit(0)", ProgramExited, "status 0"),
        ("time.sleep(100)", LimitExceeded, "time limit of 3 s"),
        ("while True: open('/dev/null').close()", LimitExceeded, "time limit of 3 s"),
        ("os.write(4, b'\\xff' * 4); time.sleep(100)", ReplyTooLarge, "1 MiB"),
        ("send(bytes((1 << 20) + 1))", ReplyTooLarge, "1 MiB"),
    ],
)
def test_a_failed_call_is_typed_and_ends_the_sandbox(code, error, text):
    with python(f"send(receive()); receive()\n{code}", reply_mib=1) as session:
        session.request(b"")
        processes = sandbox_processes()
        for _ in ("this call", "each later one"):
            with pytest.raises(error, match=text):
                session.request(b"", timeout=3)
        assert processes
        assert not survivors(processes)


@pytest.mark.parametrize(
    ("code", "error"),
    [("time.sleep(100)", LimitExceeded), ("while True: send(bytes(1000))", ReplyTooLarge)],
)
def test_a_guest_that_never_reads_does_not_block_a_send(code, error):
    with python(f"send(b'')\n{code}", reply_mib=1) as session:
        session.receive()
        with pytest.raises(error):
            session.send(bytes(1 << 20), timeout=5)


def test_replies_outlast_the_program():
    with python("send(b'one'); send(b'two')") as session:
        while session.exit_status is None:
            time.sleep(0.05)
        assert (session.receive(), session.receive()) == (b"one", b"two")
        with pytest.raises(ProgramExited):
            session.receive()


@pytest.mark.parametrize(
    ("code", "limit", "value"),
    [
        ("held = b'x' * (400 << 20)", "memory_mib", 200),
        ("open('/tmp/big', 'wb').write(bytes(9 << 20))", "disk_mib", 8),
        ("for _ in range(20): os.fork() or time.sleep(100)", "processes", 16),
        ("while True: print('x' * 10_000)", "output_mib", 1),
        ("while True: pass", "cpu_seconds", 3),
    ],
)
def test_limits_hold_while_the_owner_is_idle(code, limit, value):
    session = python(f"send(receive()); receive()\n{code}\ntime.sleep(100)", **{limit: value})
    # No call follows the breach, so leaving the block raises it.
    with pytest.raises(LimitExceeded) as breach, session:  # noqa: PT012
        session.request(b"")
        processes = sandbox_processes()
        session.send(b"")
        alive = survivors(processes)
    assert (breach.value.limit, alive) == (limit, [])


def test_limits_hold_while_the_owner_only_sends():
    code = "receive(); held = b'x' * (400 << 20)\nwhile True: receive()"
    with python(code, memory_mib=200) as session, pytest.raises(LimitExceeded, match="memory"):
        any(session.send(b"") for _ in itertools.count())


@pytest.mark.parametrize("seconds", [0, 0.03, 0.1, 0.3])
def test_closing_a_sandbox_that_is_still_starting(seconds):
    with python(ECHO):
        time.sleep(seconds)
        processes = sandbox_processes()
    assert not survivors(processes)


def test_a_session_outlives_the_thread_that_opened_it():
    with ThreadPoolExecutor(1) as pool:
        session = pool.submit(python(ECHO).__enter__).result()
    try:
        assert session.request(b"ab") == b"ba"
        processes = sandbox_processes()
    finally:
        session.__exit__(None, None, None)
    assert not survivors(processes)
    with pytest.raises(SessionEnded, match="closed"):
        session.request(b"")


def test_the_sandbox_ends_when_its_owner_is_killed():
    code = """
    with python(ECHO) as session:
        print(session.request(b"pu").decode(), flush=True)
        time.sleep(100)
    """
    with in_new_process(code) as owner:
        assert owner.stdout.readline() == "up\n"
        processes = sandbox_processes()
        owner.kill()
    assert processes
    assert not survivors(processes)


def test_a_missing_program_is_a_failure_to_start():
    with program("/usr/bin/absent") as session, pytest.raises(SandboxError, match="absent"):
        session.receive()
