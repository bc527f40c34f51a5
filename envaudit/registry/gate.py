"""A batch: each target is looked up, vetted by a worker if need be, and recorded."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError, TargetError, UsageError
from envaudit.model.names import is_remote
from envaudit.model.progress import Progress
from envaudit.model.trial import TrialRequest
from envaudit.policy import Policy
from envaudit.registry.admission import Admission, Settled
from envaudit.registry.decision import Status
from envaudit.registry.errors import Refusal, StoreError
from envaudit.registry.exposure import check_hidden_from_sandbox, check_outside_target
from envaudit.registry.identity import Identity, identify
from envaudit.registry.keys import SigningKey
from envaudit.registry.pool import LocalPool, Pool
from envaudit.registry.registry import Registry
from envaudit.system.temporary import clear_abandoned
from envaudit.worker.job import Failed, Job, Result

log = logging.getLogger(__name__)

_EXIT_CODES = {Status.APPROVED: 0, Status.REJECTED: 1, Status.REVOKED: 1, Status.REVIEW: 3}


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    policy: Policy
    trial: TrialRequest | None
    dependencies: DependencyRequest | None = None
    again: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    use_cache: bool = True
    timeout_seconds: float | None = None

    def check(self, key: SigningKey) -> None:
        if self.trial is not None:
            check_hidden_from_sandbox(key.path, self.trial)
        elif not self.policy.registry.sign_static:
            raise UsageError(
                "The policy does not let a result without a trial be signed.",
                "Leave out --static, or set `sign_static = true` under [registry].",
            )


@dataclass(frozen=True)
class Outcome:
    number: int
    """The target's place in the batch."""
    target: str
    result: Settled | EnvauditError

    @property
    def exit_code(self) -> int:
        if isinstance(self.result, Settled):
            return _EXIT_CODES[self.result.decision.status]
        # A damaged history is no verdict on the submission.
        return 4 if isinstance(self.result, Refusal) else self.result.exit_code


class Gate:
    def __init__(
        self, registry: Registry, targets: Sequence[str], options: GateOptions, progress: Progress
    ) -> None:
        self._registry, self._targets, self._options = registry, targets, options
        self._admission = Admission(
            registry, options.policy, options.trial, options.again, options.dependencies
        )
        self._progress = progress
        self._waiting: dict[int, Identity] = {}
        self._done = 0

    def run(self) -> Generator[Outcome, None, None]:
        """Outcomes as they come. Only a failure of the store or the cluster ends the batch."""
        log.debug("Vetting under %s", self._admission.terms)  # Also fails early on a bad input.
        self._sweep()
        try:
            with closing(self._pool()) as pool:
                for outcome in self._outcomes(pool):
                    self._done += 1
                    yield outcome
        finally:
            self._sweep()

    def _outcomes(self, pool: Pool) -> Iterator[Outcome]:
        for number, target in enumerate(self._targets):
            if known := self._look_up(number):
                yield Outcome(number, target, known)
            else:
                pool.submit(number, self._job(target))
            yield from self._collect(pool, block=pool.full)
        while self._waiting:
            yield from self._collect(pool, block=True)

    def _look_up(self, number: int) -> Settled | EnvauditError | None:
        target = self._targets[number]
        as_of = self._options.dependencies.as_of if self._options.dependencies else None
        self._say(number, "Hashing")
        try:
            check_outside_target(target, self._registry.key.path, self._registry.store.root)
            identity = identify(target, self._options.policy.input, as_of)
            if settled := self._admission.already_settled(identity):
                return settled
        except Exception as error:
            return _as_ours(error)
        self._waiting[number] = identity
        return None

    def _collect(self, pool: Pool, *, block: bool) -> Iterator[Outcome]:
        for number, result in pool.collect(block=block):
            try:
                settled: Settled | EnvauditError = self._record(number, result)
            except StoreError:
                raise
            except Exception as error:
                settled = _as_ours(error)
            yield Outcome(number, self._targets[number], settled)

    def _record(self, number: int, result: Result) -> Settled:
        expected = self._waiting.pop(number)
        if isinstance(result, Failed):
            raise result.as_error()
        # A branch or a release can move on. The record is then about what was vetted.
        if result.report.subject.sha256 != expected.sha256 and not is_remote(self._targets[number]):
            raise TargetError(
                "The target changed while it was vetted, or the worker sees other bytes there.",
                "Nothing was signed. Run the gate again.",
            )
        return self._admission.record(result.report)

    def _job(self, target: str) -> Job:
        options = self._options
        # Where targets are vetted side by side, each scan keeps to one process.
        alone = len(self._targets) == 1 or not (options.jobs or options.scheduler)
        return Job(
            target=target,
            folder=os.getcwd(),
            policy=options.policy,
            trial=options.trial,
            dependencies=options.dependencies,
            for_gate=True,
            key_file_sha256=self._registry.key.file_sha256,
            jobs=options.jobs if alone else 1,
            use_cache=options.use_cache,
            timeout_seconds=options.timeout_seconds,
        )

    def _pool(self) -> Pool:
        if self._options.scheduler is None:
            return LocalPool(self._options.jobs or 1, self._say)
        from envaudit.registry.cluster import ClusterPool

        return ClusterPool(self._options.scheduler)

    def _say(self, number: int, message: str) -> None:
        if len(self._targets) > 1:
            name = os.path.basename(self._targets[number].rstrip("/"))
            message = f"{self._done} of {len(self._targets)} done. {name}: {message}"
        self._progress(message)

    def _sweep(self) -> None:
        self._registry.store.sweep()
        clear_abandoned()


def _as_ours(error: Exception) -> EnvauditError:
    return error if isinstance(error, EnvauditError) else Failed.of(error).as_error()
