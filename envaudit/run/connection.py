"""The host's end of `guest/training.py`: sandboxes that hold environments, and requests to them."""

import fcntl
import logging
import os
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from envaudit.guest import mailbox, wire
from envaudit.guest.wire import Malformed
from envaudit.model.errors import EnvauditError, EnvironmentRaised, TargetError, UsageError
from envaudit.model.trial import TrialRequest
from envaudit.render.text import inert
from envaudit.run import replies
from envaudit.run.launch import Prepared, prepare
from envaudit.run.recipe import Recipe
from envaudit.sandbox.limits import timed_out

log = logging.getLogger(__name__)

T = TypeVar("T")

LISTED_IDS = 30

# A forked process keeps its parent's sandboxes here. Collecting one would remove its folders.
_inherited: list[ExitStack] = []


class _Channel:
    """One sandbox, with a mailbox beside its pipes."""

    def __init__(self, prepared: Prepared, watches: bool, cleanup: ExitStack) -> None:
        memory = os.memfd_create("mailbox", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        cleanup.callback(os.close, memory)
        os.ftruncate(memory, mailbox.SIZE)
        # Or the guest could fill the host's memory, or crash the trainer by cutting the file short.
        seals = fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)
        self._mailbox = mailbox.Mailbox(memory, is_host=True, watches=watches)
        scenario = {**prepared.plan.scenario(prepared.packages), "watches": watches}
        started = prepared.start("training", scenario, descriptors=(memory,))
        self._run = cleanup.enter_context(started)

    def send(self, request: bytes, seconds: float) -> None:
        self._mailbox.send(request, lambda data: self._run.send(data, seconds))

    def receive(self, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds

        def by_pipe() -> bytes:
            if time.monotonic() > deadline:  # The guest keeps ringing, and does not reply.
                raise self._run.explained(timed_out("call_seconds", seconds))
            return self._run.receive(seconds)

        reply = self._mailbox.receive(by_pipe)
        self._run.catch_up()  # What the guest did before it replied is judged first.
        return reply


class Connection:
    """Holds `count` environments of one kind, shared out among `sandboxes` sandboxes.

    An exception in an environment leaves it usable. Any other failure ends every sandbox.
    """

    def __init__(self, recipe: Recipe, count: int = 1, sandboxes: int = 1) -> None:
        self.recipe = recipe
        edges = [count * number // sandboxes for number in range(sandboxes + 1)]
        self.shares = [slice(*pair) for pair in pairwise(edges)]
        """The environments of each sandbox."""
        self.sizes = [share.stop - share.start for share in self.shares]
        _encode(("build", recipe.env_kwargs))  # Refuse these before anything is installed.
        self._seconds = recipe.policy.trial.call_seconds
        self._open()

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def _open(self) -> None:
        self._pid = os.getpid()
        self._ended: Exception | None = None
        self._cleanup = ExitStack()
        self._finalizer = weakref.finalize(self, _abandon, self._cleanup, self._pid)
        try:
            self._start()
            self._find()
            self._build()
        except BaseException as error:
            raise self._end(error) from None

    def _start(self) -> None:
        recipe = self.recipe
        request = TrialRequest(
            environments=(recipe.id,) if recipe.id else (),
            requirements=recipe.requirements,
            python=Path(recipe.python) if recipe.python else None,
            allowed_hosts=recipe.allowed_hosts,
        )
        policy, keys = recipe.policy, [Path(key) for key in recipe.keys]
        prepared = self._cleanup.enter_context(
            prepare(
                recipe.target,
                request=request,
                policy=policy,
                store=recipe.store,
                keys=keys,
                revocation_list=Path(recipe.revocation_list) if recipe.revocation_list else None,
            )
        )
        subject = prepared.plan.snapshot.subject
        if recipe.sha256 not in (None, subject.sha256):
            raise TargetError(
                f"{inert(subject.target)} has changed since the environment was first made.",
                "Call `envaudit.make` again to use it as it is now.",
            )
        self.recipe = replace(recipe, sha256=subject.sha256)
        watches = len(self.shares) < len(os.sched_getaffinity(0))
        self._channels = [_Channel(prepared, watches, self._cleanup) for _ in self.shares]

    def _find(self) -> None:
        recipe, limits = self.recipe, self.recipe.policy.trial
        self._ask_all(("install",), limits.install_seconds)
        request = ("find", recipe.render_mode, recipe.max_episode_steps)
        ids, failure = self._ask_all(request, limits.import_seconds, replies.choices)
        if len(ids) == 1:
            self.id = recipe.id or inert(ids[0], 200)
        elif ids:
            listed = ", ".join(inert(id, 200) for id in ids[:LISTED_IDS])
            listed += ", ..." * (len(ids) > LISTED_IDS)
            raise UsageError(
                f"The submission has {len(ids)} environments: {listed}.", "Give an `id`."
            )
        elif failure:
            last_line = failure.strip().rpartition("\n")[2]
            raise replies.raised(last_line.partition(":")[0], last_line.partition(": ")[2], failure)
        else:
            raise UsageError("No environment was found.", "Give `id` as `module:callable`.")

    def _build(self) -> None:
        """One at a time in each sandbox, since each has `call_seconds` to be built in."""
        request, first = ("build", self.recipe.env_kwargs), None
        for built in range(max(self.sizes)):
            requests = [request if size > built else None for size in self.sizes]
            for description in self.ask_each(requests, replies.description):
                if description["kind"] == "unsupported":
                    raise _unsupported(self.id, description["framework"])
                spaces = [*map(description["attributes"].get, replies.SPACE_NAMES)]
                if first is None:
                    self.description, first = description, spaces
                elif spaces != first:
                    raise UsageError(f"The copies of {self.id} differ in their spaces.")
        self._ask_all(("ready",), self._seconds)
        wire.reuse_large_blocks()
        log.debug("Built %d of %s in %d sandboxes", sum(self.sizes), self.id, len(self.sizes))

    def ask(self, request: tuple[Any, ...], read: Callable[[Any], T] = replies.anything) -> T:
        """Ask the only sandbox. `read` checks the result, and raises `Malformed` if it is wrong."""
        message = _encode(request)
        if self._ended or self._pid != os.getpid():
            self._revive()
        try:
            self._channels[0].send(message, self._seconds)
            return read(replies.result_of(self._channels[0].receive(self._seconds)))
        except EnvironmentRaised:
            raise
        except BaseException as error:
            raise self._end(error) from None

    def ask_each(
        self,
        requests: Sequence[tuple[Any, ...] | None],
        read: Callable[[Any], T] = replies.anything,
        seconds: float | None = None,
    ) -> list[T]:
        """Send each sandbox its request, if it has one, before waiting for any."""
        messages = [_encode(request) if request else b"" for request in requests]
        if self._ended or self._pid != os.getpid():
            self._revive()
        seconds = seconds or self._seconds
        try:
            asked = [pair for pair in zip(self._channels, messages, strict=True) if pair[1]]
            for channel, message in asked:
                channel.send(message, seconds)
            answers = [channel.receive(seconds) for channel, _ in asked]
            return [read(replies.result_of(answer)) for answer in answers]
        except EnvironmentRaised:
            raise
        except BaseException as error:  # Ctrl-C too: a reply that is left unread would be misread.
            raise self._end(error) from None

    def _ask_all(self, request: Any, seconds: float, read: Any = replies.anything) -> Any:
        return self.ask_each([request] * len(self.shares), read, seconds)[0]

    def read(self, read: Callable[..., T], *results: Any) -> T:
        """Check results that have already arrived."""
        try:
            return read(*results)
        except Malformed as error:
            raise self._end(error) from None

    def close(self) -> None:
        """Raises a violation that no call has raised yet. It may be called again."""
        is_live = not self._ended and self._pid == os.getpid()
        try:
            if is_live:
                self.ask_each([("each", "close", [()] * size) for size in self.sizes])
        finally:
            self._ended = self._ended or UsageError("The environment is closed.", "Make it again.")
            if is_live:
                self._cleanup.close()

    def _revive(self) -> None:
        """A forked process must not share its parent's pipes, so it gets sandboxes of its own."""
        if self._ended:
            raise self._ended.with_traceback(None)
        self._open()

    def _end(self, error: BaseException) -> BaseException:
        """End every sandbox, and give the error to raise."""
        if isinstance(error, Malformed):
            error = EnvauditError(
                f"The sandboxed environment sent a malformed reply: {error}.", "The run has ended."
            )
        if isinstance(error, EnvauditError):
            self._ended = error
        else:
            self._ended = EnvauditError("The run was interrupted.", "Make the environment again.")
        self._finalizer()
        return error


def _abandon(cleanup: ExitStack, owner: int) -> None:
    if owner != os.getpid():
        _inherited.append(cleanup)
        return
    with suppress(EnvauditError):  # There is no call left to raise it from.
        cleanup.close()


def _encode(request: tuple[Any, ...]) -> bytes:
    try:
        return wire.encode(request)
    except wire.NotData as error:
        remedy = "Only numbers, text, arrays and containers of them can enter the sandbox."
        raise UsageError(str(error), remedy) from None


def _unsupported(id: str, framework: str | None) -> UsageError:
    what = f"a {inert(framework, 40)} environment" if framework else "no environment"
    return UsageError(
        f"{id} gives {what}.",
        "`make` takes one Gymnasium, Gym or PettingZoo environment. `envaudit run` runs any "
        "other code in the sandbox.",
    )
