"""The images, downloads and the like that the submission names."""

from envaudit.model.external import ExternalKind
from envaudit.model.report import Report
from envaudit.render.outline.findings import Fact

_MOST_NAMED = 5


def external_facts(report: Report, *, verbose: bool = False) -> list[Fact]:
    facts = []
    for kind in ExternalKind:
        named = sorted((e for e in report.external if e.kind is kind), key=lambda e: e.pinned)
        can_be_pinned = kind is not ExternalKind.ENDPOINT
        lines = [
            e.name + (" (not pinned)" if can_be_pinned and not e.pinned else "") for e in named
        ]
        if not verbose and len(lines) > _MOST_NAMED:
            lines[_MOST_NAMED:] = [f"and {len(lines) - _MOST_NAMED} more"]
        if lines:
            facts.append(Fact(kind.capitalize(), tuple(lines)))
    return facts
