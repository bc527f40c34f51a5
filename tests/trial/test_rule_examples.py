"""Each trial rule's examples run in gVisor, as the body of a `step()`."""

import pytest

from envaudit.knowledge.catalogue import all_rules
from tests.trial.support import seen, vet_step

pytestmark = pytest.mark.gvisor

EXAMPLES = [
    pytest.param(rule.id, example, expected, id=f"{rule.id}-{kind}-{number}")
    for rule in all_rules().values()
    if rule.origin == "trial"
    for kind, expected in (("matches", True), ("ignores", False))
    for number, example in enumerate(getattr(rule, kind))
]


@pytest.mark.parametrize(("rule_id", "example", "expected"), EXAMPLES)
def test_example(tmp_path, rule_id, example, expected):
    report = vet_step(tmp_path, example)
    assert bool(seen(report, rule_id)) == expected, seen(report)
    assert [(e.status, e.steps) for e in report.environments] == [("exercised", 1)]
    assert not report.gaps
