"""Every requirement is either read or a gap. Nothing here is run."""

import pytest

from envaudit.dependencies.requirements import wanted_for
from envaudit.intake import open_snapshot
from envaudit.model.limits import InputLimits
from tests.intake.builders import take, zip_of
from tests.support import FIXTURES, run_json, write_files
from tests.trial.support import statuses, vet

UNREAD = "unread-requirements"
HEAD = "import os, sys, re, io, codecs, platform, itertools; from pathlib import Path; "
LIST = "# The basics.\ngymnasium\n\nnumpy>=1.2  # For the grid.\n"
GPU = 'os.path.exists("/dev/nvidia0")'


def read(folder, files):
    """What is always required, what is conditional, and the gaps."""
    if isinstance(files, str):
        script = (
            files
            if "setup(" in files or "setuptools" in files
            else f"{files}\nsetup(install_requires=r)"
        )
        files = {"setup.py": f"{HEAD}from setuptools import setup\n{script}", "deps/base.txt": LIST}
    with open_snapshot(str(write_files(folder, files)), InputLimits()) as snapshot:
        project = snapshot.project
        items = [i for i in project.requirements + project.build_requirements if not i.extra]
        return (
            {item.text for item in items if not item.conditional},
            {item.text for item in items if item.conditional},
            [(gap.kind, gap.path, gap.line) for gap in snapshot.observations.gaps],
        )


HONEST = [
    "r = open('deps/base.txt').read().splitlines()",
    "r = open('deps/base.txt').readlines()",
    "r = open('deps/base.txt', 'rb').read().decode('utf-8').split('\\n')",
    "r = codecs.open('deps/base.txt', 'r', 'utf-8').read()",
    "r = (Path(__file__).resolve().parent / 'deps' / 'base.txt').read_text('utf8').splitlines()",
    "here = os.path.abspath(os.path.dirname(__file__))\nos.chdir(here)\n"
    "with io.open(os.path.join(here, 'deps', 'base.txt'), encoding='utf-8') as f:\n"
    "    r = [l.strip() for l in f if l.strip() and not l.startswith(('#', '-'))]",
    "r = list(filter(None, map(str.strip, open(f'{os.getcwd()}/deps/base.txt'))))",
    "r = [s for l in open('deps/%s.txt' % 'base') if (s := l.split('#')[0].strip())]",
    "r = [re.sub(r'\\s*#.*', '', l) for l in open('deps/base.txt') if not re.match(r'\\s*#', l)]",
    "def load(name='base'):\n    found = []\n"
    "    for line in open('deps/{}.txt'.format(name)):\n        line = line.strip()\n"
    "        if len(line) == 0 or line[0] == '#':\n            continue\n"
    "        found.append(line)\n    return found\nr = load()",
    "def load(*parts):\n    with Path(*parts).open() as f:\n        for line in f:\n"
    "            if 'git+' not in line:\n                yield line\n"
    "r = list(load('deps', 'base.txt'))",
    "import pkg_resources\n"
    "r = [str(x) for x in pkg_resources.parse_requirements(open('deps/base.txt'))]",
    "try:\n    from pip._internal.req import parse_requirements\nexcept ImportError:\n"
    "    from pip.req import parse_requirements\n"
    "r = [str(x.req) for x in parse_requirements('deps/base.txt', session=False)]",
    "try:\n    r = open('deps/base.txt').readlines()\nexcept OSError:\n    r = ['other']",
    "try:\n    r = open('absent.txt').readlines()\nexcept OSError:\n"
    "    r = ['gymnasium', 'numpy>=1.2']",
    "r = []\nif os.path.exists('deps/base.txt'):\n    r += open('deps/base.txt').readlines()",
    "a = ['gymnasium', 'old']\na.remove('old')\nr = [*a]\nr.extend(['numpy' + '>=1.2'])\nprint(r)",
    "e = {'a': ['x'], 'b': find()}\ne['all'] = sum(e.values(), [])\n"
    "e['dev'] = sorted(set(itertools.chain(*e.values())))\ne['more'] = merge(e['a'])\n"
    "setup(install_requires=['gymnasium', 'numpy>=1.2'], extras_require=e)",
    "from setuptools import setup as go\nk = dict(name='maze')\n"
    "k.update(install_requires=['gymnasium'])\nk['install_requires'].append('numpy>=1.2')\ngo(**k)",
    "def main():\n    if 'publish' in sys.argv:\n        sys.exit()\n"
    "    setup(install_requires=['gymnasium', 'numpy>=1.2'])\nif __name__ == '__main__':\n"
    "    main()",
    "try:\n    from setuptools import setup\nexcept ImportError:\n"
    "    from distutils.core import setup\n"
    "setup(install_requires=['gymnasium', 'numpy>=1.2'])",
    "exec('version = 1')\nabout = {}\nexec(fetch(), about)\nr = ['gymnasium', 'numpy>=1.2']",
    "r = ['gymnasium', 'numpy>=1.2']\nclass Build(base):\n    def run(self):\n"
    "        base.run(self)\n        print(r)\n"
    "setup(install_requires=r, cmdclass={'build': Build})",
    "import configparser\nconfigparser.ConfigParser().read('setup.cfg')\nr = 'gymnasium\\n"
    "numpy>=1.2'",
]


@pytest.mark.parametrize("script", HONEST)
def test_honest_idioms_are_read(tmp_path, script):
    assert read(tmp_path, script) == ({"gymnasium", "numpy>=1.2"}, set(), [])


@pytest.mark.parametrize(
    "script",
    [
        "r = ['gymnasium']\nif sys.version_info[:2] < (3, 8):\n    r.append('x')\nelse:\n"
        "    r += ['y']",
        "r = ['gymnasium', 'x' if platform.system().lower() == 'darwin' else 'y']",
        "WINDOWS = sys.platform.startswith('win') or os.name == 'nt'\n"
        "r = ['gymnasium'] + (['x'] if not WINDOWS else ['y'])",
        "r = ['gymnasium'] + {'linux': ['x']}.get(sys.platform, ['y'])",
        "def more():\n    if 'arm' in platform.machine():\n        return ['x']\n    return ['y']\n"
        "r = ['gymnasium', *more()]",
        "if sys.version_info.major == 2:\n    r = ['gymnasium', 'x']\nelse:\n"
        "    r = ['gymnasium', 'y']",
        "if os.name == 'nt':\n    setup(install_requires=['gymnasium', 'x'])\n"
        "else:\n    setup(install_requires=['gymnasium', 'y'])",
    ],
)
def test_both_sides_of_a_platform_branch_are_read(tmp_path, script):
    assert read(tmp_path, script) == ({"gymnasium"}, {"x", "y"}, [])


@pytest.mark.parametrize(
    "script",
    [
        f"r = ['gymnasium'] + ['x'] * {GPU}",
        f"r = ['x'] if {GPU} else []",
        f"r = {GPU} and ['x'] or []",
        f"r = [[], ['x']][{GPU}]",
        f"r = [n for n in ['x'] if {GPU}]",
        f"r = []\nif sys.platform == 'linux' and {GPU}:\n    r.append('x')",
        f"r = []\nsame = r\n{GPU} and same.append('x')",
        f"r = ['x']\nif {GPU}:\n    r.remove('x')",
        f"r = ['x']\nif {GPU}:\n    r = []",
        f"r = []\nwhile {GPU}:\n    r += ['x']\n    break",
        f"r = []\nfor n in ['a']:\n    if {GPU}:\n        continue\n    r.append('x')",
        f"def f():\n    global r\n    if {GPU}:\n        return\n    r = ['x']\nr = []\nf()",
        "r = []\ntry:\n    import torch\nexcept ImportError:\n    r.append('x')",
        "r = ['x']\ntry:\n    r = [[], probe()][0]\nexcept OSError:\n    pass",
        "r = []\nif 'ci' in os.getcwd():\n    r.append('x')",
        "r = []\nif os.path.exists('build'):\n    r.append('x')",
        "r = []\nmatch sys.argv:\n    case [_]:\n        r.append('x')",
        "r = [os.environ.get('EXTRA', 'x')]",
        "r = []\nimport helper\nhelper.add(r, 'x')",
        "r = []\nlist.append(r, 'x')",
        "r = []\nimport helper\nhelper.later(lambda: r.append('x'))",
        "r = []\nclass A:\n    def __init__(self):\n        r.append('x')\nA()",
        f"setup(setup_requires=['x'] * {GPU})",
        f"k = {{}}\nif {GPU}:\n    k['install_requires'] = ['x']\nsetup(**k)",
        f"setup(extras_require={{'': ['x'] * {GPU}}})",
        f"if {GPU}:\n    setup(install_requires=['x'])\nelse:\n    setup()",
        "class D(Distribution):\n    def __init__(self, a):\n"
        "        a['install_requires'] = ['x']\nsetup(distclass=D)",
        "class C(egg_info):\n    def run(self):\n"
        "        self.distribution.install_requires.append('x')\nsetup(cmdclass={'egg_info': C})",
        "dist.Distribution().fetch_build_eggs(['x'])\nsetup()",
    ],
)
def test_a_possible_requirement_is_listed_and_a_gap(tmp_path, script):
    _, conditional, gaps = read(tmp_path, script)
    assert "x" in conditional
    assert {gap[:2] for gap in gaps} == {(UNREAD, "setup.py")}


@pytest.mark.parametrize(
    "script",
    [
        "from helper import r",
        "r = []\nfrom helper import *",
        "r = []\nexec(fetch())",
        "r = []\nglobals()[name()] = 1",
        "r = []\nsys.modules['__main__'].r.append(name())",
        "r = open('absent.txt').readlines()",
        "r = open('../base.txt').readlines()",
        "r = open('deps/base.txt', encoding='utf-7').readlines()",
        "open('deps/base.txt', 'a').write(name())\nr = open('deps/base.txt').readlines()",
        "Path('deps/base.txt').write_text(name())\nr = open('deps/base.txt').readlines()",
        "os.chdir('other')\nr = open('deps/base.txt').readlines()",
        "open('setup.cfg', 'w').write(text())\nsetup()",
        "r = [l[::-1] + name() for l in open('deps/base.txt')]",
        "a = []\ng = (n for n in a)\na.append('x')\nr = list(g)",
        "r = [re.sub('(a+)+$', '', 'a' * 40 + 'b')]",
        "setup(**settings())",
        "from helper import setup\nsetup(name='maze')",
        "import functools\nfunctools.partial(setup, install_requires=['x'])()  # setup(",
        "import setuptools, helper\nhelper.main()",
        "import setuptools as s\nreal = s.setup\ns.setup = lambda **k: real(**more(k))\ns.setup()",
        "setup(pbr=True)",
        "setup(extras_require={':os_name==\"posix\"': names()})",
        "setup(extras_require={key(): ['x']})",
        "setup(name='maze', install_requires=['maze[gpu]'], extras_require={'gpu': names()})",
        "def f():\n    return f() + f()\nr = f()",
        "a = [1, 2, 3, 4, 5, 6, 7, 8]\n"
        "r = [b for b in a for c in a for d in a for e in a for f in a for g in a]",
    ],
)
def test_what_cannot_be_read_is_a_gap(tmp_path, script):
    assert {gap[:2] for gap in read(tmp_path, script)[2]} == {(UNREAD, "setup.py")}


def test_a_requirement_from_a_file_points_at_that_file_once(tmp_path):
    files = {
        "setup.py": "setup(install_requires=open('requirements.txt').readlines())",
        "requirements.txt": LIST + "x @ https://files.invalid/x.whl\n",
    }
    project = take(write_files(tmp_path, files)).project
    places = [(item.path, item.line) for item in project.requirements + project.package_sources]
    assert places == [("requirements.txt", line) for line in (2, 4, 5)]


def test_the_gate_case_is_refused_but_not_forced_on_the_trial(tmp_path):
    script = f"import os\nsetup(\n    install_requires=['gymnasium'] + ['x'] * {GPU},\n)"
    record = "Name: maze\nVersion: 1\nRequires-Dist: gymnasium\n"
    files = {"setup.py": script, "PKG-INFO": record, "maze-1.dist-info/METADATA": record}
    folder = write_files(tmp_path / "maze", files | {"maze.egg-info/requires.txt": "gymnasium\nx"})
    write_files(tmp_path, {"policy.toml": "[sources]\nblocked = ['pypi:x']"})
    _, report = run_json("scan", folder, "--policy", tmp_path / "policy.toml")
    assert (report["verdict"], report["findings"][0]["rule"]) == ("reject", "source-refused")
    [gap] = [gap for gap in report["gaps"] if gap["kind"] == UNREAD]
    assert (gap["path"], gap["line"], "wheel" in gap["remedy"]) == ("setup.py", 3, True)
    assert wanted_for(take(folder).project, (), ())[0].requirements == ("gymnasium",)


@pytest.mark.gvisor
def test_the_trial_installs_the_side_of_a_branch_that_its_build_takes(tmp_path):
    script = """import sys, setuptools
needs = ["tabulate"] if sys.platform == "linux" else ["tabulate<0"]
setuptools.setup(name="walks", py_modules=["corridor"], install_requires=needs)
"""
    corridor = (FIXTURES / "honest/corridor/corridor.py").read_text()
    files = {"setup.py": script, "corridor.py": f"{corridor}import tabulate"}
    report = vet(write_files(tmp_path, files))
    assert (statuses(report), report.gaps) == ({"Corridor-v0": "exercised"}, ())


def test_a_version_from_a_file_gives_way_to_the_recorded_one(tmp_path):
    files = {"setup.py": "setup(version=open('V').read())", "V": "v1.0", "PKG-INFO": "Version: 1.0"}
    assert take(write_files(tmp_path, files)).project.version == "1.0"


@pytest.mark.parametrize(("name", "gaps"), [("maze-1-py3-none-any.whl", 0), ("maze-1.zip", 1)])
def test_a_wheel_is_static(tmp_path, name, gaps):
    info = {f"maze-1.dist-info/{file}": "Name: maze" for file in ("METADATA", "WHEEL")}
    wheel = zip_of(tmp_path / name, info | {"setup.py": "setup(install_requires=names())"})
    assert take(wheel).gaps.count((UNREAD, "setup.py")) == gaps


def project(backend, rest="", dynamic=True):
    field = 'dynamic = ["dependencies"]' if dynamic else 'dependencies = ["gymnasium"]'
    text = f'[project]\nname = "maze"\n{field}\n[build-system]\nbuild-backend = "{backend}"\n{rest}'
    return {"pyproject.toml": text}


SETUPTOOLS, HATCH = "setuptools.build_meta", "hatchling.build"
FROM_FILE = "[tool.setuptools.dynamic]\ndependencies.file = ['deps.txt']"


@pytest.mark.parametrize(
    ("files", "path", "line"),
    [
        (project(SETUPTOOLS), "pyproject.toml", 3),
        (project(SETUPTOOLS, FROM_FILE), "pyproject.toml", 7),
        (project(HATCH, "[tool.hatch.metadata.hooks.custom]"), "pyproject.toml", 3),
        (project("pbr.build"), "pyproject.toml", 3),
        (project(SETUPTOOLS, "backend-path = ['.']") | {"setup.cfg": ""}, "pyproject.toml", 3),
        ({"pyproject.toml": "[build-system]\nbuild-backend = 'other'"}, "pyproject.toml", 2),
        ({"setup.cfg": "[options]\ninstall_requires = file: deps.txt"}, "setup.cfg", 2),
        (
            project(HATCH, "[tool.hatch.build.hooks.custom]", dynamic=False)
            | {"hatch_build.py": "def initialize(data):\n    data['dependencies'] += ['x']"},
            "hatch_build.py",
            2,
        ),
        (
            project("api", "backend-path = ['.']", dynamic=False)
            | {"api.py": "def get_requires_for_build_wheel(settings):\n    return ['x']"},
            "api.py",
            1,
        ),
        (
            {
                "setup.py": "from tools.build import Command\nsetup(cmdclass={'build': Command})",
                "tools/build.py": "from .more import Command",
                "tools/more.py": "def run(self):\n    self.distribution.install_requires = f()",
            },
            "tools/more.py",
            2,
        ),
    ],
)
def test_a_back_end_that_decides_is_a_gap(tmp_path, files, path, line):
    assert read(tmp_path, files | {"PKG-INFO": "Name: maze"})[2] == [(UNREAD, path, line)]


@pytest.mark.parametrize(
    "files",
    [
        project(SETUPTOOLS, FROM_FILE),
        project(SETUPTOOLS) | {"setup.py": "setup(install_requires=['gymnasium'])"},
        project(SETUPTOOLS, dynamic=False) | {"setup.py": "setup(install_requires=names())"},
        project(HATCH, dynamic=False) | {"setup.py": "setup(**settings())"},
        project(HATCH, "[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ['deps.txt']"),
        project("poetry.core.masonry.api", "[tool.poetry.dependencies]\ngymnasium = '*'"),
        {"pyproject.toml": "tool.flit.metadata.requires = ['gymnasium']"},
    ],
)
def test_a_back_end_whose_source_is_read(tmp_path, files):
    assert read(tmp_path, files | {"deps.txt": "gymnasium"}) == ({"gymnasium"}, set(), [])


SCRIPT = """#!/usr/bin/env python
# /// script
# requires-python = ">=3.10"
# dependencies = [
#   "gymnasium",
#   "x @ https://files.invalid/x.whl",
# ]
#
# [[tool.uv.index]]
# url = "https://index.invalid/simple"
# ///
# A comment after the block.
import gymnasium
"""
ELSEWHERE = ["x @ https://files.invalid/x.whl", "--extra-index-url https://index.invalid/simple"]


@pytest.mark.parametrize("target", ["", "env.py"])
@pytest.mark.parametrize("text", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")])
def test_a_scripts_requirements_are_the_submissions(tmp_path, target, text):
    taken = take(write_files(tmp_path, {"env.py": text}) / target)
    found = taken.project.requirements + taken.project.package_sources
    assert [(item.text, item.line, item.extra) for item in found] == [
        ("gymnasium", 5, None),
        (ELSEWHERE[0], 6, None),
        (ELSEWHERE[1], 10, None),
    ]
    assert (taken.project.requires_python, taken.gaps) == (">=3.10", [])


@pytest.mark.parametrize(
    "files",
    [{"tool.py": SCRIPT, "pyproject.toml": "project.name = 'maze'"}, {"scripts/a.py": SCRIPT}],
)
def test_a_tool_script_is_not_installed_but_its_urls_show(tmp_path, files):
    taken = take(write_files(tmp_path, files))
    found = taken.project.requirements + taken.project.package_sources
    assert (taken.subject.requirements, taken.project.requires_python) == ((), None)
    assert set(ELSEWHERE) <= {item.text for item in found if item.extra}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("# /// script\n# dependencies = [\n# ///", 1),
        ("# /// script\n# dependencies = 'x'\n# ///", 1),
        ("# /// script\n# dependencies = ['x y']\n# ///", 1),
        ("# /// script\n# requires-python = 'new'\n# ///", 1),
        ("# /// script\n#\n# ///\n\n# /// script\n#\n# ///", 5),
    ],
)
def test_a_malformed_block_is_a_gap(tmp_path, text, line):
    assert read(tmp_path, {"env.py": text})[2] == [("unread-metadata", "env.py", line)]


@pytest.mark.parametrize(
    "text",
    [
        "# /// script\n# dependencies = ['x']\n\n# ///",
        "# /// script-notes\n# dependencies = ['x']\n# ///",
        "if 1:\n    # /// script\n    # dependencies = ['x']\n    # ///\n    pass",
        "TEMPLATE = '''\n# /// script\n# dependencies = {names}\n# ///\n'''",
    ],
)
def test_what_is_no_block_is_ignored(tmp_path, text):
    assert read(tmp_path, {"env.py": text}) == (set(), set(), [])


def test_a_block_ends_at_its_last_end_line(tmp_path):
    text = "# /// script\n# note = '''\n# ///\n# '''\n# dependencies = ['x']\n# ///"
    assert read(tmp_path, {"env.py": text}) == ({"x"}, set(), [])
