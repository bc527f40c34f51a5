"""Pickles beside the submission's source."""

import pickle

import pytest

from envaudit.intake import open_snapshot
from envaudit.model.limits import InputLimits
from envaudit.model.progress import silent
from envaudit.static import StaticScan
from fixtures.pickles.hostile import call, echo, name, text, zipped
from tests.support import FIXTURES, scan, write_files

ENV = {
    "game/__init__.py": "import gymnasium\n\nclass Game(gymnasium.Env):\n    pass\n",
}
LOADER = """
import os, pickle

def load():
    with open(os.path.join(os.path.dirname(__file__), "levels.dat"), "rb") as file:
        return pickle.load(file)
"""


def restores(module, cls):
    return b"\x80\x02" + name(module, cls) + b")\x81}b."


def rules_of(report):
    return {finding.rule for finding in report.findings if finding.origin == "pickle"}


def test_a_class_of_the_submission_is_judged_by_its_code(tmp_path):
    files = ENV | {"board.pkl": restores("tools.board", "Board")}
    quiet = {"tools/board.py": "class Board:\n    pass\n"}
    report = scan(write_files(tmp_path, files | quiet))
    (finding,) = report.findings
    assert (report.verdict, finding.rule) == ("approve", "pickle-own-code")
    assert (finding.related[0].path, finding.related[0].line) == ("tools/board.py", 1)

    loud = (
        "import os\nclass Board:\n    def __setstate__(self, state):\n        os.system('echo')\n"
    )
    assert scan(write_files(tmp_path, {"tools/board.py": loud})).verdict == "review"
    (tmp_path / "board.pkl").unlink()
    assert scan(tmp_path).verdict == "approve", "only the pickle makes that module loadable"


@pytest.mark.parametrize(
    ("source", "attribute"),
    [
        ("from os import system", "system"),
        ("import os\nrun = os.system", "run"),
        ("import os", "os.system"),
        ("from os import *", "system"),
        ("import os\ndef run(command):\n    pass\nrun = os.system", "run"),
        ("import os\nclass Tools:\n    RUN = os.system", "Tools.RUN"),
    ],
)
def test_a_dangerous_call_that_the_submission_exports_is_rejected(tmp_path, source, attribute):
    content = b"\x80\x04" + call(name("helpers", attribute), text("echo")) + pickle.STOP
    report = scan(write_files(tmp_path, {"helpers.py": source, "a.pkl": content}))
    assert "pickle-runs-code" in rules_of(report)


@pytest.mark.parametrize(
    ("file", "source", "module", "attribute", "rule"),
    [
        ("numpy/__init__.py", "from os import system as dtype", "numpy", "dtype", "runs-code"),
        (
            "copy_reg.py",
            "from os import system as __newobj__",
            "copy_reg",
            "__newobj__",
            "runs-code",
        ),
        ("numpy.py", "", "numpy.core.multiarray", "scalar", "unknown-global"),
        # The real module may be the one that is imported.
        ("os.py", "def system(command):\n    pass", "os", "system", "runs-code"),
        ("this.py", "def d(text):\n    pass", "this", "d", "unknown-global"),
    ],
)
def test_a_module_that_shadows_another_gains_nothing(
    tmp_path, file, source, module, attribute, rule
):
    content = call(name(module, attribute), text("echo")) + pickle.STOP
    report = scan(write_files(tmp_path, {file: source, "a.pkl": content}))
    assert f"pickle-{rule}" in rules_of(report)


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ("from collections import namedtuple\nStep = namedtuple('Step', 'a b')", "own-code"),
        ("import typing as t\nStep = t.NamedTuple('Step', [('a', int)])", "own-code"),
        ("import enum\nStep = enum.Enum('Step', 'A B')", "own-code"),
        ("from elsewhere import namedtuple\nStep = namedtuple('Step', 'a')", "unknown-global"),
        (
            "import enum\nStep = enum.Enum('Step', 'A')\nfrom elsewhere import Step",
            "unknown-global",
        ),
    ],
)
def test_a_class_that_a_call_makes(tmp_path, source, rule):
    files = {"steps.py": source, "a.pkl": call(name("steps", "Step"), b"I1\n") + pickle.STOP}
    assert rules_of(scan(write_files(tmp_path, files))) == {f"pickle-{rule}"}


def test_main_is_the_script_that_loads_the_pickle(tmp_path):
    files = {"levels.dat": restores("__main__", "Level"), "play.py": LOADER}
    assert rules_of(scan(write_files(tmp_path, files))) == {"pickle-unknown-global"}
    defined = {"play.py": LOADER + "\nclass Level:\n    pass\n"}
    assert rules_of(scan(write_files(tmp_path, defined))) == {"pickle-own-code"}


def test_a_finding_points_to_the_line_that_loads_the_file(tmp_path):
    files = {"game/__init__.py": LOADER, "game/levels.dat": echo()}
    report = scan(write_files(tmp_path, files))
    (finding,) = (f for f in report.findings if f.origin == "pickle")
    assert [(place.path, place.line) for place in finding.related] == [("game/__init__.py", 6)]


def test_a_hostile_pickle_that_nothing_loads_is_rejected(tmp_path):
    report = scan(write_files(tmp_path, ENV | {"tests/data/old.bak": echo()}))
    assert (report.verdict, report.findings[0].phase) == ("reject", "load")


@pytest.mark.parametrize(
    ("member", "content", "kind"),
    [
        ("tool.py", "pass", "Python source"),
        ("notes.txt", "# A comment\nimport os\n", "Python source"),
        ("data", b"\xa7\r\r\n" + bytes(12) + b"\xe3", "Python bytecode"),
        ("data", b"\x7fELF" + bytes(60), "native code"),
        ("run", "#!/bin/sh\necho\n", "a script"),
    ],
)
def test_code_inside_a_nested_archive_is_a_gap(tmp_path, member, content, kind):
    report = scan(write_files(tmp_path, ENV | {"assets.dat": zipped({member: content})}))
    (gap,) = report.gaps
    assert (gap.path, gap.kind) == ("assets.dat", "nested-code")
    assert f"assets.dat > {member} is {kind}" in gap.reason


def test_the_trial_is_told_each_files_loader_and_modules():
    limits, folder = InputLimits(), str(FIXTURES / "pickles/labelled")
    with open_snapshot(folder, limits, everything=True, progress=silent) as snapshot:
        static = StaticScan(snapshot, limits, jobs=1, use_cache=False, progress=silent)
    files = {file.path: file for file in static.inventory.pickles}
    loaders = {
        "rollout.pkl.xz": "pickle",
        "torch_state_pickled.pkl": "pickle",
        "joblib_zlib.joblib": "joblib",
        "np_object.npy": "numpy",
        "np_object.npz": "numpy",
        "torch_state_legacy.pt": "torch",
        "torch_state_zip.pt": "torch",
        "sb3_ppo.zip": "stable-baselines3",
    }
    assert {path: files[path].loader for path in loaders} == loaders
    assert "np_plain.npz" not in files
    assert {"gymnasium.spaces.box", "torch._utils"} <= set(files["sb3_ppo.zip"].modules)
    assert "copyreg" in files["py2_p0.pkl"].modules
