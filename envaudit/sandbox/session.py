"""A live sandbox: requests and replies, the trace, the output, and the limits.

Requests go to the program's stdin and replies come from its stdout, in the frames of
`guest/pipes.py`. Its stderr is its output.

During a call, the caller's own thread reads the trace and keeps the limits, so a request costs no
switch of threads. Between calls, a watchdog thread does the same at every tick.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Self

from envaudit.guest.pipes import HEADER, frame
from envaudit.model.errors import SandboxError
from envaudit.model.hosts import Endpoint
from envaudit.model.limits import MIB
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import write_bundle
from envaudit.sandbox.gvisor.diagnosis import explain_failure, first_fatal_error
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.limits import Meter, SessionEnded, Usage, timed_out
from envaudit.sandbox.process import SandboxProcess
from envaudit.sandbox.spec import SandboxSpec
from envaudit.sandbox.trace.decoder import Decoder
from envaudit.sandbox.trace.events import Event
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

TICK_SECONDS = 0.02
QUICK_REPLY_SECONDS = 0.001
START_SECONDS = 60
KEPT_OUTPUT_BYTES = 4096


class ProgramExited(SessionEnded):
    """The program ended or crashed, or runsc did. `Session.exit_status` tells how."""


class ReplyTooLarge(SessionEnded):
    """A reply, or the backlog of replies, went over `Limits.reply_mib`."""


class Listener:
    """Is told what happens in a session, by one thread at a time, which may be the watchdog.

    An exception from a method ends the sandbox, and is raised by the current call or the next.
    """

    def on_event(self, event: Event, seconds: float) -> None:
        """Every event that came before a reply is delivered before that reply is returned."""

    def on_output(self, data: bytes) -> None:
        """The program wrote to stderr."""

    def on_connection(self, endpoint: Endpoint) -> Callable[[bytes], None]:
        """Gives a reader of the bytes sent to an allowed host. Both run in the proxy's thread."""
        return lambda data: None

    def check(self, seconds: float) -> None:
        """Called after events or output, and at every tick, to keep limits of one's own."""


class Session:
    """Runs a spec for the length of a `with` block. A call that raises has ended the sandbox."""

    def __init__(
        self,
        runsc: Runsc,
        spec: SandboxSpec,
        listener: Listener | None = None,
        *,
        usage: Usage | None = None,
        keep_log: bool = False,
    ) -> None:
        """With the `usage` of an earlier session, the two share the limits on totals.

        `keep_log` explains a failure to start. Nothing limits that log, so run only trusted code.
        """
        self.usage = usage or Usage()
        self.last_output = b""
        self.exit_status: int | None = None
        self._runsc, self._spec, self._keep_log = runsc, spec, keep_log
        self._listener = listener or Listener()
        self._meter = Meter(spec.limits, self.usage)
        self._unsent = memoryview(b"")
        self._received = bytearray()
        self._reply_end = HEADER.size
        self._has_run = False
        self._has_news = False
        """Something has happened since the limits were last checked."""
        self._error: Exception | None = None
        self._error_was_raised = False
        self._lock = threading.Lock()
        self._in_call = False
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._epoch = time.monotonic() - self.usage.seconds
        self._opened_at = self._ticked_at = self.usage.seconds
        with ExitStack() as cleanup:
            bundle = cleanup.enter_context(temporary_folder("sandbox"))
            write_bundle(bundle, self._spec)
            self._process = SandboxProcess(bundle, cleanup)
            if self._spec.network:
                self._start_proxy(cleanup)
            elif self._spec.descriptors:
                self._process.link({}, self._spec.descriptors)
            started: Future[None] = Future()
            self._watchdog = threading.Thread(target=self._watch, args=[started], daemon=True)
            with self._lock:
                self._watchdog.start()
                cleanup.callback(self._watchdog.join)
                cleanup.callback(self._closing.set)
                started.result()
                self._decoder = Decoder()  # Slow the first time, so it is made while gVisor boots.
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Raises what ended the sandbox since the last call, so that no breach goes unnoticed."""
        with self._cleanup:
            self._closing.set()  # Also ends a call that another thread is waiting in.
            self._watchdog.join()
            log.debug("Closed the sandbox: %s", self.usage)
            error, self._error = self._error, SessionEnded("The session is closed.")
            if error_type or self._error_was_raised:
                return
            if error:
                raise error
            self._read_events_and_output()
            self._report_unreadable_calls()
            self._meter.check()

    def send(self, request: bytes, timeout: float = math.inf) -> None:
        self._call(request, False, timeout)

    def receive(self, timeout: float = math.inf) -> bytes:
        return self._call(None, True, timeout)

    def request(self, request: bytes, timeout: float = math.inf) -> bytes:
        return self._call(request, True, timeout)

    def catch_up(self) -> None:
        """Deliver the events so far, and keep the limits."""
        self._call(None, False, math.inf)

    def disk_bytes(self) -> int:
        return self._process.disk_bytes()

    def failure_to_start(self) -> SandboxError:
        output = self.last_output.decode("utf-8", "replace")
        message, remedy = explain_failure(first_fatal_error(self._process.debug_log()) or output)
        if not self._keep_log:
            remedy += " `envaudit doctor` can tell more of the cause."
        return SandboxError(message, remedy)

    def _start_proxy(self, cleanup: ExitStack) -> None:
        from envaudit.sandbox.proxy import serve  # asyncio is slow to import.

        network = self._spec.network
        openings = {"routes": list(network.routes), "user": layout.USER_ID}
        link = self._process.link(openings, self._spec.descriptors)
        cleanup.enter_context(serve(network, link, self._listener.on_connection))

    def _call(self, request: bytes | None, wants_reply: bool, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        self._in_call = True
        with self._lock:
            try:
                if self._error:
                    raise self._error
                if request is not None:
                    self._unsent = memoryview(frame(request))
                    self._write()
                if self._received:
                    self._find_reply_end()
                is_waiting = wants_reply and len(self._received) < self._reply_end
                if is_waiting and not self._unsent:
                    # Each event would wake this thread. A quick reply's are read in one batch.
                    self._process.wait_for_reply(QUICK_REPLY_SECONDS)
                # Even if the call is done: the watchdog cannot get in between a stream of calls.
                self._read(replies=is_waiting)
                is_late = False
                while self._unsent or (wants_reply and len(self._received) < self._reply_end):
                    if is_late:
                        raise timed_out("call_seconds", timeout)
                    self._step()
                    is_late = time.monotonic() > deadline
                return self._take_reply() if wants_reply else b""
            except BaseException as error:
                # An interruption too, since it may have left half a frame in a pipe.
                self._end(error if isinstance(error, Exception) else SessionEnded("Interrupted."))
                self._error_was_raised = True
                raise
            finally:
                self._in_call = False

    def _step(self) -> None:
        """One round of a call. It reads while it writes, so two full pipes cannot deadlock."""
        if self._closing.is_set():
            raise SessionEnded("The session is closed.")
        had_exited = self.exit_status is not None
        if not (had_exited or self._unsent):
            # Each event would wake this thread, and take a core from gVisor. So they gather.
            self._process.wait_for_reply(QUICK_REPLY_SECONDS)
        self._process.wait(0 if had_exited else TICK_SECONDS, writing=bool(self._unsent))
        self._write()
        if not self._read(replies=True) and had_exited:
            if not self._has_run:
                raise self.failure_to_start()
            self._report_unreadable_calls()
            raise ProgramExited(f"The sandboxed program exited with status {self.exit_status}.")

    def _read(self, *, replies: bool) -> bool:
        """Take in what has arrived, and keep the limits. Says whether there was anything."""
        # Replies come first. gVisor sends an event before the guest goes on, so the events that
        # led to these replies are by then waiting to be read.
        data = self._process.read_replies() if replies else b""
        if data:
            self._received += data
            self._find_reply_end()
        arrived = self._read_events_and_output()
        self._keep_limits()
        return arrived or bool(data)

    def _write(self) -> None:
        if self._unsent:
            self._unsent = self._unsent[self._process.write(self._unsent) :]

    def _find_reply_end(self) -> None:
        size = len(self._received)
        length = HEADER.unpack_from(self._received)[0] if size >= HEADER.size else 0
        self._reply_end, limit = HEADER.size + length, self._spec.limits.reply_mib
        if max(size, self._reply_end) > HEADER.size + limit * MIB:
            raise ReplyTooLarge(f"The sandboxed program's reply is larger than {limit} MiB.")

    def _take_reply(self) -> bytes:
        with memoryview(self._received) as received:
            reply = received[HEADER.size : self._reply_end].tobytes()
        del self._received[: self._reply_end]
        self._reply_end = HEADER.size
        return reply

    def _watch(self, started: Future[None]) -> None:
        """The watchdog. It also starts runsc, which dies with the thread that started it."""
        try:
            self._process.start(
                self._runsc, keep_log=self._keep_log, holds_container=self._spec.holds_container
            )
        except BaseException as error:
            started.set_exception(error)
            return
        started.set_result(None)
        while not self._closing.wait(TICK_SECONDS):
            # Replies are left in their pipe, which holds back a guest that sends too many.
            is_busy = True
            while is_busy and not (self._in_call or self._closing.is_set()):
                with self._lock:
                    try:
                        self._process.wait(0, writing=False)
                        is_busy = self._error is None and self._read(replies=False)
                    except Exception as error:
                        self._end(error)
        with self._lock:
            self._meter.sample_cpu()
            self._process.kill()

    def _keep_limits(self) -> None:
        now = self.usage.seconds = time.monotonic() - self._epoch
        is_tick = now - self._ticked_at >= TICK_SECONDS
        if not (is_tick or self._has_news):
            return
        self._has_news = False
        if is_tick and self.exit_status is None:
            self._ticked_at = now
            self.exit_status = self._process.exit_status()
            if self.exit_status is not None:
                self._process.kill()  # In case gVisor's kernel has outlived runsc.
            elif kernel_pid := self._process.kernel_pid():
                self._meter.sample(kernel_pid)
                if self._spec.holds_container:
                    self.usage.disk_bytes = max(self.usage.disk_bytes, self.disk_bytes())
            elif now - self._opened_at > START_SECONDS:
                raise self.failure_to_start()
        self._meter.check()
        self._listener.check(now)

    def _read_events_and_output(self) -> bool:
        usage, before = self.usage, self.usage.events
        for packet in self._process.read_trace():
            self._has_run = True
            usage.events += 1
            if self._decoder.is_routine(packet):
                continue
            self._has_news = True
            for event in self._decoder.decode(packet):
                self._meter.observe(event)
                self._listener.on_event(event, time.monotonic() - self._epoch)
        if output := self._process.read_output():
            self._has_news = True
            usage.output_bytes += len(output)
            self.last_output = (self.last_output + output)[-KEPT_OUTPUT_BYTES:]
            self._listener.on_output(output)
        return bool(output) or usage.events > before

    def _report_unreadable_calls(self) -> None:
        for event in self._decoder.leftovers():
            self._listener.on_event(event, self.usage.seconds)

    def _end(self, error: Exception) -> None:
        if self._error is None:
            log.debug("Ending the sandbox: %s", error)
            self._error = error
            self._meter.sample_cpu()
            self._process.kill()
