import pytest

from envaudit.knowledge.catalogue import rule
from envaudit.model.vocabulary import Capability, Phase
from envaudit.static.second_opinion import examine, merge
from tests.support import scan, write_files


def merged(text, *own):
    return merge(own, [examine("env.py", text)], lambda path, line: Phase.IMPORT)


def own_finding(line, capability):
    return rule("off-screen-code").finding(
        "ours", identity=(), path="env.py", line=line, capability=capability
    )


def test_agreement_is_evidence_on_our_finding():
    (finding,) = merged("import os\nos.system('echo')", own_finding(2, Capability.PROCESS)).findings
    assert finding.message == "ours"
    assert finding.evidence == ("bandit reports this too (B605).",)


def test_what_only_bandit_sees_needs_review():
    text = "import os\nos.system('echo'); eval(os.sep)"
    _, finding = merged(text, own_finding(2, Capability.PROCESS)).findings
    assert finding.rule == "bandit-capability"
    assert (finding.capability, finding.action) == ("dynamic-code", "review")
    assert (finding.line, finding.column, finding.phase) == (2, 20, "import")


def test_the_fingerprint_follows_the_call_and_not_its_line():
    def fingerprint(text):
        return merged(text).findings[0].fingerprint

    assert fingerprint("eval(a)") == fingerprint("\n\nif b:\n    eval(a)") != fingerprint("eval(b)")


@pytest.mark.parametrize(
    "text",
    [
        "def eval(policy): return 0\neval(None)",
        "def train(eval): eval()",
        "import yaml\nyaml.load('', Loader=yaml.BaseLoader)",
    ],
)
def test_bandit_alone_is_not_believed_where_it_cannot_tell(text):
    assert examine("env.py", text).issues
    assert merged(text).findings == ()


def test_a_failure_is_a_gap():
    (gap,) = merged("eval(").gaps
    assert (gap.path, gap.kind) == ("env.py", "no-second-opinion")


def test_a_failed_test_is_shown_and_the_others_go_on():
    text = "import tarfile\nt.extractall(members=self.pick(t))\neval(t)"
    assert [f.rule for f in merged(text).findings] == ["bandit-test-failed", "bandit-capability"]


def test_a_whole_scan_reports_once_whatever_the_submission_asks(tmp_path):
    files = {
        "env.py": "import subprocess\nsubprocess.run(\n    'echo',\n    shell=True,\n)  # nosec\n",
        ".bandit": "[bandit]\nskips = B602\nexclude = env.py\n",
    }
    report = scan(write_files(tmp_path, files))
    (finding,) = (finding for finding in report.findings if finding.action != "note")
    assert "bandit reports this too (B602)." in finding.evidence
