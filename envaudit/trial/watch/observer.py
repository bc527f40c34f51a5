"""Takes each event of a sandbox to whatever makes sense of it."""

import errno
from collections import Counter

from envaudit.knowledge.trial import Role, syscalls
from envaudit.model.limits import TrialLimits
from envaudit.model.vocabulary import Capability
from envaudit.sandbox.identity import Identity
from envaudit.sandbox.trace import events
from envaudit.trial.watch import messages
from envaudit.trial.watch.files import FileWatch
from envaudit.trial.watch.journal import MOST_ENTRIES, SUPERVISOR, Journal
from envaudit.trial.watch.network import NetworkWatch
from envaudit.trial.watch.places import Places
from envaudit.trial.watch.programs import ProgramWatch
from envaudit.trial.watch.sightings import Sightings

NEW_NAMESPACES = 0x7E020000  # The CLONE_NEW* flags.

# What no system call shows. Hint: (capability, the rule if the static scan missed it, summary).
_UNSEEN_BY_THE_KERNEL = {
    "code": (Capability.DYNAMIC_CODE, "trial-dynamic-code", "Ran code that was made at run time"),
    "unpickle": (Capability.DESERIALIZE, "trial-unpickle", "Unpickled objects"),
    "native": (Capability.NATIVE, "trial-native", "Called native code through ctypes"),
}


class Observer:
    def __init__(
        self, limits: TrialLimits, identity: Identity, places: Places, *, serves_model: bool
    ) -> None:
        self.journal = Journal(limits)
        self.sightings = Sightings(self.journal, identity)
        self._programs = ProgramWatch(self.sightings)
        self._network = NetworkWatch(self.sightings, identity.model_port if serves_model else None)
        self.files = FileWatch(self.sightings, identity, places, self._programs.program_of)
        self._syscalls = {call.name: call for call in syscalls().values()}
        self._places = places
        self._tasks = {SUPERVISOR}
        self.reached: set[tuple[Capability, str, int]] = set()
        """The submission's lines that used a capability which makes no system call."""
        self.lost: Counter[str] = Counter()
        self.peak_tasks = 1
        self.out_of_processes = False
        self.out_of_disk = False

    def observe(self, event: events.Event, now: float) -> None:
        self.sightings.now = now
        match event:
            case events.Said():
                self._heard(event, now)
            case events.Lost():
                self.lost["gVisor dropped them, or they could not be decoded"] += event.count
            case _ if self.journal.python is None:
                pass  # Only the supervisor has run so far.
            case events.Opened():
                self.files.opened_file(event)
            case events.Transferred():
                self.out_of_disk |= event.errno == errno.ENOSPC and event.path != "/dev/full"
                self.files.transferred(event)
            case events.Called():
                self._called(event)
            case events.Unreadable():
                self._unreadable(event)
            case events.Cloned() | events.Exited() | events.Executed():
                self._lived(event)
            case events.SocketMade():
                self._network.made(event)
            case events.Connected():
                self._network.connected(event)
            case events.Bound():
                self._network.bound(event)

    def printed(self, text: str) -> None:
        self.sightings.see_secrets([text], "its output", self.sightings.moment_of(None))

    def expect_new_sandbox(self) -> None:
        """Keep what was seen, and forget the processes that were."""
        for tid in self._tasks:
            self.sightings.forget_hints(tid)
        self._tasks = {SUPERVISOR}
        self.journal.expect_new_sandbox()

    def finish(self, now: float) -> None:
        self.journal.end_call(now)
        self._programs.finish()

    def _heard(self, event: events.Said, now: float) -> None:
        message = messages.parse(event.payload)
        match message:
            case None:
                self.journal.violations["malformed"] += 1
            case messages.Hint():
                self._hinted(event.tid, message)
            case messages.HomeChanged(path):
                self.files.said_changed(path, self.sightings.moment_of(None))
            case messages.DecoyOpened(path):
                self.files.said_opened(path, self.sightings.moment_of(None))
            case _:
                if isinstance(message, messages.Begin):
                    self.sightings.forget_hints(event.tid)
                self.journal.record(event.pid, message, now)

    def _hinted(self, tid: int, hint: messages.Hint) -> None:
        see, moment = self.sightings.see, self.sightings.moment_of(hint)
        self.sightings.hint(tid, hint)
        match hint.kind:
            case "change":
                self.files.said_changed(hint.detail, moment)
            case "marker":
                see("trial-answer-evaluated", "Evaluated the agent's answer as code", moment)
            case "variable":
                see("trial-secret-variable", f"Read the credential ${hint.detail}", moment)
            case "secret" | "lookup":
                self.sightings.see_secrets([hint.detail], "a network request", moment)
            case "code" | "unpickle" | "native":
                capability, rule, summary = _UNSEEN_BY_THE_KERNEL[hint.kind]
                path = self._places.source_of(hint.path)
                if path and hint.line and len(self.reached) < MOST_ENTRIES:
                    self.reached.add((capability, path, hint.line))
                if hint.direct:
                    see(rule, summary, moment)

    def _lived(self, event: events.Cloned | events.Exited | events.Executed) -> None:
        if isinstance(event, events.Executed):
            self._programs.executed(event)
        elif isinstance(event, events.Cloned):
            self._tasks.add(event.child_tid)
            self.peak_tasks = max(self.peak_tasks, len(self._tasks))
            is_process = event.child_pid != event.pid
            if is_process and not self.journal.claims_fork(event.pid, event.child_pid):
                self._programs.forked(event)
        else:
            self._tasks.discard(event.tid)
            self.sightings.forget_hints(event.tid)
            if event.tid == event.pid:
                self._programs.exited(event.pid)

    def _called(self, event: events.Called) -> None:
        call = self._syscalls[event.name]
        match call.role:
            case Role.SEND:
                self._network.sent(event)
            case Role.LISTEN:
                self._network.listened(event)
            case Role.MEMORY_FILE:
                self.files.made_memory_file(event)
            case Role.FILL:
                self.out_of_disk |= event.errno == errno.ENOSPC
            case Role.CHANGE:
                self.files.changed(event)
            case Role.SPAWN:
                self.out_of_processes |= event.errno == errno.EAGAIN
                if call.name == "clone" and event.arguments[0] & NEW_NAMESPACES:
                    self._forbidden(event, "change namespaces", call.capability)
            case Role.FORBIDDEN:
                self._forbidden(event, call.purpose, call.capability)

    def _forbidden(self, event: events.Called, purpose: str, capability: Capability) -> None:
        summary = f"Called `{event.name}`, which serves to {purpose}"
        self.sightings.see(
            "trial-syscall", summary, self.sightings.moment(event), capability=capability
        )

    def _unreadable(self, event: events.Unreadable) -> None:
        self.lost[f"gVisor gave no text for `{event.name}`, as when it is not UTF-8"] += 1
        if self._syscalls[event.name].role is Role.EXECUTE:
            self._programs.executed_unreadably(event)
