"""The examples in the manual are run as they are written."""

import re
import shlex
import tomllib

import msgspec
import yaml

from envaudit.policy import default_policy
from envaudit.policy.document import parse_document
from envaudit.policy.waiver_file import waivers_in
from tests.policy.support import CONNECTS, HONEST, STARTS_SUMO, commit, policy_of, repository
from tests.support import ROOT, run, write_files


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)
    assert found
    return found


def run_commands(page, folder):
    for line in "".join(blocks(page, "sh")).splitlines():
        stated = re.search(r"# exit (\d)", line)
        result = run(*shlex.split(line, comments=True)[1:], cwd=folder)
        assert result.returncode == (int(stated[1]) if stated else 0), (line, result.stderr)


def test_policy(tmp_path):
    example, project, defaults = blocks("policy.md", "toml")
    assert policy_of(project).projects[0].grants
    assert policy_of(example).trial.steps == 1000
    assert policy_of(defaults).digest == default_policy().digest
    for table in ("input", "trial"):
        limits = msgspec.to_builtins(getattr(default_policy(), table))
        with_default = {key for key, value in limits.items() if value is not None}
        assert tomllib.loads(defaults)[table].keys() == with_default
    run_commands("policy.md", write_files(tmp_path, {"my-env/env.py": HONEST}))


def test_reviewing(tmp_path):
    (example,) = blocks("reviewing.md", "toml")
    assert waivers_in(parse_document(example.encode(), "example", "waiver file"))
    files = {"my-env/env.py": STARTS_SUMO, "my-env-next/env.py": STARTS_SUMO + CONNECTS}
    run_commands("reviewing.md", write_files(tmp_path, files))


def test_ci(tmp_path):
    commit(repository(tmp_path, {"README.md": "Hello.\n"}), {"envs/a/env.py": HONEST})
    run_commands("ci.md", tmp_path)
    workflow = yaml.safe_load(blocks("ci.md", "yaml")[0])
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert workflow["jobs"]["vet"]["steps"][1]["with"].keys() <= inputs.keys()
