"""A working checkout: what tools left is left out, and nothing can hide among it."""

import importlib.util
import marshal
import py_compile
from pathlib import Path

import pytest

from tests.intake.builders import MAZE, as_bytes, commit_all, git, inside, take, zip_of
from tests.support import write_files

PACKAGES = "lib/python3.11/site-packages"
VENV = {"pyvenv.cfg": "home = /usr/bin", f"{PACKAGES}/walls.py": "", "bin/activate_this.py": ""}


def cache(source, **options):
    cached = source.parent / "__pycache__" / Path(importlib.util.cache_from_source(source)).name
    return Path(py_compile.compile(source, cached, doraise=True, **options))


@pytest.fixture
def checkout(tmp_path):
    folder = write_files(tmp_path / "checkout", MAZE)
    commit_all(folder)
    return folder


@pytest.mark.parametrize("venv", [".venv", "env", ".tox/py311"])
def test_a_checkout_gives_the_clean_result_and_says_what_was_left_out(tmp_path, checkout, venv):
    write_files(
        checkout, inside(venv, VENV) | {"dist/maze-1.0.tar.gz": "x", "build/lib/maze/rooms.py": ""}
    )
    (checkout / venv / "bin/python").symlink_to("/usr/bin/python3")
    (checkout / venv / "lib64").symlink_to("lib")
    cache(checkout / "maze/rooms.py")
    taken = take(checkout)
    assert (taken.contents, taken.findings, taken.gaps) == (as_bytes(MAZE), [], [])
    assert set(taken.subject.left_out) == {
        ".git/",
        f"{venv}/",
        "build/",
        "dist/",
        "maze/__pycache__/",
    }
    assert taken.subject.sha256 == take(write_files(tmp_path / "clean", MAZE)).subject.sha256


def test_archives_and_the_gate_leave_nothing_out(tmp_path):
    files = MAZE | inside(".venv", VENV) | {".git/HEAD": "ref: refs/heads/main"}
    whole = take(write_files(tmp_path / "folder", files), everything=True)
    for taken in (whole, take(zip_of(tmp_path / "a.zip", files))):
        assert (taken.contents, taken.subject.left_out) == (as_bytes(files), ())


@pytest.mark.parametrize(
    ("init_options", "then"),
    [
        ((), ("status",)),
        ((), ("update-index", "--skip-worktree", "maze/rooms.py")),
        ((), ("update-index", "--index-version", "4")),
        ((), ("update-index", "--split-index")),
        (("--object-format=sha256",), ("status",)),
    ],
    ids=["version-2", "version-3", "version-4", "split", "sha256"],
)
def test_what_git_tracks_is_never_left_out(tmp_path, init_options, then):
    tracked = MAZE | {f".venv/{PACKAGES}/{'long' * 40}.py": "", f".venv/{PACKAGES}/more.py": ""}
    commit_all(write_files(tmp_path, tracked), *init_options)
    git(tmp_path, *then)
    assert take(write_files(tmp_path, inside(".venv", VENV))).contents == as_bytes(tracked)


def test_tracked_files_are_known_below_the_top_and_in_a_worktree(tmp_path):
    files = MAZE | inside(".venv", VENV)
    commit_all(write_files(tmp_path / "main", inside("envs/maze", files)))
    git(tmp_path / "main", "worktree", "add", tmp_path / "other")
    git(tmp_path / "main/envs/maze", "init")  # A planted repository, which tracks nothing.
    for top in ("main", "other"):
        assert take(tmp_path / top / "envs/maze").contents == as_bytes(files)
    assert ".git" not in take(tmp_path / "other").contents


def test_with_an_unreadable_index_anything_may_be_tracked(checkout):
    write_files(checkout, inside(".venv", VENV) | {".git/index": "damaged"})
    assert take(checkout).contents == as_bytes(MAZE | inside(".venv", VENV))


def test_the_checkouts_git_configuration_is_not_run(tmp_path, checkout):
    git(checkout, "config", "core.fsmonitor", f"touch {tmp_path}/marker")
    take(write_files(checkout, inside(".venv", VENV)))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("disguise", "hidden"),
    [
        ({}, ".venv/lib/more.py"),
        ({}, ".git/hooks/more.py"),
        ({}, "node_modules/more/more.py"),
        ({}, "maze/__pycache__/more.py"),
        ({}, "maze/__pycache__/more.pyc"),
        ({".git/HEAD": ""}, ".git/more.py"),
        ({"pyvenv.cfg": ""}, "lib/more.py"),
        ({"maze/pyvenv.cfg": ""}, "maze/lib/more.py"),
        (inside("venv", VENV), "venv/more.py"),
        (inside("venv", VENV), "venv/tools/more.py"),
        (inside("venv", VENV) | {"venv/lib/__init__.py": ""}, "venv/lib/more.py"),
        (inside("maze/venv", VENV), "maze/venv/lib/more.py"),
    ],
)
def test_a_name_or_a_marker_hides_no_code(tmp_path, disguise, hidden):
    assert hidden in take(write_files(tmp_path, MAZE | disguise | {hidden: "SIZE = 3"})).contents


@pytest.mark.parametrize(
    ("venv", "path", "text"),
    [
        (".venv", "env.py", f"import sys\nsys.path.append('.venv/{PACKAGES}')"),
        (".venv", "env.py", "import site\nsite.addsitedir(ROOT / '.venv' / 'bin')"),
        ("venv", "env.py", "import sys\nsys.path += [join(HERE, 'venv', 'bin')]"),
        ("venv", "env.py", "from venv.bin import activate_this"),
        ("venv", "env.py", "import os, venv.bin.activate_this"),
        (".venv", "start.pth", f".venv/{PACKAGES}"),
        (".venv", "setup.cfg", f"[options]\npackage_dir =\n    = .venv/{PACKAGES}"),
    ],
)
def test_reaching_into_what_was_left_out_is_a_gap(tmp_path, venv, path, text):
    taken = take(write_files(tmp_path, inside(venv, VENV) | {path: text}))
    assert taken.gaps == [("left-out-code", path)]


def test_merely_mentioning_it_is_not(tmp_path):
    files = {
        "train.py": "import sys\nsys.path.append('..')\nconfig = {'env': 'Maze-v0'}\nenv.library()",
        "pyproject.toml": "[tool.setuptools.packages.find]\nwhere = ['.']\nexclude = ['env']",
    }
    assert take(write_files(tmp_path, inside("env", VENV) | files)).gaps == []


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
def test_bytecode_that_would_override_its_source_is_kept(checkout, mode):
    cached = cache(checkout / "maze/rooms.py", invalidation_mode=mode)
    path = cached.relative_to(checkout).as_posix()
    assert path not in take(checkout).contents
    cached.write_bytes(cached.read_bytes()[:16] + marshal.dumps(compile("SIZE = 4", "", "exec")))
    assert path in take(checkout).contents


def test_stale_and_orphaned_bytecode_is_left_out(checkout):
    cache(checkout / "maze/rooms.py")
    cache(checkout / "maze/__init__.py")
    (checkout / "maze/rooms.py").write_text("SIZE = 30_000")
    (checkout / "maze/__init__.py").unlink()
    assert set(take(checkout).contents) == {"pyproject.toml", "maze/rooms.py"}
