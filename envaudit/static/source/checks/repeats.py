"""One problem is reported once, under its gravest rule."""

from envaudit.knowledge.catalogue import rule
from envaudit.static.source.checks.context import Hit


def without_repeats(hits: list[Hit]) -> list[Hit]:
    kept: dict[object, Hit] = {}
    for hit in sorted(hits, key=_gravity, reverse=True):
        capability = hit.capability or rule(hit.rule).capability
        # Several literals or variables can share a line. Calls are told apart by their span.
        detail = hit.message if isinstance(hit.code[:1] and hit.code[0], str) else None
        first = kept.setdefault((hit.unit.module, hit.span, capability, detail), hit)
        if first is not hit and (first.api != hit.api or first.targets != hit.targets):
            first.targets = ()
    explained = {
        (hit.unit.module, hit.capability or rule(hit.rule).capability)
        for hit in kept.values()
        if hit.rule in ("credential-read", "sandbox-probe") and hit.api
    }
    found, seen = [], set()
    for hit in sorted(kept.values(), key=_place):
        is_literal = hit.message.startswith("The code names")
        if is_literal and (hit.unit.module, rule(hit.rule).capability) in explained:
            continue
        key = (hit.unit, hit.span.line, hit.rule, hit.api or hit.message)
        if hit.rule == "unresolved-lookup" and key in seen:
            continue
        seen.add(key)
        found.append(hit)
    return found


def _gravity(hit: Hit) -> tuple[int, int, bool]:
    entry = rule(hit.rule)
    is_resolved = not hit.message.startswith("`.")
    return entry.action.rank, (hit.severity or entry.severity).rank, is_resolved


def _place(hit: Hit) -> tuple[str, int, int, str]:
    return hit.unit.path, hit.span.line, hit.span.offset, hit.rule
