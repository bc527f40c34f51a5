import shlex
import signal
import subprocess

import pytest

from envaudit.policy import load_waivers
from tests.policy.support import (
    CONNECTS,
    PIPES_TO_SHELL,
    STARTS_SUMO,
    UNPARSABLE,
    metadata,
    run_here,
)
from tests.support import ENVAUDIT, run, run_json, scan, write_files

REVIEW = ("review", "my env", "--static")
LIVE = """\
import subprocess
import tempfile
import gymnasium


class Echo(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        subprocess.run(["echo", tempfile.mkdtemp()])
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


gymnasium.register("Echo-v0", entry_point=Echo)
gymnasium.register("Missing-v0", entry_point="nowhere:Nothing")
"""


@pytest.fixture(autouse=True)
def submission(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"env.py": STARTS_SUMO + CONNECTS, "odd.py": UNPARSABLE}
    return write_files(tmp_path / "my env", files | {"pyproject.toml": metadata("traffic")})


def follow(result):
    """Run the command that a review printed last."""
    line = [line for line in result.stdout.splitlines() if line.startswith("  envaudit ")][-1]
    return run(*shlex.split(line)[1:], input="")


def test_decide_then_the_printed_command_approves():
    result = run_here(
        *REVIEW, "--reviewer", "reviewer", input="what\ny\n\nFine.\ny\n\ny\nRead it.\n"
    )
    assert "subprocess.run(['sumo'" in result.stdout
    assert result.returncode == follow(result).returncode == 0
    assert [(w.reason, w.reviewer, w.project) for w in load_waivers()] == [
        ("Fine.", "reviewer", "traffic"),
        ("Fine.", "reviewer", "traffic"),
        ("Read it.", "reviewer", "traffic"),
    ]


@pytest.mark.gvisor
def test_the_printed_command_approves_after_a_trial(tmp_path):
    write_files(tmp_path / "live", {"echo.py": LIVE, "requirements.txt": "gymnasium\n"})
    result = run("review", "live", "--waive-all", "--reason", "Fine.", "--waivers", "w.toml")
    assert "envaudit vet live" in result.stdout, result.stderr
    assert result.returncode == follow(result).returncode == 0
    assert any(waiver.from_trial for waiver in load_waivers(tmp_path / "w.toml"))

    write_files(tmp_path / "live", {"README.md": "Any byte may change what was not tried.\n"})
    code, report = run_json("vet", "live", "--waivers", "w.toml")
    assert (code, {gap["waiver"] for gap in report["gaps"]}) == (3, {None})
    assert {finding["action"] for finding in report["findings"]} == {"note"}


def test_what_is_skipped_stays_open():
    result = run_here(*REVIEW, "--waivers", "w.toml", input="n\ny\nFine.\nq\n")
    assert (result.returncode, len(load_waivers("w.toml")), load_waivers()) == (3, 1, ())
    assert "[2 of 2]" in follow(result).stdout


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_review_loses_nothing(number, code):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([ENVAUDIT, *REVIEW], text=True, **pipes) as process:
        process.stdin.write("y\nFine.\n")
        process.stdin.flush()
        next(line for line in process.stdout if "[2 of 3]" in line)
        process.send_signal(number)
        assert process.wait(60) == code
    assert [waiver.reason for waiver in load_waivers()] == ["Fine."]


def test_all_of_a_kind_are_listed_before_they_are_waived(submission):
    write_files(submission, {"env.py": STARTS_SUMO + "    subprocess.run(['echo'])\n"})
    result = run_here(*REVIEW, input="a\ny\nBoth.\n")
    assert "env.py:6" in result.stdout
    assert (result.returncode, len(load_waivers())) == (3, 2)


@pytest.mark.parametrize("arguments", [["--list"], []])
def test_without_a_person_all_is_shown_and_nothing_decided(submission, config, arguments):
    result, report = run_here(*REVIEW, *arguments, input=""), scan(submission)
    assert all(item.fingerprint in result.stdout for item in (*report.findings, *report.gaps))
    assert (result.returncode, list(config.iterdir())) == (3, [])


def test_waiving_by_fingerprint_rule_and_kind(submission):
    report = scan(submission)
    names = [report.findings[0].fingerprint[:8], report.findings[1].rule, report.gaps[0].kind]
    arguments = [*REVIEW, *(f"--waive={name}" for name in names), "--reason=Fine."]
    assert run_here(*arguments, "--waive=0000000000").returncode == 2
    assert load_waivers() == ()
    assert (
        run_here(*arguments, "--expires=2999-01-02").returncode
        == run_here(*arguments).returncode
        == 0
    )
    assert [str(waiver.expires) for waiver in load_waivers()] == ["2999-01-02"] * 3


def test_a_reject_cannot_be_waived(submission):
    write_files(submission, {"env.py": PIPES_TO_SHELL})
    refused = run_here(
        *REVIEW, "--waive", scan(submission).findings[0].fingerprint, "--reason=Fine."
    )
    assert (refused.returncode, load_waivers()) == (2, ())
    result = run_here(*REVIEW, "--waive-all", "--reason=Fine.")
    assert "no waiver can lift" in result.stdout
    assert result.returncode == run_json("scan", "my env")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--waive-all"], "needs a reason"),
        (["--expires", "2020-01-01"], "in the past"),
        (["--expires", "soon"], "Write a date"),
        (["--reviewer", " "], "reviewer's name"),
        (["--env", "A-v0"], "runs no trial"),
        (["--waivers", "my env/pyproject.toml"], "unknown key"),
    ],
)
def test_wrong_usage(arguments, words):
    result = run_here(*REVIEW, *arguments, input="")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
