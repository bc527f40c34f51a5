"""The rules in `rules/catalogue/`: what each finding means, and what it leads to by default."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from envaudit.knowledge.files import load_folder
from envaudit.model.finding import Finding, fingerprint
from envaudit.model.record import Record
from envaudit.model.vocabulary import Action, Capability, Origin, Severity

Example = str | dict[str, str]
"""A submission, as files by path. Plain text is one module, or for a trial rule a `step()` body."""


class Rule(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    title: str
    origin: Origin
    capability: Capability
    severity: Severity
    action: Action
    explanation: str
    remedy: str
    matches: tuple[Example, ...] = ()
    ignores: tuple[Example, ...] = ()
    tested_by: str | None = None
    """The test file that builds its examples, if they cannot be written as text."""

    def finding(
        self,
        message: str,
        *,
        identity: Iterable[str],
        path: str | None = None,
        line: int | None = None,
        **details: Any,
    ) -> Finding:
        """A finding of this rule. `details` are further fields of `Finding`, or overrides.

        `identity` is all that a reviewer's decision rests on, so a waiver lasts as long as it
        stays the same. Leave line numbers out of it.
        """
        defaults = {"capability": self.capability, "severity": self.severity, "origin": self.origin}
        fields: dict[str, Any] = defaults | details
        return Finding(
            rule=self.id,
            action=self.action,
            message=message,
            path=path,
            line=line,
            fingerprint=fingerprint(self.id, *identity),
            **fields,
        )


class _CatalogueFile(Record, frozen=True, forbid_unknown_fields=True):
    rule: tuple[Rule, ...]


@cache
def all_rules() -> dict[str, Rule]:
    files = load_folder("catalogue", _CatalogueFile)
    return {rule.id: rule for file in files for rule in file.rule}


def rule(rule_id: str) -> Rule:
    return all_rules()[rule_id]
