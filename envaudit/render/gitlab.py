"""GitLab's Code Quality report."""

from collections.abc import Sequence
from typing import Any

from envaudit.model.finding import Finding, fingerprint
from envaudit.model.vocabulary import Action, Severity
from envaudit.render.annotations import Annotated, Annotation, Spot
from envaudit.render.text import inert, inert_json


def document(reports: Sequence[Annotated]) -> str:
    entries = []
    for report in reports:
        if message := report.failure_message():
            identity = fingerprint("failure", report.report.subject.target)
            entries.append(_entry("failure", message, identity, "blocker", report.spot(None)))
        entries += [
            _entry(each.rule.id, each.message, each.fingerprint, _severity(each), each.spot)
            for each in report.annotations()
        ]
    return inert_json(entries)


def _entry(check: str, message: str, identity: str, severity: str, spot: Spot) -> dict[str, Any]:
    return {
        "description": message.replace("\n", " | "),
        "check_name": inert(check),
        "fingerprint": identity,
        "severity": severity,
        "location": {"path": spot.path, "lines": {"begin": spot.line or 1}},
    }


def _severity(annotation: Annotation) -> str:
    if annotation.action is not Action.REVIEW:
        return "blocker" if annotation.action is Action.REJECT else "info"
    about = annotation.about
    grave = isinstance(about, Finding) and about.severity.rank >= Severity.HIGH.rank
    return "critical" if grave else "major"
