"""`envaudit rules`, and the page that it generates."""

import json

from envaudit.knowledge.catalogue import all_rules
from envaudit.render import Display
from envaudit.render.rule_reference import explain_for_terminal
from tests.support import ROOT, run


def test_every_rule_is_listed_and_explained():
    listed = run("rules").stdout.split()
    for rule in all_rules().values():
        assert rule.id in listed
        assert "Remedy" in explain_for_terminal(rule, Display(verbose=True))
    assert {rule["id"] for rule in json.loads(run("rules", "--format", "json").stdout)} == set(
        all_rules()
    )


def test_a_mistyped_rule_gets_a_suggestion():
    assert run("rules", "link-leaves-root").stdout.startswith("link-leaves-root")
    result = run("rules", "link-leave-root")
    assert result.returncode == 2
    assert "link-leaves-root" in result.stderr


def test_the_rule_reference_is_current(tmp_path):
    run("rules", "--format", "markdown", "--output", tmp_path / "rules.md")
    is_current = (tmp_path / "rules.md").read_bytes() == (ROOT / "docs/rules.md").read_bytes()
    assert is_current, "Run: envaudit rules --format markdown --output docs/rules.md"
