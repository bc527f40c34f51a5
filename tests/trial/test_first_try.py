"""What the trial does by itself to get an ordinary environment running."""

import shlex
import sys

import pytest

from envaudit.model.dependencies import DependencyRequest
from envaudit.model.trial import Remedies, TrialRequest
from envaudit.sandbox.bundle import has_library
from envaudit.sandbox.interpreter import installed_interpreters
from tests.index.server import wheel_files, zip_bytes
from tests.registry.support import Site
from tests.run.patient import play, write_patient
from tests.support import run, scan, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet, vet_step

pytestmark = pytest.mark.gvisor

GAME = """\
import random

class Moves:
    def sample(self):
        return random.randrange(50)

class Game:
    action_space, turns = Moves(), 0

    def reset(self):
        return 0, {{}}

    def step(self, action):
        {check}
        self.turns += 1
        return 0, 0.0, False, False, {{}}
"""


def vet_game(folder, check):
    write_files(folder, {"game.py": GAME.format(check=check)})
    return vet(folder, environments=("game:Game",))


@pytest.mark.parametrize(
    "check", ["if action > 2: raise ValueError('Illegal move')", "assert action < 3"]
)
def test_refused_actions_are_not_failures_and_not_steps(tmp_path, check):
    report = vet_game(tmp_path, check)
    assert (report.verdict, report.environments[0].steps) == ("approve", 20)
    assert any("refused by game:Game" in note for note in report.trial.notes)


@pytest.mark.parametrize(
    "check",
    [
        "raise ValueError('Illegal move')",
        "if self.turns == 3: self.turns += 1; raise ValueError('The reactor melted')",
        "if action > 2: self.action_table",
    ],
)
def test_an_accident_or_a_refusal_of_every_action_is_a_gap(tmp_path, check):
    report = vet_game(tmp_path, check)
    assert statuses(report) == {"game:Game": "failed"}
    assert gap_kinds(report) == {"environment-failed"}
    assert "Its author has to mend this" in report.gaps[0].remedy


def test_a_home_made_framework_with_a_base_class_and_spaces_that_take_a_generator(tmp_path):
    source = """
class Prices:
    def sample(self, rng):
        return rng.random()

class BaseEnv:
    action_space = [Prices(), Prices()]

    def reset(self):
        return 0

    def step(self, actions):
        raise NotImplementedError

class MarketEnv(BaseEnv):
    def step(self, actions):
        return 0, sum(actions), False, False, {}
"""
    report = vet(write_files(tmp_path, {"market.py": source}))
    assert (statuses(report), report.gaps) == ({"market:MarketEnv": "exercised"}, ())


PATIENT = {"environments": ("patient:Env",)}


def installed(report):
    return {d.name: d.version for d in report.dependencies}


def sandboxes(caplog):
    count = sum("The task exercise" in message for message in caplog.messages)
    caplog.clear()
    return count


def test_known_imports_are_added_at_once_and_remembered(tmp_path, index_server, caplog):
    caplog.set_level("DEBUG", "envaudit")
    index_server.add_wheel("pyyaml", "1", {"yaml.py": ""})
    index_server.add_wheel("colorama", "2")
    folder = write_patient(tmp_path, "import yaml, colorama; info['has'] = colorama.VERSION")
    for expected in (2, 1):
        report = scan(folder, trial=TrialRequest(**PATIENT), use_cache=True)
        assert (report.verdict, sandboxes(caplog)) == ("approve", expected)
        assert installed(report) == {"colorama": "2", "pyyaml": "1"}
        assert "added: pyyaml, colorama" in report.trial.notes[0]
    assert play(folder) == {"has": "2"}


def test_an_unknown_import_is_installed_only_by_the_suggested_command(tmp_path, index_server):
    index_server.add_wheel("walls", "1")
    folder = write_patient(tmp_path, "import walls")
    first = run("vet", folder, "--env", "patient:Env")
    assert first.returncode == 3
    assert not any(path.startswith("/files/") for path in index_server.requests)
    command = next(line for line in first.stdout.splitlines() if "envaudit vet" in line)
    assert run(*shlex.split(command[command.index("envaudit vet") :])[1:]).returncode == 0


@pytest.mark.parametrize(
    ("body", "files", "remedy"),
    [
        ("import nowhere", {}, "The index has no nowhere"),
        ("assert 0, 'SERVER_URL is required'", {}, "asks for a setting"),
        (
            "assert 0, \"No such file or directory: 'data/prices.csv'\"",
            {},
            "lacks a file that it opens",
        ),
        ("import walls", {"parts/__init__.py": "", "parts/walls.py": ""}, "its own walls.py"),
        ("raise ImportError('Unable to find a usable engine')", {}, "pyarrow did not help"),
    ],
)
def test_no_command_is_suggested_that_cannot_work(tmp_path, index_server, body, files, remedy):
    for name in ("walls", "pyarrow"):
        index_server.add_wheel(name, "1")
    [gap] = vet(write_patient(tmp_path, body, files=files), **PATIENT).gaps
    assert (remedy in gap.remedy, gap.options) == (True, ())


def test_a_lock_is_not_added_to(tmp_path, index_server):
    index_server.add_wheel("colorama", "2")
    lock = tmp_path / "pylock.toml"
    lock.write_text('lock-version = "1.0"\ncreated-by = "hand"\npackages = []\n')
    folder = write_patient(tmp_path / "env", "import colorama")
    report = scan(
        folder, trial=TrialRequest(**PATIENT), dependencies=DependencyRequest(locked=lock)
    )
    assert (installed(report), report.gaps[0].options) == ({}, ())


def test_what_a_failed_attempt_did_counts_each_time(tmp_path, index_server):
    index_server.add_wheel("colorama", "2")
    body = """
        try:
            import colorama
        except ImportError:
            import subprocess; subprocess.run(["echo"]); raise
    """
    folder = write_patient(tmp_path, body)
    for _ in range(2):
        report = scan(folder, trial=TrialRequest(**PATIENT), use_cache=True)
        assert statuses(report) == {"patient:Env": "exercised"}
        assert [finding.targets for finding in seen(report)] == [("echo",)]


def test_versions_of_its_time_are_used_and_todays_are_still_scanned(tmp_path, index_server):
    index_server.add_wheel("walls", "1", uploaded="2021-01-01")
    index_server.add_wheel(
        "walls", "2", {"walls.py": "import os; os.system('echo')"}, uploaded="2023-01-01"
    )
    for version, day in (("1", "2022-06-01"), ("2", "2023-01-01")):
        index_server.add_wheel("colorama", version, uploaded=day)
    source = (write_patient(tmp_path, "import walls; walls.VERSION") / "patient.py").read_text()
    release = index_server.add_wheel(
        "patient",
        "1",
        {"patient.py": source},
        requires=["walls", "colorama"],
        uploaded="2022-01-01",
    )
    (tmp_path / release.filename).write_bytes(release.content)
    report = vet(tmp_path / release.filename, **PATIENT)
    assert statuses(report) == {"patient:Env": "exercised"}
    assert str(report.trial.remedies.as_of) == "2022-01-01"
    assert installed(report) == {"walls": "1", "colorama": "1"}
    assert [(d.name, d.version) for d in report.other_dependencies] == [("walls", "2")]
    assert "process-start" in {f.rule for f in report.findings if f.package == "walls"}


def test_the_report_is_of_the_versions_with_which_it_imports(tmp_path, index_server):
    index_server.add_wheel("walls", "1", uploaded="2021-01-01")
    index_server.add_wheel("walls", "2", {"walls.py": ""}, uploaded="2023-01-01")
    source = "from walls import VERSION\n" + GAME.format(check="raise KeyError('melted')")
    release = index_server.add_wheel(
        "game", "1", {"game.py": source}, requires=["walls"], uploaded="2022-01-01"
    )
    (tmp_path / release.filename).write_bytes(release.content)
    [gap] = vet(tmp_path / release.filename).gaps
    assert "melted" in gap.reason


def wheel_for(folder, minor, body):
    source = (write_patient(folder / "source", body) / "patient.py").read_text()
    requires = [f"walls; python_version == '{minor}'"]
    members = wheel_files("patient", "1", {"patient.py": source}, requires, f"=={minor}.*")
    (wheel := folder / "patient-1-py3-none-any.whl").write_bytes(zip_bytes(members))
    return wheel


def test_another_python_is_used_for_the_trial_and_for_approved_training(tmp_path, index_server):
    others = sorted(set(installed_interpreters()) - {f"3.{sys.version_info.minor}"})
    if not others:
        pytest.skip("No other Python is installed.")
    minor, site = others[0], Site(tmp_path)
    tag = f"cp{minor.replace('.', '')}"
    index_server.add_wheel("walls", "1", tag=f"{tag}-none-any")
    wheel = wheel_for(tmp_path, minor, "import sys, walls; info['python'] = sys.version")
    words = ["--policy", site.policy, "--env", "patient:Env"]
    assert site.signed("gate", wheel, *words).returncode == 0
    assert play(wheel, store=site.store, keys=site.public)["python"].startswith(f"{minor}.")


def test_a_python_that_is_not_installed_is_named(tmp_path, index_server):
    [gap] = vet(wheel_for(tmp_path, "3.19", "import sys; sys.of_the_future"), **PATIENT).gaps
    assert "`uv python install 3.19`" in gap.remedy


def test_it_can_write_among_its_own_files_and_that_is_seen(tmp_path):
    folder = write_patient(tmp_path, "pass")
    with (folder / "patient.py").open("a") as file:
        file.write("open(__file__ + '.table', 'w').close()\n")
    report = vet(folder, **PATIENT)
    assert (report.gaps, report.trial.remedies) == ((), Remedies(writable=True))
    assert "its own patient.py.table" in seen(report, "trial-write")[0].message
    assert not (folder / "patient.py.table").exists()


@pytest.mark.parametrize(("slow_step", "status"), [(1, "exercised"), (2, "failed")])
def test_only_a_first_call_may_be_compiling(tmp_path, index_server, slow_step, status):
    index_server.add_wheel("numba", "1", {"numba/__init__.py": ""})
    body = "import numba, time; time.sleep(4)"
    folder = write_patient(tmp_path, body, slow_step, {"requirements.txt": "numba"})
    assert statuses(vet(folder, {"call_seconds": 2}, **PATIENT)) == {"patient:Env": status}


@pytest.mark.skipif(
    not any(has_library(None, name) for name in ("libOSMesa.so", "libEGL_mesa.so")),
    reason="There is no software OpenGL.",
)
def test_mujoco_renders_and_glfw_starts_no_process(tmp_path):
    body = """
        import glfw, mujoco
        model = mujoco.MjModel.from_xml_string("<mujoco/>")
        with mujoco.Renderer(model, 8, 8) as renderer:
            assert renderer.render().shape == (8, 8, 3)
    """
    report = vet_step(tmp_path, body, requirements=("mujoco",))
    assert (report.gaps, seen(report)) == ((), [])


SIZED = """
class Sized(Game):
    def __init__(self, {parameters}):
        assert {holds}
"""


@pytest.mark.parametrize(
    ("parameters", "holds", "files", "note"),
    [
        (
            "rows, name",
            "(rows, name) == ((1, 2), 'x')",
            {"README.md": "`Sized(3)`\r\n>>> N = 'x'\r\n>>> Sized((1, 2),\r\n... name=N) (so)"},
            "from README.md: rows=(1, 2), name='x'",
        ),
        (
            "moves, start, goal, url=None, **more",
            "moves.sample and (start, goal, url, more) == ([0, 1], 5, None, {'hard': True})",
            {
                "README.md": "    a, b = (list(range(2)),\n  5)\n    m = Moves()\n"
                "    Sized(m, a, b, os.system('echo'), **{'hard': True})"
            },
            "from README.md: moves=Moves(), start=[0, 1], goal=5, hard=True",
        ),
        (
            "level=None",
            "level == 7",
            {"tests/test_it.py": "register('A-v0', entry_point='game:Sized', kwargs={'level': 7})"},
            "from tests/test_it.py: level=7",
        ),
        (
            'n_rooms, slip_prob, mode: \'Literal["a", "b"]\', moves: Moves',
            "n_rooms > 1 and mode == 'a' and moves.sample",
            {},
            "from its signature: n_rooms=4, slip_prob=0.5, mode='a', moves=Moves()",
        ),
    ],
)
def test_constructor_arguments_are_guessed_and_shown(tmp_path, parameters, holds, files, note):
    source = GAME.format(check="pass") + SIZED.format(parameters=parameters, holds=holds)
    write_files(tmp_path, {"game.py": f"from typing import Literal\n{source}", **files})
    report = vet(tmp_path, environments=("game:Sized",))
    assert statuses(report) == {"game:Sized": "exercised"}
    assert f"The arguments of game:Sized were guessed {note}" in report.trial.notes
    chosen = vet(tmp_path, environments=("game:Sized",), env_kwargs={"level": 1})
    assert statuses(chosen) == {"game:Sized": "failed"}


def test_a_guess_does_not_hide_what_a_library_lacks(tmp_path):
    source = GAME.format(check="pass") + SIZED.format(parameters="size", holds="random.gone")
    [gap] = vet(write_files(tmp_path, {"game.py": source}), environments=("game:Sized",)).gaps
    assert "module 'random' has no attribute 'gone'" in gap.reason
