"""A repository of many environments: shared code, `--only-new`, project settings, the summary."""

import hashlib
import json
import os
import re
import shlex

import pytest

from envaudit.model.errors import UsageError
from envaudit.policy import default_policy, load_policy
from tests.policy.support import (
    CONNECTS,
    HONEST,
    PIPES_TO_SHELL,
    STARTS_SUMO,
    UNPARSABLE,
    commit,
    git,
    metadata,
    policy_of,
    repository,
    run_here,
)
from tests.policy.test_ci_command import check
from tests.support import run, run_json, scan, write_files

ENV = """import gymnasium


class Maze(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, size=None):
        {start}

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, 0.0, False, False, {{}}
"""
MAZE = ENV.format(start="pass")
NEEDS_SIZE = ENV.format(start="assert size == 3")
ON_PATH = (
    "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[2] / 'lib'))\n"
)
SUMO = "[[project]]\nsources = ['envs/a']\ngrant = [{capability = 'process', targets = ['sumo']}]\n"


@pytest.mark.parametrize(
    ("use", "shared"),
    [
        ("from common import tools", "common/tools.py"),
        ("import common.first", "common/second.py"),
        ("import helpers", "envs/helpers.py"),
        ("from ..helpers import step", "envs/helpers.py"),
        ("from envs.b import parts", "envs/b/parts.py"),
        ("import kit", "packages/kit/src/kit/__init__.py"),
        (f"{ON_PATH}import maps", "lib/maps.py"),
        ("import importlib\nimportlib.import_module(f'common.{__name__}')", "common/tools.py"),
        ("import helpers\ntype Later[T] = list[T]", "envs/helpers.py"),
    ],
)
def test_a_change_to_shared_code_fails_the_environments_that_use_it(tmp_path, use, shared):
    files = {"envs/a/env.py": f"{use}\n{MAZE}", "envs/c/env.py": MAZE, shared: HONEST}
    repo = repository(tmp_path, files | {"common/first.py": "from . import second\n"})
    assert check(repo, "--all", pattern="envs/[ac]")[0] == 0
    commit(repo, {shared: HONEST + PIPES_TO_SHELL})
    assert check(repo, pattern="envs/[ac]")[:2] == (1, {"envs/a": "reject"})
    log = run_here(
        "ci", "--base=main", "--static", "--environments=envs/a", "--format=github", cwd=repo
    )
    assert f"::error file={shared},line=4" in log.stdout
    assert scan(repo / "envs/a").verdict == "reject"


def test_what_is_not_imported_stays_out(tmp_path):
    files = {
        "envs/a/env.py": f"import utils, numpy\nopen('README.md')\nopen('other.csv')\n{MAZE}",
        "envs/a/utils/text.py": "",
        "envs/a/run.py": "import base",
        "envs/b/base.py": "",
        "envs/a/README.md": "",
        **dict.fromkeys(["README.md", "envs/b/utils.py", "numpy/__init__.py", "other.py"], ""),
    }
    repo = repository(tmp_path / "repo", files)
    alone = write_files(tmp_path / "a", {p[7:]: t for p, t in files.items() if "envs/a/" in p})
    assert scan(repo / "envs/a").subject.sha256 == scan(alone).subject.sha256
    commit(repo, {"envs/a/env.py": f"{ON_PATH}import yaml", "lib/yaml.py": ""})
    assert scan(repo / "envs/a").subject.shared == ("lib/yaml.py",)
    write_files(repo, {"uploads/x/env.py": "import other\n"})
    assert scan(repo / "uploads/x").subject.shared == ()


def test_shared_code_that_is_deleted_or_a_link(tmp_path):
    repo = repository(tmp_path / "repo", {"envs/a/env.py": "import common\n", "common.py": ""})
    os.remove(repo / "common.py")
    commit(repo, {})
    assert check(repo)[1].keys() == {"envs/a"}
    os.symlink(
        write_files(tmp_path, {"private.py": PIPES_TO_SHELL}) / "private.py", repo / "common.py"
    )
    commit(repo, {})
    assert check(repo)[:2] == (3, {"envs/a": "review"})


@pytest.mark.gvisor
def test_shared_code_runs_in_the_trial(tmp_path):
    uses = "from common.sizes import SIZE\nfrom ..base import BASE\nfrom envs.a.own import OWN\n"
    files = {
        "common/sizes.py": "SIZE = 1\n",
        "envs/base.py": "BASE = 1\n",
        "envs/a/own.py": "OWN = 1\n",
    }
    repo = repository(tmp_path, files | {"envs/a/env.py": uses + MAZE})
    code, report = run_json("vet", "envs/a", cwd=repo)
    assert (code, report["gaps"]) == (0, [])
    assert report["subject"]["shared"] == ["common/sizes.py", "envs/base.py"]


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_only_new(tmp_path, monkeypatch, hash_name):
    monkeypatch.setenv("GIT_DEFAULT_HASH", hash_name)
    old = {"env.py": f"import common\n{STARTS_SUMO}", "odd.py": UNPARSABLE, "README.md": "Hello.\n"}
    files = {f"envs/a/{path}": text for path, text in old.items()} | {"common.py": PIPES_TO_SHELL}
    repo = repository(tmp_path, files)
    commit(repo, {"envs/a/README.md": "Hi.\n"})
    assert check(repo)[0] == 1
    assert check(repo, "--only-new")[:2] == (0, {"envs/a": "reject"})
    shown = run_here(
        "ci", "--base=main", "--static", "--environments=envs/*", "--only-new", cwd=repo
    )
    assert "sumo" in shown.stdout
    assert "None is new since the base commit" in " ".join(shown.stdout.split())

    for path, text in [
        ("envs/a/env.py", old["env.py"] + CONNECTS),
        ("envs/a/env.py", old["env.py"] + "    subprocess.run(['sumo', '-c', 'net'])\n"),
        ("envs/a/odd.py", f"import os\n{UNPARSABLE}"),
        ("envs/b/env.py", STARTS_SUMO),
        ("common.py", PIPES_TO_SHELL + CONNECTS),
    ]:
        commit(repo, {path: text})
        assert check(repo, "--only-new")[0] == 3, path
        git(repo, "reset", "-q", "--hard", "HEAD~")
    head = git(repo, "rev-parse", "HEAD")
    assert scan(f"git+{repo.as_uri()}@{head}#subdirectory=envs/a").subject.commit == head


@pytest.mark.gvisor
def test_only_new_with_a_trial_that_failed_before(tmp_path):
    files = {"envs/a/env.py": NEEDS_SIZE, "envs/b/env.py": MAZE}
    repo = repository(tmp_path, files)
    words = ["ci", "--base=main", "--environments=envs/*", "--only-new"]
    commit(repo, {"envs/a/README.md": "Hi.\n"})
    assert run(*words, cwd=repo).returncode == 0
    commit(repo, {"envs/a/README.md": ""} | {"envs/b/env.py": files["envs/a/env.py"]})
    assert run(*words, cwd=repo).returncode == 3


def pointer(content):
    name = hashlib.sha256(content).hexdigest()
    text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"
    return text, f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}"


@pytest.mark.parametrize(
    ("path", "others", "is_gap"),
    [
        ("outputs/run/results.jsonl", {}, False),
        ("outputs/run/results.jsonl", {"README.md": "See results.jsonl"}, False),
        ("outputs/run/results.jsonl", {"env.py": f"{MAZE}url = f'{{split}}.jsonl'"}, False),
        ("data/rows.jsonl", {"env.py": f"{MAZE}open('data/rows.jsonl')"}, True),
        ("data/rows.jsonl", {"env.py": f"{MAZE}open(f'data/{{split}}.jsonl')"}, True),
        ("data/rows.jsonl", {"env.py": f"{MAZE}import os; os.listdir('data')"}, True),
        ("a/b/rows.csv", {"env.py": f"{MAZE}root.rglob('*.csv')"}, True),
        ("a/b.csv", {"env.py": f"{MAZE}open('index.json')", "index.json": '["a/b.csv"]'}, True),
        ("a/b/c.csv", {"env.py": f"{MAZE}row['b']", "a/b/index.json": '["c.csv"]'}, False),
        ("notes.txt", {"run.sh": "sh notes.txt"}, True),
        *((name, {}, True) for name in ("a.py", "a.pkl", "a.so", "a", "requirements.txt", "a.zip")),
    ],
)
def test_a_pointer_is_a_gap_if_it_could_be_code_or_is_loaded(tmp_path, path, others, is_gap):
    report = scan(write_files(tmp_path, {"env.py": MAZE, path: pointer(b"1")[0]} | others))
    assert ("lfs-pointer" in {gap.kind for gap in report.gaps}) == is_gap
    assert ("unread-lfs-data" in {finding.rule for finding in report.findings}) != is_gap


def test_the_object_of_a_pointer_is_used_if_its_hash_is_right(tmp_path):
    text, stored = pointer(PIPES_TO_SHELL.encode())
    repo = repository(tmp_path, {"envs/a/env.py": text})
    before = scan(repo / "envs/a")
    write_files(repo, {stored: "#" * len(PIPES_TO_SHELL)})
    assert "lfs-pointer" in [gap.kind for gap in scan(repo / "envs/a").gaps]
    write_files(repo, {stored: PIPES_TO_SHELL})
    for target in (repo, repo / "envs/a/env.py", f"git+{repo.as_uri()}", repo / "envs/a"):
        report = scan(target)
        assert (report.verdict, report.gaps) == ("reject", ())
    assert report.subject.sha256 == before.subject.sha256
    assert check(repo, "--all")[0] == 1


def test_a_submission_cannot_claim_another_projects_grants(tmp_path):
    files = {"env.py": STARTS_SUMO, "pyproject.toml": metadata("a")}
    folders = ("envs/a", "envs/b", "more/envs/a")
    files = {f"{folder}/{path}": text for folder in folders for path, text in files.items()}
    repo = repository(tmp_path, files | {".envaudit/policy.toml": SUMO})
    verdicts = check(repo / "more", "--all", "--environments=more/envs/*")[1]
    assert verdicts == {"../envs/a": "approve", "../envs/b": "review", "envs/a": "review"}
    policy = load_policy(repo / ".envaudit/policy.toml")
    assert [scan(repo / f, policy=policy).verdict for f in folders] == ["approve", *["review"] * 2]
    assert policy.digest == policy_of(SUMO).digest != default_policy().digest


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("requirements = ['./local']", "not a requirement"),
        ("allowed_hosts = ['no host']", "no host"),
        ("env_kwargs = {day = 2030-01-01}", "JSON"),
        ("grant = [{capability = 'process', targets = ['*']}]", "cannot be granted"),
        ("name = 'a'", "unknown key"),
    ],
)
def test_bad_project_settings(line, words):
    with pytest.raises(UsageError, match=f"line 3: .*{words}"):
        policy_of(f"[[project]]\nsources = ['a']\n{line}\n")


def test_a_change_cannot_choose_what_is_mounted_as_data(tmp_path):
    policy = "[[project]]\nsources = ['envs/a']\ndata = {'org/rows' = 'data/rows'}\n"
    repo = repository(tmp_path / "repo", {".envaudit/policy.toml": policy, "envs/a/env.py": ""})
    os.symlink(tmp_path, repo / "data")
    code, _, log = check(repo, "--all")
    assert code == 2
    assert "a submitter can change" in log


@pytest.mark.gvisor
def test_project_settings_reach_the_trial(tmp_path):
    settings = "env_kwargs = {size = 3}\nrequirements = ['six']\nallowed_hosts = ['a.invalid:1']\n"
    files = dict.fromkeys(["a/env.py", "b/env.py"], NEEDS_SIZE)
    files |= {
        "rows.csv": "1",
        "p.toml": f"[[project]]\nsources = ['a']\n{settings}data.r = 'rows.csv'",
    }
    result = run(
        "vet", "a", "b", "--policy=p.toml", "--format=json", cwd=write_files(tmp_path, files)
    )
    a, b = map(json.loads, result.stdout.splitlines())
    assert (a["verdict"], b["verdict"], b["trial"]["options"]) == ("approve", "review", [])
    assert a["trial"]["allowed_hosts"] == ["a.invalid:1"]
    assert "six" in {each["name"] for each in a["dependencies"]}
    assert f"r={tmp_path / 'rows.csv'}" in a["trial"]["options"]


@pytest.mark.gvisor
def test_a_grant_to_read_one_key(tmp_path):
    reads = "import os; os.getenv('OPENAI_API_KEY'), os.getenv('GITHUB_TOKEN')"
    policy = "grant = [{capability = 'secrets', targets = ['OPENAI_API_KEY']}]"
    write_files(tmp_path, {"a/env.py": ENV.format(start=reads), "p.toml": policy})
    findings = run_json("vet", "a", "--policy=p.toml", cwd=tmp_path)[1]["findings"]
    seen = {(*f["targets"], f["action"]) for f in findings if f["origin"] == "trial"}
    assert seen == {("OPENAI_API_KEY", "note"), ("GITHUB_TOKEN", "review")}


def suggested(output):
    lines = re.findall(r"^ {2,4}(envaudit .*)$", output, re.M)
    return [shlex.split(line)[1:] for line in lines]


def policy_lines(output):
    return "\n".join(re.findall(r"^    (\[\[\w+\]\]|\w+ = .*)$", output, re.M)) + "\n"


def test_the_summary_and_what_it_suggests(tmp_path):
    git_too = STARTS_SUMO + "    subprocess.run(['git', 'status'])\n"
    files = {f"envs/{name}/env.py": STARTS_SUMO + CONNECTS for name in ("a", "it's b", "-c")}
    files |= {f"envs/{n}/env.py": git_too for n in "de"} | {"envs/f/env.py": HONEST}
    files |= {f"envs/{name}/pyproject.toml": metadata(name) for name in "ade"}
    repo = repository(tmp_path, files)
    words = ["ci", "--base=main", "--static", "--all", "--environments=envs/*"]
    output = run_here(*words, cwd=repo).stdout
    assert "6 targets: 5 review, 1 approve." in output
    assert re.search(r"5  process-start: sumo\n.*\n +3  network-access: 127.0.0.1:9\n", output)
    unwrapped = " ".join(output.split())
    assert "settle 8 of the open findings and gaps, and all of those in 3 targets" in unwrapped
    for name in ("markdown", "html"):
        assert "[[grant]]" in run_here(*words, f"--format={name}", cwd=repo).stdout

    git(repo, "checkout", "-q", "main")
    commit(repo, {".envaudit/policy.toml": policy_lines(output)})
    output = run_here(*words, cwd=repo).stdout
    assert "6 targets: 4 approve, 2 review." in output
    assert "[[grant]]" not in output
    # One answer and one reason settle it in both projects.
    reviewed = run_here(*suggested(output)[-1], cwd=repo, input="y\nRead it.\n")
    assert reviewed.returncode == 0
    assert run_here(*suggested(reviewed.stdout)[-1], cwd=repo).returncode == 0
    commit(repo, {})
    assert run_here(*words, cwd=repo).returncode == 0


def test_a_cause_is_decided_once(tmp_path):
    files = {f"{n}/env.py": STARTS_SUMO.replace("net", n) for n in "ab"}
    write_files(tmp_path, files | {"c/env.py": STARTS_SUMO.replace("sumo", "other")})
    result = run_here("review", "--static", *"abc", cwd=tmp_path, input="c\ny\nRead.\nn\n")
    assert "1 still open" in result.stdout
    assert [run_here("scan", name, cwd=tmp_path).returncode for name in "abc"] == [0, 0, 3]


@pytest.mark.gvisor
def test_every_suggested_command_runs(tmp_path):
    files = {"-a b/env.py": MAZE, "r/env.py": PIPES_TO_SHELL, "w/env.py": STARTS_SUMO}
    files |= {"w/requirements.txt": "inflection\n", "p p.toml": ""}
    write_files(tmp_path, files)

    def follow(*words):
        result = run(*words, cwd=tmp_path, input="")
        assert result.returncode in (0, 1, 3), (words, result.stderr)
        return suggested(result.stdout)

    commands = follow("scan", "--policy", "p p.toml", "./-a b", "r", "w")
    commands = [words for words in commands if words[:2] != ["vet", "w"]]
    assert [words[0] for words in commands] == ["vet", "rules", "scan", "review"]
    (keep,), _, _, (go_on,) = (follow(*words)[-1:] for words in commands)
    assert follow(*go_on) == [go_on]
    follow(*keep)
    assert (tmp_path / "approval.html").exists()


@pytest.mark.gvisor
def test_the_suggested_requirement_closes_the_gap(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a/env.py", "b/env.py"], f"import inflection\n{MAZE}"))
    output = run("vet", "a", "b", cwd=tmp_path).stdout
    assert suggested(output)[0] == ["vet", "a", "--with", "inflection"]
    assert run(*suggested(output)[0], cwd=tmp_path).returncode == 0
    write_files(tmp_path, {"p.toml": policy_lines(output)})
    assert run("vet", "b", "--policy=p.toml", cwd=tmp_path).returncode == 0
