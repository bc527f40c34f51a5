"""From a rule's default to the action, and from actions to the verdict."""

import pytest
from msgspec.structs import replace

from envaudit.intake import open_snapshot
from envaudit.knowledge.catalogue import rule
from envaudit.model.dependencies import DependencySummary
from envaudit.model.finding import Gap, Observations
from envaudit.model.inventory import Inventory
from envaudit.model.report import combined_exit_code
from envaudit.model.vocabulary import Action, Capability, Confirmation, Phase, Severity
from envaudit.policy import judge, verdict_of
from tests.policy.support import HONEST, STARTS_SUMO, metadata, policy_of, waiver_for
from tests.support import scan, write_files

GAP = Gap(path=None, kind="test", reason="Not read.")


def finding(name="a", action="review", capability="process", **details):
    made = rule("native-code").finding(name, identity=[name], **details)
    return replace(made, action=Action(action), capability=Capability(capability))


@pytest.fixture
def judged(tmp_path):
    def run(findings, text="", files=None):
        policy = policy_of(text)
        write_files(tmp_path, files or {"env.py": HONEST})
        with open_snapshot(str(tmp_path), policy.input) as snapshot:
            observations = Observations(findings=tuple(findings))
            nothing = {"inventory": Inventory(), "dependencies": DependencySummary()}
            return judge(snapshot, observations, policy=policy, **nothing).findings

    return run


@pytest.mark.parametrize(
    ("actions", "gaps", "verdict"),
    [
        ([], [], "approve"),
        (["note"], [replace(GAP, waiver=waiver_for(GAP))], "approve"),
        (["note"], [GAP], "review"),
        (["note", "review"], [], "review"),
        (["review", "reject"], [GAP], "reject"),
    ],
)
def test_verdict(actions, gaps, verdict):
    assert verdict_of([finding(action=action) for action in actions], gaps) == verdict


@pytest.mark.parametrize(
    ("codes", "code"), [([], 0), ([0, 3], 3), ([3, 1, 0], 1), ([1, 4, 3], 4), ([0, 0], 0)]
)
def test_exit_code_of_several(codes, code):
    assert combined_exit_code(codes) == code


@pytest.mark.parametrize(
    ("default", "phase", "text", "action"),
    [
        ("review", Phase.UNUSED, "", "note"),
        ("review", Phase.UNCALLED, "", "review"),
        ("review", Phase.UNUSED, "extends = 'strict'", "review"),
        ("reject", Phase.UNUSED, "", "reject"),
        ("review", Phase.STEP, "actions.capabilities.process = 'note'", "note"),
        ("note", Phase.STEP, "actions.capabilities.process = 'review'", "review"),
        ("reject", Phase.STEP, "actions.capabilities.process = 'note'", "reject"),
        ("review", Phase.UNUSED, "actions.capabilities.process = 'reject'", "reject"),
        ("review", Phase.STEP, "actions.capabilities.network = 'reject'", "review"),
        ("reject", Phase.UNUSED, "actions.rules.native-code = 'review'", "review"),
        (
            "review",
            Phase.STEP,
            "[actions]\nrules.native-code = 'note'\ncapabilities.process = 'reject'",
            "note",
        ),
    ],
)
def test_action(judged, default, phase, text, action):
    (decided,) = judged([finding(action=default, phase=phase)], text)
    assert decided.action == action
    assert bool(decided.action_reason) == (action != default)


def grant(capability, *targets):
    return f"[[grant]]\ncapability = '{capability}'\ntargets = {list(targets)}\n"


@pytest.mark.parametrize(
    ("capability", "pattern", "granted", "refused"),
    [
        ("process", "sumo", ["sumo", "/usr/bin/sumo"], ["./sumo", "/tmp/sumo", "sumo2", "sumo; x"]),
        ("process", "sumo", [], ["/usr/bin/../../tmp/sumo", "SUMO", "bin/sumo"]),
        (
            "network",
            "127.0.0.1",
            ["127.0.0.1", "127.0.0.1:80", "http://127.0.0.1:9/a?b"],
            ["127.0.0.1.x.invalid", "http://127.0.0.1@x.invalid/", "http://x.invalid\\@127.0.0.1"],
        ),
        ("network", "a.invalid:443", ["https://A.invalid/"], ["a.invalid", "http://a.invalid"]),
        ("network", "*.a.invalid", ["b.a.invalid"], ["a.invalid", "http://x.invalid/.a.invalid"]),
        ("network", "::1", ["::1", "[::1]:80", "http://[::1]:80/"], ["::2"]),
        ("filesystem", "logs/*", ["logs/a", "./logs/a/b"], ["logs/../../a", "/logs/a"]),
        ("filesystem", "*.csv", ["a.csv"], ["/etc/a.csv", "~/a.csv", "C:\\a.csv"]),
    ],
)
def test_what_a_grant_matches(judged, capability, pattern, granted, refused):
    findings = [finding(t, capability=capability, targets=(t,)) for t in granted + refused]
    actions = {f.message: f.action for f in judged(findings, grant(capability, pattern))}
    assert actions == dict.fromkeys(granted, "note") | dict.fromkeys(refused, "review")


@pytest.mark.parametrize(
    "details",
    [
        {"targets": ()},
        {"targets": ("sumo", "curl")},
        {"targets": ("sumo",), "severity": Severity.HIGH},
        {"targets": ("sumo",), "action": "reject"},
        {"targets": ("sumo",), "capability": "native"},
    ],
)
def test_a_grant_is_narrow(judged, details):
    assert judged([finding(**details)], grant("process", "sumo"))[0].action != "note"


@pytest.mark.parametrize(
    "files",
    [
        {"bin/sumo": "#!/bin/sh\necho hello\n"},
        {"bin/sumo": "#!/usr/bin/env python\nprint(1)\n"},
        {"pyproject.toml": metadata("a") + "[project.scripts]\nsumo = 'a:main'\n"},
    ],
)
def test_a_bundled_program_cannot_borrow_a_grant(judged, files):
    assert judged([finding(targets=("sumo",))], grant("process", "sumo"), files)[0].action != "note"


@pytest.mark.parametrize(("name", "action"), [("Sumo_RL", "note"), ("other", "reject")])
def test_a_grant_for_one_project_is_an_exception_to_the_policy(judged, name, action):
    text = "actions.capabilities.process = 'reject'\n"
    text += grant("process", "sumo") + "projects = ['sumo-rl']"
    files = {"pyproject.toml": metadata(name)}
    assert judged([finding(targets=("sumo",))], text, files)[0].action == action


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ("run(['sumo', '-c', 'net'])", "approve"),
        ("run('sumo; echo hello', shell=True)", "review"),
        ("run('sumo $(echo hello)', shell=True)", "review"),
        ("run(['sumo'], executable='/bin/echo')", "review"),
        ("run(['sumo' if len(__name__) else input()])", "review"),
    ],
)
def test_a_grant_on_real_source(tmp_path, call, verdict):
    write_files(tmp_path, {"env.py": STARTS_SUMO.replace("run(['sumo', '-c', 'net'])", call)})
    assert scan(tmp_path, policy=policy_of(grant("process", "sumo"))).verdict == verdict


def test_order(judged):
    expected = [
        finding("rejected", "reject", severity=Severity.LOW),
        finding("surprise", severity=Severity.LOW, confirmation=Confirmation.TRIAL_ONLY),
        finding("high", severity=Severity.HIGH, phase=Phase.UNCALLED),
        finding("import", phase=Phase.IMPORT),
        finding("step", phase=Phase.STEP),
        finding("uncalled", phase=Phase.UNCALLED),
        finding("unused", phase=Phase.UNUSED),
    ]
    assert [f.message for f in judged(reversed(expected))] == [f.message for f in expected]


def test_a_frame_comes_only_from_the_snapshot(judged):
    files = {"env.py": "# coding: latin-1\r\na = 1\x0c\r\nb = '\xe9'\r\n".encode("latin-1")}
    places = [("env.py", 3), ("env.py", 99), ("/etc/passwd", 1), ("../root/env.py", 1)]
    findings = [finding(str(place), path=place[0], line=place[1]) for place in places]
    (frame,) = [f.frame for f in judged(findings, files=files) if f.frame]
    assert frame.lines[3 - frame.first_line] == "b = '\xe9'"
