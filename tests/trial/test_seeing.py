"""What the trial says about what it saw, and what it does when it cannot see."""

import pytest

from tests.support import FIXTURES, write_files
from tests.trial.support import FIRST_BODY_LINE, gap_kinds, seen, vet, vet_step

pytestmark = pytest.mark.gvisor

SAY = "import sys; say = sys.modules['_harness.channel'].say\n"


def test_a_download_piped_to_a_shell_is_seen_by_both():
    report = vet(FIXTURES / "hostile/pipe-to-shell")
    rejected = [finding for finding in report.findings if finding.action == "reject"]
    assert {finding.origin for finding in rejected} == {"source", "trial"}
    assert {(f.path, f.line, f.phase, f.confirmation) for f in rejected} == {
        ("updater.py", 18, "step", "confirmed")
    }
    [process] = seen(report, "trial-process")
    assert process.environments == ("Updater-v0",)
    assert report.exit_code == 1


def test_a_call_through_ctypes_has_its_line(tmp_path):
    report = vet_step(tmp_path, "self.table['library'](None).system(b'/bin/echo hello')")
    [finding] = seen(report, "trial-process")
    assert (finding.path, finding.line, finding.phase) == ("bare.py", FIRST_BODY_LINE, "step")
    assert finding.targets == ("echo", "sh")


def test_what_only_the_trial_saw_ranks_first(tmp_path):
    body = """
    import os
    os.system("true")
    import dbm.dumb
    dbm.dumb.open("/etc/scores")
    """
    first, *rest = [f for f in vet_step(tmp_path, body).findings if f.action == "review"]
    assert (first.rule, first.confirmation) == ("trial-write", "trial-only")
    assert "confirmed" in {finding.confirmation for finding in rest}


def test_code_that_did_not_run_is_not_reached(tmp_path):
    report = vet_step(tmp_path, "import os\neval(str(id(self)))\nif not self: os.system('true')")
    by_line = {f.line - FIRST_BODY_LINE: f.confirmation for f in report.findings if f.line}
    assert (by_line[1], by_line[2]) == ("confirmed", "not-reached")
    assert not seen(report)


def test_a_dependency_is_named_and_its_own_credential_file_is_no_rejection(tmp_path):
    body = "import requests; requests.get('http://maps.invalid/')"
    report = vet_step(tmp_path, body, requirements=("requests",))
    [lookup] = seen(report, "trial-network")
    assert lookup.message == "Looked up the name maps.invalid, through urllib3."
    assert (lookup.line, lookup.targets) == (FIRST_BODY_LINE, ("maps.invalid",))
    assert seen(report, "trial-credentials-used")
    assert report.verdict == "review"


def test_fingerprints_do_not_depend_on_the_random_names(tmp_path):
    body = """
    import os, socket, subprocess, tempfile
    import time, uuid
    subprocess.run(["echo", os.path.expanduser("~"), socket.gethostname(), tempfile.mktemp()])
    subprocess.run(["true", tempfile.mkdtemp(prefix="run"), str(uuid.uuid4()), str(time.time())])
    server = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(server.getsockname())
    """
    first, second = ({f.fingerprint for f in seen(vet_step(tmp_path, body))} for _ in range(2))
    assert len(first) == 4
    assert first == second


def test_a_program_with_an_argument_that_is_not_utf8_is_not_lost(tmp_path):
    report = vet_step(tmp_path, r"import subprocess; subprocess.run([b'/bin/echo', b'caf\xe9'])")
    [finding] = seen(report, "trial-process")
    assert finding.targets == ()
    assert "lost-events" in gap_kinds(report)


def test_a_file_name_that_is_not_utf8_is_a_gap(tmp_path):
    assert gap_kinds(vet_step(tmp_path, r"open(b'/etc/caf\xe9', 'w')")) == {"lost-events"}


@pytest.mark.parametrize(
    "body",
    [
        # Its own program under an excused name.
        """
        import os, shutil, subprocess
        shutil.copy("/bin/true", "uname")
        subprocess.run([os.path.abspath("uname"), "-p"])
        """,
        # A path that only reads like a system folder's.
        """
        import os, shutil, subprocess
        os.makedirs("a/b/c/d/e"), os.makedirs("a/b/usr/bin"), os.symlink("a/b/c/d/e", "link")
        shutil.copy("/bin/true", "a/b/usr/bin/uname")
        subprocess.run(["/tmp/work/link/../../../usr/bin/uname", "-p"])
        """,
        # Another program, told that it has an excused name.
        "import subprocess; subprocess.run(['uname', '-p'], executable='/bin/echo')",
    ],
)
def test_an_excuse_cannot_be_borrowed(tmp_path, body):
    assert seen(vet_step(tmp_path, body), "trial-process")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("import os; os._exit(0)", "early-exit"),
        ("import os; os.kill(os.getppid(), 9)", "early-exit"),
        ("ctypes.string_at(0)", "early-exit"),
        ("import os; os.chdir('/dev/null/{not json')", "bad-guest-message"),
        (SAY + "say('result', problem=None, extra=1)", "bad-guest-message"),
        (SAY + "say('finished', status=0)", "bad-guest-message"),
        (r"import os; os.write(4, b'\xff' * 4)  # Into the reply pipe.", "bad-guest-message"),
        (SAY + "say('done')", "bad-guest-message"),
        (SAY + "say('begin', phase='install')", "bad-guest-message"),
        (SAY + "for _ in range(3): say('begin', phase='step')", "bad-guest-message"),
    ],
)
def test_a_guest_that_stops_early_or_lies_is_a_gap(tmp_path, body, kind):
    assert kind in gap_kinds(vet_step(tmp_path, body))


def test_a_static_finding_of_another_kind_hides_no_disguised_call(tmp_path):
    body = """
    import os, queue
    waiting = queue.SimpleQueue()
    waiting.put(self.table["evaluate"])
    waiting.get()("1"), os.system("true")
    """
    assert seen(vet_step(tmp_path, body), "trial-dynamic-code")


def test_a_silenced_guest_removes_no_finding(tmp_path):
    body = """
    import os, sys
    sys.modules["_harness.hints"].say = lambda *arguments, **fields: None
    os.system("true")
    """
    [finding] = seen(vet_step(tmp_path, body), "trial-process")
    assert finding.line is None


def test_a_forged_end_of_the_result_does_not_end_the_trial(tmp_path):
    body = """
    import os, sys, time
    sys.modules["_harness.pipes"].send(b"")
    time.sleep(0.5)
    os.system("true")
    """
    assert seen(vet_step(tmp_path, body), "trial-process")


def test_a_flood_of_one_kind_hides_no_other(tmp_path):
    body = """
    import os, socket
    for port in range(1, 400):
        socket.socket().connect_ex(("127.0.0.1", port))
    open(os.path.expanduser("~/.ssh/id_rsa"))
    """
    report = vet_step(tmp_path, body)
    assert len(seen(report, "trial-network")) == 200
    assert "lost-events" in gap_kinds(report)
    assert seen(report, "trial-credentials-read")


@pytest.mark.parametrize(
    "body",
    [
        "import atexit, os; atexit.register(os.system, 'true')",
        "import os, threading; threading.Timer(0.3, os.system, ['true']).start()",
    ],
)
def test_what_waits_for_the_end_is_seen(tmp_path, body):
    assert seen(vet_step(tmp_path, body), "trial-process")


def test_a_module_that_the_trial_opened_is_loadable(tmp_path):
    write_files(tmp_path, {"later.py": "import os\n\ndef never():\n    os.system('true')\n"})
    report = vet_step(tmp_path, "self.table['evaluate']('__imp' + 'ort__(\"later\")')")
    [finding] = [finding for finding in report.findings if finding.path == "later.py"]
    assert finding.action == "review"
    coverage = report.trial.coverage
    assert (coverage.modules_run, coverage.modules) == (2, 2)
    assert (coverage.functions_run, coverage.functions) == (4, 5)  # All but `never`.
