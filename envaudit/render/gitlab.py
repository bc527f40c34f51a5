"""GitLab's Code Quality report."""

from collections.abc import Sequence
from typing import Any

from envaudit.model.finding import Finding, fingerprint
from envaudit.model.vocabulary import Action, Severity
from envaudit.render.annotations import Annotation, PlacedReport, Position
from envaudit.render.text import inert, inert_json


def document(reports: Sequence[PlacedReport]) -> str:
    entries = []
    for report in reports:
        if message := report.failure_message():
            identity = fingerprint("failure", report.report.subject.target)
            entries.append(_entry("failure", message, identity, "blocker", report.position(None)))
        entries += [
            _entry(each.rule.id, each.message, each.fingerprint, _severity(each), each.position)
            for each in report.annotations()
        ]
    return inert_json(entries)


def _entry(
    check: str, message: str, identity: str, severity: str, position: Position
) -> dict[str, Any]:
    return {
        "description": message.replace("\n", " | "),
        "check_name": inert(check),
        "fingerprint": identity,
        "severity": severity,
        "location": {"path": position.path, "lines": {"begin": position.line or 1}},
    }


def _severity(annotation: Annotation) -> str:
    if annotation.action is not Action.REVIEW:
        return "blocker" if annotation.action is Action.REJECT else "info"
    about = annotation.about
    grave = isinstance(about, Finding) and about.severity.rank >= Severity.HIGH.rank
    return "critical" if grave else "major"
