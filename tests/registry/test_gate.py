import json
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import envaudit
from envaudit.model.errors import EnvauditError, SandboxError, UsageError
from envaudit.model.report import Failure
from envaudit.model.snapshot import Project, Requirement
from envaudit.model.trial import TrialRequest, TrialSummary
from envaudit.model.vocabulary import Scope, Verdict
from envaudit.policy import RegistryPolicy
from envaudit.policy.known_dependencies import unknown_dependencies
from envaudit.registry.exposure import check_hidden_from_sandbox
from tests.registry.support import DOUBTFUL, HONEST, HOSTILE, statement_of
from tests.support import FIXTURES, run, write_files


def project(site, version, code, dependencies=()):
    metadata = f'[project]\nname="maze"\nversion="{version}"\ndependencies={list(dependencies)}\n'
    return write_files(
        site.folder / version, {"pyproject.toml": metadata, "maze/__init__.py": code}
    )


def test_a_batch_goes_past_bad_targets_and_resumes(site):
    targets = [
        site.submit("broken.whl", b"PK\x03\x04 cut short"),
        site.folder / "absent",
        site.submit("honest.py"),
        site.submit("doubtful.py", DOUBTFUL),
        site.submit("hostile.py", HOSTILE),
    ]
    code, lines = site.gate(*targets, "--jobs", 2)
    statuses = {line["target"]: line["status"] for line in lines}
    expected = ["failed", "failed", "approved", "review", "rejected"]
    assert (code, [statuses[str(target)] for target in targets]) == (4, expected)
    assert len(site.records()) == 3

    listed = site.folder / "targets.txt"
    listed.write_text("# All\r\n" + "\r\n".join(map(str, targets[2:])), "utf-16")
    again = run(*site.gate_words("--targets-from", listed))
    assert again.returncode == 1
    assert "1 approved, 1 review, 1 rejected. 3 skipped" in again.stdout
    assert len(site.records()) == 3
    assert not list(site.temporary.iterdir())


def test_review_then_approve_by_digest(site):
    target = site.submit("env.py", DOUBTFUL)
    gated = run(*site.gate_words(target))
    assert gated.returncode == 3
    assert "envaudit approve" in gated.stdout
    (waiting,) = map(json.loads, site.reading("queue", "--format=json").stdout.splitlines())
    digest = waiting["submission"]["sha256"]
    assert "subprocess.run" in site.reading("history", digest[:12], "--report").stdout

    assert site.signed("approve", digest[:12], "--reviewer=reviewer", "--reason=x").returncode == 2
    reason = "Only echo.\x1b[2J"
    assert site.signed("approve", digest, "--reviewer=reviewer", "--reason", reason).returncode == 0
    assert site.verify(target).reviewer == "reviewer"
    assert site.gate(target)[0] == 0
    assert "Nothing waits" in site.reading("queue").stdout
    history = site.reading("history", "env.py").stdout
    assert [line.split()[2] for line in history.splitlines()[1:]] == ["review", "approved"]
    assert "\x1b" not in history


def test_what_the_queue_prints_can_be_pasted(site):
    targets = [site.submit(f"env{n}.py", DOUBTFUL + "\n" * n) for n in range(2)]
    for target in targets:
        site.record(target)
    _, _, second, _, _, read, approve = site.reading("queue").stdout.splitlines()
    assert "subprocess.run" in run(*shlex.split(read)[1:]).stdout
    assert "That accepts 1 finding" in run(*shlex.split(approve)[1:]).stdout
    site.signed("approve", second.split()[4], "--reviewer=Ada", "--reason=Only echo.")
    assert all(map(site.verify, targets))
    assert site.verify(targets[1]).reason == "Only echo."
    assert "admitted by Ada: Only echo." in site.reading("verify", targets[1]).stdout


def test_approve_admits_no_more_than_the_reviewer_read(site):
    target = site.submit("env.py", DOUBTFUL + "import socket\nsocket.socket()\n")
    why = ("--reviewer=reviewer", "--reason=Only echo.")
    site.set_policy('[actions.capabilities]\nnetwork = "note"')
    read = site.record(target).decision.reference
    site.set_policy()
    wider = site.record(target).decision.reference
    refused = site.signed("approve", read, *why)
    assert (refused.returncode, wider in refused.stderr) == (1, True)
    assert site.signed("approve", f"{read}9", *why).returncode == 1
    assert site.verify(target).cause == "in-review"
    site.record(target, again=True)
    assert site.signed("approve", wider, *why).returncode == 0


def test_revoking_a_project_bars_each_recorded_version(site):
    codes = {"1.0": HONEST, "1.1": DOUBTFUL, "1.2": HOSTILE}
    versions = [project(site, version, code) for version, code in codes.items()]
    other, listed = site.submit("maze2.py"), site.folder / "list"
    digests = [site.record(each).decision.submission.sha256 for each in (*versions, other)]
    shutil.rmtree(site.store / "names")  # 0.1 noted only approvals there.
    before = shutil.copytree(site.store, site.folder / "before")
    result = site.signed("revoke", "--project=MAZE", "--reason=Bad.", "--revocation-list", listed)
    assert (result.returncode, result.stdout.count("Revoked maze 1.")) == (0, 3)
    for options in ({}, {"store": before, "revocation_list": listed}):
        causes = [site.verify(each, **options).cause for each in (*versions, other)]
        assert causes == ["revoked", "revoked", "revoked", None]
    assert site.signed("revoke", "--project=absent", "--reason=Bad.").returncode == 1
    assert site.signed("revoke", "--reason=Bad.").returncode == 2

    signing = {"store": before, "key": site.key, "reason": "Bad."}
    assert envaudit.revoke(project="Maze2_PY", **signing) == digests[3:]
    next(before.glob(f"subjects/*/{digests[0]}/*/attestation.json")).write_text("{")
    with pytest.raises(EnvauditError, match=f"{digests[0]} is damaged"):
        envaudit.revoke(project="maze", **signing)
    assert site.verify(versions[2], store=before).cause == "revoked"


def test_approve_and_revoke_refuse_what_they_should(site):
    hostile, unseen = site.submit("hostile.py", HOSTILE), site.submit("unseen.py")
    site.record(hostile)
    for target, message in ((hostile, "was rejected"), (unseen, "no record")):
        result = site.signed("approve", target, "--reviewer=reviewer", "--reason=Fine.")
        assert (result.returncode, message in result.stderr) == (1, True)
    assert site.signed("approve", hostile, "--reviewer= ", "--reason=Fine.").returncode == 2
    assert site.signed("revoke", unseen, "--reason=It leaks.").returncode == 1
    assert site.signed("revoke", unseen, "--reason=It leaks.", "--force").returncode == 0
    assert site.record(unseen).decision.status == "revoked"


def test_a_new_policy_vets_again_and_can_end_an_approval(site):
    target = site.submit("env.py", DOUBTFUL)
    digest = site.record(target).decision.submission.sha256
    admitted, _ = site.registry().approve(digest, reviewer="reviewer", reason="Only echo.")

    site.set_policy('extra_known_dependencies = ["sumolib"]')
    carried = site.record(target)
    assert not carried.earlier
    assert (carried.decision.reviewer, carried.decision.expires) == ("reviewer", admitted.expires)

    site.set_policy('[actions.capabilities]\nprocess = "reject"')
    site.record(target)
    assert site.verify(target).cause == "rejected"


def test_a_finding_that_the_reviewer_never_saw_reopens_the_review(site):
    target = site.submit("env.py", DOUBTFUL + "import socket\nsocket.socket()\n")
    site.set_policy('[actions.capabilities]\nnetwork = "note"')
    digest = site.record(target).decision.submission.sha256
    site.registry().approve(digest, reviewer="reviewer", reason="Only echo.")
    site.set_policy()
    assert site.record(target).decision.status == "review"


def test_new_rules_vet_again(site, monkeypatch):
    target = site.submit("env.py")
    site.record(target)
    assert site.record(target).earlier
    for module in ("registry.admission", "policy.judgement"):
        monkeypatch.setattr(f"envaudit.{module}.rules_digest", lambda: "better")
    assert not site.record(target).earlier


def test_a_new_version_shows_its_changes_and_inherits_nothing(index_server, site):
    index_server.add_wheel("numpy", "2.0")
    index_server.add_wheel("maze-helper", "1.0")
    first = site.record(project(site, "1.0", DOUBTFUL)).decision.submission.sha256
    site.registry().approve(first, reviewer="reviewer", reason="Only echo.")
    code, (line,) = site.gate(project(site, "1.1", DOUBTFUL, ["numpy", "maze-helper>=1"]))
    report = line["report"]
    assert code == 3
    still_open = {f["capability"] for f in report["findings"] if f["action"] == "review"}
    assert still_open == {"process"}
    assert report["changes"]["baseline_version"] == "1.0"
    (new,) = report["changes"]["findings"]["new"]
    assert "maze-helper" in new["summary"]
    assert "unknown-dependency" in {finding["rule"] for finding in report["findings"]}


@pytest.mark.parametrize(
    ("declared", "policy", "unknown"),
    [
        ([("NumPy>=1", None), ("PyYAML; os_name=='nt'", None)], {}, 0),
        ([("nunpy", None), ("nunpy<2", None)], {}, 1),
        ([("numpy @ https://host.invalid/numpy.whl", None)], {}, 1),
        ([("-e ./vendored", None)], {}, 1),
        ([("helper", "dev")], {}, 0),
        ([("maze[a]", None), ("helper", "b"), ("maze[b]", "a")], {}, 1),
        ([("my_helper", None)], {"extra_known_dependencies": ("My.Helper",)}, 0),
        ([("numpy", None)], {"known_dependencies": ()}, 1),
    ],
)
def test_which_dependencies_need_review(declared, policy, unknown):
    needs = tuple(Requirement(text=text, extra=extra, path="METADATA") for text, extra in declared)
    project, known = Project(name="maze", requirements=needs), RegistryPolicy(**policy).known
    found = unknown_dependencies(project, known, scanned=set()).findings
    assert [finding.action for finding in found] == ["review"] * unknown


def test_a_policy_can_keep_unknown_dependencies_for_review(index_server, site):
    index_server.add_wheel("maze-helper", "1.0")
    target = project(site, "1.0", HONEST, ["maze-helper"])
    assert site.gate(target)[0] == 0
    site.set_policy("[actions.rules]\nunknown-dependency = 'review'")
    assert site.gate(target)[0] == 3


def test_a_static_result_is_not_signed_unless_the_policy_says_so(site):
    site.policy.write_text("")
    result = run(*site.gate_words(site.submit("env.py")))
    assert (result.returncode, "sign_static" in result.stderr) == (2, True)
    with pytest.raises(EnvauditError, match="not signed"):
        site.record(site.submit("env.py"))
    assert not site.records()


def test_a_report_that_does_not_fit_its_job_is_not_signed(site):
    report = site.report(site.submit("env.py", DOUBTFUL))
    for wrong in (
        replace(report, failure=Failure(message="There is no gVisor.")),
        replace(report, verdict=Verdict.APPROVE),
        replace(report, scope=Scope.FULL),
        replace(report, tool=replace(report.tool, rules_sha256="older")),
        replace(report, policy=replace(report.policy, sha256="laxer")),
        replace(report, subject=replace(report.subject, sha256="../../outside")),
        replace(report, subject=replace(report.subject, left_out=(".git/",))),
    ):
        with pytest.raises(EnvauditError):
            site.admission().record(wrong)
    with pytest.raises(EnvauditError):
        site.admission(trial=TrialRequest()).record(report)
    assert not site.records()


@pytest.mark.parametrize(
    ("version", "enough"),
    [
        ("release-20250113.0", True),
        ("0.0~20260101.0", True),
        ("0.0~20221219.0", False),
        ("", False),
    ],
)
def test_the_policy_can_demand_a_gvisor_release(site, version, enough):
    site.set_policy('minimum_gvisor = "20250113"')
    trial = TrialSummary(
        gvisor_version=version,
        gvisor_outdated=False,
        python_version="3.11",
        seconds=1,
    )
    report = replace(site.report(site.submit("env.py")), scope=Scope.FULL, trial=trial)
    admission = site.admission(trial=TrialRequest())
    if not enough:
        with pytest.raises(SandboxError, match="demands 20250113"):
            admission.record(report)
        return
    admission.record(report)
    vetting = statement_of(site.records()[0])["predicate"]["vetting"]
    assert vetting["gvisor_version"] == version


def test_the_gate_examines_what_a_checkout_would_hide(site):
    files = {"env.py": HONEST, ".gitignore": ".venv\n", ".venv/pyvenv.cfg": "home = /usr\n"}
    folder = write_files(site.folder / "maze", files | {".venv/lib/hook.py": HOSTILE})
    assert site.gate(folder)[0] == 1


def test_the_key_is_kept_from_the_sandbox(site):
    archive = site.folder / "maze.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.write(site.key, "data/innocent.txt")
    _, lines = site.gate(site.folder, archive)
    assert ["signing key" in line["failure"]["message"] for line in lines] == [True, True]
    check_hidden_from_sandbox(site.key, TrialRequest())
    for key, request in (
        (site.key, TrialRequest(rootfs=site.folder)),
        (Path("/usr/share/key"), TrialRequest()),
        (Path(pytest.__file__), TrialRequest(python=Path(sys.executable))),
    ):
        with pytest.raises(UsageError, match="a sandbox may be shown"):
            check_hidden_from_sandbox(key, request)
    assert not site.records()


def test_nothing_of_a_submission_runs_when_the_gate_starts_inside_it(site):
    marker = site.folder / "marker"
    trap = f"open({str(marker)!r}, 'w')\n"
    names = ("json", "msgspec", "signal", "envaudit/__init__", "sitecustomize")
    folder = write_files(site.folder / "maze", {f"{name}.py": trap for name in names})
    code, _ = site.gate(".", cwd=folder)
    assert code in (1, 3)
    assert not marker.exists()


def test_a_target_past_its_time_is_no_decision(site):
    code, (line,) = site.gate(site.submit("env.py"), "--timeout", "0.001")
    assert (code, line["verdict"], site.records()) == (4, None, [])
    assert not list(site.temporary.iterdir())


@pytest.mark.gvisor
def test_a_full_vetting_is_signed_with_what_the_trial_used(site):
    folder = shutil.copytree(FIXTURES / "honest/corridor", site.folder / "corridor")
    result = site.signed("gate", folder)
    assert result.returncode == 0, result.stdout + result.stderr
    vetting = statement_of(site.records()[0])["predicate"]["vetting"]
    assert vetting["gvisor_version"]
    assert "gymnasium" in {dependency["name"] for dependency in vetting["dependencies"]}
    assert site.verify(folder).scope == "full"
