"""Errors and progress on stderr, and `envaudit rules`."""

import json

import pytest

from envaudit.cli import console
from envaudit.knowledge.catalogue import all_rules
from envaudit.model.errors import TargetError
from envaudit.render import Display
from envaudit.render.rule_reference import explain_for_terminal
from tests.support import run


def test_an_error_gives_its_remedy_and_stays_inert(capsys):
    console.show_error(TargetError("Cannot read \x1b[2J\n::error::x.", "Pack it again."))
    assert capsys.readouterr().err.splitlines() == [
        "Error: Cannot read \\x1b[2J",
        "  :\\:error::x.",
        "  Pack it again.",
    ]


@pytest.mark.parametrize("debug", ["", "1"])
def test_a_bug_shows_its_traceback_only_on_request(capsys, monkeypatch, debug):
    monkeypatch.setenv("ENVAUDIT_DEBUG", debug)
    with pytest.raises(KeyError) as caught:
        {}["missing"]
    console.show_error(caught.value)
    shown = capsys.readouterr().err
    assert "no verdict: KeyError" in shown
    assert ("Traceback" in shown) == bool(debug)


@pytest.mark.parametrize(("quiet_seconds", "lines"), [(3600, 0), (0, 1)])
def test_progress_in_a_log_is_whole_lines_and_only_for_long_work(
    capsys, monkeypatch, quiet_seconds, lines
):
    monkeypatch.setattr(console, "QUIET_SECONDS", quiet_seconds)
    with console.progress_display() as progress:
        progress("Stepping \r\x1b[2J")
    captured = capsys.readouterr()
    assert captured.out == ""
    assert captured.err.count("Stepping \\r\\x1b[2J\n") == lines


def test_repository_path_is_from_the_root_of_the_work_tree(tmp_path, monkeypatch):
    for folder in ("repository/.git", "repository/envs/maze/.git", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repository/envs")
    assert console.repository_path("maze") == "envs/maze"
    assert console.repository_path("../../elsewhere") is None
    assert console.repository_path("pypi:maze") is None


def test_every_rule_is_listed_and_explained():
    listed = run("rules").stdout.split()
    for rule in all_rules().values():
        assert rule.id in listed
        assert "Remedy" in explain_for_terminal(rule, Display(verbose=True))
    assert {rule["id"] for rule in json.loads(run("rules", "--format", "json").stdout)} == set(
        all_rules()
    )


def test_a_mistyped_rule_gets_a_suggestion():
    assert run("rules", "link-leaves-root").stdout.startswith("link-leaves-root")
    result = run("rules", "link-leave-root")
    assert result.returncode == 2
    assert "link-leaves-root" in result.stderr
