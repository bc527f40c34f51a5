import json
import os

import pytest

from tests.policy.support import (
    CONNECTS,
    HONEST,
    PIPES_TO_SHELL,
    STARTS_SUMO,
    commit,
    git,
    repository,
    run_here,
)
from tests.support import write_files

LOOSE = "actions.capabilities.process = 'note'\n"


@pytest.fixture
def repo(tmp_path):
    files = {"envs/a/env.py": HONEST, "envs/old/env.py": PIPES_TO_SHELL, "README.md": "Hello.\n"}
    return repository(tmp_path / "repo", files)


def check(folder, *arguments, pattern="envs/*"):
    """The exit code, each examined target's verdict, and the log."""
    words = ["--base=main", "--static", f"--environments={pattern}", "--format=json", *arguments]
    result = run_here("ci", *words, cwd=folder)
    reports = map(json.loads, result.stdout.splitlines())
    return result.returncode, {r["subject"]["target"]: r["verdict"] for r in reports}, result.stderr


def test_only_changed_environments_are_examined(repo):
    commit(repo, {"envs/a/env.py": STARTS_SUMO, "envs/.b/env.py": HONEST, "README.md": "Hi.\n"})
    code, verdicts, log = check(repo)
    assert (code, verdicts) == (3, {"envs/a": "review", "envs/.b": "approve"})
    assert "not examined: README.md" in log
    assert check(repo / "envs", "--all")[1].keys() == {"a", ".b", "old"}


def test_files_beside_the_environments(repo):
    commit(repo, {"envs/__init__.py": "", "envs/single.py": STARTS_SUMO})
    assert check(repo)[:2] == (3, {"envs/single.py": "review"})
    code, verdicts, log = check(repo, pattern="envs/*/")
    assert (code, verdicts) == (0, {})
    assert "envs/single.py" in log


@pytest.mark.parametrize(
    "arguments",
    [
        ["ci", "--base=main", "--static", "--also=json=out/report.json"],
        ["scan", "envs/a", "--output=out/report.json"],
        ["review", "envs/a", "--static", "--waive-all", "--reason=Read.", "--waivers=out/w.toml"],
    ],
)
def test_nothing_is_written_through_a_submitted_link(repo, tmp_path, arguments):
    (tmp_path / "home").mkdir()
    os.symlink(tmp_path / "home", repo / "out")
    commit(repo, {"envs/a/env.py": STARTS_SUMO})
    result = run_here(*arguments, cwd=repo)
    assert (result.returncode, os.listdir(tmp_path / "home")) == (2, [])
    assert "is a link" in result.stderr


def test_with_nothing_to_examine_every_format_is_still_written(repo, tmp_path):
    git(repo, "rm", "-rq", "envs/old")
    commit(repo, {})
    names = ("sarif", "gitlab", "html", "markdown", "github", "terminal")
    assert check(repo, *(f"--also={name}={tmp_path / name}" for name in names))[:2] == (0, {})
    assert json.loads((tmp_path / "gitlab").read_text()) == []
    assert json.loads((tmp_path / "sarif").read_text())["runs"][0]["results"] == []


def test_a_change_cannot_bring_its_own_policy_or_waivers(repo, config):
    commit(repo, {"envs/a/env.py": STARTS_SUMO})
    waive = ["--static", "--waive-all", "--reason=Mine.", "--waivers=.envaudit/waivers.toml"]
    assert run_here("review", "envs/a", *waive, cwd=repo).returncode == 0
    commit(repo, {".envaudit/policy.toml": LOOSE})
    write_files(config, {"policy.toml": LOOSE})
    code, _, log = check(repo)
    assert code == 3
    assert "counts once merged" in log
    assert check(repo, "--policy=.envaudit/policy.toml")[0] == 2

    git(repo, "checkout", "-q", "main")
    git(repo, "checkout", "change", "--", ".envaudit/waivers.toml")
    commit(repo, {})
    git(repo, "checkout", "-q", "change")
    assert check(repo)[:2] == (0, {"envs/a": "approve"})


def test_branching_from_an_old_commit_does_not_bring_back_its_policy(tmp_path):
    repo = repository(tmp_path, {".envaudit/policy.toml": LOOSE, "envs/b/env.py": HONEST})
    commit(repo, {"envs/a/env.py": STARTS_SUMO})
    assert check(repo)[0] == 0
    git(repo, "checkout", "-q", "main")
    commit(repo, {".envaudit/policy.toml": "", "envs/b/env.py": HONEST + CONNECTS})
    git(repo, "checkout", "-q", "change")
    assert check(repo)[:2] == (3, {"envs/a": "review"})


def test_all_that_is_tracked_is_examined_and_nothing_else(tmp_path):
    repo = repository(tmp_path, {"env.py": HONEST})
    write_files(repo, {"untracked.py": PIPES_TO_SHELL})
    assert check(repo, "--all", pattern=".")[:2] == (0, {".": "approve"})
    os.remove(repo / "untracked.py")
    hiding = {".gitignore": "*\n", ".gitattributes": "* export-ignore -diff\n"}
    commit(repo, hiding | {".venv/pyvenv.cfg": "home = /\n", ".venv/a.py": PIPES_TO_SHELL})
    assert check(repo, pattern=".")[0] == 1


def test_a_waiver_file_inside_the_environment_does_not_void_its_own_waivers(tmp_path):
    repo = repository(tmp_path / "repo", {"env.py": HONEST})
    commit(repo, {"odd.py": "def broken(:\n"})
    waive = ["--static", "--waive-all", "--reason=Read.", "--waivers=.envaudit/waivers.toml"]
    assert run_here("review", ".", *waive, cwd=repo).returncode == 0
    commit(repo, {})
    assert check(repo, "--base=HEAD", "--all", pattern=".")[:2] == (0, {".": "approve"})


@pytest.mark.parametrize("link", ["envs/new", "more"])
def test_a_link_is_not_followed_out_of_the_repository(repo, tmp_path, link):
    write_files(tmp_path, {"outside/x/env.py": HONEST})
    os.symlink(tmp_path / "outside", repo / link)
    commit(repo, {})
    code, verdicts, log = check(repo, "--environments=more/*" if link == "more" else "--no-cache")
    assert (code, verdicts) == (4, {link: "review"})
    assert "symbolic link" in log


def test_a_submodule_is_examined_or_fails_the_check(repo, tmp_path):
    inner = repository(tmp_path / "inner", {"a.py": PIPES_TO_SHELL})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", inner, "envs/a/inner")
    git(repo, "config", "--file=.gitmodules", "submodule.envs/a/inner.ignore", "all")
    commit(repo, {})
    assert check(repo)[:2] == (1, {"envs/a": "reject"})
    git(repo, "submodule", "deinit", "--force", "--all")
    code, _, log = check(repo)
    assert code == 4
    assert "not checked out" in log


def test_odd_names_are_only_names(tmp_path):
    repo = repository(tmp_path, {"a/env.py": HONEST})
    names = ["pypi:a", "--help", "b c\n::error::d", "é"]
    commit(repo, {f"{name}/env.py": STARTS_SUMO for name in names})
    code, verdicts, log = check(repo, pattern="*")
    assert (code, list(verdicts.values())) == (3, ["review"] * 4)
    assert "\n::" not in log


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--environments=evns/*", "matches nothing"),
        ("--environments=../*", "repository's root"),
        ("--base=nowhere", "Fetch it first"),
        ("--base=--all", "no commit"),
        ("--base=", "needs a base"),
    ],
)
def test_wrong_usage_never_passes(repo, argument, words):
    code, _, log = check(repo, argument)
    assert code == 2
    assert words in log


def test_a_tag_cannot_pose_as_the_base(repo):
    commit(repo, {"envs/a/env.py": STARTS_SUMO})
    git(repo, "tag", "main")
    assert check(repo)[0] == 2


def test_no_trial_runs_where_a_job_holds_secrets(repo, monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request_target")
    result = run_here("ci", "--base=main", cwd=repo)
    assert result.returncode == 2
    assert "pull_request_target" in result.stderr


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_a_file_named_like_the_profile_is_examined_like_any_other(tmp_path, profile):
    repo = repository(tmp_path, {"env.py": HONEST})
    commit(repo, {profile: f"#!/usr/bin/env python\n{PIPES_TO_SHELL}"})
    code, verdicts, log = check(repo, f"--policy={profile}", pattern=".")
    assert (code, verdicts) == (1, {".": "reject"})
    assert "counts once merged" not in log
