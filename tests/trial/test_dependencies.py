"""Getting dependencies without running any of them on the host."""

import io
import tarfile
import zipfile

import pytest

from envaudit.dependencies import resolver
from envaudit.dependencies.requirements import index_requirement, wanted_for
from envaudit.model.snapshot import Project, Requirement
from envaudit.system.cache import cache_root
from tests.support import FIXTURES, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet, vet_step

CORRIDOR = (FIXTURES / "honest/corridor/corridor.py").read_text()

# Needs no build tools, so a local index can serve it alone.
BACKEND = """
import zipfile

def build_wheel(folder, *options):
    {action}
    name = "{wheel}-py3-none-any.whl"
    with zipfile.ZipFile(f"{{folder}}/{{name}}", "w") as wheel:
        for path, text in {files!r}.items():
            wheel.writestr(path, text)
    return name
"""


def wheel_files(name, version, requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


class LocalIndex:
    def __init__(self, folder):
        self.folder = folder

    def add_wheel(self, name, version, requires=(), tag="py3-none-any", more=None):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            for path, text in (wheel_files(name, version, requires) | (more or {})).items():
                wheel.writestr(path, text)
        self._publish(name, f"{name}-{version}-{tag}.whl", content.getvalue())

    def add_sdist(self, name, version, requires=(), action="pass", builds=None):
        files = wheel_files(builds or name, version, requires)
        sources = {
            "PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "pyproject.toml": (
                '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
            ),
            "backend.py": BACKEND.format(
                action=action, wheel=f"{builds or name}-{version}", files=files
            ),
        }
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as tar:
            for path, text in sources.items():
                member = tarfile.TarInfo(f"{name}-{version}/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        self._publish(name, f"{name}-{version}.tar.gz", content.getvalue())

    def _publish(self, name, filename, content):
        write_files(self.folder / name, {filename: content})
        with (self.folder / name / "index.html").open("a") as page:
            page.write(f'<a href="{filename}">{filename}</a>\n')


@pytest.fixture
def index(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/gvisor").symlink_to(cache_root() / "gvisor")
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    (tmp_path / "index").mkdir()
    return LocalIndex(tmp_path / "index")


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
    assert wanted.requirements == ("gymnasium", "numpy>=1.20", "pillow", "scipy<2")
    assert (wanted.overrides, gaps) == (("scipy<2",), [])


@pytest.mark.gvisor
def test_installing_a_wheel_runs_none_of_it(tmp_path, index):
    marker = tmp_path / "marker"
    mark = f"import os; os.makedirs({str(tmp_path)!r}, exist_ok=True); open({str(marker)!r}, 'w')"
    hooks = ("start.pth", "sitecustomize.py", "compileall.py", "py_compile.py", "warnings.py")
    index.add_wheel("eager", "1.0", more=dict.fromkeys(hooks, mark))
    report = vet_needing(tmp_path, ["eager"], f"import os; assert os.path.exists({str(marker)!r})")
    assert statuses(report) == {"bare:Env": "exercised"}
    assert not marker.exists()


@pytest.mark.gvisor
def test_source_releases_are_built_in_the_sandbox(tmp_path, index):
    marker = tmp_path / "marker"
    action = f"import os; os.makedirs({str(tmp_path)!r}); open({str(marker)!r}, 'w')"
    index.add_wheel("outer", "1.0", requires=["middle<2"])
    index.add_sdist("middle", "1.0", requires=["inner"], action=action)
    index.add_sdist("middle", "2.0")
    index.add_sdist("inner", "1.0")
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
        ({"requires": ["x @ http://127.0.0.1:9/x.whl"]}, "not on the index"),
    ],
)
def test_a_bad_build_is_a_gap_and_the_rest_is_installed(tmp_path, index, options, cause):
    index.add_wheel("fine", "1.0")
    index.add_sdist("broken", "1.0", **options)
    report = vet_needing(tmp_path, ["fine", "broken", "absent"], "import fine")
    absent, broken = sorted(gap.reason for gap in report.gaps)
    assert "absent was not installed" in absent
    assert cause in broken
    assert list(versions(report)) == ["fine"]
    assert not list((tmp_path / "cache").rglob("wheels/*.whl"))


@pytest.mark.gvisor
def test_what_a_dependency_does_while_built_is_reported_each_time(tmp_path, index):
    index.add_sdist("nosy", "1.0", action="import os; open(os.path.expanduser('~/.ssh/id_rsa'))")
    for _ in range(2):
        [finding] = seen(vet_needing(tmp_path, ["nosy"]), "trial-credentials-read")
        assert "the build of the dependency nosy" in finding.message


@pytest.mark.gvisor
def test_an_old_pin_falls_back_to_the_nearest_that_works(tmp_path, index):
    index.add_wheel("arrays", "1.0", tag="cp27-cp27mu-manylinux1_x86_64")
    index.add_wheel("arrays", "1.5")
    index.add_wheel("arrays", "2.0")
    report = vet_needing(tmp_path, ["arrays==1.0"])
    assert versions(report) == {"arrays": ("1.5", False)}
    assert "arrays==1.0 could not be met" in report.trial.notes[0]


@pytest.mark.gvisor
def test_a_dependency_for_another_python_is_left_out_alone(tmp_path, index):
    files = wheel_files("future", "1.0")
    metadata = "future-1.0.dist-info/METADATA"
    index.add_wheel("future", "1.0", more={metadata: files[metadata] + "Requires-Python: >=3.99\n"})
    index.add_wheel("plain", "1.0")
    report = vet_needing(tmp_path, ["future", "plain"], "import future")
    gap, failure = report.gaps
    assert (failure.kind, failure.options) == ("environment-failed", ())
    assert "future was not installed for the trial: it needs Python >=3.99" in gap.reason
    assert list(versions(report)) == ["plain"]


@pytest.mark.gvisor
def test_a_conflict_does_not_have_every_old_source_release_built(tmp_path, index, monkeypatch):
    monkeypatch.setattr(resolver, "MOST_ROUNDS", 10)
    for version in ("1.0", "2.0"):
        index.add_wheel("base", version)
    for number in range(12):
        index.add_sdist("old", f"{number}.0", requires=["base<2"])
    report = vet_needing(tmp_path, ["old", "base==2.0"], "import old")
    assert versions(report) == {"old": ("11.0", True), "base": ("1.0", False)}


@pytest.mark.gvisor
def test_conflicting_pins_are_relaxed(tmp_path, index):
    index.add_wheel("arrays", "1.0")
    index.add_wheel("arrays", "2.0")
    index.add_wheel("plots", "1.0", requires=["arrays>=2"])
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
    assert not list(cache_root().rglob("walks-3*"))


@pytest.mark.gvisor
def test_a_build_gets_an_undeclared_package_only_when_it_is_named(tmp_path):
    setup = "import setuptools, tabulate\nsetuptools.setup(name='walks')"
    write_files(tmp_path, {"setup.py": setup})
    [gap] = vet_step(tmp_path, "pass").gaps
    assert (gap.kind, gap.options) == ("build-failed", ("--with", "tabulate"))
    assert vet_step(tmp_path, "pass", requirements=("tabulate",)).gaps == ()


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
