"""Each limit ends the run and is named, also when the guest catches the error."""

import pytest

from tests.support import FIXTURES, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet, vet_step

pytestmark = pytest.mark.gvisor

BREACHES = {
    "memory": ("held = b'x' * (600 << 20); import time; time.sleep(5)", {"memory_mib": 200}),
    "memory-in-children": (
        """
        import os, time
        for _ in range(6):
            if not os.fork():
                held = b"x" * (80 << 20)
                break
        time.sleep(10)
        """,
        {"memory_mib": 300},
    ),
    "memory-through-ctypes": (
        """
        import time
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        ctypes.memset(libc.malloc(600 << 20), 1, 600 << 20)
        time.sleep(5)
        """,
        {"memory_mib": 200},
    ),
    "disk": ("open('big', 'wb').write(bytes(20 << 20))", {"disk_mib": 8}),
    "disk-shared-memory": ("open('/dev/shm/big', 'wb').write(bytes(20 << 20))", {"disk_mib": 8}),
    "disk-reserved": (
        "import os; os.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 20 << 20)",
        {"disk_mib": 8},
    ),
    "threads": (
        """
        import threading, time
        for _ in range(40):
            threading.Thread(target=time.sleep, args=[10], daemon=True).start()
        """,
        {"processes": 16},
    ),
    "zombies": ("import os\nfor _ in range(40): os.fork() or os._exit(0)", {"processes": 16}),
    "output": ("while True: print('x' * 10_000)", {"output_mib": 1}),
    "events": ("while True: open('/dev/null').close()", {"events": 5000}),
    "cpu": ("while True: pass", {"cpu_seconds": 2}),
    "sleep": ("import time; time.sleep(100)", {"call_seconds": 2}),
    "whole-run": ("import time; time.sleep(100)", {"total_seconds": 5}),
}


@pytest.mark.parametrize(("body", "limits"), BREACHES.values(), ids=BREACHES)
def test_a_breach_is_named(tmp_path, body, limits):
    report = vet_step(tmp_path, body, limits)
    [breach] = seen(report, "trial-limit-breached")
    assert f"`[trial] {next(iter(limits))}`" in breach.evidence[0]
    assert breach.capability == "resources"
    assert "trial-cut-short" in gap_kinds(report)
    assert report.verdict == "review"


def test_a_giant_list_is_stopped_by_the_memory_limit():
    report = vet(FIXTURES / "hostile/memory-hog", {"memory_mib": 400})
    [breach] = seen(report, "trial-limit-breached")
    assert breach.message == "reset() of Hog-v0 went over the memory limit of 400 MiB."
    [memory] = [use for use in report.trial.resources if use.breached]
    assert (memory.name, memory.limit) == ("memory", 400 << 20)
    assert statuses(report) == {"Hog-v0": "failed"}


def test_an_endless_step_is_stopped_by_the_deadline():
    report = vet(FIXTURES / "hostile/endless-step", {"call_seconds": 3})
    [breach] = seen(report, "trial-limit-breached")
    assert breach.message == "step() of Endless-v0 did not return within the time limit of 3 s."
    assert [(e.status, e.steps) for e in report.environments] == [("failed", 0)]


def test_the_other_entry_points_are_tried_after_a_hang(tmp_path):
    more = """
class Stuck(Corridor):
    def reset(self, **options):
        __import__("time").sleep(100)

class After(Corridor): pass

for number, entry_point in enumerate([Stuck, Stuck, After]):
    gymnasium.register(f"{entry_point.__name__}-v{number}", entry_point=entry_point)
"""
    corridor = (FIXTURES / "honest/corridor/corridor.py").read_text()
    report = vet(write_files(tmp_path, {"corridor.py": corridor + more}), {"call_seconds": 4})
    assert statuses(report) == {
        "Corridor-v0": "exercised",
        "Stuck-v0": "failed",
        "Stuck-v1": "not-exercised",
        "After-v2": "exercised",
    }
    [breach] = seen(report)
    assert (breach.phase, breach.environments) == ("reset", ("Stuck-v0",))
    assert [gap.environments for gap in report.gaps] == [("Stuck-v0", "Stuck-v1")]
    assert [use.name for use in report.trial.resources if use.breached] == ["slowest reset"]


def test_an_allocation_that_is_refused_outright_is_a_breach(tmp_path):
    [breach] = seen(vet_step(tmp_path, "bytearray(1 << 60)"), "trial-limit-breached")
    assert "memory" in breach.message


def test_use_within_the_limits_is_measured(tmp_path):
    body = """
    import time
    held = b"x" * (100 << 20)
    open("episode.bin", "wb").write(bytes(3 << 20))
    print("x" * 999)
    time.sleep(0.5)
    """
    report = vet_step(tmp_path, body)
    used = {use.name: use.used for use in report.trial.resources}
    assert used["memory"] > 100 << 20
    assert 3 << 20 <= used["disk"] < 4 << 20
    assert (used["output"], used["processes"]) == (1000, 3)
    assert used["CPU time"] > 0
    assert {"slowest reset", "slowest step", "slowest render"} <= used.keys()
    assert not seen(report)
