import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from envaudit.model.errors import EnvauditError, UsageError
from envaudit.policy import load_waivers
from envaudit.policy.waiver_file import add_waivers
from tests.policy.support import (
    CONNECTS,
    HONEST,
    PIPES_TO_SHELL,
    STARTS_SUMO,
    UNPARSABLE,
    metadata,
    open_findings,
    waiver_for,
)
from tests.support import scan, write_files

SAMPLE = Path(__file__).parent / "samples" / "waivers-v1.toml"
ENVIRONMENT = """\
import subprocess
import gymnasium

PROGRAM = "sumo"


def launch():
    command = [PROGRAM, "-c", "net"]
    subprocess.run(command)


class Traffic(gymnasium.Env):
    def reset(self):
        launch()

    def step(self, action):
        pass
"""


def rescan(tmp_path, before, after, **details):
    """Waive all that is open in one submission, then scan another with those waivers."""
    first = scan(write_files(tmp_path / "a", before))
    items = [*open_findings(first), *first.gaps]
    assert items
    waivers = tuple(waiver_for(item, **details) for item in items)
    return scan(write_files(tmp_path / "b", after), waivers=waivers)


@pytest.mark.parametrize(
    "after",
    [
        {"env.py": "# A comment.\n\n\n" + ENVIRONMENT},
        {"env.py": ENVIRONMENT.replace("run(command)", "run(\n        command,  # Why.\n    )")},
        {"env.py": ENVIRONMENT.replace('"', "'").replace("\n", "\r\n")},
        {"renamed.py": ENVIRONMENT},
        {"env.py": ENVIRONMENT, "more.py": HONEST},
    ],
)
def test_moving_code_keeps_a_waiver(tmp_path, after):
    report = rescan(tmp_path, {"env.py": ENVIRONMENT}, after)
    assert report.verdict == "approve"
    assert report.findings[0].waiver.reason == "Read it."
    assert not report.waivers.unused


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("run(command)", "run(command, shell=True)"),
        ('"net"', '"other"'),
        ('PROGRAM = "sumo"', 'PROGRAM = "echo"'),
        ("    subprocess.run", "    command.append(input())\n    subprocess.run"),
        ("    subprocess.run", "    command[0] = 'echo'\n    subprocess.run"),
        ("        pass", "        launch()"),
        ("class Traffic", "launch()\nclass Traffic"),
    ],
)
def test_changing_code_arguments_or_reach_ends_a_waiver(tmp_path, old, new):
    report = rescan(tmp_path, {"env.py": ENVIRONMENT}, {"env.py": ENVIRONMENT.replace(old, new)})
    assert report.verdict == "review"
    assert len(report.waivers.unused) == 1


@pytest.mark.parametrize(
    "call", ["exec(open(NAME).read())", "subprocess.run(['node', NAME])", "os.system('node a.js')"]
)
def test_changing_a_file_that_is_run_ends_a_waiver(tmp_path, call):
    code = {"env.py": f"import os, subprocess\nNAME = 'a.js'\n{call}\n"}
    assert rescan(tmp_path, code | {"a.js": "1\n"}, code | {"a.js": "2\n"}).verdict == "review"


def test_one_new_call_is_the_one_open_finding(tmp_path):
    report = rescan(tmp_path, {"env.py": STARTS_SUMO}, {"env.py": STARTS_SUMO + CONNECTS})
    assert [finding.capability for finding in open_findings(report)] == ["network"]


def test_a_copy_cannot_borrow_the_waiver(tmp_path):
    report = rescan(
        tmp_path, {"env.py": STARTS_SUMO}, dict.fromkeys(["a.py", "env.py"], STARTS_SUMO)
    )
    (finding,) = open_findings(report)
    assert {finding.path, *(place.path for place in finding.related)} == {"a.py", "env.py"}


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"pyproject.toml": metadata("Traffic_Lights")}, "approve"),
        ({"pyproject.toml": metadata("other")}, "review"),
        ({}, "review"),
    ],
)
def test_a_waiver_holds_for_its_project(tmp_path, files, verdict):
    code = {"env.py": STARTS_SUMO}
    report = rescan(tmp_path, code, code | files, project="traffic-lights")
    assert (report.verdict, report.waivers.unused) == (verdict, ())


def test_a_waiver_holds_through_its_last_day(tmp_path):
    code, today = {"env.py": STARTS_SUMO}, datetime.now(UTC).date()
    assert rescan(tmp_path, code, code, expires=today).verdict == "approve"
    report = rescan(tmp_path, code, code, expires=today - timedelta(1))
    assert (report.verdict, len(report.waivers.expired)) == ("review", 1)
    renewed = (replace(report.waivers.expired[0], expires=today), *report.waivers.expired)
    report = scan(tmp_path / "b", waivers=renewed)
    assert (report.verdict, report.waivers.expired) == ("approve", ())


def test_no_waiver_lifts_a_reject(tmp_path):
    report = rescan(tmp_path, {"env.py": PIPES_TO_SHELL}, {"env.py": PIPES_TO_SHELL})
    assert (report.verdict, report.findings[0].waiver) == ("reject", None)
    assert "no waiver lifts a reject" in report.findings[0].action_reason


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ({"a.py": UNPARSABLE, "b.py": HONEST}, "approve"),
        ({"a.py": UNPARSABLE + "#"}, "review"),
        ({"a.py": UNPARSABLE, "b.py": UNPARSABLE}, "review"),
    ],
)
def test_a_gaps_waiver_is_for_those_bytes(tmp_path, after, verdict):
    report = rescan(tmp_path, {"a.py": UNPARSABLE}, after)
    assert report.gaps
    assert report.verdict == verdict


def test_a_scan_does_not_call_a_trials_waiver_unused(tmp_path):
    report = rescan(tmp_path, {"env.py": STARTS_SUMO}, {"env.py": HONEST}, from_trial=True)
    assert not report.waivers.unused


def test_a_version_1_file_still_opens():
    first, second = load_waivers(SAMPLE)
    assert (first.expires, first.project, first.from_trial) == (date(2030, 1, 31), "traffic", True)
    assert (second.reason, second.project) == ("Read by eye.", None)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("expires = 2026-06-01", "", "line 13: `waiver.expires` is missing"),
        ("2026-06-01", '"01/06/2026"', "line 17.*year-month-day"),
        ("Read by eye.", " ", "line 15: `reason` is empty"),
        ("0123456789abcdef0", "", "line 14.*32 characters"),
        ("project =", "projcet =", "line 9.*Did you mean `project`"),
    ],
)
def test_a_faulty_waiver_is_refused_with_its_line(tmp_path, old, new, words):
    write_files(tmp_path, {"w.toml": SAMPLE.read_text("utf-8").replace(old, new)})
    with pytest.raises(UsageError, match=words):
        load_waivers(tmp_path / "w.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_adding_keeps_what_was_there(tmp_path, encoding):
    file = tmp_path / "w.toml"
    file.write_bytes(SAMPLE.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    old = load_waivers(SAMPLE)
    new = replace(old[0], reason='a "b"\n[[waiver]]\\ \x1b\x7f \U0001f600')
    add_waivers(file, [new])
    assert load_waivers(file) == (*old, new)
    assert file.read_bytes().startswith(SAMPLE.read_bytes().replace(b"\n", b"\r\n"))


def test_reviewers_at_once_lose_nothing(tmp_path):
    file, sample = tmp_path / "new" / "w.toml", load_waivers(SAMPLE)[0]
    waivers = [replace(sample, fingerprint=f"{number:032x}") for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda waiver: add_waivers(file, [waiver]), waivers))
    assert set(load_waivers(file)) == set(waivers)
    assert os.listdir(file.parent) == ["w.toml"]


def test_a_failed_write_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_files(tmp_path, {"w.toml": SAMPLE.read_bytes()})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(EnvauditError, match="No space"):
        add_waivers(tmp_path / "w.toml", load_waivers(SAMPLE))
    assert (tmp_path / "w.toml").read_bytes() == SAMPLE.read_bytes()
    assert os.listdir(tmp_path) == ["w.toml"]
