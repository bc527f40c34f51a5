"""What the guest says it is doing: a state machine over its messages, timed by the host."""

from collections import Counter
from dataclasses import dataclass, field

from envaudit.model.limits import TrialLimits
from envaudit.model.vocabulary import Phase
from envaudit.monitor import messages
from envaudit.monitor.messages import GuestException, Message

SUPERVISOR = 1  # Its process id.
MOST_ENTRIES = 20_000  # Of each kind, so that a talkative guest cannot exhaust the host.
MOST_FUNCTIONS = 500_000
MOST_FAILURES = 2000
MOST_TOOLS = 1000  # Of one environment.
MOST_STAND_INS = 1000
MOST_REQUIREMENTS = 500  # The host goes on to resolve these.

# Within an attempt, the phases that may follow each phase.
_NEXT: dict[Phase | None, tuple[Phase, ...]] = {
    None: (Phase.INSTALL, Phase.IMPORT),
    Phase.IMPORT: (Phase.CONSTRUCT, Phase.LOAD),
    Phase.LOAD: (Phase.RESET,),
    Phase.CONSTRUCT: (Phase.RESET,),
    Phase.RESET: (Phase.STEP, Phase.RESET),  # Tools are called between two resets.
    Phase.STEP: (Phase.STEP, Phase.RESET, Phase.RENDER),
    Phase.RENDER: (Phase.CLOSE,),
}


@dataclass
class Calls:
    """The account of one tool or reward function."""

    made: int = 0
    succeeded: int = 0
    problem: GuestException | None = None
    """The first failure."""


@dataclass
class Attempt:
    """One fork of the guest: a build, an environment, a pickle or a guided run."""

    subject: str
    id: str
    pid: int | None = None
    phase: Phase | None = None
    steps: int = 0
    """The steps that returned."""
    reported: bool = False
    problem: GuestException | None = None
    status: int | None = None
    loaded: str | None = None
    guessed: messages.Guessed | None = None
    framework: str | None = None
    tools: dict[str, Calls] = field(default_factory=dict)
    rewards: dict[str, Calls] = field(default_factory=dict)
    no_own_code: messages.NoOwnCode | None = None
    inputs: str | None = None
    """Set for a guided run."""


@dataclass
class PhaseTiming:
    started: float
    seconds: float = 0.0


@dataclass
class GuestState:
    """The supervisor forks a worker, which forks once for each attempt. The trace names each
    message's sender, so a message from the wrong process or out of order is a violation."""

    limits: TrialLimits
    most_attempts: int = MOST_ENTRIES
    python: str | None = None
    """The guest's version, known once its supervisor is ready."""
    phase: Phase = Phase.INSTALL
    call_started: float = 0.0
    current: Attempt | None = None
    found: dict[str, messages.Found] = field(default_factory=dict)
    attempts: dict[tuple[str, str], Attempt] = field(default_factory=dict)
    guided: list[Attempt] = field(default_factory=list)
    """These are not among `attempts`: how they end says nothing of the environment."""
    entry_points_tried: set[str] = field(default_factory=set)
    entry_points_stepped: set[str] = field(default_factory=set)
    failures: list[tuple[str | None, messages.Failed]] = field(default_factory=list)
    functions_run: set[tuple[int, int]] = field(default_factory=set)
    stood_in: set[messages.StoodIn] = field(default_factory=set)
    requires: list[str] = field(default_factory=list)
    produced: str | None = None
    disk_bytes: int = 0
    done: bool = False
    worker_status: int | None = None
    """Known once the guest has finished."""
    violations: Counter[str] = field(default_factory=Counter)
    timings: dict[tuple[str | None, Phase], PhaseTiming] = field(default_factory=dict)
    slowest: dict[Phase, float] = field(default_factory=dict)
    _worker: int | None = None
    _forking: int | None = None
    _timing: bool = False

    @property
    def environment(self) -> str | None:
        return (self.current and self.current.id) or None  # A build has no id.

    @property
    def inputs(self) -> str | None:
        return self.current.inputs if self.current else None

    @property
    def call_limit(self) -> tuple[str, float]:
        """The name and length of the deadline for the current call."""
        name = {
            Phase.INSTALL: "install_seconds",
            Phase.IMPORT: "import_seconds",
            Phase.LOAD: "import_seconds",  # Loading a pickle imports what it names.
        }.get(self.phase, "call_seconds")
        return name, getattr(self.limits, name)

    @property
    def is_first_call(self) -> bool:
        """Whether no call of this phase has returned yet, for this environment."""
        return (self.environment, self.phase) not in self.timings

    def claims_fork(self, parent: int, child: int) -> bool:
        """Whether this new process is the one that the harness announced."""
        if parent != self._forking:
            return False
        self._forking = None
        if self._worker is None:
            self._worker = child
        elif self.current:
            self.current.pid = child
        return True

    def record(self, sender: int, message: Message, now: float) -> None:
        if isinstance(message, messages.StoodIn):  # Any process may load data or ask a model.
            in_order = len(self.stood_in) < MOST_STAND_INS
            self.stood_in.update([message] * in_order)
        elif sender == SUPERVISOR:
            in_order = self._from_supervisor(message, now)
        elif self.done or sender != self._expected_sender(message):
            in_order = False
        elif self.current and self.inputs is not None:
            in_order = self._within_guided_run(self.current, message, now)
        elif self.current:
            in_order = self._within_attempt(self.current, message, now)
        else:
            in_order = self._between_attempts(message, now)
        if not in_order:
            self.violations["out-of-order"] += 1

    def end_call(self, now: float) -> None:
        if self._timing and self.inputs is None:  # A guided run does not announce each call.
            seconds = now - self.call_started
            timing = self.timings.setdefault(
                (self.environment, self.phase), PhaseTiming(self.call_started)
            )
            timing.seconds += seconds
            self.slowest[self.phase] = max(seconds, self.slowest.get(self.phase, 0.0))
        self._timing, self.call_started = False, now

    def expect_sandbox(self) -> None:
        if self.current:
            self._note_entry_point(self.current)
        self.attempts.pop(("build", ""), None)  # The new sandbox repeats the build.
        self.python = self.current = self._worker = self._forking = None
        self.phase = Phase.INSTALL

    def _expected_sender(self, message: Message) -> int | None:
        forked = self.current.pid if self.current else None
        return self._worker if forked is None or isinstance(message, messages.Reaped) else forked

    def _from_supervisor(self, message: Message, now: float) -> bool:
        match message:
            case messages.Ready(python) if self.python is None:
                self.python, self._forking, self.call_started = python, SUPERVISOR, now
            case messages.Disk(used):
                self.disk_bytes = max(self.disk_bytes, used)
            case messages.Finished(status):
                self.end_call(now)
                self.worker_status = status
            case _:
                return False
        return True

    def _between_attempts(self, message: Message, now: float) -> bool:
        match message:
            case messages.Begin(phase):
                self._begin(Phase(phase), now)
            case messages.Found() if len(self.found) < MOST_ENTRIES:
                self.found.setdefault(message.id, message)
            case messages.AttemptStarted(subject, name) if (subject, name) not in self.attempts:
                known = subject != "environment" or name in self.found
                if not known or len(self.attempts) >= self.most_attempts:
                    return False
                self.end_call(now)
                self.current = self.attempts[subject, name] = Attempt(subject, name)
            case messages.Guided(name, inputs) if len(self.guided) < self.most_attempts:
                if name and name not in self.found:
                    return False
                self.end_call(now)
                self.current = Attempt("guided", name, inputs=inputs)
                self.guided.append(self.current)
            case messages.Produced(name):
                self.produced = name
            case messages.Done():
                self.end_call(now)
                self.done = True
            case _:
                return self._at_any_time(message)
        return True

    def _within_guided_run(self, run: Attempt, message: Message, now: float) -> bool:
        """It may import again and go on after errors, so its phases have no fixed order."""
        match message:
            case messages.Begin(phase):
                self._begin(Phase(phase), now)
            case messages.Guided(_, inputs):
                run.inputs = inputs
            case messages.Failed():
                pass
            case _:
                return self._within_attempt(run, message, now)
        return True

    def _within_attempt(self, attempt: Attempt, message: Message, now: float) -> bool:
        match message:
            case messages.NoOwnCode():
                attempt.no_own_code = message
            case messages.Begin(name) if not attempt.reported:
                phase = Phase(name)
                attempt.steps += attempt.phase is Phase.STEP
                too_many = phase is Phase.STEP and attempt.steps >= self.limits.steps
                if too_many or phase not in _NEXT.get(attempt.phase, ()):
                    return False
                attempt.phase = phase
                self._begin(phase, now)
            case messages.Offered(name) if len(attempt.tools) < MOST_TOOLS:
                attempt.tools.setdefault(name, Calls())
            case messages.Calling(name) if name in attempt.tools:
                attempt.tools[name].made += 1
                self._begin(Phase.STEP, now)
            case messages.Called(kind, name, problem):
                if kind == "reward" and len(attempt.rewards) < MOST_TOOLS:
                    attempt.rewards.setdefault(name, Calls())
                calls = (attempt.tools if kind == "tool" else attempt.rewards).get(name)
                if calls is None:
                    return False
                calls.succeeded += problem is None
                calls.problem = calls.problem or problem
            case messages.Forking() if attempt.pid is None:
                self._forking = self._worker
            case messages.Loaded(detail, framework):
                attempt.loaded, attempt.framework = detail, framework
            case messages.Guessed():
                attempt.guessed = message
            case messages.AttemptEnded(problem) if not attempt.reported:
                self.end_call(now)
                attempt.reported, attempt.problem = True, problem
            case messages.Reaped(status):
                self.end_call(now)
                attempt.status, self.current = status, None
                self._note_entry_point(attempt)
            case _:
                return self._at_any_time(message)
        return True

    def _at_any_time(self, message: Message) -> bool:
        match message:
            case messages.Failed() if len(self.failures) < MOST_FAILURES:
                self.failures.append((self.environment, message))
            case messages.Ran(path, lines) if len(self.functions_run) < MOST_FUNCTIONS:
                self.functions_run.update((hash(path), line) for line in lines)
            case messages.Requires(text) if len(self.requires) < MOST_REQUIREMENTS:
                self.requires.append(text)
            case _:
                return False
        return True

    def _note_entry_point(self, attempt: Attempt) -> None:
        if attempt.subject == "environment":
            entry_point = self.found[attempt.id].entry_point
            self.entry_points_tried.add(entry_point)
            if attempt.reported and not attempt.problem:
                self.entry_points_stepped.add(entry_point)

    def _begin(self, phase: Phase, now: float) -> None:
        self.end_call(now)
        self.phase, self._timing = phase, True
