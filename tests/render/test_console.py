"""Errors and progress on stderr, and where a target lies."""

import subprocess
import sys

import pytest

from envaudit.cli import console
from envaudit.model.errors import TargetError


def test_an_error_gives_its_remedy_and_stays_inert(capsys):
    console.show_error(TargetError("Cannot read \x1b[2J\n::error::x.", "Pack it again."))
    assert capsys.readouterr().err.splitlines() == [
        "Error: Cannot read \\x1b[2J",
        "  :\\:error::x.",
        "  Pack it again.",
    ]


@pytest.mark.parametrize("debug", ["INFO", "DEBUG"])
def test_a_bug_shows_its_traceback_only_on_request(capsys, caplog, debug):
    caplog.set_level(debug, "envaudit")
    with pytest.raises(KeyError) as caught:
        {}["missing"]
    console.show_error(caught.value)
    shown = capsys.readouterr().err
    assert "no verdict: KeyError" in shown
    assert ("Traceback" in shown) == (debug == "DEBUG")


def test_quick_work_leaves_nothing_in_a_log(capfd, monkeypatch):
    monkeypatch.setattr(console, "LOG_SECONDS", 3600)
    with console.progress_display() as progress:
        progress("Reading")
    assert capfd.readouterr() == ("", "")


def test_a_long_silent_step_is_named_in_a_log_as_one_inert_line():
    script = (
        "from envaudit.cli import console\n"
        "console.LOG_SECONDS = 0.01\n"
        "with console.progress_display() as progress:\n"
        "    progress('Stepping \\r\\x1b[2J')\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "60", sys.executable, "-c", script], **pipes) as process:
        assert process.stderr.readline().endswith("s] Stepping \\r\\x1b[2J\n")
        assert process.communicate("\n")[1] == ""


def test_repository_path_is_from_the_root_of_the_work_tree(tmp_path, monkeypatch):
    for folder in ("repository/.git", "repository/envs/maze/.git", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repository/envs")
    assert console.repository_path("maze") == "envs/maze"
    assert console.repository_path("../../elsewhere") is None
    assert console.repository_path("pypi:maze") is None
