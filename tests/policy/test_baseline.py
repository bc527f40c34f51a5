from datetime import date

import pytest
from msgspec.structs import replace

from envaudit.model.vocabulary import Verdict
from envaudit.policy import compare
from tests.policy.support import (
    CONNECTS,
    HONEST,
    STARTS_SUMO,
    UNPARSABLE,
    metadata,
    open_findings,
    policy_of,
    waiver_for,
)
from tests.support import scan, write_files


@pytest.fixture
def approved(tmp_path):
    def run(files):
        first = scan(write_files(tmp_path / "old", files))
        waivers = tuple(map(waiver_for, [*open_findings(first), *first.gaps]))
        report = scan(tmp_path / "old", waivers=waivers)
        assert report.verdict == "approve"
        return report

    return run


@pytest.fixture
def upgrade(tmp_path):
    return lambda files, **options: scan(write_files(tmp_path / "new", files), **options)


def counts(differences):
    return len(differences.new), len(differences.changed), len(differences.gone)


def test_only_the_new_call_is_open(approved, upgrade):
    baseline = approved({"env.py": STARTS_SUMO})
    report = upgrade({"env.py": "\n\n" + STARTS_SUMO + CONNECTS}, baseline=baseline)
    (finding,) = open_findings(report)
    assert [new.fingerprint for new in report.changes.findings.new] == [finding.fingerprint]
    assert [new.summary for new in report.changes.capabilities.new] == ["network"]
    assert (counts(report.changes.findings), report.changes.unchanged_findings) == ((1, 0, 0), 1)


def test_a_changed_argument_is_a_change(approved, upgrade):
    code = "def check(answer):\n    return eval({})\n"
    baseline = approved({"env.py": code.format('"1+1"')})
    report = upgrade({"env.py": code.format("answer")}, baseline=baseline)
    assert report.verdict == "review"
    (change,) = report.changes.findings.changed
    assert (change.before, change.after) == ('return eval("1+1")', "return eval(answer)")


def test_what_is_gone(approved, upgrade):
    changes = upgrade({"env.py": HONEST}, baseline=approved({"env.py": STARTS_SUMO})).changes
    assert counts(changes.findings) == counts(changes.capabilities) == (0, 0, 1)


def test_dependencies(approved, upgrade):
    before = metadata("a", "1", ["Numpy (>=1.0)", "old", "gym_x<2"])
    after = metadata("a", "2", ["numpy>=1.0", "new", "gym-x<3"])
    baseline = approved({"env.py": HONEST, "pyproject.toml": before})
    found = upgrade({"env.py": HONEST, "pyproject.toml": after}, baseline=baseline).changes
    assert [(d.summary, d.before, d.after) for d in found.dependencies.changed] == [
        ("gym-x", "gym-x<2", "gym-x<3")
    ]
    assert counts(found.dependencies) == (1, 1, 1)


@pytest.mark.parametrize("stated", [Verdict.REVIEW, Verdict.APPROVE])
def test_a_baseline_with_open_findings_lowers_nothing(upgrade, stated):
    baseline = replace(upgrade({"env.py": STARTS_SUMO}), verdict=stated)
    report = upgrade({}, baseline=baseline)
    assert (report.verdict, report.changes.baseline_approved) == ("review", False)


def test_a_gap_or_a_reject_is_never_lowered(approved, upgrade):
    files = {"env.py": STARTS_SUMO, "odd.py": UNPARSABLE}
    baseline = approved(files)
    report = upgrade(files, baseline=baseline)
    assert (report.verdict, open_findings(report)) == ("review", [])
    stricter = policy_of("actions.capabilities.process = 'reject'")
    assert upgrade(files, baseline=baseline, policy=stricter).verdict == "reject"


def test_unused_code_that_becomes_loadable_is_open(approved, upgrade):
    environment = "import gymnasium\nclass Maze(gymnasium.Env):\n    pass\n"
    files = {"maze/__init__.py": environment, "maze/train.py": STARTS_SUMO}
    baseline = approved(files)
    assert [finding.phase for finding in baseline.findings] == ["unused"]
    files["maze/__init__.py"] += "from maze import train\n"
    report = upgrade(files, baseline=baseline)
    assert (report.verdict, counts(report.changes.findings)) == ("review", (0, 1, 0))


@pytest.mark.parametrize(
    "lenient",
    [
        "actions.capabilities.process = 'note'",
        "actions.rules.process-start = 'note'",
        "[[grant]]\ncapability = 'process'\ntargets = ['sumo']",
    ],
)
def test_what_an_older_policy_allowed_is_not_carried(upgrade, lenient):
    first = upgrade({"env.py": STARTS_SUMO}, policy=policy_of(lenient))
    second = upgrade({}, baseline=first)
    assert (first.verdict, second.verdict) == ("approve", "review")
    assert "No reviewer accepted it" in second.findings[0].action_reason


def test_a_waiver_is_carried_to_another_policy(approved, upgrade):
    baseline = approved({"env.py": STARTS_SUMO})
    stricter = policy_of("unused_code = 'review'")
    assert upgrade({"env.py": STARTS_SUMO}, baseline=baseline, policy=stricter).verdict == "approve"


def test_a_baseline_does_not_prolong_a_grant_that_no_longer_holds(upgrade):
    policy = policy_of("[[grant]]\ncapability = 'process'\ntargets = ['sumo']")
    baseline = upgrade({"env.py": STARTS_SUMO}, policy=policy)
    script = {"pyproject.toml": metadata("a") + "[project.scripts]\nsumo = 'env:launch'\n"}
    report = upgrade(script, policy=policy, baseline=baseline)
    assert baseline.verdict == "approve"
    assert "env.py" in [finding.path for finding in open_findings(report)]


def test_a_chain_of_baselines_does_not_outlast_the_waiver(approved, upgrade):
    second = upgrade({"env.py": STARTS_SUMO}, baseline=approved({"env.py": STARTS_SUMO}))
    assert upgrade({}, baseline=second).verdict == "approve"
    (finding,) = second.findings
    lapsed = replace(finding, waiver=replace(finding.waiver, expires=date(2020, 1, 1)))
    third = upgrade({}, baseline=replace(second, findings=(lapsed,)))
    assert third.verdict == "review"
    assert "expired on 2020-01-01" in third.findings[0].action_reason


def test_a_scan_does_not_call_a_trials_finding_gone(approved, upgrade):
    baseline = approved({"env.py": STARTS_SUMO})
    baseline = replace(baseline, findings=(replace(baseline.findings[0], origin="trial"),))
    assert counts(compare(baseline, upgrade({"env.py": HONEST})).findings) == (0, 0, 0)
