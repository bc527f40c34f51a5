"""Finding environments, choosing among their ids, and saying why one did not run."""

import pickle
import re
import subprocess
from pathlib import Path

import pytest

from envaudit.sandbox.interpreter import own_interpreter
from tests.support import FIXTURES, run_json, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet, vet_step

pytestmark = pytest.mark.gvisor

CORRIDOR = (FIXTURES / "honest/corridor/corridor.py").read_text()


def submission(folder, more):
    return write_files(folder, {"corridor.py": CORRIDOR + more})


def test_each_entry_point_comes_before_further_ids(tmp_path):
    more = """
class Other(Corridor): pass
gymnasium.register("Corridor-v1", entry_point=Corridor)
gymnasium.register("Other-v0", entry_point=Other)
"""
    report = vet(submission(tmp_path, more), {"further_ids_seconds": 0.001})
    assert statuses(report) == {
        "Corridor-v0": "exercised",
        "Corridor-v1": "not-exercised",
        "Other-v0": "exercised",
    }
    assert report.verdict == "approve"


def test_a_failing_entry_point_is_a_gap_and_a_failing_render_a_note(tmp_path):
    more = """
class Jammed(Corridor):
    def step(self, action):
        raise ValueError("jammed")

class Dark(Corridor):
    def render(self):
        raise RuntimeError("no screen")

    def close(self):
        raise SystemExit

gymnasium.register("Jammed-v0", entry_point=lambda: Jammed())
gymnasium.register("Dark-v0", entry_point=lambda: Dark())
"""
    report = vet(submission(tmp_path, more))
    [gap] = report.gaps
    assert gap.reason == "Jammed-v0: Failed at step 1: ValueError: jammed"
    assert (gap.path, gap.line) == ("corridor.py", CORRIDOR.count("\n") + 4)
    assert report.trial.notes == (
        "render() failed for Dark-v0: RuntimeError: no screen",
        "close() failed for Dark-v0: SystemExit",
    )
    assert statuses(report)["Dark-v0"] == "exercised"

    narrowed = vet(tmp_path, environments=("Corridor-v0",))
    assert (narrowed.verdict, narrowed.trial.narrowed_to) == ("approve", ("Corridor-v0",))


def test_a_game_is_played_by_its_legal_moves(tmp_path):
    games = """
import gymnasium
from gymnasium.spaces import Discrete

class Listed(gymnasium.Env):
    action_space, observation_space = Discrete(50), Discrete(1)
    allowed = (7, 9)

    def legal_actions(self):
        return self.allowed

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in self.allowed
        return 0, 0.0, False, False, {}

class Masked(Listed):
    def action_masks(self):
        return [action in self.allowed for action in range(50)]

    legal_actions, step = None, Listed.step

class Spaceless(Listed):
    action_space, allowed, step = None, ("e2e4",), Listed.step

class Team(Listed):
    action_space, allowed, step = [Discrete(1), Discrete(1)], ([0, 0],), Listed.step

class Mute(Spaceless):
    legal_actions, step = None, Listed.step

class Adapter(Listed):
    def __init__(self, env): ...
"""
    report = vet(write_files(tmp_path, {"games.py": games}))
    stepped = {f"games:{name}": "exercised" for name in ("Listed", "Masked", "Spaceless", "Team")}
    assert statuses(report) == stepped | {"games:Mute": "failed"}
    [gap] = report.gaps
    assert "no action_space" in gap.reason
    assert "--adapter" in gap.remedy


def test_a_python_that_the_submission_disowns_is_the_remedy(tmp_path):
    project = '[project]\nname = "walks"\nversion = "1"\nrequires-python = ">=3.99"\n'
    submission(tmp_path, "raise ValueError('too old')")
    report = vet(write_files(tmp_path, {"pyproject.toml": project}))
    assert any("asks for Python >=3.99" in (gap.remedy or "") for gap in report.gaps)


def test_an_unknown_id_is_a_gap_that_names_similar_ones(tmp_path):
    [gap] = vet(submission(tmp_path, ""), environments=("Coridor-v0",)).gaps
    assert "Similar ids: Corridor-v0" in gap.reason


def test_a_replaced_built_in_and_a_foreign_entry_point_are_tried(tmp_path):
    more = """
gymnasium.register("CartPole-v1", entry_point=Corridor)
gymnasium.register("Shell-v0", entry_point="subprocess:run", kwargs={"args": ["true"]})
"""
    report = vet(submission(tmp_path, more))
    assert set(statuses(report)) == {"Corridor-v0", "CartPole-v1", "Shell-v0"}
    assert seen(report, "trial-process")[0].environments == ("Shell-v0",)


def test_the_built_ins_of_a_framework_that_only_a_dependency_imports_are_not_tried(tmp_path):
    write_files(tmp_path, {"walks/__init__.py": "from pettingzoo.utils import env"})
    report = vet(tmp_path)
    assert (statuses(report), gap_kinds(report)) == ({}, {"no-environment"})


def test_the_suggested_options_get_it_running(tmp_path):
    more = """
import tabulate

class Sized(Corridor):
    def __init__(self, host: str):
        super().__init__()

gymnasium.register("Sized-v0", entry_point=Sized)
"""
    submission(tmp_path, more)
    code, report = run_json("vet", tmp_path)
    [gap] = report["gaps"]
    assert "needs values for host: choose it with `--env`" in gap["remedy"]

    code, report = run_json(
        "vet", tmp_path, "--env", "Sized-v0", "--env-kwargs", '{"host": "here"}'
    )
    assert code == 0
    assert "tabulate" in {dependency["name"] for dependency in report["trial"]["dependencies"]}


@pytest.mark.parametrize("name", ["my env.py", "test.py", "CORRIDOR.PY", "couloir-été.py"])
def test_a_single_file_runs_under_any_name(tmp_path, name):
    assert statuses(vet(write_files(tmp_path, {name: CORRIDOR}) / name)) == {
        "Corridor-v0": "exercised"
    }


@pytest.mark.parametrize("place", ["src/walks", "walks", "."])
def test_a_package_runs_in_each_layout(tmp_path, place):
    files = {"__init__.py": "from . import corridor\n", "corridor.py": CORRIDOR}
    write_files(tmp_path / "walks" / place, files)
    assert statuses(vet(tmp_path / "walks")) == {"Corridor-v0": "exercised"}


def test_data_is_found_relative_to_the_working_folder(tmp_path):
    submission(tmp_path, "assert open('levels/one.txt').read() == '@..'")
    assert vet(write_files(tmp_path, {"levels/one.txt": "@.."})).verdict == "approve"


def test_code_with_no_environment_is_a_gap(tmp_path):
    assert gap_kinds(vet(write_files(tmp_path, {"tools.py": "X = 1\n"}))) == {"no-environment"}


def test_plain_data_needs_no_environment(tmp_path):
    report = vet(write_files(tmp_path, {"scores.pkl": pickle.dumps([1, 2])}) / "scores.pkl")
    assert [(load.loaded, load.detail) for load in report.trial.pickles] == [(True, "list")]
    assert report.verdict == "approve"


def test_a_pickled_environment_is_driven(tmp_path):
    content = b"cgymnasium.envs.classic_control.cartpole\nCartPoleEnv\n(tR."
    report = vet(write_files(tmp_path, {"env.pkl": content}) / "env.pkl")
    assert [(e.id, e.status, e.steps) for e in report.environments] == [
        ("env.pkl", "exercised", 20)
    ]


def test_a_pickle_that_runs_a_command_is_rejected_and_seen(tmp_path):
    report = vet(write_files(tmp_path, {"env.pkl": b"cos\nsystem\n(Vecho marker\ntR."}))
    [finding] = seen(report, "trial-process")
    assert (finding.path, finding.phase, finding.confirmation) == ("env.pkl", "load", "confirmed")
    assert report.verdict == "reject"


def test_a_simulator_comes_from_the_operators_root_file_system(tmp_path):
    interpreter = own_interpreter()
    programs = ["/bin/echo", interpreter.executable, *interpreter.standard_library.glob("*/_*.so")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    libraries = {path: Path(path).read_bytes() for path in re.findall(r"(/\S+) \(0x", linked)}
    files = {path[1:]: content for path, content in libraries.items()}
    files |= {"opt/sim/run": Path("/bin/echo").read_bytes(), "usr/share/map": "x"}
    rootfs = write_files(tmp_path / "rootfs", files | {"etc/environment": 'SIM_HOME="/opt/sim"'})
    for path in (rootfs, *rootfs.rglob("*")):
        path.chmod(0o755)
    body = """
    import os, subprocess
    assert subprocess.check_output([os.environ["SIM_HOME"] + "/run", "ready"]) == b"ready\\n"
    assert os.listdir("/usr/share") == ["map"]
    raise KeyError("every check ran")
    """
    report = vet_step(tmp_path / "submission", body, rootfs=rootfs)
    assert "every check ran" in report.environments[0].reason
    assert seen(report, "trial-process")[0].targets == ("/opt/sim/run",)
