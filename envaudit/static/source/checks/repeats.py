"""One problem is reported once, under its gravest rule."""

from envaudit.knowledge.catalogue import rule
from envaudit.model.vocabulary import Capability
from envaudit.static.source.checks.context import Hit

_READS_NAMED_FILE = ("credential-read", "sandbox-probe")


def without_repeats(hits: list[Hit]) -> list[Hit]:
    kept: dict[object, Hit] = {}
    for hit in sorted(hits, key=_gravity, reverse=True):
        first = kept.setdefault((hit.unit.module, _capability(hit), _subject(hit)), hit)
        if first.api != hit.api or first.targets != hit.targets:
            first.targets = ()  # The call can be either, and a grant must cover both.
    # A call that reads a file says all that the literal of its path would.
    explained = {
        (hit.unit.module, _capability(hit))
        for hit in kept.values()
        if hit.rule in _READS_NAMED_FILE and not hit.is_literal
    }
    found = [
        hit
        for hit in kept.values()
        if not (hit.is_literal and (hit.unit.module, _capability(hit)) in explained)
    ]
    return sorted(found, key=lambda hit: (hit.unit.path, hit.span.line, hit.span.offset, hit.rule))


def _capability(hit: Hit) -> Capability:
    return hit.capability or rule(hit.rule).capability


def _subject(hit: Hit) -> object:
    """What tells two hits of one capability apart."""
    if hit.rule == "unresolved-lookup":  # The lookup, and then the call of what it found.
        return hit.span.line, hit.message
    is_about_text = bool(hit.code) and isinstance(hit.code[0], str)
    return hit.span, hit.message if is_about_text else None


def _gravity(hit: Hit) -> tuple[int, int, bool]:
    entry = rule(hit.rule)
    is_resolved = "." in (hit.api or "")
    return entry.action.rank, (hit.severity or entry.severity).rank, is_resolved
