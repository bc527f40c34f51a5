import json
import os
import subprocess

import pytest

from envaudit.render import FORMATS
from tests.policy.support import HONEST, PIPES_TO_SHELL, STARTS_SUMO, run_here
from tests.support import ENVAUDIT, run, run_json, write_files

REGISTERS = """\
import gymnasium
class Maze(gymnasium.Env): ...
class Cave(gymnasium.Env): ...
gymnasium.register("Maze-v0", entry_point="maze:Maze")
"""


@pytest.fixture(autouse=True)
def submissions(tmp_path, monkeypatch):
    files = {"good/env.py": HONEST, "odd/env.py": STARTS_SUMO, "bad/env.py": PIPES_TO_SHELL}
    write_files(tmp_path, files | {"policy.toml": "", "wrong.toml": "stpes = 1"})
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)


def test_one_bad_target_stops_no_other():
    result = run("scan", "empty", "bad", "odd", "good", "--format", "json")
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    assert [r["verdict"] for r in reports] == ["review", "reject", "review", "approve"]
    assert "nothing to examine" in reports[0]["failure"]["message"]
    assert "nothing to examine" in result.stderr
    assert result.returncode == 4


def test_every_format_from_one_run(tmp_path):
    also = [f"--also={name}=out/{name}" for name in FORMATS]
    code, report = run_json("scan", "odd", *also)
    assert (code, json.loads((tmp_path / "out/json").read_text())) == (3, report)
    assert all("env.py" in (tmp_path / "out" / name).read_text("utf-8") for name in FORMATS)
    assert "file=odd/env.py,line=5" in (tmp_path / "out/github").read_text()


def test_a_failure_replaces_an_earlier_approval_in_every_format(tmp_path):
    write_files(tmp_path, {f"out/{name}": "stale" for name in FORMATS})
    result = run("scan", "empty", *(f"--also={name}=out/{name}" for name in FORMATS))
    assert (result.returncode, result.stdout) == (4, "")
    for name in FORMATS:
        assert "nothing to examine" in (tmp_path / "out" / name).read_text("utf-8"), name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing"], "no file or folder 'missing'"),
        (["--policy", "wrong.toml"], "wrong.toml, line 1"),
        (["--policy", "strcit"], "Did you mean `strict`"),
        (["--waivers", "missing.toml"], "no waiver file"),
        (["--baseline", "policy.toml"], "is empty"),
        (["odd", "--baseline", "policy.toml"], "one target"),
        (["--output", "odd"], "is a folder"),
        (["--output", "policy.toml/a"], "not a folder"),
        (["--policy", "policy.toml", "--output", "policy.toml"], "already reads or writes"),
        (["--output", "a", "--also", "html=a"], "already reads or writes"),
        (["--also", "pdf=a"], "FORMAT=FILE"),
        (["--env-kwargs", "{size: 5}"], "not valid JSON"),
        (["--env-kwargs", "[5]"], "not a JSON object"),
        (["--with", "./local"], "not a requirement"),
        (["--with=--index-url=http://127.0.0.1:9"], "not a requirement"),
        (["--with", "a @ http://127.0.0.1:9/a.zip"], "not from the package index"),
        (["--with", "a-1-py3-none-any.whl"], "not from the package index"),
        (["--python", "no/python"], "no program"),
        (["--python", "python3", "--with", "a"], "cannot be combined"),
    ],
)
def test_wrong_usage_is_exit_2_before_any_work(arguments, words):
    result = run_here("vet", "good", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_failed_write_is_exit_4_and_stops_no_other(tmp_path):
    with open("/dev/full", "w") as full:
        command = [ENVAUDIT, "scan", "good", "--also", "json=r.json"]
        assert subprocess.run(command, stdout=full, timeout=60).returncode == 4
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "approve"


@pytest.mark.parametrize(("targets", "code"), [(["good", "odd"], 3), (["good", "empty"], 4)])
def test_closed_pipes_leave_the_exit_code_true(targets, code):
    reader, writer = os.pipe()
    os.close(reader)
    command = [ENVAUDIT, "scan", *targets, "--format", "json"]
    result = subprocess.run(command, stdout=writer, stderr=writer, timeout=60)
    os.close(writer)
    assert result.returncode == code


def test_scan_lists_each_declared_environment_once(tmp_path):
    write_files(tmp_path, {"maze.py": REGISTERS})
    _, report = run_json("scan", "maze.py")
    listed = {(each["id"], each["status"], each["steps"]) for each in report["environments"]}
    assert listed == {("Maze-v0", "not-exercised", 0), ("maze:Cave", "not-exercised", 0)}


def test_a_policy_inside_the_target_counts_only_when_named(tmp_path):
    loose = "actions.capabilities.process = 'note'"
    write_files(tmp_path / "odd", {"policy.toml": loose, ".envaudit/policy.toml": loose})
    assert run("scan", ".", cwd="odd").returncode == 3
    result = run("scan", ".", "--policy", "policy.toml", cwd="odd")
    assert result.returncode == 0
    assert "inside the target" in result.stderr


def test_leave_nothing_out(tmp_path):
    venv = {".venv/pyvenv.cfg": "home = /usr/bin\n", ".venv/lib/site-packages/a.py": PIPES_TO_SHELL}
    write_files(tmp_path / "good", venv)
    assert run_json("scan", "good")[1]["subject"]["left_out"] == [".venv/"]
    assert run("scan", "good", "--leave-nothing-out").returncode == 1


def test_without_gvisor_vet_shows_its_static_findings_and_never_approves(tmp_path):
    bare = os.environ | {"PATH": str(tmp_path / "empty"), "ENVAUDIT_CACHE_DIR": str(tmp_path)}
    bare.pop("ENVAUDIT_RUNSC", None)
    result = run("vet", "good", "odd", "--format=json", env=bare)
    good, odd = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, good["verdict"], good["scope"]) == (4, "review", "static")
    assert odd["findings"][0]["capability"] == "process"
    assert good["failure"]["message"] in result.stderr
    review = run("review", "good", "--waive-all", "--reason=Fine.", env=bare)
    assert (review.returncode, "--static" in review.stderr) == (4, True)
