"""From a target to live sandboxes: its snapshot, approval, packages and profile."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from msgspec import structs

from envaudit.dependencies.installer import Installer, dependency_cache
from envaudit.model.errors import UsageError
from envaudit.model.finding import Finding
from envaudit.model.progress import silent
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import Remedies, TrialRequest
from envaudit.model.vocabulary import Action
from envaudit.monitor.task import Task, first_request, task_spec
from envaudit.policy import Policy
from envaudit.policy.grants import Grants
from envaudit.policy.projects import grants_for, with_project_settings
from envaudit.policy.verdict import decide
from envaudit.run.installation import Submission, install_submission, open_target
from envaudit.run.monitor import Allows, InertOutput, RunMonitor
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.limits import LimitExceeded
from envaudit.sandbox.network import Network
from envaudit.sandbox.session import START_SECONDS, ProgramExited, Session
from envaudit.trial.plan import Plan
from envaudit.trial.results.environments import describe_status
from envaudit.trial.runner import Runner


class Run:
    """One monitored sandbox, for the length of a `with` block. A call that raises has ended it.

    A call raises `SandboxViolation` for what the profile does not allow, and `SessionEnded` for a
    hang, a crash or a limit. Leaving the block raises what no call has raised yet.
    """

    def __init__(self, runsc: Runsc, task: Task, monitor: RunMonitor) -> None:
        self.monitor = monitor
        self._first_request = first_request(task, monitor)
        self._session = Session(runsc, task_spec(task, monitor), monitor, usage=monitor.usage)
        self._has_failed = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(self._session)
            self.send(self._first_request, START_SECONDS)
            cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._session.__exit__(error_type)
        if not (error_type or self._has_failed):
            self.monitor.finish()

    def send(self, data: bytes, seconds: float = math.inf) -> None:
        try:
            self._session.send(data, seconds)
        except Exception as error:
            raise self.explained(error) from None

    def receive(self, seconds: float = math.inf) -> bytes:
        """Raises `ProgramExited` once the task ends. `monitor.guest.worker_status` says how."""
        try:
            return self._checked(self._session.receive(seconds))
        except Exception as error:
            raise self.explained(error) from None

    def catch_up(self) -> None:
        """For a reply that did not come by pipe."""
        try:
            self._session.catch_up()
        except Exception as error:
            raise self.explained(error) from None

    def _checked(self, reply: bytes) -> bytes:
        self.monitor.installing = False
        if not reply and self.monitor.guest.worker_status is not None:
            raise ProgramExited("The supervisor has sent its last reply.")
        return reply

    def explained(self, error: Exception) -> Exception:
        guest, is_first = self.monitor.guest, not self._has_failed
        self._has_failed = True
        if isinstance(error, ProgramExited) and guest.python is None:
            return self._session.failure_to_start()
        if isinstance(error, ProgramExited) and guest.worker_status is not None:
            if is_first:
                self.monitor.finish()
            return ProgramExited(f"The sandboxed program {describe_status(guest.worker_status)}.")
        if isinstance(error, LimitExceeded):
            limit = guest.call_limit[0] if error.limit == "call_seconds" else error.limit
            error.remedy = f"If that is expected, raise `[trial] {limit}` in the policy."
        return error


@dataclass(frozen=True)
class Prepared:
    """A submission that is ready to run, in as many sandboxes as are wanted."""

    plan: Plan
    packages: list[str]
    """The folders of packages inside the sandbox, for `plan.scenario`."""
    allows: Allows
    _runner: Runner
    _submission: Submission

    @contextmanager
    def start(
        self,
        module: str,
        input: object,
        *,
        output: Callable[[bytes], None] | None = None,
        network: Network | None = None,
        descriptors: tuple[int, ...] = (),
        command: Sequence[str] = (),
    ) -> Iterator[Run]:
        """Run a task of `guest/`. Unless `output` takes them, its prints go to stderr, inert.

        `network` replaces that of the plan. `command` is the operator's, which the task may start.
        """
        submission, printer = self._submission, InertOutput()
        task = self._runner.task(
            module, input, submission.python, submission.mounts, self.plan.writable
        )
        monitor = RunMonitor(self.plan, self.allows, output or printer, network=network)
        task = replace(task, descriptors=descriptors)
        if command:
            monitor.programs.expect_command(command)
        try:
            with Run(self._runner.runsc, task, monitor) as run:
                yield run
        finally:
            printer.flush()


@contextmanager
def prepare(
    target: str,
    *,
    request: TrialRequest,
    policy: Policy,
    store: str | None = None,
    keys: Sequence[Path] = (),
    revocation_list: Path | None = None,
) -> Iterator[Prepared]:
    """With `store` and `keys`, the target's approval says what it may do. Else `policy` does."""
    if (store is None) != (not keys):
        raise UsageError(
            "A store and keys go together.", "Give both the store and the registry's public key."
        )
    if revocation_list and store is None:
        raise UsageError("A revocation list needs a store.", "Give the store and its key too.")
    if store is not None and (request.requirements or request.python):
        raise UsageError(
            "An approved run uses the signed lock, so no other packages can be chosen.",
            "Give further requirements to `envaudit gate --with`.",
        )
    with ExitStack() as stack:
        cache = stack.enter_context(dependency_cache())
        installer = Installer(
            folder=cache, limits=policy.trial, progress=silent, known=policy.registry.known
        )
        # An approval is of all of a folder, as the gate takes it.
        opened = open_target(target, policy.input, installer, everything=store is not None)
        snapshot = stack.enter_context(opened)
        allows = _by_policy(policy, snapshot)
        terms: object = policy.digest, grants_for(policy, snapshot.subject)
        remedies = None
        if store is not None:
            # These are slow to import.
            from envaudit.registry import profile
            from envaudit.run.approval import SignedInstaller, read_approval

            vetting, signed = read_approval(snapshot.subject, store, keys, revocation_list)
            installer = SignedInstaller(
                folder=cache, limits=policy.trial, progress=silent, vetting=vetting
            )
            allows, terms = partial(profile.allows, signed), vetting.report_sha256
            remedies = vetting.remedies or Remedies()
        own = with_project_settings(request, policy, snapshot.subject)
        if store is None:
            request = structs.replace(request, requirements=own.requirements)
        runner = Runner(installer, structs.replace(request, allowed_hosts=own.allowed_hosts))
        submission = install_submission(snapshot, runner, policy, allows, terms, remedies)
        packages = list(submission.python.packages)
        yield Prepared(submission.plan, packages, allows, runner, submission)


def _by_policy(policy: Policy, snapshot: Snapshot) -> Allows:
    grants = Grants(policy, snapshot)

    def allows(finding: Finding, installing: bool) -> bool:
        return decide(finding, policy, grants).action is Action.NOTE

    return allows
