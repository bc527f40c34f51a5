"""SARIF 2.1.0, within what GitHub code scanning accepts."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from envaudit import __version__
from envaudit.model.finding import Finding, Location
from envaudit.model.text import place
from envaudit.model.vocabulary import Action, Severity
from envaudit.render.annotations import Annotation, PlacedReport, Position
from envaudit.render.outline import verdict
from envaudit.render.text import inert, inert_json, shorten

Json = dict[str, Any]

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
MOST_RESULTS = 5000  # GitHub keeps no more, and would choose for itself which to drop.

_LEVELS = {Action.REJECT: "error", Action.REVIEW: "warning", Action.NOTE: "note"}
_SCORES = {Severity.LOW: 2.0, Severity.MEDIUM: 5.5, Severity.HIGH: 8.0, Severity.CRITICAL: 9.5}
_LONGEST_DESCRIPTION = 1024
_MOST_LOCATIONS = 100


def document(reports: Sequence[PlacedReport]) -> str:
    """One run for all the targets, because GitHub wants a category for each run."""
    found = [(report, annotation) for report in reports for annotation in report.annotations()]
    found.sort(key=lambda pair: -pair[1].action.rank)
    by_rule: dict[str, list[Annotation]] = {}
    for _, annotation in found[:MOST_RESULTS]:
        by_rule.setdefault(annotation.rule.id, []).append(annotation)
    driver = {
        "name": "envaudit",
        "version": reports[0].report.tool.version if reports else __version__,
        "rules": [_rule(annotations) for annotations in by_rule.values()],
    }
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [_invocation(reports, dropped=len(found[MOST_RESULTS:]))],
        "results": [_result(*pair) for pair in found[:MOST_RESULTS]],
        "properties": {"submissions": [_submission(report) for report in reports]},
    }
    return inert_json({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(annotations: list[Annotation]) -> Json:
    gravest = annotations[0]
    rule = gravest.rule
    explanation = inert(rule.explanation or rule.title)
    findings = [each.about for each in annotations if isinstance(each.about, Finding)]
    # GitHub ranks alerts by this score and not by their level, so a rule with only notes is low.
    severities = [finding.severity for finding in findings if finding.action is not Action.NOTE]
    severities = severities or [Severity.LOW if findings else Severity.MEDIUM]
    return {
        "id": inert(rule.id),
        "shortDescription": _description(inert(rule.title)),
        "fullDescription": _description(explanation),
        "help": _message(f"{explanation}\n\n{inert(rule.remedy)}".strip()),
        "defaultConfiguration": {"level": _LEVELS[gravest.action]},
        "properties": {
            "tags": ["security", *sorted({finding.capability for finding in findings})[:8]],
            "precision": "high" if gravest.action is Action.REJECT else "medium",
            "security-severity": str(max(_SCORES[severity] for severity in severities)),
        },
    }


def _result(report: PlacedReport, annotation: Annotation) -> Json:
    about = annotation.about
    result: Json = {
        "ruleId": inert(annotation.rule.id),
        "level": _LEVELS[annotation.action],
        "message": _message(annotation.message),
        "locations": [_location(annotation.position)],
        # GitHub's upload action fills in `primaryLocationLineHash` itself.
        "partialFingerprints": {"envaudit/v1": annotation.fingerprint},
        "properties": {"action": annotation.action, "fingerprint": about.fingerprint},
    }
    if about.package:
        result["properties"]["package"] = inert(about.package)
    if not isinstance(about, Finding):
        return result
    result["properties"] |= {"capability": about.capability, "severity": about.severity}
    if annotation.position.line and not about.package:
        region = result["locations"][0]["physicalLocation"]["region"]
        if about.column and about.column > 0:
            region["startColumn"] = about.column
        if about.end_line and about.end_line > annotation.position.line:
            region["endLine"] = about.end_line
    if hops := _labelled(report, about.call_path, annotation.position):
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": h} for h in hops]}]}]
    if related := _labelled(report, about.related, annotation.position):
        result["relatedLocations"] = [{"id": n} | each for n, each in enumerate(related, 1)]
    return result


def _labelled(report: PlacedReport, locations: Sequence[Location], pin: Position) -> list[Json]:
    """A dependency's file is not in the repository, so it is named in words and shown at `pin`."""
    labelled = []
    for each in locations[:_MOST_LOCATIONS]:
        position, text = report.position(each.path, each.line), each.label or each.path
        if each.package:
            position, text = pin, f"{each.label} ({place(each.path, each.line, each.package)})"
        message = _message(inert(text.strip(), _LONGEST_DESCRIPTION))
        labelled.append(_location(position) | {"message": message})
    return labelled


def _location(position: Position) -> Json:
    """GitHub needs a region even for what concerns a whole file or the whole submission."""
    # A file name that is not UTF-8 holds lone surrogates.
    uri = quote(position.path, errors="backslashreplace")
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": uri},
            "region": {"startLine": position.line or 1},
        }
    }


def _invocation(reports: Sequence[PlacedReport], dropped: int) -> Json:
    failures = [message for report in reports if (message := report.failure_message())]
    notifications = [{"level": "error", "message": _message(message)} for message in failures]
    if dropped:
        text = f"The {dropped:,} least important results are only in the JSON report."
        notifications.append({"level": "warning", "message": _message(text)})
    return {"executionSuccessful": not failures, "toolExecutionNotifications": notifications}


def _submission(annotated: PlacedReport) -> Json:
    report = annotated.report
    return {
        "name": inert(report.subject.name),
        "sha256": report.subject.sha256,
        "scope": report.scope,
        "verdict": verdict.standing(report),
    }


def _message(text: str) -> Json:
    """Even in plain text, SARIF reads `{0}` as a placeholder and `[text](target)` as a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _description(text: str) -> Json:
    return {"text": shorten(_message(text)["text"], _LONGEST_DESCRIPTION)}
