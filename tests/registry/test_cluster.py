import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.registry.support import DOUBTFUL, HONEST, HOSTILE, wait_until
from tests.support import ENVAUDIT

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(site):
    """The address of a real scheduler, and its two workers."""
    dask = str(Path(sys.executable).with_name("dask"))
    file = site.folder / "scheduler.json"
    started = []

    def start(*words):
        command = [dask, *words, *LOOPBACK]
        started.append(subprocess.Popen(command, env=site.environment, stderr=subprocess.DEVNULL))

    def address():
        with suppress(OSError, ValueError):
            return json.loads(file.read_text())["address"]

    try:
        start("scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_until(address)
        for _ in range(2):
            start("worker", address(), "--nthreads", "1", "--no-nanny")
        from distributed import Client

        with Client(address(), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address(), [psutil.Process(worker.pid) for worker in started[1:]]
    finally:
        for process in started:
            process.kill()
            process.wait()


def verdicts(lines):
    return {
        line["target"]: (
            line["status"],
            line["report"] and [finding["fingerprint"] for finding in line["report"]["findings"]],
        )
        for line in lines
    }


def test_a_cluster_gives_the_local_verdicts_also_when_a_worker_is_killed(site, cluster):
    address, workers = cluster
    texts = [HONEST, DOUBTFUL, HOSTILE, "size = 1\n"]
    targets = [site.submit(f"env_{number}.py", text) for number, text in enumerate(texts)]
    targets.append(site.submit("broken.whl", b"PK\x03\x04 cut short"))
    code, lines = site.gate(*targets, "--jobs", 2)
    local = verdicts(lines)
    assert {status for status, _ in local.values()} == {"approved", "review", "rejected", "failed"}

    for kill in (False, True):
        site.store = site.folder / f"store-{kill}"
        command = [ENVAUDIT, *site.gate_words(*targets, "--scheduler", address, "--format=json")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gate:
            for worker in workers:  # Both get work, and the second is in the middle of some.
                wait_until(worker.children)
            if kill:
                workers[1].kill()
            output, _ = gate.communicate(timeout=300)
        assert (gate.returncode, verdicts(map(json.loads, output.splitlines()))) == (code, local)
        assert site.verify(targets[0])


def test_a_scheduler_address_that_makes_no_sense(site):
    assert site.gate(site.submit("env.py"), "--scheduler", "pigeon://127.0.0.1:1") == (2, [])
