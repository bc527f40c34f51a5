"""Turning what was found in one file into findings and gaps."""

from collections.abc import Iterator
from typing import Any

import msgspec

from envaudit.knowledge.apis import capability_of, is_sensitive_module
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap, Location
from envaudit.model.snapshot import SnapshotFile
from envaudit.model.vocabulary import Phase, Severity
from envaudit.static.pickles.concerns import EMBEDDED_CODE, Concern
from envaudit.static.pickles.errors import LimitReached, Unreadable
from envaudit.static.pickles.values import shorten
from envaudit.static.pickles.walk import Contents, FoundPickle, Problem, Route

DATA = "pickle-data"
_MAX_GAPS = 10
_MAX_FINDINGS = 100  # For each rule, in one file.
_NAMES_SHOWN = 12


def findings_of(
    file: SnapshotFile, contents: Contents, loaders: tuple[Location, ...]
) -> Iterator[Finding]:
    loaders = tuple(
        Location(path=place.path, line=place.line, label=place.label or "loaded here")
        for place in loaders
    )
    seen: dict[str, set[tuple[Route, str]]] = {}
    for found in contents.pickles:
        for concern in found.judgement.concerns.values():
            reported = seen.setdefault(concern.rule, set())
            if (found.route, concern.subject) not in reported and len(reported) < _MAX_FINDINGS:
                reported.add((found.route, concern.subject))
                yield _finding(file, found, concern, loaders)
    if contents.pickles and not contents.problems and not seen:
        yield rule(DATA).finding(
            f"{shorten(file.path, 200)} is pickled, and holds only data.",
            identity=[file.path],
            path=file.path,
            phase=Phase.LOAD,
            related=loaders,
            route=(file.path,),
        )


def _finding(
    file: SnapshotFile, found: FoundPickle, concern: Concern, loaders: tuple[Location, ...]
) -> Finding:
    message = concern.deed + concern.remark
    decompiled = found.decompiled.get(concern.pickle_start)
    evidence = decompiled.evidence_for(concern.api) if decompiled else ()
    overrides: dict[str, Any] = {"capability": concern.capability} if concern.capability else {}
    if concern.rule == EMBEDDED_CODE:
        names = list(found.judgement.code_names)
        if names:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            message = f"embeds bytecode that uses {', '.join(names[:_NAMES_SHOWN])}{more}"
            evidence = (shorten(f"names used: {', '.join(names)}", 2000), *evidence)
        if _names_a_capability(names):
            overrides["severity"] = Severity.HIGH
    if definition := concern.definition:
        loaders = (
            Location(path=definition.path, line=definition.line, label="defined here"),
            *loaders,
        )
    return rule(concern.rule).finding(
        f"{_place(found.route)} {message} (byte {concern.offset}).",
        identity=[*found.route, concern.subject, file.sha256],
        path=file.path,
        phase=Phase.LOAD,
        api=concern.api,
        related=loaders,
        route=found.route,
        offset=concern.offset,
        evidence=evidence,
        **overrides,
    )


def _names_a_capability(names: list[str]) -> bool:
    modules = ["builtins", *filter(is_sensitive_module, names)]
    return any(capability_of(f"{module}.{name}") for module in modules for name in names)


def gaps_of(path: str, problems: list[Problem]) -> list[Gap]:
    gaps = [_gap(path, problem) for problem in problems]
    # Limits come first, so that the cut below never hides which one was reached.
    gaps = sorted(dict.fromkeys(gaps), key=lambda gap: gap.kind != "input-limit")
    if len(gaps) > _MAX_GAPS:
        last = gaps[_MAX_GAPS - 1]
        reason = f"{last.reason} {len(gaps) - _MAX_GAPS:,} further parts were not examined either."
        gaps[_MAX_GAPS - 1 :] = [msgspec.structs.replace(last, reason=reason)]
    return gaps


def _gap(path: str, problem: Problem) -> Gap:
    place = _place(problem.route)
    match problem.cause:
        case LimitReached(reason=reason, setting=setting):
            limit = f" (the limit input.{setting})" if setting else ""
            return Gap(
                path=path,
                kind="input-limit",
                reason=f"{place} was not read to its end: {reason}{limit}.",
                remedy=f"If it is honest, raise {setting} under [input] in the policy."
                if setting
                else "Ask the author to save it in smaller parts.",
            )
        case Unreadable(reason=reason, offset=offset):
            return Gap(
                path=path,
                kind="unread-data",
                reason=f"{place} could not be read from byte {offset}: {shorten(reason, 300)}.",
                remedy="Ask the author for a whole copy, saved by the usual call of its library.",
            )
        case kind:
            return Gap(
                path=path,
                kind="nested-code",
                reason=f"{place} is {kind} inside a container, and was not examined.",
                remedy="Run `envaudit scan` on the container itself, or have it shipped unpacked.",
            )


def _place(route: Route) -> str:
    return " > ".join(shorten(step, 200) for step in route)
