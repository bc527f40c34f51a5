"""The Action's script, the GitLab job and the hook, each run as its host would run it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.policy.support import HONEST, PIPES_TO_SHELL, STARTS_SUMO, commit, git, repository
from tests.support import ENVAUDIT, ROOT, write_files

POLICY = ".envaudit/policy.toml"
BASE = {
    POLICY: "actions.capabilities.process = 'reject'\n",
    "envs/a/env.py": HONEST,
    "envs/old/env.py": PIPES_TO_SHELL,
}
LOOSENING = {POLICY: "actions.capabilities.process = 'note'\n", "envs/a/env.py": STARTS_SUMO}
PATH = f"{Path(ENVAUDIT).parent}{os.pathsep}{os.environ['PATH']}"


def execute(command, folder, **variables):
    variables = os.environ | {"PATH": PATH} | {name: str(v) for name, v in variables.items()}
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, timeout=900
    )


@pytest.fixture
def upstream(tmp_path):
    folder = repository(tmp_path / "upstream", BASE)
    commit(folder, LOOSENING)
    return folder


def test_the_action_judges_a_change_by_the_bases_policy(upstream, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", "--branch=change", upstream.as_uri(), "checkout")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    step = action["runs"]["steps"][-1]
    variables = {
        name: action["inputs"].get(name.lower(), {}).get("default") for name in step["env"]
    }
    variables |= {"ENVAUDIT": ENVAUDIT, "STATIC": "true", "ENVIRONMENTS": "envs/*\n\n"}
    result = execute(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        tmp_path / "checkout",
        **variables,
        GITHUB_ACTION_PATH=ROOT,
        GITHUB_BASE_REF="main",
        GITHUB_OUTPUT=tmp_path / "outputs",
        GITHUB_STEP_SUMMARY=tmp_path / "summary",
        RUNNER_TEMP=tmp_path,
    )
    assert result.returncode == 1, result.stderr
    assert "::error file=envs/a/env.py,line=5" in result.stdout
    assert "envs/old" not in result.stdout
    assert "env.py" in (tmp_path / "summary").read_text("utf-8")
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert (outputs.keys(), outputs["exit-code"]) == (action["outputs"].keys(), "1")
    (found,) = json.loads(Path(outputs["reports"], "report.sarif").read_text())["runs"][0][
        "results"
    ]
    assert found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "envs/a/env.py"


def test_no_expression_is_pasted_into_the_actions_shell_code():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]


def test_the_gitlab_job_takes_the_policy_from_the_target_project_not_the_fork(upstream, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", upstream, "target.git")
    git(upstream, "branch", "--force", "main", "change")
    git(tmp_path, "clone", "-q", upstream, "checkout")
    job = yaml.safe_load((ROOT / "ci/gitlab.yml").read_text())["envaudit"]
    result = execute(
        ["sh", "-ec", "\n".join(job["script"])],
        tmp_path / "checkout",
        **job["variables"] | {"ENVAUDIT_STATIC": "true", "ENVAUDIT_ENVIRONMENTS": "envs/*"},
        CI_PROJECT_ID=2,
        CI_MERGE_REQUEST_PROJECT_ID=1,
        CI_MERGE_REQUEST_PROJECT_URL=tmp_path / "target",
        CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main",
    )
    assert result.returncode == 1, result.stderr
    quality = tmp_path / "checkout" / job["artifacts"]["reports"]["codequality"]
    assert [entry["location"]["path"] for entry in json.loads(quality.read_text())] == [
        "envs/a/env.py"
    ]


def hook_is_run_by_pre_commit(tmp_path, source):
    source["hooks"][0]["args"] = ["--environments", "envs/*"]
    repo = repository(
        tmp_path / "repo", BASE | {".pre-commit-config.yaml": json.dumps({"repos": [source]})}
    )

    def pre_commit(*arguments):
        command = [sys.executable, "-m", "pre_commit", "run", *arguments]
        return execute(command, repo, PRE_COMMIT_HOME=tmp_path / "home")

    assert "curl" in pre_commit("--all-files").stdout
    git(write_files(repo, {"envs/b/env.py": HONEST}), "add", "--all")
    passed = pre_commit()
    assert (passed.returncode, "Passed" in passed.stdout) == (0, True), passed.stdout
    git(write_files(repo, LOOSENING | {"--help": ""}), "add", "--all")
    write_files(repo, {"envs/a/env.py": HONEST})  # What is committed counts, not this.
    failed = pre_commit()
    assert (failed.returncode, "exit code: 1" in failed.stdout) == (1, True), failed.stdout
    assert "env.py:5" in failed.stdout


def test_the_hook(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    hook_is_run_by_pre_commit(tmp_path, {"repo": "local", "hooks": [hook | {"language": "system"}]})


@pytest.mark.heavy
def test_the_hook_as_pre_commit_installs_it(tmp_path):
    source = {"repo": str(ROOT), "rev": git(ROOT, "rev-parse", "HEAD")}
    hook_is_run_by_pre_commit(tmp_path, source | {"hooks": [{"id": "envaudit"}]})
