"""The account of tools and rewards, and of what the trial stood in for."""

from collections import defaultdict
from collections.abc import Iterator

from envaudit.guest.stand_ins.clients import POLICY
from envaudit.model.external import External, ExternalKind, is_commit
from envaudit.model.trial import ToolUse
from envaudit.monitor.guest_state import Attempt
from envaudit.monitor.monitor import Monitor
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import describe

MOST_NAMED = 5
_NOTES = {
    "dataset": "Made-up rows stood in for the data set {}. `--data NAME=PATH` gives the real one.",
    "row": "A made-up row stood in for the data of {}.",
    "words": "A short list of words stood in for {}.",
    "tokenizer": "A tokenizer of bytes stood in for that of {}.",
    "policy": "A stand-in gave the policy model's answers.",
    "model": "A stand-in answered for the model {}.",
    "endpoint": "A stand-in answered for {}, which could not be reached.",
}


def tool_uses(monitor: Monitor) -> tuple[ToolUse, ...]:
    return tuple(
        ToolUse(
            environment=attempt.id,
            name=monitor.identity.neutral(name),
            calls=calls.made,
            succeeded=calls.succeeded,
        )
        for attempt in monitor.guest.attempts.values()
        for name, calls in attempt.tools.items()
    )


def failed_reward(monitor: Monitor, attempt: Attempt) -> str | None:
    """Frameworks turn a reward's exception into a score of zero, and go on."""
    for name, calls in attempt.rewards.items():
        if calls.problem and not calls.succeeded:
            cause = describe(calls.problem)
            return monitor.identity.neutral(f"Its reward {name} failed at every step: {cause}")
    return None


def external_of(monitor: Monitor) -> tuple[External, ...]:
    return tuple(
        External(
            kind=ExternalKind({"tokenizer": "model", "words": "dataset"}.get(each.kind, each.kind)),
            name=monitor.identity.neutral(each.name),
            pinned=is_commit(each.revision),
        )
        for each in monitor.guest.stood_in
        if each.name != POLICY and each.kind != "row"
    )


def stand_in_notes(plan: Plan, monitor: Monitor) -> Iterator[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for kind, name in sorted({(each.kind, each.name) for each in monitor.guest.stood_in}):
        if name not in plan.request.data:
            names["policy" if name == POLICY else kind].append(monitor.identity.neutral(name))
    for what, found in names.items():
        more = f" and {len(found) - MOST_NAMED} more" * (len(found) > MOST_NAMED)
        yield _NOTES[what].format(", ".join(found[:MOST_NAMED]) + more)
    used = {each.name for each in monitor.guest.stood_in}
    for name in plan.request.data:
        yield f"Your copy of {name} was used." if name in used else f"Nothing asked for {name}."
