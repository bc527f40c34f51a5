"""The gate names each direct dependency that is not on the registry's list."""

from collections.abc import Set

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Observations
from envaudit.model.names import normal_name
from envaudit.model.snapshot import Project
from envaudit.model.vocabulary import Action


def unknown_dependencies(project: Project, known: Set[str], scanned: Set[str]) -> Observations:
    declared = [*project.requirements, *project.build_requirements]
    parsed = [(item, _parse(item.text)) for item in declared]

    # A project can require its own extras, which are then installed like the rest.
    own_name = normal_name(project.name or "")
    own = [(item, r) for item, r in parsed if r and not r.url and normal_name(r.name) == own_name]
    installed: set[str | None] = {None}
    for _ in own:
        for item, itself in own:
            if _extra(item.extra) in installed:
                installed |= set(map(normal_name, itself.extras))

    findings: dict[str, Finding] = {}
    for item, requirement in parsed:
        name = normal_name(requirement.name) if requirement and not requirement.url else None
        if _extra(item.extra) not in installed or name in known:
            continue
        if name == own_name and item not in project.build_requirements:
            continue
        shown = name or item.text[:200]
        use = "Building it needs" if item in project.build_requirements else "It depends on"
        finding = rule("unknown-dependency").finding(
            f"{use} {shown}, which is not on the registry's list"
            + ("." if name in scanned else " and was not scanned."),
            identity=(name or item.text,),
            path=item.path,
            line=item.line,
        )
        if name in scanned:
            finding = replace(finding, action=Action.NOTE, action_reason="Its code was scanned.")
        findings.setdefault(shown, finding)
    return Observations(findings=tuple(findings.values()))


def _extra(name: str | None) -> str | None:
    return None if name is None else normal_name(name)


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None
