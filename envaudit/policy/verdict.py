"""From findings to actions, and from actions to the verdict. Everything here is pure."""

from collections.abc import Iterable, Set

from msgspec.structs import replace

from envaudit.model.finding import Finding, Gap
from envaudit.model.vocabulary import Action, Confirmation, Phase, Verdict
from envaudit.policy.grants import Grants
from envaudit.policy.settings import Actions, Policy

_CONTAINED = "It runs inside the task's own container."
_HARMLESS_IN_A_CONTAINER = ("credential-read", "startup-file-write")  # The files are the task's.


def verdict_of(findings: Iterable[Finding], gaps: Iterable[Gap]) -> Verdict:
    actions = {finding.action for finding in findings}
    if Action.REJECT in actions:
        return Verdict.REJECT
    if Action.REVIEW in actions or any(gap.waiver is None for gap in gaps):
        return Verdict.REVIEW
    return Verdict.APPROVE


def decide(
    finding: Finding, policy: Policy, grants: Grants, contained: Set[str] = frozenset()
) -> Finding:
    """Give a finding, which arrives with its rule's default, the action that the policy asks.

    `contained` are the files that run only inside a task's container.
    """
    if finding.package and finding.phase == Phase.UNUSED:
        return finding  # A note under any policy, since every library holds code that is not used.
    action, reason = _stated_action(finding, policy.actions)
    is_contained = finding.path in contained and finding.phase == Phase.UNUSED and reason is None
    if is_contained and finding.rule in _HARMLESS_IN_A_CONTAINER:
        action, reason = Action.NOTE, _CONTAINED
    # What the catalogue rejects is lowered only by naming its rule, and no further than that says.
    if action != Action.NOTE and finding.action != Action.REJECT:
        unused = finding.phase == Phase.UNUSED and policy.unused_code == "note"
        if granted := grants.reason_for(finding):
            action, reason = Action.NOTE, granted
        elif finding.rule == "image-overrides-dockerfile" and policy.images.allows(
            finding.targets[0]
        ):
            action, reason = Action.NOTE, "The policy allows this image."
        elif unused and action == Action.REVIEW:
            action, reason = (
                Action.NOTE,
                _CONTAINED if is_contained else "Nothing loadable uses this file.",
            )
    if action == finding.action:
        return finding
    return replace(finding, action=action, action_reason=reason)


def importance(finding: Finding) -> tuple[int, bool, int, bool, int, str, str, int, int, str]:
    """The sort key that puts first what a reviewer should read first."""
    return (
        -finding.action.rank,
        finding.confirmation != Confirmation.TRIAL_ONLY,
        -finding.severity.rank,
        finding.rule != "agent-controlled-call",  # Training itself will search for this one.
        finding.phase.rank if finding.phase else -1,
        finding.package or "",
        finding.path or "",
        finding.line or 0,
        finding.column or 0,
        finding.rule,
    )


def _stated_action(finding: Finding, actions: Actions) -> tuple[Action, str | None]:
    if action := actions.rules.get(finding.rule):
        return action, f"The policy sets {finding.rule} to {action}."
    # Accepting a capability is not accepting its abuse: only naming the rule lowers a `reject`.
    if finding.action != Action.REJECT and (action := actions.capabilities.get(finding.capability)):
        return action, f"The policy sets {finding.capability} to {action}."
    return finding.action, None
