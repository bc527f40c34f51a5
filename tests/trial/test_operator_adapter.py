"""`--adapter`, with the toy framework of docs/frameworks.md."""

import hashlib
import re
import subprocess

import pytest

from envaudit.policy.loading import load_policy
from tests.support import ROOT, run, run_json, write_files

pytestmark = pytest.mark.gvisor
POLICY = '[trial]\nadapter = "riddle_adapter.py"\n'


@pytest.fixture
def folder(tmp_path):
    page = (ROOT / "docs/frameworks.md").read_text()
    return write_files(tmp_path, dict(re.findall(r"Save as `(.+)`:\n\n```\w+\n([^$]+?)```", page)))


def test_it_steps_the_environments_and_the_report_names_it(folder):
    _, report = run_json("vet", "riddles", "--adapter", "riddle_adapter.py", cwd=folder)
    [found] = report["environments"]
    assert (found["id"], found["status"], report["verdict"]) == ("keys-v0", "exercised", "approve")
    digest = hashlib.sha256((folder / "riddle_adapter.py").read_bytes()).hexdigest()
    trial = report["trial"]
    assert (trial["adapter"], trial["adapter_sha256"]) == ("riddle_adapter.py", digest)
    assert any(digest in note for note in trial["notes"])


def test_a_policy_names_it_and_its_digest_follows_the_content(folder):
    policy = write_files(folder, {"policy.toml": POLICY}) / "policy.toml"
    _, report = run_json("vet", folder / "riddles", "--policy", policy)
    assert report["verdict"] == "approve"
    assert report["policy"]["sha256"] == load_policy(policy).digest
    write_files(folder, {"riddle_adapter.py": ""})
    assert report["policy"]["sha256"] != load_policy(policy).digest


def test_one_that_fails_is_a_gap(folder):
    write_files(folder, {"broken.py": "\ufeffdef environments(folder):\r\n    return 1 / 0\r\n"})
    _, report = run_json("vet", "riddles", "--adapter", "broken.py", cwd=folder)
    [gap] = report["gaps"]
    assert "your adapter failed: ZeroDivisionError" in gap["reason"]


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [("riddles/own.py", "", "cannot bring its own"), ("bad.py", "def (", "is not Python")],
)
def test_a_wrong_file_is_refused(folder, file, text, error):
    done = run("vet", "riddles", "--adapter", file, cwd=write_files(folder, {file: text}))
    assert error in " ".join(done.stderr.split())


def test_ci_takes_it_from_the_base_commit(folder):
    write_files(folder, {".envaudit/policy.toml": POLICY.replace('"riddle', '"../riddle')})
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@t.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Base"]):
        subprocess.run([*git, *command], check=True)
    write_files(folder, {"riddle_adapter.py": "raise ValueError"})
    check = ("ci", "--base", "HEAD", "--all", "--environments", "riddles")
    assert run(*check, cwd=folder).returncode == 0
    done = run(*check, "--adapter", "riddle_adapter.py", cwd=folder)
    assert "cannot bring its own" in " ".join(done.stderr.split())
