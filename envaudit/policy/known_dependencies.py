"""Dependencies are not scanned, so those that the operator does not know need review."""

from packaging.requirements import InvalidRequirement, Requirement

from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.files import load
from envaudit.model.finding import Finding, Observations
from envaudit.model.names import normal_name
from envaudit.model.record import Record
from envaudit.model.snapshot import Project
from envaudit.policy.settings import RegistryPolicy


class _KnownFile(Record, frozen=True, forbid_unknown_fields=True):
    known: dict[str, tuple[str, ...]]


def shipped_names() -> list[str]:
    groups = load("known_dependencies.toml", _KnownFile).known
    return [name for names in groups.values() for name in names]


def unknown_dependencies(project: Project, policy: RegistryPolicy) -> Observations:
    listed = shipped_names() if policy.known_dependencies is None else policy.known_dependencies
    known = {normal_name(name) for name in (*listed, *policy.extra_known_dependencies)}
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
            f"{use} {shown}, which is not scanned and is not on the registry's list.",
            identity=(name or item.text,),
            path=item.path,
            line=item.line,
        )
        findings.setdefault(shown, finding)
    return Observations(findings=tuple(findings.values()))


def _extra(name: str | None) -> str | None:
    return None if name is None else normal_name(name)


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None
