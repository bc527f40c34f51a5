"""Machine code, nested archives, shadowing, dependencies and specs, through the whole scan."""

import gzip
import io
import json
import pickle

import pypi_simple
import pytest

from tests.intake.builders import tar_of, zip_of
from tests.package.helpers import ENVIRONMENT, actions, scan_with
from tests.support import scan, write_files

ELF = b"\x7fELF\x02\x01\x01" + bytes(60)


@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("maze/env.cpython-311-x86_64-linux-gnu.so", "review"),
        ("maze/assets/wall.png", "review"),
        ("fast.so", "review"),
        ("tools/viewer", "note"),
    ],
)
def test_machine_code(tmp_path, path, action):
    assert actions(scan_with(tmp_path, {path: ELF})) == {("native-code", action)}


def zipped(files):
    return zip_of(io.BytesIO(), files).getvalue()


@pytest.mark.parametrize(
    ("content", "is_gap"),
    [
        (lambda path: zipped({"walls/__init__.py": "SIZE = 3"}), True),
        (lambda path: b"\x89PNG\0" + zipped({"walls.pyc": "SIZE = 3"}), True),
        (lambda path: zipped({"inner.zip": zipped({"walls.py": "SIZE = 3"})}), True),
        (lambda path: zipped({"inner.dat": zipped({"walls.py": "SIZE = 3"})}), True),
        (lambda path: gzip.compress(zipped({"walls.py": "SIZE = 3"})), True),
        (
            lambda path: tar_of(
                path, {"a": "x" * 600, f"{'long' * 40}.py": "SIZE = 3"}
            ).read_bytes(),
            True,
        ),
        (lambda path: zipped({"levels/1.txt": "###"}), False),
        (lambda path: tar_of(path, {"levels/1.txt": "###"}).read_bytes(), False),
        (lambda path: gzip.compress(b'{"level": 1}'), False),
    ],
)
def test_an_archive_that_holds_code_is_a_gap(tmp_path, content, is_gap):
    report = scan_with(tmp_path / "maze", {"maze/levels.dat": content(tmp_path / "made")})
    assert {gap.path for gap in report.gaps} == ({"maze/levels.dat"} if is_gap else set())


def test_a_wheel_that_writes_into_a_framework(tmp_path):
    files = ENVIRONMENT | {"gymnasium/core.py": "", "maze-1.dist-info/WHEEL": ""}
    assert actions(scan(zip_of(tmp_path / "maze.whl", files))) == {("shadows-module", "review")}


def test_an_inner_project_cannot_lend_its_name(tmp_path):
    files = {
        "pyproject.toml": "project.name = 'maze'",
        "a/pyproject.toml": "project.name = 'numpy'",
    }
    assert actions(scan_with(tmp_path, files | {"numpy.py": ""})) == {("shadows-module", "review")}


def test_a_root_package_may_have_a_module_named_types(tmp_path):
    assert scan_with(tmp_path, {"__init__.py": "", "types.py": ""}).verdict == "approve"


def test_a_checkpoint_is_not_a_start_up_file(tmp_path):
    assert actions(scan_with(tmp_path, {"agent.pth": pickle.dumps([0.5] * 10)})) == set()


def test_a_url_that_only_an_extra_needs_is_a_note(tmp_path):
    settings = "project.optional-dependencies.dev = ['walls @ git+https://code.invalid/walls']"
    report = scan_with(tmp_path, {"pyproject.toml": settings})
    assert actions(report) == {("direct-url-dependency", "note")}


def test_naming_the_public_index_is_no_finding(tmp_path):
    report = scan_with(tmp_path, {"requirements.txt": f"-i {pypi_simple.PYPI_SIMPLE_ENDPOINT}"})
    assert report.findings == ()


def test_a_spec_reaches_through_the_submissions_own_names(tmp_path):
    files = {
        "maze/more.py": "from os import system as Maze",
        "spec.json": '{"entry_point": "maze.more:Maze"}',
    }
    assert ("spec-runs-code", "reject") in actions(scan_with(tmp_path, files))


def test_a_module_that_a_spec_names_is_loadable(tmp_path):
    files = {"tools.py": "import os\ndef make():\n    os.system('echo hello')"}
    assert scan_with(tmp_path, files).verdict == "approve"
    assert (
        scan_with(tmp_path, {"data/spec.json": '{"entry_point": "tools:make"}'}).verdict == "review"
    )


@pytest.mark.parametrize(
    ("wrapper", "verdict"),
    [("gymnasium.wrappers.common:TimeLimit", "approve"), ("builtins:exec", "reject")],
)
def test_minari_metadata(tmp_path, wrapper, verdict):
    spec = {
        "entry_point": "minigrid.envs:EmptyEnv",
        "additional_wrappers": [{"entry_point": wrapper}],
    }
    files = {"data/metadata.json": json.dumps({"env_spec": json.dumps(spec, indent=2)})}
    assert scan(write_files(tmp_path, files)).verdict == verdict


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("wrappers", "verdict"),
    [
        ([("stable_baselines3.common.monitor:Monitor", None)], "approve"),
        ([("__main__:Shaped", None), ("gymnasium.wrappers:ClipAction", {})], "approve"),
        ([("stable_baselines3.common.monitor:Monitor", {"filename": "marker"})], "review"),
        ([("elsewhere:Wrap", None), ("elsewhere:Wrap", {})], "review"),
        ([("elsewhere:Wrap", {"kwargs": None})], "review"),
        ([("subprocess:Popen", {"args": "echo"})], "reject"),
        ([("subprocess:Popen", None)], "reject"),
    ],
)
def test_a_wrapper_without_recorded_arguments_is_never_made(tmp_path, wrappers, verdict, indent):
    listed = [{"name": "W", "entry_point": name, "kwargs": kwargs} for name, kwargs in wrappers]
    spec = json.dumps({"id": "Maze-v0", "additional_wrappers": listed}, indent=indent)
    files = {"metadata.json": json.dumps({"env_spec": spec})}
    assert scan(write_files(tmp_path, files)).verdict == verdict


def test_an_environment_is_made_even_without_arguments(tmp_path):
    spec = '{"id": "Maze-v0", "name": "W", "entry_point": "elsewhere:Maze", "kwargs": null}'
    assert scan(write_files(tmp_path, {"spec.json": spec})).verdict == "review"


def test_a_flood_of_findings_is_cut_short_and_says_so(tmp_path):
    report = scan_with(tmp_path, {"Dockerfile": "FROM a\n" + "RUN --network=host true\n" * 1000})
    assert len(report.findings) == 200
    assert [gap.kind for gap in report.gaps] == ["too-many-findings"]


@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("requirements.txt", "review"),
        ("maze/requirements.txt", "review"),
        ("docs/requirements.txt", "note"),
        ("requirements-dev.txt", "note"),
    ],
)
def test_a_url_in_a_requirements_file(tmp_path, path, action):
    files = {
        "pyproject.toml": "project.dependencies = ['numpy']",
        path: "git+https://code.invalid/a",
    }
    assert actions(scan_with(tmp_path, files)) == {("direct-url-dependency", action)}


@pytest.mark.parametrize("comment", ["#", "# \ufffd", "# \0\ufffd"])
def test_a_start_up_file_that_is_too_long_to_read_is_a_gap(tmp_path, comment):
    text = f"{comment}\n{'#' * 3_000_000}\nimport maze\n"
    gaps = scan_with(tmp_path, {"maze.pth": text}).gaps
    assert [(gap.kind, gap.path) for gap in gaps] == [("oversized-file", "maze.pth")]


def test_a_large_checkpoint_is_no_gap(tmp_path):
    assert scan_with(tmp_path, {"agent.pth": pickle.dumps(bytes(3_000_000))}).gaps == ()


HOOK_ONLY_WHEEL = {"walls.pth": "import os; os.system('echo')", "walls-1.dist-info/WHEEL": "Tag: a"}


def test_a_wheel_cannot_pass_for_a_saved_model(tmp_path):
    files = HOOK_ONLY_WHEEL | {"data": "{}", "_stable_baselines3_version": "2"}
    assert actions(scan(zip_of(tmp_path / "walls.whl", files))) == {("startup-hook", "review")}


@pytest.mark.parametrize(
    "files",
    [
        HOOK_ONLY_WHEEL,
        {"walls/pyproject.toml": "build-system.requires = ['a @ https://a.invalid']"},
    ],
    ids=["wheel", "sdist"],
)
def test_a_bundled_package_is_a_gap_even_with_no_module_in_it(tmp_path, files):
    report = scan_with(tmp_path, {"vendor/walls.zip": zipped(files)})
    assert [(gap.kind, gap.path) for gap in report.gaps] == [("nested-code", "vendor/walls.zip")]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("spec.yaml", "#!/bin/true\nentry_point: os:system\n"),
        ("spec.json", '{"cells": [], "cell_type": 1, "entry_point": "os:system"}'),
    ],
)
def test_a_spec_that_looks_like_a_script_or_a_notebook_is_still_read(tmp_path, path, text):
    assert ("spec-runs-code", "reject") in actions(scan_with(tmp_path, {path: text}))


@pytest.mark.parametrize("name", ["spec.json", "spec"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be"])
def test_a_spec_is_searched_in_every_encoding_that_json_reads(tmp_path, name, encoding):
    report = scan_with(tmp_path, {name: '{"entry_point": "os:system"}'.encode(encoding)})
    assert actions(report) == {("spec-runs-code", "reject")}
