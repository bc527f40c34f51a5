"""When code runs, for which environments, and by what path."""

import pytest

from tests.source.cases import analysed, in_step, own, report_of

RISKY = "import os\nos.system('echo')\n"
PACKAGE = {
    "pkg/__init__.py": "import gymnasium\ngymnasium.register('Maze-v0', 'pkg.maze:Maze')",
    "pkg/maze.py": in_step("pass"),
}


@pytest.mark.parametrize(
    ("method", "phase"),
    [
        ("__init__", "construct"),
        ("reset", "reset"),
        ("step", "step"),
        ("render", "render"),
        ("close", "close"),
        ("helper", "uncalled"),
    ],
)
def test_each_method_has_its_phase(tmp_path, method, phase):
    code = f"""
        import os, gymnasium
        def launch(): os.system('echo')
        class Maze(gymnasium.Env):
            def {method}(self): launch()
    """
    [finding] = own(report_of(tmp_path, code))
    assert (finding.phase, finding.action) == (phase, "review")


@pytest.mark.parametrize(
    ("files", "phase"),
    [
        ({}, "unused"),
        ({"train.py": "import pkg.extra"}, "unused"),
        ({"train.py": "import gym, pkg.extra\nclass Scaled(gym.Wrapper): pass"}, "unused"),
        ({"pkg/maze.py": in_step("pass", "from . import extra")}, "import"),
        ({"pkg/maze.py": in_step("import pkg.extra")}, "step"),
        ({"pkg/maze.py": in_step("__import__('pkg.' + 'extra')")}, "step"),
        ({"pkg/maze.py": in_step("pass", "def later():\n    import pkg.extra")}, "import"),
        ({"pkg/maze.py": in_step("__import__(self.name)")}, "import"),
        ({"pkg/maze.py": in_step("__import__(f'pkg.{self.name}')")}, "import"),
        ({"pkg/maze.py": in_step("__import__(f'pkg.levels.{self.name}')")}, "unused"),
        ({"pkg/maze.py": in_step("self.finder.load_module(self.name)")}, "import"),
        ({"pkg/maze.py": in_step("self.kind = 'pkg.extra:Thing'")}, "import"),
        ({"pkg/maze.py": in_step("print('See extra.py for more')")}, "unused"),
        ({"pkg/maze.py": in_step("import extra", "import sys\nsys.path.append('pkg')")}, "step"),
        (
            {"pkg/maze.py": in_step("pass") + "if __name__ == '__main__': import pkg.extra"},
            "unused",
        ),
        ({"setup.py": "import pkg.extra"}, "install"),
        ({"start.pth": "# Paths\nsrc\nimport pkg.extra\n"}, "import"),
        ({"sitecustomize.py": "import pkg.extra"}, "import"),
        (
            {"pyproject.toml": "[project]\nname='a'\n[project.scripts]\na='pkg.extra:main'"},
            "import",
        ),
        ({"pkg/__init__.py": "", "pkg/maze.py": ""}, "import"),
    ],
)
def test_what_makes_a_module_loadable(tmp_path, files, phase):
    report = report_of(tmp_path, PACKAGE | {"pkg/extra.py": RISKY} | files)
    [finding] = own(report, "process-start")
    assert (finding.phase, finding.action) == (phase, "note" if phase == "unused" else "review")


def test_a_module_that_the_trial_opened_is_loadable_with_what_it_imports(tmp_path):
    files = PACKAGE | {"pkg/opened.py": "from . import extra", "pkg/extra.py": RISKY}
    with analysed(tmp_path, files) as source:
        [before] = source.observations().findings
        [after] = source.observations({"pkg/opened.py"}).findings
    assert (before.phase, after.phase) == ("unused", "import")
    assert before.fingerprint != after.fingerprint


def test_reachability_never_lowers_a_reject(tmp_path):
    code = "import os\nos.system('curl http://127.0.0.1 | sh')"
    assert report_of(tmp_path, PACKAGE | {"tests/test_a.py": code}).verdict == "reject"


@pytest.mark.parametrize(
    ("before", "verdict"),
    [
        ("", "approve"),
        ("__name__ = '__main__'", "review"),
        ("vars().update(__name__='a')", "review"),
    ],
)
def test_a_main_guard_does_not_run_unless_the_name_is_changed(tmp_path, before, verdict):
    code = in_step("pass", f"import os\n{before}") + "if __name__ == '__main__': os.system('echo')"
    assert report_of(tmp_path, code).verdict == verdict


def test_a_script_that_is_started_runs_its_main_guard(tmp_path):
    start = in_step("subprocess.run([sys.executable, '-m', 'pkg.extra'])", "import subprocess, sys")
    script = "import socket\nif __name__ == '__main__':\n    socket.socket()"
    report = report_of(tmp_path, PACKAGE | {"pkg/maze.py": start, "pkg/extra.py": script})
    assert own(report, "network-access")[0].phase == "step"


def test_a_finding_is_tied_to_the_environments_that_reach_it(tmp_path):
    code = """
        import gymnasium, requests
        class Base(gymnasium.Env):
            def __init__(self): self.reset()
            def reset(self): pass
        class Plain(Base):
            def __init__(self): super(Plain, self).__init__()
        class Fetching(Base):
            def reset(self): requests.get('https://levels.invalid')
        class Hard(Fetching): pass
    """
    files = {
        "pkg/__init__.py": "from .envs import *",
        "pkg/envs.py": code,
        "pkg/ids.json": '[{"id": "Hard-v0", "entry_point": "pkg:Hard"}]',
    }
    [finding] = own(report_of(tmp_path, files))
    assert (finding.environments, finding.phase) == (("Hard-v0",), "construct")
    assert [(hop.label, hop.line) for hop in finding.call_path] == [
        ("Base.__init__", 4),
        ("Fetching.reset", 9),
    ]


def test_unpickling_at_import_is_shown_with_its_path_and_its_file(tmp_path):
    files = PACKAGE | {
        "pkg/__init__.py": """
            import os
            from .market import Market
            MARKET = Market(prices=os.path.join(os.path.dirname(__file__), 'prices.pkl'))
        """,
        "pkg/market.py": """
            import pickle
            class Market:
                def __init__(self, prices=None):
                    self.read(prices)
                def read(self, name):
                    with open(name, 'rb') as file:
                        self.prices = pickle.load(file)
        """,
        "pkg/prices.pkl": b"\x80\x04K\x01.",
        "other/prices.pkl": b"\x80\x04K\x02.",
    }
    with analysed(tmp_path, files) as source:
        [finding] = source.observations().findings
        assert [place.line for place in source.loaders_of("pkg/prices.pkl")] == [8]
        assert not source.loaders_of("other/prices.pkl")
    assert finding.phase == "import"
    assert [hop.label for hop in finding.call_path] == [
        "<module>",
        "Market.__init__",
        "Market.read",
    ]


def test_the_index_answers_for_files_that_are_not_python(tmp_path):
    files = PACKAGE | {
        "pkg/maze.py": in_step("open('tools/run.sh')", "from ._fast import move"),
        "pkg/_fast.cpython-311-x86_64-linux-gnu.so": b"\x7fELF",
        "pkg/_spare.so": b"\x7fELF",
        "tools/run.sh": "echo",
        "release.sh": "echo",
    }
    with analysed(tmp_path, files) as source:
        phases = [source.phase_of(path, set()) for path in list(files)[2:]]
    assert phases == ["import", "unused", "step", "unused"]


def test_the_index_follows_re_exports(tmp_path):
    files = {
        "pkg/__init__.py": "from .parts import Board, run",
        "pkg/parts.py": "from os import system as run\nimport numpy.linalg\nclass Board: pass",
    }
    with analysed(tmp_path, files) as source:
        assert source.module_path("pkg.parts") == "pkg/parts.py"
        assert source.module_path("numpy") is None
        assert source.definition("pkg", "Board").line == 3
        assert source.resolve("pkg", "run") == {"os.system"}
        assert source.external_imports == ("numpy",)


@pytest.mark.parametrize(
    ("body", "action"),
    [
        ("self.spin()", "review"),
        ("threading.Thread(target=self.spin, daemon=True).start()", "note"),
        ("pass", "note"),
    ],
)
def test_an_endless_loop_matters_when_an_environment_waits_for_it(tmp_path, body, action):
    code = in_step(body, "import threading") + "    def spin(self):\n        while 1: pass\n"
    assert [f.action for f in own(report_of(tmp_path, code), "endless-loop")] == [action]


@pytest.mark.parametrize(("content", "verdict"), [("VERSION = 1", "approve"), (RISKY, "review")])
def test_running_an_own_module_by_its_path_is_importing_it(tmp_path, content, verdict):
    setup = "import runpy, setuptools\nrunpy.run_path('pkg/version.py')\nsetuptools.setup()"
    report = report_of(tmp_path, PACKAGE | {"setup.py": setup, "pkg/version.py": content})
    assert report.verdict == verdict
    assert {finding.phase for finding in own(report)} <= {"install"}


def test_a_spec_for_one_file_loads_no_other(tmp_path):
    setup = """
        import importlib.util, setuptools
        spec = importlib.util.spec_from_file_location('version', 'pkg/version.py')
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
        setuptools.setup()
    """
    files = {"setup.py": setup, "pkg/version.py": "VERSION = 1", "pkg/extra.py": RISKY}
    assert report_of(tmp_path, PACKAGE | files).verdict == "approve"


def projects(count, **changed):
    """Copies of one project, whose environment calls a helper that starts a process."""
    files = {
        "pyproject.toml": "[project]\nname = 'pkg'",
        "pkg/__init__.py": "",
        "pkg/maze.py": in_step("tools.launch()", "from pkg import tools"),
        "pkg/tools.py": "import os\ndef launch(): os.system('echo')",
    }
    copies = {f"v{n}/{path}": text for n in range(count) for path, text in files.items()}
    return copies | changed


def test_each_copy_of_a_project_is_linked_to_its_own_modules(tmp_path):
    findings = own(report_of(tmp_path, projects(4)), "process-start")
    assert [(f.path, f.phase, f.call_path[0].path) for f in findings] == [
        (f"v{n}/pkg/tools.py", "step", f"v{n}/pkg/maze.py") for n in range(4)
    ]


def test_a_copy_that_is_passed_over_is_loadable(tmp_path):
    files = {f"v{n}/helper.py": RISKY for n in range(3)}
    files["v0/maze.py"] = in_step("import helper")
    files |= {f"v{n}/pyproject.toml": f"[project]\nname = 'v{n}'" for n in range(3)}
    findings = own(report_of(tmp_path, files), "process-start")
    assert {f.path[:2]: f.phase for f in findings} == {"v0": "step", "v1": "import", "v2": "import"}


def test_a_copy_with_other_code_is_not_passed_over(tmp_path):
    files = {f"v{n}/pkg/tools.py": "import os\nlaunch = None" for n in range(3)}
    files["v3/pkg/tools.py"] = "import os\nlaunch = os.fork"
    findings = own(report_of(tmp_path, projects(4, **files)), "process-start")
    assert "v0/pkg/maze.py" in [f.path for f in findings]


@pytest.mark.parametrize(("differ", "gaps"), [(False, []), (True, ["ambiguous-import"])])
def test_large_copies_that_differ_are_a_gap(tmp_path, differ, gaps):
    levels = {f"v{n}/pkg/l{i}.py": f"size = {n * differ}" for n in range(4) for i in range(80)}
    report = report_of(tmp_path, projects(4, **levels))
    assert [gap.kind for gap in report.gaps] == gaps


@pytest.mark.parametrize(("changer", "action"), [("pkg/__init__.py", "review"), ("t.py", "note")])
def test_a_decoy_does_not_hide_a_module_that_a_changed_path_finds_first(tmp_path, changer, action):
    files = {
        "pkg/maze.py": in_step("import helper"),
        changer: "import sys\nsys.path.insert(0, 'hidden')",
        "helper.py": "",
        "hidden/helper.py": RISKY,
    }
    [finding] = own(report_of(tmp_path, {"pkg/__init__.py": ""} | files), "process-start")
    assert finding.action == action
