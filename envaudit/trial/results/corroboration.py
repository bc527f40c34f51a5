"""Joining the static findings with the trial's."""

from msgspec.structs import replace

from envaudit.model.finding import Finding, Location, Observations, own_place
from envaudit.model.trial import TrialOutcome
from envaudit.model.vocabulary import Capability, Confirmation, Origin

# A line with one of these can lead to any action in the trial.
_FAR_REACHING = {
    Capability.PROCESS,
    Capability.NETWORK,
    Capability.DYNAMIC_CODE,
    Capability.DESERIALIZE,
}
# Only the guest reports these, so they are dropped if the scan has the same finding on that line.
_ONLY_IF_MISSED = {"trial-dynamic-code", "trial-unpickle", "trial-native"}


def corroborate(static: Observations, trial: TrialOutcome) -> Observations:
    """Mark each finding as confirmed, not reached, or seen only in the trial.

    What gVisor saw always stays a finding of its own: it is the guest that names the line, so
    folding the two together would let a submission hide a new action under a waived one.
    """
    by_path: dict[str | None, list[Finding]] = {}
    for finding in trial.observations.findings:
        by_path.setdefault(finding.path, []).append(finding)
    counterparts: dict[int, Finding] = {}
    marked = []
    for finding in static.findings:
        if finding.package:
            seen = _seen_behind_its_route(finding, by_path)
            counterparts.update((id(o), finding) for o in seen if id(o) not in counterparts)
            marked.append(
                replace(finding, confirmation=Confirmation.CONFIRMED) if seen else finding
            )
            continue
        nearby = [*by_path.get(finding.path, ()), *by_path.get(None, ())]
        seen = [other for other in nearby if _corresponds(finding, other)]
        counterparts.update((id(other), finding) for other in seen)
        marked.append(_mark_static(finding, seen, trial))
    for finding in trial.observations.findings:
        counterpart = counterparts.get(id(finding))
        if counterpart is None:
            marked.append(replace(finding, confirmation=Confirmation.TRIAL_ONLY))
        elif finding.rule not in _ONLY_IF_MISSED:
            marked.append(_mark_trial(finding, counterpart))
    return replace(Observations.merge([static, trial.observations]), findings=tuple(marked))


def _seen_behind_its_route(
    static: Finding, by_path: dict[str | None, list[Finding]]
) -> list[Finding]:
    """The trial names the submission's nearest line for what a dependency does.

    The dependency may be reached by other routes too, so silence at this line says nothing.
    """
    own = own_place(static)
    if own is None:
        return []
    return [
        seen
        for seen in by_path.get(own.path, ())
        if (seen.capability, seen.line) == (static.capability, own.line)
        and seen.rule not in _ONLY_IF_MISSED
    ]


def _corresponds(static: Finding, seen: Finding) -> bool:
    if static.path is None:
        return False
    if seen.path is None:  # A breach has no line, but it has a phase.
        is_breach = static.capability is seen.capability is Capability.RESOURCES
        return is_breach and static.phase is seen.phase
    if static.origin is Origin.PICKLE:
        return static.capability is seen.capability or static.action.rank > seen.action.rank
    lines = _lines(static)
    if seen.rule in _ONLY_IF_MISSED:  # The static finding replaces it, and so must say the same.
        return static.capability is seen.capability and seen.line in lines
    if static.capability is seen.capability:
        # A coroutine runs where it is awaited, which is often a line or two above the call.
        return seen.line in range(lines.start - 2, lines.stop)
    # A program that was expected may do anything: `curl` connects.
    return static.capability in _FAR_REACHING and seen.line in lines


def _mark_static(finding: Finding, seen: list[Finding], trial: TrialOutcome) -> Finding:
    reached = any((finding.capability, finding.path, n) in trial.reached for n in _lines(finding))
    if seen or reached:
        return replace(finding, confirmation=Confirmation.CONFIRMED)
    if finding.origin is Origin.SOURCE and _would_have_shown(finding):
        return replace(finding, confirmation=Confirmation.NOT_REACHED)
    return finding


def _would_have_shown(finding: Finding) -> bool:
    """Imports and the loading of plain data leave no sign, so silence says nothing of them."""
    if finding.capability is Capability.DYNAMIC_CODE:
        return "import" not in (finding.api or "import")
    return finding.capability in (Capability.PROCESS, Capability.NETWORK)


def _mark_trial(finding: Finding, counterpart: Finding) -> Finding:
    assert counterpart.path
    place = Location(
        path=counterpart.path,
        line=counterpart.line,
        label=f"the static finding {counterpart.rule}",
        package=counterpart.package,
    )
    return replace(finding, confirmation=Confirmation.CONFIRMED, related=(place,))


def _lines(finding: Finding) -> range:
    return range(finding.line or 0, (finding.end_line or finding.line or -1) + 1)
