"""Saving a report, opening it again, `envaudit report`, and the published schemas."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest

from envaudit.model.errors import UsageError
from envaudit.render import FORMATS, load_report, load_reports, render, render_many
from schemas.generate import FOLDER, schemas
from tests.render.samples import CLEAN, EVERYTHING, FAILED, finding, for_review
from tests.support import ENVAUDIT, FIXTURES, ROOT, run, run_json

# Never regenerate this file: it stands for the reports that people have already saved.
VERSION_1 = Path(__file__).with_name("report-version-1.json")


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((FOLDER / name).read_text("utf-8")))


def saved(tmp_path, *reports):
    file = tmp_path / "report.json"
    file.write_text(render_many(reports, "json"))
    return file


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_version_1_report_still_opens(format_name):
    assert "Loading it calls os.system." in render(load_report(VERSION_1), format_name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_comes_back_as_it_was_however_it_was_saved(tmp_path, encoding):
    file = tmp_path / "report.json"
    file.write_text(render(EVERYTHING, "json"), encoding=encoding, newline="\r\n")
    assert load_report(file) == EVERYTHING


def test_several_reports_are_one_a_line(tmp_path):
    file = saved(tmp_path, CLEAN, EVERYTHING)
    assert len(file.read_text().splitlines()) == 2
    assert load_reports(file) == [CLEAN, EVERYTHING]
    with pytest.raises(UsageError, match="holds 2 reports"):
        load_report(file)


def test_fields_from_a_later_release_are_ignored(tmp_path):
    file = tmp_path / "report.json"
    file.write_text(json.dumps(json.loads(render(CLEAN, "json")) | {"added_later": 1}))
    assert load_report(file) == CLEAN


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "is empty"),
        ("APPROVE maze", "not a JSON report"),
        (render(CLEAN, "json")[:200], "not a JSON report"),
        ("[" * 100_000, "not a JSON report"),
        (render(CLEAN, "sarif"), "no schema_version"),
        ('{"schema_version": 2}', "schema_version 2.*Upgrade envaudit"),
        (render(CLEAN, "json").replace('"approve"', '"fine"'), "damaged.*verdict"),
    ],
    ids=["empty", "text", "cut-short", "deep", "sarif", "newer", "bad-value"],
)
def test_what_is_not_a_report_gets_a_clear_error(tmp_path, content, says):
    file = tmp_path / "report.json"
    file.write_text(content)
    with pytest.raises(UsageError, match=says):
        load_report(file)


@pytest.mark.parametrize(
    ("reports", "code"),
    [([CLEAN], 0), ([for_review([finding()])], 3), ([CLEAN, EVERYTHING], 1), ([FAILED, CLEAN], 4)],
)
def test_the_command_exits_as_the_run_did_and_writes_every_format(tmp_path, reports, code):
    also = [f"--also={name}={tmp_path / name}" for name in FORMATS]
    result = run("report", saved(tmp_path, *reports), *also)
    assert (result.returncode, result.stderr) == (code, "")
    assert all((tmp_path / name).stat().st_size for name in FORMATS)


def test_the_command_reads_standard_input_and_takes_a_target_path():
    arguments = ["report", "-", "--format", "github", "--target-path", "vendor/maze"]
    assert "file=vendor/maze/maze/env.py" in run(*arguments, input=VERSION_1.read_text()).stdout


@pytest.mark.parametrize("format_name", ["terminal", "markdown", "github"])
def test_a_c_locale_is_enough(tmp_path, format_name):
    file = saved(tmp_path, for_review([finding(path="環境.py")]))
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run("report", file, "--format", format_name, env=env)
    assert result.returncode == 3
    assert result.stdout.isascii()


def test_a_reader_that_stops_early_does_not_change_the_exit_code():
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([ENVAUDIT, "report", VERSION_1], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_approval_that_could_not_be_written_is_a_failure(tmp_path):
    with open("/dev/full", "w") as full:
        command = [ENVAUDIT, "report", saved(tmp_path, CLEAN)]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 4
    assert "No space left" in result.stderr


def test_the_published_schemas_are_current():
    published = {file.name: file.read_text("utf-8") for file in FOLDER.glob("*.json")}
    assert published == schemas(), "Run: python schemas/generate.py"


def test_reports_meet_their_schema():
    schema = validator("report.schema.json")
    for text in (render(EVERYTHING, "json"), render(FAILED, "json"), VERSION_1.read_text()):
        schema.validate(json.loads(text))
    assert not schema.is_valid(json.loads(VERSION_1.read_text()) | {"verdict": "fine"})


def test_a_real_report_meets_its_schema():
    _, report = run_json("scan", FIXTURES / "hostile/pipe-to-shell")
    assert report["findings"]
    validator("report.schema.json").validate(report)


def test_the_shipped_profiles_meet_the_policy_schema():
    schema = validator("policy.schema.json")
    for name in ("default", "strict"):
        schema.validate(tomllib.loads((ROOT / f"rules/profiles/{name}.toml").read_text("utf-8")))
    assert not schema.is_valid({"trial": {"stepz": 10}})
