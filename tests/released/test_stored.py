"""What users stored with a release opens whole, and means what it did."""

import json
import shutil

import pytest

import envaudit
from envaudit.policy import load_policy
from envaudit.render import FORMATS
from tests.released.support import (
    RELEASES,
    fingerprints,
    hollow_wheel,
    labelled_pickles,
    read,
    trial_options,
    unpack,
)
from tests.support import run, run_json

# Findings of a release that were wrong and are no longer made, as `submission: reason`.
# A finding that is still made keeps its fingerprint, so it never belongs here.
CORRECTED = {}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def decided(release, tmp_path, monkeypatch):
    """A working folder with a copy of the release's files, and the submissions they are about."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    unpack(read(release, "submissions.json")["decided"], tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def lost(then, now):
    missing = {name: set(marks) - set(now[name]) for name, marks in then.items()}
    return {name: marks for name, marks in missing.items() if marks and name not in CORRECTED}


def holds(whole, part):
    """Whether JSON has all that `part` has. It may have further fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_the_scan_gives_the_same_fingerprints(release, tmp_path):
    targets = unpack(read(release, "submissions.json")["scan"], tmp_path) | labelled_pickles()
    assert not lost(read(release, "fingerprints.json")["scan"], fingerprints("scan", targets))


@pytest.mark.gvisor
def test_the_trial_gives_the_same_fingerprints(release, tmp_path):
    targets = unpack(read(release, "submissions.json")["vet"], tmp_path)
    now = fingerprints("vet", targets, *trial_options(release))
    assert not lost(read(release, "fingerprints.json")["vet"], now)


@pytest.mark.gvisor
def test_waivers_still_match_findings_of_scan_and_trial_and_gaps(release, decided):
    code, report = run_json("vet", "launcher", *trial_options(release), "--waivers=waivers.toml")
    waived = [item for item in report["findings"] + report["gaps"] if item["waiver"]]
    assert (code, report["waivers"]["unused"]) == (0, [])
    assert {item.get("origin", "gap") for item in waived} == {"source", "trial", "gap"}


@pytest.mark.parametrize("baseline", ["waived", "waived-then-carried"])
def test_a_baseline_still_carries_a_reviewers_decision(decided, baseline):
    assert run_json("scan", "downloader")[0] == 3
    code, report = run_json("scan", "downloader", f"--baseline=baselines/{baseline}.json")
    assert (code, report["changes"]["unchanged_findings"]) == (0, 1)


@pytest.mark.parametrize("baseline", ["granted", "noted", "granted-then-carried"])
def test_a_baseline_does_not_carry_what_only_its_policy_allowed(decided, baseline):
    code, report = run_json("scan", "downloader", f"--baseline=baselines/{baseline}.json")
    assert (code, report["changes"]["unchanged_findings"]) == (3, 1)


def test_a_report_opens_whole_in_every_format(release):
    assert holds(run_json("report", release / "report.json")[1], read(release, "report.json"))
    for name in FORMATS:
        assert run("report", release / "report.json", "--format", name).returncode == 0


def test_a_policy_keeps_its_digest(release):
    """Or the gate would vet every stored submission again, as if the policy had changed."""
    for name in ("granted", "noted"):
        then = read(release, f"baselines/{name}.json")["policy"]["sha256"]
        assert load_policy(release / f"{name}.toml").digest == then


def test_the_store_gives_the_same_answers(decided):
    def cause(target, **more):
        return envaudit.verify(target, store="store", keys="key.pub", **more).cause

    assert [cause(name) for name in ("walk", "launcher", "downloader")] == [None, None, "revoked"]
    hollow = envaudit.verify(hollow_wheel(decided), store="store", keys="key.pub")
    assert hollow.cause == "in-review" or "stepped no environment" in hollow.message
    assert envaudit.verify("walk", store="store", keys="key.pub").tried.steps == 3
    reading = ("--store=store", "--key=key.pub")
    then = read(decided, "verify.json")
    del then["message"]  # It is for people.
    assert holds(run_json("verify", "launcher", *reading)[1], then)
    history = run("history", *reading, "--format=json").stdout
    assert holds(json_lines(history), json_lines((decided / "history.jsonl").read_text()))

    shutil.rmtree(next(decided.glob(f"store/subjects/*/{digest('downloader')}")))
    assert cause("downloader", revocation_list="revoked.jsonl") == "revoked"


def test_the_store_takes_new_records(decided):
    assert run("keygen", "new").returncode == 0
    signing = ("--store=store", "--key=new", "--trust=key.pub", "--reason=Superseded.")
    assert run("revoke", "launcher", *signing).returncode == 0
    assert (
        envaudit.verify("launcher", store="store", keys=["key.pub", "new.pub"]).cause == "revoked"
    )


def digest(target):
    return envaudit.verify(target, store="store", keys="key.pub").sha256


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
