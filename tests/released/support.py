"""Running a release's sample submissions, for recording them and for checking against them."""

import json
import zipfile
from pathlib import Path

from tests.support import FIXTURES, run, write_files

FOLDER = Path(__file__).parent
RELEASES = sorted(file.parent for file in FOLDER.glob("*/interface.json"))


def read(release, name):
    return json.loads((release / name).read_text("utf-8"))


def unpack(submissions, folder):
    """Write `{name: {path: text}}` under `folder`, and give each submission's place by name."""
    return {name: write_files(folder / name, files) for name, files in submissions.items()}


def hollow_wheel(folder):
    """A wheel that holds only metadata, with the same bytes every time."""
    file = folder / "hollow-1.0-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        metadata = "Metadata-Version: 2.1\nName: hollow\nVersion: 1.0\n"
        wheel.writestr(zipfile.ZipInfo("hollow-1.0.dist-info/METADATA"), metadata)
    return file


def labelled_pickles():
    return {f"pickles/{file.name}": file for file in sorted(FIXTURES.glob("pickles/labelled/*"))}


def fingerprints(command, targets, *options):
    """For each target, its findings and gaps as `fingerprint rule-or-kind path:line`."""
    result = run(command, *targets.values(), *options, "--format=json", "--no-cache")
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode in (0, 1, 3), result.stderr
    return {
        name: sorted(
            f"{item['fingerprint']} {item.get('rule', item.get('kind'))} "
            f"{item['path']}:{item['line']}"
            for item in report["findings"] + report["gaps"]
        )
        for name, report in zip(targets, reports, strict=True)
    }


def trial_options(release):
    return "--env", "bare:Env", "--policy", release / "one-step.toml"
