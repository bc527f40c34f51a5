"""The rules source-refused and pickle-refused."""

import dataclasses
import pickle

import pytest
from msgspec.structs import replace

from envaudit.intake import open_snapshot
from envaudit.model.dependencies import Examined, ReportedDependency
from envaudit.policy import load_policy
from envaudit.policy.sources import refused_sources
from tests.policy.support import HONEST, STARTS_SUMO, metadata, open_findings, policy_of
from tests.support import scan, write_files

COMMIT = "a" * 40
GROUP = "git+https://host.invalid/lab/*"


@pytest.fixture
def refuses(tmp_path):
    def run(text, target=None, installed=()):
        policy = policy_of(f"[sources]\n{text}")
        requires = ["Old_Thing==1.0", "b @ git+https://host.invalid/lab/b.git@main"]
        write_files(
            tmp_path, {"pyproject.toml": metadata("maze", "1.2", [] if target else requires)}
        )
        with open_snapshot(str(tmp_path), policy.input) as snapshot:
            if target:
                commit = COMMIT if "://" in target else None
                subject = replace(snapshot.subject, target=target, commit=commit)
                snapshot = dataclasses.replace(snapshot, subject=subject)
            return bool(refused_sources(policy.sources, snapshot, installed))

    return run


@pytest.mark.parametrize(
    ("pattern", "target", "matches"),
    [
        ("pypi:Maze", "pypi:maze==1.2", True),
        ("pypi:ma*==1.*", "pypi:maze", True),
        ("pypi:maze==1.2.0", "pypi:maze", True),
        ("pypi:maze==1.3", "pypi:maze", False),
        (GROUP, "git+ssh://git@HOST.invalid:22/Lab/maze.git@v1", True),
        (GROUP, "git+https://host.invalid/other/../lab/maze", True),
        (GROUP, "git+https://host.invalid/lab/../other/maze", False),
        (GROUP, "git+https://host.invalid/lab/%2e%2e/other/maze", False),
        (GROUP, "git+https://host.invalid.other.invalid/lab/maze", False),
        (GROUP, "git+https://other.invalid#@host.invalid/lab/maze", False),
        (GROUP, "git+host.invalid/lab/a-local-folder", False),
        ("git+https://*.host.invalid/lab", "git+https://other.invalid/a.host.invalid/lab", False),
        (f"{GROUP}@{COMMIT}", "git+https://host.invalid/lab/maze@main", True),
        (f"{GROUP}@{'b' * 40}", "git+https://host.invalid/lab/maze@main", False),
        ("path:/srv/uploads/*", "/srv/uploads/maze", True),
        ("path:/srv/uploads/*", "/srv/uploads/../maze", False),
    ],
)
def test_patterns(refuses, pattern, target, matches):
    assert refuses(f"blocked = ['{pattern}']", target) == matches
    assert refuses(f"allowed = ['{pattern}']", target) != matches


def test_a_declared_name_blocks_but_never_allows(refuses):
    assert refuses("blocked = ['pypi:maze']")
    assert refuses("allowed = ['pypi:maze']")


def test_dependencies_are_blocked_too(refuses):
    assert refuses("blocked = ['pypi:old-thing==1']")
    assert not refuses("blocked = ['pypi:old-thing==2']")
    assert refuses(f"blocked = ['{GROUP}']")
    deep = ReportedDependency(name="Deep", version="1", examined=Examined.SCANNED)
    assert refuses("blocked = ['pypi:deep']", installed=(deep,))


@pytest.mark.parametrize("requires", [["old==1", "old"], ["old", "old==1"], ["old==1", "old==1.0"]])
def test_another_requirement_of_the_same_name_hides_no_blocked_pin(tmp_path, requires):
    write_files(tmp_path, {"pyproject.toml": metadata("maze", requires=requires)})
    report = scan(tmp_path, policy=policy_of("sources.blocked = ['pypi:old==1']"))
    assert [finding.rule for finding in open_findings(report)] == ["source-refused"]


def test_each_project_of_a_folder_can_be_blocked_by_name(tmp_path):
    write_files(tmp_path, {f"{name}/pyproject.toml": metadata(name) for name in ("maze", "pong")})
    assert scan(tmp_path, policy=policy_of("sources.blocked = ['pypi:pong']")).verdict == "reject"


def test_an_allowed_source_is_still_examined_and_blocked_wins(tmp_path):
    write_files(tmp_path, {"env.py": STARTS_SUMO})
    allowed = f"[sources]\nallowed = ['path:{tmp_path.resolve()}']\n"
    report = scan(tmp_path, policy=policy_of(allowed))
    assert report.verdict == "review"
    report = scan(
        tmp_path, policy=policy_of(f"{allowed}blocked = ['sha256:{report.subject.sha256}']")
    )
    assert (report.verdict, report.findings[0].rule) == ("reject", "source-refused")


def test_strict_refuses_a_pickle_of_plain_data(tmp_path):
    write_files(tmp_path, {"env.py": HONEST, "table.dat": pickle.dumps({"a": [1, 2]})})
    assert scan(tmp_path).verdict == "approve"
    (refusal,) = open_findings(scan(tmp_path, policy=load_policy("strict")))
    assert (refusal.rule, refusal.path, refusal.action) == ("pickle-refused", "table.dat", "reject")
