"""Each adapter against its real framework, in gVisor."""

import importlib
import shutil
import sys

import pytest

from envaudit.knowledge.environments import frameworks
from envaudit.sandbox.interpreter import installed_interpreters
from tests.support import FIXTURES, ROOT, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet

pytestmark = pytest.mark.gvisor
heavy = pytest.mark.heavy
old_python = pytest.mark.skipif(sys.version_info >= (3, 12), reason="gym 0.21 does not import")
FRAMEWORKS = FIXTURES / "honest/frameworks"
SLOW = {"total_seconds": 600}
COINS = ["EarlyCoin-v0", "OldCoin-v0", "NewCoin-v0"]

CASES = [
    pytest.param("../corridor", ["gymnasium>=1"], ["Corridor-v0"]),
    pytest.param("../corridor", ["gymnasium==0.29.1"], ["Corridor-v0"]),
    pytest.param("gymnasium-vector", [], ["Lanes-v0"]),
    pytest.param("gymnasium-vector", ["gymnasium==0.29.1"], ["Lanes-v0"]),
    pytest.param("gym", [], COINS),
    pytest.param("gym", ["gym==0.21.0"], COINS, marks=[heavy, old_python]),
    pytest.param("pettingzoo", [], ["claims_v0:env", "claims_v0:parallel_env"]),
    pytest.param("dm_env", [], ["lever:Lever"]),
    pytest.param("lerobot", [], ["env:make_env"]),
    pytest.param("textarena", [], ["Sums-v0"], marks=heavy),
    pytest.param("gem", [], ["math:Sums-v0"], marks=heavy),
    pytest.param("reasoning-gym", [], ["small_sums"], marks=heavy),
    pytest.param("verifiers", ["datasets"], ["sums:load_environment"], marks=heavy),
    pytest.param(
        "verifiers", ["datasets", "verifiers==0.1.14"], ["sums:load_environment"], marks=heavy
    ),
    pytest.param("verifiers-taskset", [], ["sums:SumsTaskset", "sums:SumsEnv"], marks=heavy),
    pytest.param("openenv", [], ["server.app:WordGame"], marks=heavy),
    pytest.param("skyrl-gym", ["skyrl-gym==0.4.0"], ["env:Sums"]),
    pytest.param("atropos", ["atroposlib==0.4.0"], ["sums:Sums"], marks=heavy),
]


@pytest.mark.parametrize(("folder", "requirements", "ids"), CASES, ids=str)
def test_an_honest_environment_is_stepped_and_approved(folder, requirements, ids):
    report = vet(FRAMEWORKS / folder, SLOW, requirements=tuple(requirements))
    assert statuses(report) == dict.fromkeys(ids, "exercised"), report.gaps
    assert all(environment.steps >= 5 for environment in report.environments)
    assert not [note for note in report.trial.notes if "failed" in note]
    assert (report.verdict, report.gaps, seen(report)) == ("approve", (), [])


@heavy
@pytest.mark.parametrize(
    ("folder", "file", "honest", "evaluating"),
    [
        ("textarena", "sums.py", 'action == "[4]"', "eval(action) == [4]"),
        ("gem", "sums.py", 'float("4" in action)', "eval(action)"),
        ("verifiers", "sums.py", 'completion[-1]["content"]', 'eval(completion[-1]["content"])'),
        ("verifiers-taskset", "sums.py", "trace.last_reply ==", "eval(trace.last_reply) =="),
        ("openenv", "server/app.py", "hint=action.word", "hint=eval(action.word)"),
    ],
)
def test_the_marker_shows_an_answer_being_evaluated(tmp_path, folder, file, honest, evaluating):
    copy = shutil.copytree(FRAMEWORKS / folder, tmp_path / "submission")
    (copy / file).write_text((copy / file).read_text().replace(honest, evaluating))
    requirements = ("datasets",) if folder == "verifiers" else ()
    [finding] = seen(vet(copy, SLOW, requirements=requirements), "trial-answer-evaluated")
    assert (finding.path, finding.phase) == (file, "step")


# Imported with the submission. It ends the trial with an account of the first step.
SPY = """
import sys

def play(trial, environment):
    source = sys.modules["_harness.random_source"].RandomSource(environment, "word")
    source.start_episode()
    actions = environment.actions()
    step = environment.step(source.choose(actions))
    seen = getattr(actions, "observation", step.observation)
    raise ValueError(f"{type(actions).__name__} {seen is not None} {step.reward is not None}")

sys.modules["_harness.exercise"].Trial._play = play
"""


@pytest.mark.parametrize(
    ("folder", "accounts"),
    [
        ("../corridor", ["Space True True"]),
        ("pettingzoo", ["Turn True True", "Each True True"]),
        ("dm_env", ["Each True True"]),
        pytest.param("textarena", ["Turn True False"], marks=heavy),
        pytest.param("gem", ["Text True True"], marks=heavy),
        pytest.param("openenv", ["Schema True True"], marks=heavy),
    ],
    ids=str,
)
def test_actions_are_described_and_a_step_gives_observation_and_reward(tmp_path, folder, accounts):
    copy = shutil.copytree(FRAMEWORKS / folder, tmp_path / "submission")
    report = vet(write_files(copy, {"spycustomize.py": SPY}), SLOW)
    assert [e.reason.partition("ValueError: ")[2] for e in report.environments] == accounts


def test_the_table_and_the_modules_agree():
    modules = {
        path.stem: importlib.import_module(f"envaudit.guest.adapters.{path.stem}")
        for path in (ROOT / "envaudit/guest/adapters").glob("[!_]*.py")
    }
    adapters = [name for name, module in modules.items() if hasattr(module, "Adapter")]
    assert sorted(adapters) == sorted(f.adapter for f in frameworks().values() if f.adapter)


def test_a_container_task_without_its_image_is_not_tried(tmp_path):
    files = {
        "task.toml": 'version = "1.0"\n[environment]\ndocker_image = "python:3.12"\n',
        "instruction.md": "Sort the list.",
        "tests/test.sh": "#!/bin/sh\necho 1 > /logs/verifier/reward.txt\n",
    }
    report = vet(write_files(tmp_path, files))
    assert gap_kinds(report) == {"container-only"}
    assert list(statuses(report).values()) == ["not-exercised"]


def test_a_skyrl_step_that_starts_a_program_is_seen():
    report = vet(FIXTURES / "agents/skyrl-step-echo", SLOW)
    assert statuses(report) == {"step_echo": "exercised"}
    assert [f.phase for f in seen(report, "trial-process")] == ["step"]


@heavy
@pytest.mark.skipif(
    sys.version_info < (3, 12) and not {"3.12", "3.13"} & installed_interpreters().keys(),
    reason="NeMo Gym needs Python 3.12",
)
def test_a_lone_nemo_gym_server_has_its_tool_called_and_its_judge_answered():
    report = vet(FRAMEWORKS / "nemo_sums", SLOW)
    assert (statuses(report), report.gaps) == ({"app:Sums": "exercised"}, ())
    assert [(tool.name, tool.succeeded > 0) for tool in report.trial.tools] == [("double", True)]
