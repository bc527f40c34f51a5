"""The monitor of a run. It keeps no record: each action is judged at once, and then forgotten."""

import codecs
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from envaudit.model.errors import SandboxViolation
from envaudit.model.finding import Finding
from envaudit.model.vocabulary import Phase
from envaudit.monitor.detections import Detection
from envaudit.monitor.findings import finding_of
from envaudit.monitor.monitor import Monitor
from envaudit.render.text import inert
from envaudit.sandbox.limits import SessionEnded
from envaudit.sandbox.network import Network
from envaudit.sandbox.trace import events
from envaudit.trial.plan import Plan

Allows = Callable[[Finding, bool], bool]
"""Whether a run may do this. The flag says that the submission is still being installed."""

# These make no system call, so only honest code would own up to them. What they lead to is traced.
NOT_ENFORCED = ("trial-dynamic-code", "trial-unpickle", "trial-native")
FORK_SECONDS = 10  # A fork that has run no program by then is judged as a fork.
LONGEST_LINE = 4000


class RunMonitor(Monitor):
    """Raises `SandboxViolation`, which ends its session, at the first action not allowed."""

    def __init__(
        self,
        plan: Plan,
        allows: Allows,
        output: Callable[[bytes], None] | None = None,
        *,
        is_build: bool = False,
        network: Network | None = None,
    ) -> None:
        super().__init__(plan.limits, plan.source_map, network=network or Network(plan.allowed))
        self.is_open_ended = not is_build
        self.guest.most_attempts = int(is_build)  # Each attempt has one fork excused.
        self.installing = True
        """It never becomes true again, so a guest gains nothing by naming the phase later."""
        self._snapshot, self._allows, self._output = plan.snapshot, allows, output
        self._actions = self.detections.stream()

    def on_event(self, event: events.Event, seconds: float) -> None:
        super().on_event(event, seconds)
        if self.is_open_ended and self.guest.phase is not Phase.INSTALL:
            self.installing = False
        if self._actions:
            self._judge()

    def on_output(self, data: bytes) -> None:
        if self._output:
            self._output(data)
        super().on_output(data)
        self._judge()

    def check(self, seconds: float) -> None:
        self.programs.report_forks(before=seconds - FORK_SECONDS)
        if self._actions:
            self._judge()
        if self.lost:
            raise SessionEnded(
                f"The run was ended, since trace events were lost: {next(iter(self.lost))}.",
                "What is not seen cannot be judged. `envaudit vet` may show the cause.",
            )
        super().check(seconds)

    def finish(self) -> None:
        super().finish()
        self._judge()

    def _judge(self) -> None:
        actions, self._actions[:] = self._actions[:], []
        refused = [action for action in actions if not self._is_allowed(action)]
        if refused:
            findings = [finding_of(action, self, self._snapshot) for action in refused]
            raise violation(max(findings, key=lambda finding: finding.severity.rank))

    def _is_allowed(self, action: Detection) -> bool:
        if action.rule in NOT_ENFORCED or action.rule == "trial-allowed-host":
            return True
        # Without the hint, so that the guest's word on which line or library acted has no weight.
        unhinted = replace(action, moment=replace(action.moment, hint=None))
        return self._allows(finding_of(unhinted, self, None), self.installing)


def violation(finding: Finding) -> SandboxViolation:
    place = ":".join(str(part) for part in (finding.path, finding.line) if part)
    about = ", ".join(filter(None, [finding.rule, *finding.targets, place]))
    return SandboxViolation(
        inert(f"The run was ended for what it may not do: {finding.message} ({about})"),
        "If that is expected, grant it in the policy, or have it approved if you use a store.",
        finding,
    )


class InertOutput:
    """Shows what the guest prints on our stderr, line by line, as inert text."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""

    def __call__(self, data: bytes) -> None:
        *lines, self._unfinished = re.split(
            r"\r?\n|\r(?=.)", self._unfinished + self._decoder.decode(data)
        )
        self._show(lines)
        if len(self._unfinished) > LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        self._show([self._unfinished] if self._unfinished else [])
        self._unfinished = ""

    def _show(self, lines: list[str]) -> None:
        with suppress(OSError, ValueError, AttributeError):  # Our stderr may be closed, or None.
            sys.stderr.write("".join(f"{inert(line.expandtabs())}\n" for line in lines))
