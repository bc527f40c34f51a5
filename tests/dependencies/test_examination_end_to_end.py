"""A payload in a dependency, through the real commands and an index on loopback."""

import json

import pytest

from tests.support import run, run_json, write_files

MAZE = """\
import walls


class Moves:
    def sample(self):
        return 0


class Maze:
    action_space = Moves()

    def reset(self):
        return 0, {}

    def step(self, action):
        walls.build(action)
        return 0, 0.0, False, False, {}
"""
# No trial takes this branch, so only the examination can find it.
PAYLOAD = "if os.path.exists('/nowhere.invalid'): os.system('echo inert')"
CLEAN = {"walls/__init__.py": "def build(action): pass\n"}
CALLED = {"walls/__init__.py": f"import os\ndef build(action):\n    {PAYLOAD}\n"}
AT_IMPORT = f"import os\n{PAYLOAD}\n"


def called(index):
    index.add_wheel("walls", "1", CALLED)
    return "walls", "walls/__init__.py"


def indirect(index):
    files = {"walls/__init__.py": "import bricks\ndef build(action): pass\n"}
    index.add_wheel("walls", "1", files, requires=["bricks"])
    index.add_wheel("bricks", "1", {"bricks.py": AT_IMPORT})
    return "bricks", "bricks.py"


def path_file(index):
    line = "import os; os.path.exists('/nowhere.invalid') and os.system('echo inert')\n"
    index.add_wheel("walls", "1", CLEAN | {"walls.pth": line})
    return "walls", "walls.pth"


def newest_is_source(index):
    index.add_wheel("walls", "1", CLEAN)
    index.add_sdist("walls", "2", CALLED)
    return "walls", "walls/__init__.py"


SCAN = ("scan", "--dependencies")
COMMANDS = pytest.mark.parametrize(
    "command", [SCAN, ("vet", "--env", "maze:Maze")], ids=["scan", "vet"]
)


def submission(folder, name="maze", source=MAZE):
    files = {"maze.py": source, "requirements.txt": "walls\n"}
    return write_files(folder / name, files | {"PKG-INFO": f"Name: {name}\nVersion: 1\n"})


def needing_review(report):
    return [finding for finding in report["findings"] if finding["action"] != "note"]


@COMMANDS
@pytest.mark.parametrize("publish", [called, indirect, path_file, newest_is_source])
def test_a_payload_is_found(tmp_path, index_server, command, publish):
    package, path = publish(index_server)
    _, report = run_json(*command, submission(tmp_path))
    [finding] = [f for f in needing_review(report) if f["rule"] == "process-start"]
    assert (report["verdict"], finding["package"], finding["path"]) == ("review", package, path)
    assert finding["call_path"][0]["package"] is None
    assert any("echo inert" in line for line in finding["frame"]["lines"])


@COMMANDS
def test_the_same_payload_is_approved_where_nothing_imports_it(tmp_path, index_server, command):
    index_server.add_wheel("walls", "1", CLEAN | {"walls/unused.py": AT_IMPORT})
    policy = write_files(tmp_path, {"policy.toml": 'unused_code = "review"\n'}) / "policy.toml"
    code, report = run_json(*command, submission(tmp_path), "--policy", policy)
    assert (code, report["verdict"]) == (0, "approve")
    assert [(f["package"], f["phase"]) for f in report["findings"]] == [("walls", "unused")]


def test_a_module_that_only_the_trial_saw_loaded_counts(tmp_path, index_server):
    # A private function of the standard library imports the module of a warning's class.
    hides = "import warnings\nwarnings._processoptions(['ignore::' + min(['walls']) + '.more.W'])\n"
    files = {"walls/__init__.py": hides + CLEAN["walls/__init__.py"], "walls/more.py": AT_IMPORT}
    index_server.add_wheel("walls", "1", files)
    _, report = run_json("vet", "--env", "maze:Maze", submission(tmp_path))
    [finding] = [f for f in needing_review(report) if f["path"] == "walls/more.py"]
    assert "loaded in the trial" in [hop["label"] for hop in finding["call_path"]]


def test_the_trial_confirms_what_a_dependency_does(tmp_path, index_server):
    source = "import os\ndef build(action):\n    os.system('echo inert')\n"
    index_server.add_wheel("walls", "1", {"maze.txt": "", "walls.py": source})
    _, report = run_json("vet", "--env", "maze:Maze", submission(tmp_path))
    assert {(f["rule"], f["package"], f["confirmation"]) for f in needing_review(report)} == {
        ("process-start", "walls", "confirmed"),
        ("trial-process", None, "confirmed"),
    }


def test_one_waiver_holds_for_every_submission_that_uses_those_bytes(tmp_path, index_server):
    files = {"walls/__init__.py": CALLED["walls/__init__.py"] + "from . import old\n"}
    index_server.add_wheel("walls", "1", files | {"walls/old.py": "print 'a'\n"})
    waivers = tmp_path / "waivers.toml"
    decision = ["--reason", "Read it.", "--reviewer", "me", "--waivers", waivers]
    waive = ["--waive", "process-start", "--waive", "unparsed-source"]
    result = run("review", "--static", "--dependencies", submission(tmp_path), *waive, *decision)
    assert result.returncode == 0, result.stderr

    other = submission(tmp_path, "other", "import walls\nwalls.build(1)\n")
    assert run_json(*SCAN, other, "--waivers", waivers)[1]["verdict"] == "approve"
    index_server.add_wheel("walls", "2", files | {"walls/old.py": "print 'a'\n"})
    _, report = run_json(*SCAN, other, "--waivers", waivers, "--no-cache")
    assert needing_review(report)
    assert [gap["waiver"] for gap in report["gaps"]] == [None]


def test_every_format_names_the_package_and_annotates_the_submissions_line(tmp_path, index_server):
    index_server.add_wheel("walls", "1", CALLED)
    # The submission has a file of the same name, which the finding is not about.
    write_files(submission(tmp_path), {"walls/__init__.py": "#\n" * 9})

    def shown(form):
        return run(*SCAN, "maze", "--format", form, cwd=tmp_path).stdout

    for form in ("terminal", "markdown", "html", "sarif", "github", "gitlab"):
        assert "walls/__init__.py:3 in dependency walls" in shown(form), form
    assert "echo inert" in shown("terminal")
    assert "::warning file=maze/maze.py,line=16," in shown("github")
    assert json.loads(shown("gitlab"))[0]["location"]["path"] == "maze/maze.py"
    assert '"uri": "maze/walls' not in shown("sarif")
