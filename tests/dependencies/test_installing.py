"""Getting dependencies without running any of them on the host."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.tags import sys_tags

from envaudit.dependencies.requirements import index_requirement, wanted_for
from envaudit.model.snapshot import Project, Requirement
from envaudit.system.cache import cache_root
from tests.index.server import wheel_files
from tests.support import FIXTURES, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet, vet_step

CORRIDOR = (FIXTURES / "honest/corridor/corridor.py").read_text()


def vet_needing(tmp_path, requirements, body="pass"):
    folder = write_files(tmp_path / "submission", {"requirements.txt": "\n".join(requirements)})
    return vet_step(folder, body)


def versions(report):
    return {d.name: (d.version, d.built_from_source) for d in report.trial.dependencies}


@pytest.mark.parametrize(
    "text",
    [
        "-e .",
        "./vendor",
        "--extra-index-url=http://127.0.0.1:9",
        "maze @ http://127.0.0.1:9/maze.whl",
        "git+http://127.0.0.1:9/maze",
        "maze-1.0.tar.gz",
        "MAZE.WHL",
        "maze\n-e .",
        "maze===1/../x",
    ],
)
def test_only_index_requirements_get_through(text):
    assert index_requirement(text) is None


def test_two_choices_for_one_package_both_hold():
    wanted, _ = wanted_for(Project(), [], ["numpy<2", "NumPy<1.24", "tabulate"])
    assert wanted.overrides == ("numpy<1.24,<2",)


def test_what_is_wanted():
    declared = [
        Requirement(text="NumPy >= 1.20", path="M"),
        Requirement(text="winreg-tools; os_name == 'nt'", path="M"),
        Requirement(text="pillow", path="M", extra="draw"),
        Requirement(text="maze[draw]", path="M", extra="all"),
        Requirement(text="pytest", path="M", extra="test"),
    ]
    project = Project(name="Maze", requirements=tuple(declared))
    wanted, gaps = wanted_for(project, ["gymnasium", "numpy", "torch"], ["maze[all]", "scipy<2"])
    assert wanted.requirements == ("numpy>=1.20", "pillow", "scipy<2", "gymnasium")
    assert (wanted.overrides, gaps) == (("scipy<2",), [])


@pytest.mark.gvisor
def test_installing_a_wheel_runs_none_of_it(tmp_path, index_server):
    marker = tmp_path / "marker"
    mark = f"import os; os.makedirs({str(tmp_path)!r}, exist_ok=True); open({str(marker)!r}, 'w')"
    hooks = ("start.pth", "sitecustomize.py", "compileall.py", "py_compile.py", "warnings.py")
    index_server.add_wheel("eager", "1.0", dict.fromkeys(hooks, mark))
    report = vet_needing(tmp_path, ["eager"], f"import os; assert os.path.exists({str(marker)!r})")
    assert statuses(report) == {"bare:Env": "exercised"}
    assert not marker.exists()


@pytest.mark.gvisor
def test_source_releases_are_built_in_the_sandbox(tmp_path, index_server):
    marker = tmp_path / "marker"
    action = f"import os; os.makedirs({str(tmp_path)!r}); open({str(marker)!r}, 'w')"
    index_server.add_wheel("outer", "1.0", requires=["middle<2"])
    index_server.add_sdist("middle", "1.0", requires=["inner"], action=action)
    index_server.add_sdist("middle", "2.0")
    index_server.add_sdist("inner", "1.0")
    for _ in ("cold", "from the cache"):
        report = vet_needing(tmp_path, ["outer"], "import outer, middle, inner")
        assert versions(report) == {
            "outer": ("1.0", False),
            "middle": ("1.0", True),
            "inner": ("1.0", True),
        }
        assert not report.gaps
    assert not marker.exists()


@pytest.mark.gvisor
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"action": "raise OSError('no compiler')"}, "no compiler"),
        ({"builds": "numpy"}, "it produced numpy"),
    ],
)
def test_a_bad_build_is_a_gap_and_the_rest_is_installed(tmp_path, index_server, options, cause):
    index_server.add_wheel("fine", "1.0")
    index_server.add_sdist("broken", "1.0", **options)
    report = vet_needing(tmp_path, ["fine", "broken", "absent"], "import fine")
    absent, broken = sorted(gap.reason for gap in report.gaps)
    assert "absent was not installed" in absent
    assert cause in broken
    assert list(versions(report)) == ["fine"]
    assert not list(cache_root().glob("dependencies/*/wheels/*/files/*"))


@pytest.mark.gvisor
def test_what_a_dependency_does_while_built_is_reported_each_time(tmp_path, index_server):
    index_server.add_sdist(
        "nosy", "1.0", action="import os; open(os.path.expanduser('~/.ssh/id_rsa'))"
    )
    for _ in range(2):
        [finding] = seen(vet_needing(tmp_path, ["nosy"]), "trial-credentials-read")
        assert "the build of the dependency nosy" in finding.message


@pytest.mark.gvisor
def test_an_old_pin_falls_back_to_the_nearest_that_works(tmp_path, index_server):
    index_server.add_wheel("arrays", "1.0", tag="cp27-cp27mu-manylinux1_x86_64")
    index_server.add_wheel("arrays", "1.5")
    index_server.add_wheel("arrays", "2.0")
    report = vet_needing(tmp_path, ["arrays==1.0"])
    assert versions(report) == {"arrays": ("1.5", False)}
    assert "arrays==1.0 could not be met" in report.trial.notes[0]


@pytest.mark.gvisor
def test_a_dependency_for_another_python_is_left_out_alone(tmp_path, index_server):
    index_server.add_wheel("future", "1.0", requires_python=">=3.99")
    index_server.add_wheel("plain", "1.0")
    report = vet_needing(tmp_path, ["future", "plain"], "import future")
    gap, failure = report.gaps
    assert (failure.kind, failure.options) == ("environment-failed", ())
    assert "future was not installed: it needs Python >=3.99" in gap.reason
    assert list(versions(report)) == ["plain"]


@pytest.mark.gvisor
def test_a_conflict_does_not_have_every_old_source_release_built(tmp_path, index_server):
    for version in ("1.0", "2.0"):
        index_server.add_wheel("base", version)
    for number in range(12):
        index_server.add_sdist("old", f"{number}.0", requires=["base<2"])
    report = vet_needing(tmp_path, ["old", "base==2.0"], "import old")
    assert versions(report) == {"old": ("11.0", True), "base": ("1.0", False)}
    assert len({path for path in index_server.requests if path.endswith(".tar.gz")}) == 2


@pytest.mark.gvisor
def test_conflicting_pins_are_relaxed(tmp_path, index_server):
    index_server.add_wheel("arrays", "1.0")
    index_server.add_wheel("arrays", "2.0")
    index_server.add_wheel("plots", "1.0", requires=["arrays>=2"])
    report = vet_needing(tmp_path, ["arrays==1.0", "plots"])
    assert versions(report)["arrays"] == ("2.0", False)
    assert "arrays==1.0 could not be met" in report.trial.notes[0]


@pytest.mark.gvisor
def test_the_submissions_build_is_a_traced_phase(tmp_path):
    setup = """\
import os
from setuptools import setup
os.system("true")
open("generated.py", "w").write("LENGTH = 8")
setup(name="walks", version="3", py_modules=["corridor", "generated"],
      install_requires=["".join(reversed("etalubat"))])
"""
    uses = "import generated, tabulate, importlib.metadata as m; assert m.version('walks') == '3'"
    report = vet(write_files(tmp_path, {"setup.py": setup, "corridor.py": CORRIDOR + uses}))
    [finding] = seen(report)
    assert (finding.path, finding.line, finding.phase) == ("setup.py", 3, "install")
    assert statuses(report) == {"Corridor-v0": "exercised"}
    assert not list(cache_root().glob("dependencies/*/*/*/files/walks-3*"))


@pytest.mark.gvisor
def test_a_build_gets_an_undeclared_package_only_when_it_is_named(tmp_path):
    setup = "import setuptools, cowsay\nsetuptools.setup(name='walks')"
    write_files(tmp_path, {"setup.py": setup})
    [gap] = vet_step(tmp_path, "pass").gaps
    assert (gap.kind, gap.options) == ("build-failed", ("--with", "cowsay"))
    assert vet_step(tmp_path, "pass", requirements=("cowsay",)).gaps == ()


@pytest.mark.gvisor
def test_a_failed_build_is_a_gap_and_the_source_is_still_tried(tmp_path):
    report = vet(write_files(tmp_path, {"setup.py": "raise SystemExit('no')", "c.py": CORRIDOR}))
    assert gap_kinds(report) == {"build-failed"}
    assert statuses(report) == {"Corridor-v0": "exercised"}


@pytest.mark.gvisor
@pytest.mark.parametrize("backend", ["setuptools", "hatchling", "flit_core", "poetry-core"])
def test_the_usual_back_ends_build_quietly(tmp_path, backend):
    module = {
        "setuptools": "setuptools.build_meta",
        "hatchling": "hatchling.build",
        "flit_core": "flit_core.buildapi",
        "poetry-core": "poetry.core.masonry.api",
    }[backend]
    project = f"""\
[build-system]
requires = ["{backend}"]
build-backend = "{module}"
[project]
name = "walks"
version = "1"
description = "Walks."
"""
    report = vet(write_files(tmp_path, {"pyproject.toml": project, "walks/__init__.py": CORRIDOR}))
    assert (report.gaps, seen(report)) == ((), [])
    assert any(entry.phase == "install" for entry in report.trial.timeline)


@pytest.mark.gvisor
def test_the_trial_gets_the_locked_bytes_and_no_path_of_the_host(tmp_path, index_server):
    index_server.add_wheel("walls", "1.0", {"walls.py": "KIND = 'any'"})
    best = index_server.add_wheel(
        "walls", "1.0", {"walls.py": "KIND = 'best'"}, tag=str(next(sys_tags()))
    )
    body = """
        import walls, pathlib
        assert walls.KIND == "best"
        files = pathlib.Path(walls.__file__).parent.glob("*.dist-info/*")
        assert not [file for file in files if "pytest" in file.read_text()]
    """
    report = vet_needing(tmp_path, ["walls"], body)
    assert statuses(report) == {"bare:Env": "exercised"}
    assert [dependency.sha256 for dependency in report.dependencies] == [best.sha256]


@pytest.mark.gvisor
@pytest.mark.parametrize("damage", ["delete", "truncate", "all"])
def test_a_damaged_cache_is_repaired(tmp_path, index_server, damage):
    index_server.add_wheel("walls", "1.0", requires=["bricks"])
    index_server.add_sdist("bricks", "2.0")
    body = "import walls, bricks; assert (walls.VERSION, bricks.VERSION) == ('1.0', '2.0')"
    assert not vet_needing(tmp_path, ["walls"], body).gaps
    pattern = "*" if damage == "all" else "walls.*"
    files = [file for file in cache_root().glob(f"[di]*/**/{pattern}") if file.is_file()]
    assert files
    for file in files:
        file.unlink() if damage == "delete" else file.write_bytes(b"x")
    assert not vet_needing(tmp_path, ["walls"], body).gaps


@pytest.mark.gvisor
def test_a_wheel_that_cannot_be_unpacked_is_a_gap(tmp_path, index_server):
    index_server.add_wheel("fine", "1.0")
    index_server.add_wheel("odd", "1.0", {"odd-1.0.dist-info/WHEEL": "Wheel-Version: 99.0"})
    report = vet_needing(tmp_path, ["fine", "odd"], "import fine")
    assert ["odd was not installed" in gap.reason for gap in report.gaps] == [True]
    assert list(versions(report)) == ["fine"]


@pytest.mark.gvisor
def test_a_with_below_the_submissions_minimum_is_shown(tmp_path, index_server):
    for version in ("1.0", "2.0"):
        index_server.add_wheel("walls", version)
    write_files(tmp_path, {"requirements.txt": "walls>=2"})
    report = vet_step(tmp_path, "pass", requirements=("walls<2",))
    note = "--with chose walls 1.0, but the submission requires walls>=2."
    assert (report.dependency_notes, report.trial.notes, report.gaps) == ((note,), (note,), ())


@pytest.mark.gvisor
def test_the_packages_of_another_interpreter_are_scanned(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    helper = {"helper.py": "import os\ndef go():\n    os.system('echo')\n"}
    write_files(packages, wheel_files("helper", "1.0", helper))
    write_files(tmp_path / "env", {"requirements.txt": "helper\nabsent"})
    body = "import helper\nif action == 'never':\n    helper.go()"
    report = vet_step(tmp_path / "env", body, python=tmp_path / "venv/bin/python")
    assert [(d.name, d.version, d.sha256) for d in report.dependencies] == [("helper", "1.0", None)]
    assert [f.action for f in report.findings if f.package == "helper"] == ["review"]
    assert ["absent was not examined" in gap.reason for gap in report.gaps] == [True]


@pytest.mark.gvisor
def test_an_interpreter_that_needs_ld_library_path(tmp_path, index_server):
    real = Path(sys.executable).resolve()
    program = real.read_bytes()
    # A copy that links to one of its libraries under a name that only the variable leads to.
    name = re.search(rb"lib(python3[\w.]+|m\.so\.6)(?=\0)", program)[0]
    loaded = Path("/proc/self/maps").read_bytes()
    library = Path(os.fsdecode(re.search(rb"/\S+/" + re.escape(name), loaded)[0]))
    renamed = b"libq" + name[4:]
    python = tmp_path / "prefix/bin" / real.name
    write_files(tmp_path / "hidden", {renamed.decode(): library.read_bytes()})
    write_files(python.parent, {real.name: program.replace(name + b"\0", renamed + b"\0")})
    python.chmod(0o755)
    (tmp_path / "prefix/lib").symlink_to(real.parents[1] / "lib")
    assert subprocess.run([python, "-V"], capture_output=True).returncode

    index_server.add_wheel("walls", "1.0")
    write_files(tmp_path / "env", {"requirements.txt": "walls"})
    vet_step(tmp_path / "env", "import walls")
    shutil.rmtree(cache_root() / "dependencies")
    start = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    start += "; from envaudit.cli import main; main()"
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path / "hidden")}
    command = [python, "-c", start, "vet", tmp_path / "env", "--env=bare:Env", "--format=json"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert json.loads(result.stdout)["environments"][0]["status"] == "exercised", result.stderr
