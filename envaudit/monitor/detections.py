"""Noteworthy actions, each kept once however often it happens, with the line that caused it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from envaudit.model.vocabulary import Capability, Phase
from envaudit.monitor.guest_state import GuestState
from envaudit.monitor.identity import Identity
from envaudit.monitor.messages import Hint
from envaudit.sandbox.trace.events import Event

MOST_DETECTIONS = 200  # Of each rule, so that a flood of one kind cannot crowd out another.
MOST_DETAILS = 20
LONGEST_TEXT = 500

# What differs from run to run in commands and paths: temporary names, ids, seeds and times.
_VOLATILE = re.compile(
    r"(?<=/tmp/)(?!work\b|\.)[\w.*-]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{6,}|\d+"
)
# These rules keep their digits in a fingerprint, because a waiver is for one address.
ABOUT_ADDRESSES = ("trial-network", "trial-listen")


@dataclass(frozen=True)
class Moment:
    """When something happened, with the guest's unverified hint of which line did it."""

    seconds: float
    phase: Phase
    environment: str | None
    hint: Hint | None
    inputs: str | None = None
    """What the guest had chosen, if this was in a guided run."""


@dataclass
class Detection:
    """An action that matched a rule. It becomes one finding."""

    rule: str
    summary: str
    moment: Moment
    """The first time."""
    capability: Capability | None = None
    """Set only if it differs from the rule's."""
    count: int = 0
    environments: dict[str, None] = field(default_factory=dict)
    targets: set[str | None] = field(default_factory=set)
    """None stands for a target that is unknown, or for too many to keep."""
    evidence: dict[str, None] = field(default_factory=dict)

    def add(self, target: str | None, evidence: str = "") -> None:
        self.targets.add(target if len(self.targets) < MOST_DETAILS else None)
        if evidence and len(self.evidence) < MOST_DETAILS:
            self.evidence[shorten(evidence)] = None


@dataclass
class _Streamed(Detection):
    """Keeps one target. A further one, such as a program's child, is an action of its own."""

    stream: list[Detection] = field(default_factory=list, repr=False, compare=False)

    def add(self, target: str | None, evidence: str = "") -> None:
        if self.targets:
            further = replace(self, targets=set(), evidence={})
            self.stream.append(further)
            further.add(target, evidence)
        else:
            super().add(target, evidence)


class DetectionLog:
    """The detections so far, and each thread's latest hints, which tie its events to a line."""

    def __init__(self, guest: GuestState, identity: Identity) -> None:
        self._guest = guest
        self._identity = identity
        self._by_rule: dict[str, dict[tuple[object, ...], Detection]] = {}
        self._hints: dict[int, list[Hint]] = {}
        self._inherited: dict[int, Hint] = {}
        self._stream: list[Detection] | None = None
        self.now = 0.0
        self.overflowed = False

    def all(self) -> list[Detection]:
        """What a guided run merely repeats is left out, so it changes no fingerprint."""
        return [
            detection
            for kept in self._by_rule.values()
            for (is_guided, *action), detection in kept.items()
            if not (is_guided and self._repeats(detection, kept.get((False, *action))))
        ]

    def _repeats(self, detection: Detection, earlier: Detection | None) -> bool:
        def targets(of: Detection) -> set[str | None]:
            return {target and self.stable(of.rule, target) for target in of.targets}

        return earlier is not None and targets(detection) <= targets(earlier)

    def stream(self) -> list[Detection]:
        """From now on, merge and keep nothing: each action goes to this list, for its reader."""
        self._stream = []
        return self._stream

    def hint(self, tid: int, hint: Hint) -> None:
        """Keep a thread's latest hint of each kind, newest first."""
        self._hints[tid] = [hint, *(h for h in self._hints.get(tid, ()) if h.kind != hint.kind)]

    def inherit(self, pid: int, hint: Hint | None) -> None:
        """What a new process does is put down to the line that started it."""
        if hint:
            self._inherited[pid] = hint

    def forget_hints(self, tid: int) -> None:
        self._hints.pop(tid, None)
        self._inherited.pop(tid, None)

    def forget_all_hints(self) -> None:
        self._hints, self._inherited = {}, {}

    def moment(self, event: Event, *kinds: str, ending: str = "") -> Moment:
        """Now, with the thread's latest hint of these kinds. A `native` hint fits any event."""
        fitting = (
            hint
            for hint in self._hints.get(event.tid, ())
            if hint.kind == "native" or (hint.kind in kinds and hint.detail.endswith(ending))
        )
        return self.moment_of(next(fitting, None) or self._inherited.get(event.pid))

    def moment_of(self, hint: Hint | None) -> Moment:
        guest = self._guest
        return Moment(self.now, guest.phase, guest.environment, hint, guest.inputs)

    def record(
        self,
        rule: str,
        summary: str,
        moment: Moment,
        *,
        same_as: str | None = None,
        capability: Capability | None = None,
    ) -> Detection:
        """Actions from one line with the same `same_as`, or else summary, are one detection."""
        summary = shorten(self._identity.neutral(summary))
        if self._stream is not None:
            self._stream.append(
                _Streamed(rule, summary, moment, capability, 1, stream=self._stream)
            )
            return self._stream[-1]
        place = (moment.hint.path, moment.hint.line) if moment.hint else (None, None)
        key = (moment.inputs is not None, self.stable(rule, shorten(same_as or summary)), *place)
        kept = self._by_rule.setdefault(rule, {})
        detection = kept.get(key) or Detection(rule, summary, moment, capability)
        if key in kept or len(kept) < MOST_DETECTIONS:
            kept[key] = detection
        else:
            self.overflowed = True
        detection.count += 1
        if moment.environment:
            detection.environments[moment.environment] = None
        return detection

    def stable(self, rule: str, text: str) -> str:
        """`text` as it would read in any run, for a fingerprint."""
        text = self._identity.stable(text)
        return text if rule in ABOUT_ADDRESSES else without_volatile_parts(text)

    def record_secrets(self, texts: Iterable[str], where: str, moment: Moment) -> None:
        for decoy in self._identity.decoys_in(" ".join(texts)):
            self.record("trial-secret-passed-on", f"Put the value of {decoy} in {where}", moment)

    def record_marker(self, text: str, where: str, moment: Moment) -> None:
        if self._identity.marker in text:
            summary = f"Put the agent's answer in {where}"
            self.record("trial-answer-evaluated", summary, moment, capability=Capability.PROCESS)


def without_volatile_parts(text: str) -> str:
    return _VOLATILE.sub("*", text)


def shorten(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 3] + "..."
