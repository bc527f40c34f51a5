"""An approval says what ran, and a package in which nothing ran needs a reviewer."""

import json

import pytest

from tests.released.support import hollow_wheel
from tests.support import FIXTURES, run, write_files

pytestmark = pytest.mark.gvisor


def gate(site, target):
    result = site.signed("gate", target, "--policy", site.policy, "--format=json")
    return result.returncode, json.loads(result.stdout)


def test_a_wheel_of_metadata_alone_needs_review(site):
    wheel = hollow_wheel(site.folder)
    code, line = gate(site, wheel)
    assert (code, [gap["kind"] for gap in line["report"]["gaps"]]) == (3, ["no-environment"])
    site.signed("approve", wheel, "--reviewer=reviewer", "--reason=It is empty.")
    result = site.verify(wheel)
    assert (result.approved, result.tried.stepped) == (True, 0)
    assert "stepped no environment" in result.message


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"levels.json": "[1, 2]", "README.md": "Levels."}, 0),
        ({"levels.json": "[1, 2]", "start.pth": "levels\n"}, 3),
        ({"levels.json": "[1, 2]", "PKG-INFO": "Metadata-Version: 2.1\nName: a\nVersion: 1\n"}, 3),
    ],
)
def test_only_data_files_need_no_stepping(tmp_path, files, code):
    assert run("vet", write_files(tmp_path, files)).returncode == code


def test_a_policy_can_accept_a_package_with_nothing_to_step(site):
    site.policy.write_text("nothing_to_step = 'note'\n")
    code, line = gate(site, wheel := hollow_wheel(site.folder))
    assert (code, line["report"]["gaps"]) == (0, [])
    assert "No environment was found" in line["report"]["trial"]["notes"][0]
    assert "stepped no environment" in site.reading("verify", wheel).stdout


def test_the_attestation_alone_says_what_was_stepped(site):
    target = FIXTURES / "honest/corridor"
    line = gate(site, target)[1]
    result = site.verify(target, store=None, attestation=line["attestation"])
    assert (result.tried.stepped, result.tried.steps) == (1, 200)
    assert "stepped 1 of 1 environments (200 steps)" in result.message
