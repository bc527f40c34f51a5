"""Gates that race, are killed, or run out of disk."""

import errno
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from envaudit.registry.errors import StoreError
from envaudit.registry.history import read_report
from tests.registry.support import HONEST, wait_until
from tests.support import ENVAUDIT, FIXTURES, with_small_disk

SLOW = "".join(f"def reward_{number}(x):\n    return x + {number}\n" for number in range(3000))


def start(site, *words):
    return subprocess.Popen(
        [ENVAUDIT, *site.gate_words(*words, "--no-cache")],
        env=site.environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def busy_workers(site, gate):
    """The gate's workers, once one has made its temporary folder."""
    with suppress(psutil.Error):
        for worker in (workers := psutil.Process(gate.pid).children()):
            for descriptor in os.scandir(f"/proc/{worker.pid}/fd"):
                with suppress(OSError):
                    if "envaudit-job-" in os.readlink(descriptor):
                        return workers
    return []


def assert_whole(site):
    registry = site.registry()
    for digest in registry.store.digests():
        for record in registry.history(digest).records:
            assert record.trusted
            assert read_report(registry.store, record.decision).subject.sha256 == digest


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_eight_gates_of_which_four_are_killed(site):
    shared = site.submit("shared.py")
    own = [site.submit(f"env_{number}.py", f"{SLOW}size = {number}\n") for number in range(8)]
    gates = [start(site, target, shared) for target in own]

    def kill(number):
        workers = wait_until(lambda: busy_workers(site, gates[number]))
        for process in [gates[number], *(workers if number % 2 else [])]:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(workers, timeout=20, callback=None)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(kill, range(4)))
    assert [gate.wait(120) for gate in gates] == [-signal.SIGKILL] * 4 + [0] * 4
    assert_whole(site)
    assert len(site.records()) < 9

    code, lines = site.gate(*own, shared, "--jobs", 2)
    assert code == 0
    assert sum(line["skipped"] for line in lines) >= 5
    assert len(site.records()) == 9
    assert all(site.verify(target) for target in (*own, shared))
    assert not list(site.temporary.iterdir())
    assert not list((site.store / ".incoming").iterdir())


@pytest.mark.parametrize("syncs_before_death", range(4))
def test_a_kill_at_each_step_of_a_write_leaves_all_or_nothing(site, syncs_before_death):
    report = site.report(target := site.submit("env.py"))
    admission = site.admission()
    admission.registry.store.note_name = lambda *_: None
    (site.store / "subjects" / report.subject.sha256[:2] / report.subject.sha256).mkdir(
        parents=True
    )
    if (child := os.fork()) == 0:
        left = iter(range(syncs_before_death, -1, -1))
        os.fsync = lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL)
        try:
            admission.record(report)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert len(site.records()) + len(list((site.store / ".incoming").iterdir())) == 1
    assert_whole(site)
    assert site.gate(target)[0] == 0
    assert len(site.records()) == 1
    assert not list((site.store / ".incoming").iterdir())


def test_writers_that_race_for_one_history_all_get_their_turn(site):
    report = site.report(site.submit("env.py"))

    def write(number):
        admission = site.admission(again=True)
        admission.registry.store.sweep()
        return admission.record(report).decision.sequence

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(write, range(16))) == list(range(1, 17))
    assert_whole(site)


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_ctrl_c_ends_the_workers_and_leaves_nothing(site):
    targets = [site.submit(f"env_{n}.py", f"{SLOW * 5}size = {n}\n") for n in range(3)]
    gate = start(site, *targets, "--jobs", 2)
    workers = wait_until(lambda: busy_workers(site, gate))
    gate.send_signal(signal.SIGINT)
    assert gate.wait(60) == 130
    assert not any(worker.is_running() for worker in workers)
    assert not list(site.temporary.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_a_worker_that_dies_costs_one_submission(site):
    first, second = site.submit("first.py", SLOW * 5), site.submit("second.py")
    gate = start(site, first, second)
    wait_until(lambda: busy_workers(site, gate))[0].kill()
    assert gate.wait(120) == 4
    assert (site.verify(first).cause, site.verify(second).cause) == ("unknown", None)
    assert not list(site.temporary.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_bytes_that_change_during_the_gate_are_not_approved_unseen(site):
    target = site.submit("env.py", SLOW)
    gate = start(site, target)
    wait_until(lambda: busy_workers(site, gate))
    site.submit("next.py", "import os\nos.system('echo')\n").replace(target)
    gate.wait(120)
    assert not site.verify(target)


@pytest.mark.gvisor
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_sandbox_outlives_its_gate(site, how):
    words = ["gate", FIXTURES / "hostile/endless-step", "--store", site.store, "--key", site.key]
    gate = subprocess.Popen([ENVAUDIT, *words, "--timeout=300"], env=site.environment)

    def family_with_a_sandbox():
        assert gate.poll() is None
        family = psutil.Process(gate.pid).children(recursive=True)
        with suppress(psutil.Error):
            return any("boot" in process.cmdline() for process in family) and family

    def is_alive(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    family = wait_until(family_with_a_sandbox, 300)
    gate.send_signal(how)
    gate.wait(60)
    wait_until(lambda: not any(map(is_alive, family)), 30)
    assert not [*site.temporary.iterdir(), *site.records()]


def test_a_disk_that_fills_at_the_last_moment(site, monkeypatch):
    admission, report = site.admission(), site.report(site.submit("env.py"))

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space left"):
        admission.record(report)
    assert not [*site.records(), *(site.store / ".incoming").iterdir()]


def test_a_really_full_disk(site):
    targets = [site.submit(f"env_{number}.py", f"{HONEST}size = {number}\n") for number in range(2)]
    gate = shlex.join([ENVAUDIT, *site.gate_words(*targets)])
    result = with_small_disk(site.store, 16, f"{gate} || echo exit $?; cp -r store copy")
    assert "exit 4" in result.stdout
    assert "No space left on device" in result.stderr
    site.store = site.folder / "copy"
    assert len(site.records()) == 1
    assert not list((site.store / ".incoming").iterdir())
    assert_whole(site)


@pytest.mark.parametrize("listed", [True, False])
def test_a_revocation_when_the_stores_disk_is_full(site, listed):
    target = site.submit("env.py")
    site.record(target)
    site.store.rename(site.folder / "approved")
    words = ["revoke", target, "--store=store", "--key", site.key, "--reason=Withdrawn."]
    revoke = shlex.join(map(str, [ENVAUDIT, *words, *["--revocation-list=list"] * listed]))
    fill = "cp -r approved/. store; cat /dev/zero > store/.full || true"
    result = with_small_disk(site.store, 64, f"{fill}; {revoke} || echo exit $?")
    assert "exit 4" in result.stdout
    assert "No space left on device" in result.stderr
    site.store = site.folder / "approved"
    if listed:
        assert "Only the list" in result.stderr
        assert site.verify(target, revocation_list=site.folder / "list").cause == "revoked"
    else:
        assert "NOT revoked" in result.stderr
        assert "--revocation-list" in result.stderr
