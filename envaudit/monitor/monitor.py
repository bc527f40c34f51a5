"""The record of a sandbox: it listens to a session, and routes each event to what judges it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from envaudit.knowledge.trial import Role, syscalls
from envaudit.model.errors import SandboxError
from envaudit.model.hosts import Endpoint
from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.vocabulary import Capability, Phase
from envaudit.monitor import messages
from envaudit.monitor.detections import DetectionLog
from envaudit.monitor.files import FileMonitor
from envaudit.monitor.guest_state import MOST_ENTRIES, GuestState
from envaudit.monitor.identity import Identity
from envaudit.monitor.network import NetworkMonitor
from envaudit.monitor.programs import ProgramMonitor
from envaudit.monitor.source_map import SourceMap
from envaudit.sandbox.limits import LimitExceeded, Usage, disk_full, timed_out
from envaudit.sandbox.network import Network
from envaudit.sandbox.session import KEPT_OUTPUT_BYTES, START_SECONDS, Listener
from envaudit.sandbox.trace import events

QUOTED_OUTPUT = 300
NEW_NAMESPACES = 0x7E020000  # The CLONE_NEW* flags.

# Actions that make no system call, by kind of hint: the capability, the rule and the summary.
_UNSEEN_BY_THE_KERNEL = {
    "code": (Capability.DYNAMIC_CODE, "trial-dynamic-code", "Ran code that was made at run time"),
    "unpickle": (Capability.DESERIALIZE, "trial-unpickle", "Unpickled objects"),
    "native": (Capability.NATIVE, "trial-native", "Called native code through ctypes"),
}


@dataclass(frozen=True)
class Breach:
    limit: str
    """The key under `[trial]` in a policy."""
    description: str
    phase: Phase | None
    environment: str | None
    inputs: str | None = None


class Monitor(Listener):
    """All that was seen of one task. It can span several sandboxes, if one had to be restarted."""

    is_open_ended = False
    """True for a run: no totals apply, and its caller times each call, not the guest's messages."""

    def __init__(
        self,
        limits: TrialLimits,
        source_map: SourceMap | None = None,
        *,
        serves_model: bool = False,
        network: Network | None = None,
    ) -> None:
        self.limits = limits
        self.network = network or Network()
        self.source_map = source_map or SourceMap()
        self.identity = identity = Identity()
        self.model_port = identity.model_port if serves_model else None
        self.guest = GuestState(limits)
        self.detections = DetectionLog(self.guest, identity)
        self.programs = ProgramMonitor(self.detections)
        self._network = NetworkMonitor(self.detections, identity, self.network, self.model_port)
        self.files = FileMonitor(
            self.detections, identity, self.source_map, self.programs.program_of
        )
        self._syscalls = {call.name: call for call in syscalls().values()}
        self.reached: set[tuple[Capability, str, int]] = set()
        """The submission's lines that used a capability which makes no system call."""
        self.lost: Counter[str] = Counter()
        """The number of lost events, by cause."""
        self.usage = Usage()
        self.breaches: list[Breach] = []
        self.breach: Breach | None = None
        """What ended the latest sandbox, if it did not end by itself."""
        self.last_output = b""

    def on_event(self, event: events.Event, seconds: float) -> None:
        self.detections.now = seconds
        match event:
            case events.Said():
                self._on_message(event, seconds)
            case events.Lost():
                self.lost["gVisor dropped them, or they could not be decoded"] += event.count
            case _ if self.guest.python is None:
                pass  # Only the supervisor has run so far.
            case events.Opened():
                self.files.opened_file(event)
            case events.Transferred():
                self.files.transferred(event)
            case events.Called():
                self._on_call(event)
            case events.Unreadable():
                self._unreadable(event)
            case events.Cloned() | events.Exited() | events.Executed():
                self._on_process_event(event)
            case events.SocketMade():
                self._network.made(event)
            case events.Connected():
                self._network.connected(event)
            case events.Bound():
                self._network.bound(event)

    def on_output(self, data: bytes) -> None:
        # With the end of the last chunk, for a secret that straddles the two.
        text = (self.last_output[-64:] + data).decode("latin-1")
        self.detections.record_secrets([text], "its output", self.detections.moment_of(None))
        self.last_output = (self.last_output + data)[-KEPT_OUTPUT_BYTES:]

    def last_words(self) -> str:
        """A sentence that quotes the end of the output. Empty if there was none."""
        output = self.identity.neutral(self.last_output.decode("utf-8", "replace"))
        said = " ".join(output.split())[-QUOTED_OUTPUT:]
        return said and f"Its last output: {said}"

    def on_connection(self, endpoint: Endpoint) -> Callable[[bytes], None]:
        return self._network.inspector(endpoint)

    def check(self, seconds: float) -> None:
        """Keep the limits that rest on the guest's messages."""
        self._network.check_proxy()
        if self.guest.disk_bytes >= self.limits.disk_mib * MIB:
            raise disk_full(self.limits.disk_mib)
        if self.is_open_ended and self.guest.python is not None:
            return
        limit, allowed = self.guest.call_limit
        if self.files.opened_jit_compiler and self.guest.is_first_call:
            allowed = max(allowed, self.limits.import_seconds)  # It may be compiling.
        elapsed = seconds - self.guest.call_started
        if self.guest.python is None and elapsed > START_SECONDS:
            message = f"Python did not start in the sandbox within {START_SECONDS} s."
            raise SandboxError(message, "Run `envaudit doctor`.")
        if self.guest.python is not None and elapsed > allowed:
            raise timed_out(limit, allowed)

    def expect_sandbox(self) -> None:
        """Keep what was seen so far, but forget the processes of an earlier sandbox."""
        self.breach, self.last_output = None, b""
        self.detections.forget_all_hints()
        self.guest.expect_sandbox()

    def record_breach(self, error: LimitExceeded) -> None:
        guest = self.guest
        self.breach = Breach(
            error.limit, error.description, guest.phase, guest.environment, guest.inputs
        )
        self.breaches.append(self.breach)

    def finish(self) -> None:
        self.guest.end_call(self.usage.seconds)
        self.programs.finish()
        self._network.check_proxy()

    def _on_message(self, event: events.Said, now: float) -> None:
        message = messages.parse(event.payload)
        match message:
            case None:
                self.guest.violations["malformed"] += 1
            case messages.Hint():
                self._on_hint(event.tid, message)
            case messages.HomeChanged(path):
                self.files.reported_change(path, self.detections.moment_of(None))
            case messages.DecoyOpened(path):
                self.files.reported_open(path, self.detections.moment_of(None))
            case _:
                if isinstance(message, messages.Begin | messages.Calling):
                    self.detections.forget_hints(event.tid)
                self.guest.record(event.pid, message, now)

    def _on_hint(self, tid: int, hint: messages.Hint) -> None:
        record, moment = self.detections.record, self.detections.moment_of(hint)
        self.detections.hint(tid, hint)
        match hint.kind:
            case "change":
                self.files.reported_change(hint.detail, moment)
            case "marker":
                record("trial-answer-evaluated", "Evaluated the agent's answer as code", moment)
            case "variable":
                summary = f"Read the credential ${hint.detail}"
                record("trial-secret-variable", summary, moment).add(hint.detail)
            case "secret" | "lookup":
                self.detections.record_secrets([hint.detail], "a network request", moment)
            case "code" | "unpickle" | "native":
                capability, rule, summary = _UNSEEN_BY_THE_KERNEL[hint.kind]
                path = self.source_map.source_of(hint.path)
                if path and hint.line and len(self.reached) < MOST_ENTRIES:
                    self.reached.add((capability, path, hint.line))
                if hint.direct:
                    record(rule, summary, moment)

    def _on_process_event(self, event: events.Cloned | events.Exited | events.Executed) -> None:
        if isinstance(event, events.Executed):
            self.programs.executed(event)
        elif isinstance(event, events.Cloned):
            is_process = event.child_pid != event.pid
            if is_process and not self.guest.claims_fork(event.pid, event.child_pid):
                self.programs.forked(event)
        else:
            self.detections.forget_hints(event.tid)
            if event.tid == event.pid:
                self.programs.exited(event.pid)

    def _on_call(self, event: events.Called) -> None:
        call = self._syscalls[event.name]
        match call.role:
            case Role.SEND:
                self._network.sent(event)
            case Role.LISTEN:
                self._network.listened(event)
            case Role.MEMORY_FILE:
                self.files.made_memory_file(event)
            case Role.CHANGE:
                self.files.changed(event)
            case Role.SPAWN if call.name == "clone" and event.arguments[0] & NEW_NAMESPACES:
                self._forbidden(event, "change namespaces", call.capability)
            case Role.FORBIDDEN:
                self._forbidden(event, call.purpose, call.capability)

    def _forbidden(self, event: events.Called, purpose: str, capability: Capability) -> None:
        summary = f"Called `{event.name}`, which serves to {purpose}"
        self.detections.record(
            "trial-syscall", summary, self.detections.moment(event), capability=capability
        )

    def _unreadable(self, event: events.Unreadable) -> None:
        self.lost[f"gVisor did not report the path given to `{event.name}`"] += 1
        if self._syscalls[event.name].role is Role.EXECUTE:
            self.programs.executed_unreadably(event)
