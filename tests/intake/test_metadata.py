"""Packaging metadata, in each of the forms that projects use."""

import pytest
from packaging.requirements import Requirement

from envaudit.intake.metadata.poetry import specifier
from tests.intake.builders import inside, take
from tests.support import write_files

CORE = """Metadata-Version: 2.1
Name: maze
Version: 1.0
Requires-Python: >=3.9
Requires-Dist: numpy>=1.2,<2
Requires-Dist: pygame; extra == "render"

Requires-Dist: only-in-the-description
"""
FORMS = {
    "wheel": {
        "maze-1.0.dist-info/METADATA": CORE,
        "maze-1.0.dist-info/entry_points.txt": "[gymnasium.envs]\n__root__ = maze:register\n",
    },
    "sdist": {
        "PKG-INFO": CORE,
        "setup.py": "from setuptools import setup\nsetup(version=read_version())",
        "maze.egg-info/entry_points.txt": "[gymnasium.envs]\n__root__ = maze:register\n",
    },
    "pyproject": {
        "pyproject.toml": """
[project]
name = "maze"
version = "1.0"
requires-python = ">=3.9"
dynamic = ["dependencies"]
optional-dependencies.render = ["pygame"]
entry-points."gymnasium.envs".__root__ = "maze:register"
[tool.setuptools.dynamic]
dependencies.file = ["requirements.txt"]
""",
        "requirements.txt": "numpy>=1.2,<2  # For the grid.\n",
    },
    "poetry": {
        "pyproject.toml": """
[tool.poetry]
name = "maze"
version = "1.0"
extras.render = ["pygame"]
plugins."gymnasium.envs".__root__ = "maze:register"
[tool.poetry.dependencies]
python = ">=3.9"
numpy = "^1.2"
pygame = { version = "*", optional = true }
"""
    },
    "setup.cfg": {
        "setup.cfg": """
[metadata]
name = maze
version = 1.0
[options]
python_requires = >=3.9
install_requires =
    numpy>=1.2,<2
[options.extras_require]
render = pygame
[options.entry_points]
gymnasium.envs =
    __root__ = maze:register
"""
    },
    "setup.py": {
        "setup.py": """
import setuptools
BASE = ["numpy>=1.2,<2"]
EXTRAS = dict(render=["pygame"])
settings = {"version": "1.0", "python_requires": ">=3.9"}
if __name__ == "__main__":
    setuptools.setup(
        name="maze", install_requires=BASE + [], extras_require=EXTRAS, long_description=read(),
        entry_points={"gymnasium.envs": ["__root__ = maze:register"]}, **settings,
    )
"""
    },
}


def as_notepad_saves(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def test_a_placeholder_is_not_the_version(tmp_path):
    setup = "version = 'unknown'\nversion = read()\nsetup(name='maze', version=version)"
    taken = take(write_files(tmp_path, {"setup.py": setup, "PKG-INFO": CORE}))
    assert taken.project.version == "1.0"


@pytest.mark.parametrize("save", [str, as_notepad_saves])
@pytest.mark.parametrize("files", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_project(tmp_path, files, save):
    taken = take(write_files(tmp_path, {path: save(text) for path, text in files.items()}))
    project = taken.project
    assert (project.name, project.version, project.requires_python) == ("maze", "1.0", ">=3.9")
    assert {(item.text, item.extra) for item in project.requirements} == {
        ("numpy>=1.2,<2", None),
        ("pygame", "render"),
    }
    for item in project.requirements:
        assert item.text[:5] in files[item.path].split("\n")[item.line - 1]
    assert [(e.group, e.name, e.value) for e in project.entry_points] == [
        ("gymnasium.envs", "__root__", "maze:register")
    ]
    assert taken.gaps == []


def test_requirements_files(tmp_path):
    files = {
        "requirements.txt": "-r more/base.txt\n-e .\nnumpy==1.26 \\\n  --hash=sha256:00\n".encode(
            "utf-16"
        ),
        "more/base.txt": "-r ../requirements.txt\n-r ../../outside.txt\n\npygame",
    }
    found = take(write_files(tmp_path, files)).project.requirements
    assert [(item.text, item.path, item.line) for item in found] == [
        ("numpy==1.26", "requirements.txt", 3),
        ("-r ../../outside.txt", "more/base.txt", 2),
        ("pygame", "more/base.txt", 4),
    ]


def test_a_requirements_file_gives_way_to_declared_dependencies(tmp_path):
    taken = take(write_files(tmp_path, FORMS["setup.cfg"] | {"requirements.txt": "torch"}))
    assert taken.subject.requirements == ("numpy>=1.2,<2",)


@pytest.mark.parametrize(
    ("marker", "rest"),
    [
        ('os_name == "nt" and extra == "all"', 'os_name == "nt"'),
        ('extra == "all" and os_name == "nt"', 'os_name == "nt"'),
        (
            "(os_name == 'nt' or os_name == 'java') and (extra == 'all')",
            'os_name == "nt" or os_name == "java"',
        ),
        ('extra == "all" or extra == "dev"', "None"),
    ],
)
def test_an_extras_marker_is_taken_off(tmp_path, marker, rest):
    project = take(write_files(tmp_path, {"PKG-INFO": f"Requires-Dist: pygame ; {marker}"})).project
    item = project.requirements[0]
    assert (item.extra, str(Requirement(item.text).marker)) == ("all", rest)


@pytest.mark.parametrize(
    ("poetry", "standard"),
    [
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0", ">=0.0,<0.1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        ("^1 || ^3", ""),
    ],
)
def test_poetrys_constraints(poetry, standard):
    assert specifier(poetry) == standard


@pytest.mark.parametrize(
    ("files", "root"),
    [
        ({}, "src"),
        ({}, "maze-1.0.data/purelib"),
        ({}, "my-envs"),
        ({"setup.py": "setup(package_dir={'': 'python'})"}, "python"),
        ({"setup.py": "setup(package_dir={'maze': 'python/maze'})"}, "python"),
        ({"setup.cfg": "[options]\npackage_dir =\n    =python"}, "python"),
        ({"pyproject.toml": "tool.setuptools.packages.find.where = ['python']"}, "python"),
        ({"pyproject.toml": "tool.hatch.build.targets.wheel.packages = ['python/maze']"}, "python"),
        (
            {"pyproject.toml": "tool.poetry.packages = [{include = 'maze', from = 'python'}]"},
            "python",
        ),
        ({"envs/one/pyproject.toml": ""}, "envs/one/src"),
    ],
)
def test_import_roots(tmp_path, files, root):
    taken = take(write_files(tmp_path, files | {f"{root}/maze/__init__.py": ""}))
    assert root in taken.project.import_roots


def test_no_import_root_leaves_the_submission(tmp_path):
    files = {"setup.py": "setup(package_dir={'': '..', 'maze': '/maze'})"}
    assert take(write_files(tmp_path, files)).project.import_roots == ("",)


@pytest.mark.parametrize(
    ("files", "name"),
    [({}, "my_maze"), ({"pyproject.toml": "tool.setuptools.package-dir = {echo = '.'}"}, "echo")],
)
def test_a_root_that_is_a_package(tmp_path, files, name):
    folder = write_files(tmp_path / "my-maze", files | {"__init__.py": ""})
    assert take(folder).project.root_package == name


def test_a_folder_of_projects_has_all_their_requirements_but_a_project_not_its_examples(tmp_path):
    write_files(
        tmp_path,
        inside("one", FORMS["wheel"]) | {"two/setup.py": "setup(install_requires='scipy')"},
    )
    assert take(tmp_path).subject.requirements == ("numpy>=1.2,<2", "scipy")
    write_files(tmp_path, {"pyproject.toml": "project.name = 'top'"})
    assert take(tmp_path).subject.requirements == ()


@pytest.mark.parametrize(
    "settings",
    [
        "build-system = {build-backend = 'tools.hook:api', backend-path = ['.']}",
        "tool.hatch.build.targets.wheel.hooks.custom.path = 'tools/hook.py'",
        "tool.poetry.build.script = 'tools/hook.py'",
        "tool.setuptools.cmdclass.build_py = 'tools.hook.Build'",
    ],
)
def test_build_scripts(tmp_path, settings):
    taken = take(write_files(tmp_path, {"pyproject.toml": settings, "tools/hook.py": ""}))
    assert taken.project.build_scripts == ("tools/hook.py",)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "a = " + "[" * 5000),
        ("setup.cfg", "name"),
        ("pyproject.toml", "a." * 500_000 + "a = 1"),
        ("setup.cfg", "[options]\n" + "name\n" * 400_000),
        ("requirements.txt", "a" * 1_000_000),
        ("setup.py", "setup(install_requires=['numpy'])\n" + "#" * 300_000),
        ("setup.py", "setup(install_requires=['numpy']"),
    ],
    ids=["toml", "deep", "cfg", "dotted", "bad-lines", "long", "long-script", "bad-script"],
)
def test_unreadable_metadata_is_a_gap(tmp_path, path, text):
    assert take(write_files(tmp_path, {path: text})).gaps == [("unread-metadata", path)]


def test_settings_of_the_wrong_type_and_names_that_multiply_do_no_harm(tmp_path):
    doubling = "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(60))
    files = {
        "pyproject.toml": "project = 3\ntool.poetry.dependencies.a = [3]",
        "setup.py": f"a0 = ['x']\n{doubling}setup(name='maze', setup_requires=a60)",
    }
    assert take(write_files(tmp_path, files)).project.name == "maze"


def test_packaging_files_are_found_in_any_case(tmp_path):
    files = {"SETUP.CFG": "[metadata]\nname = maze  # For now.", "Requirements.TXT": "numpy"}
    subject = take(write_files(tmp_path, files)).subject
    assert (subject.name, subject.requirements) == ("maze", ("numpy",))


def test_an_old_sdist_keeps_its_requirements_in_the_egg_info(tmp_path):
    listed = "numpy\n\n[:os_name == 'nt']\ncolorama\n\n[render]\npygame\n"
    files = {"setup.py": "setup(install_requires=read())", "maze.egg-info/requires.txt": listed}
    found = take(write_files(tmp_path, files)).subject.requirements
    assert found == ("numpy", "colorama; os_name == 'nt'")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "tool.poetry.plugins.console_scripts.walk = 'maze:main'"},
        {"pyproject.toml": "tool.poetry.scripts.walk = {callable = 'maze:main'}"},
        {"pyproject.toml": "tool.poetry.scripts.walk = {reference = 'maze:main'}"},
        {"pyproject.toml": "project.entry-points.console_scripts.walk = 'maze:main'"},
        {"pyproject.toml": "tool.setuptools.dynamic.entry-points.file = 'points.ini'"},
        {"setup.cfg": "[options]\nentry_points = file: points.ini"},
        {"setup.cfg": "[options]\nentry_points =\n  [console_scripts]\n  walk = maze:main"},
        {
            "setup.py": "# coding: gbk\n# 走\n".encode("gbk")
            + b"setup(entry_points={'console_scripts': ['walk = maze:main']})"
        },
    ],
)
def test_less_usual_ways_to_declare_a_command(tmp_path, files):
    taken = take(write_files(tmp_path, files | {"points.ini": "[console_scripts]\nwalk=maze:main"}))
    found = [(entry.group, entry.name, entry.value) for entry in taken.project.entry_points]
    assert (found, taken.gaps) == ([("console_scripts", "walk", "maze:main")], [])


@pytest.mark.parametrize(
    "odd",
    [
        "a line that is no header",
        "From somewhere",
        "Name: another\nVERSION: 2",
        "Content-Type: multipart/mixed; boundary=x",
        "Summary: folded\n Requires-Dist: only-in-the-summary",
        "Author: Caf\xe9",
    ],
)
def test_an_odd_header_hides_no_requirement(tmp_path, odd):
    text = f"Name: maze\nVersion: 1.0\n{odd}\nrequires-DIST: numpy\nRequires-Dist: gym\n  <1\n"
    project = take(write_files(tmp_path, {"PKG-INFO": text.encode("latin-1")})).project
    assert (project.name, project.version) == ("maze", "1.0")
    assert [item.text for item in project.requirements] == ["numpy", "gym <1"]
    assert project.requirements[0].line == 4 + odd.count("\n")
