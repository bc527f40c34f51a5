"""Each static rule's examples are its tests. The trial's are in `trial/test_rule_examples.py`."""

import pytest

from envaudit.knowledge.catalogue import all_rules
from tests.support import ROOT, scan, write_files

EXAMPLES = [
    pytest.param(rule.id, example, expected, id=f"{rule.id}-{kind}-{number}")
    for rule in all_rules().values()
    if rule.origin != "trial"
    for kind, expected in (("matches", True), ("ignores", False))
    for number, example in enumerate(getattr(rule, kind))
]


@pytest.mark.parametrize(("rule_id", "example", "expected"), EXAMPLES)
def test_example(tmp_path, rule_id, example, expected):
    files = example if isinstance(example, dict) else {"example.py": example}
    report = scan(write_files(tmp_path, files))
    assert (rule_id in {finding.rule for finding in report.findings}) == expected
    if not expected:
        assert not report.gaps, "an example that was not examined proves nothing"


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_rule_is_tested(rule):
    if rule.tested_by:
        assert rule.id in (ROOT / rule.tested_by).read_text("utf-8")
    else:
        assert rule.matches
        assert rule.ignores
