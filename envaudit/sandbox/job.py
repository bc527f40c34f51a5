"""Running one task of the guest in a fresh sandbox, watched from start to end."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import psutil

from envaudit.model.errors import SandboxError
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress, silent
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import Contents, write_bundle
from envaudit.sandbox.gvisor.diagnosis import explain_failure, first_fatal_error
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.identity import Identity
from envaudit.sandbox.meter import Meter
from envaudit.sandbox.process import SandboxProcess, Stream, start
from envaudit.sandbox.trace.decoder import Decoder
from envaudit.sandbox.usage import Breach, Usage, find_breach
from envaudit.system.temporary import temporary_folder
from envaudit.trial.watch.observer import Observer
from envaudit.trial.watch.places import Places

TICK_SECONDS = 0.02
CPU_SAMPLE_SECONDS = 1.0
START_SECONDS = 60
MOST_BLIND_TICKS = 25
KEPT_OUTPUT_BYTES = 4096


@dataclass(frozen=True, kw_only=True)
class Job:
    task: str
    """A module of `guest/` with a `work(job)` function."""
    contents: Contents
    settings: dict[str, Any] = field(default_factory=dict)
    """What the task is told, as JSON."""
    places: Places = field(default_factory=Places)
    serves_model: bool = False
    keeps_log: bool = False
    """Explains a failure to start. Only for our own code, since nothing limits the log's size."""
    result: IO[bytes] | None = None
    """Takes the guest's result stream, up to the disk limit. Without it, that is mere output."""


@dataclass(frozen=True, kw_only=True)
class Run:
    observer: Observer
    identity: Identity
    places: Places
    usage: Usage
    breach: Breach | None = None
    """What ended the run, if it did not end by itself."""
    earlier_breaches: tuple[Breach, ...] = ()
    """What ended the sandboxes that this run went on from."""
    last_output: str = ""

    @property
    def breaches(self) -> tuple[Breach, ...]:
        return (*self.earlier_breaches, *filter(None, [self.breach]))


def run_job(
    runsc: Runsc,
    job: Job,
    limits: TrialLimits,
    progress: Progress = silent,
    *,
    after: Run | None = None,
) -> Run:
    """Run a job. With `after`, its record and its use of the limits go on from that run's."""
    if after:
        after.observer.expect_new_sandbox()
        so_far = replace(after, breach=None, earlier_breaches=after.breaches)
    else:
        identity = Identity()
        observer = Observer(limits, identity, job.places, serves_model=job.serves_model)
        so_far = Run(observer=observer, identity=identity, places=job.places, usage=Usage())
    with temporary_folder("sandbox") as folder:
        bundle = Path(folder).resolve()
        write_bundle(bundle, job.contents, so_far.identity, limits)
        (bundle / "job.json").write_text(json.dumps(_instructions(job, so_far.identity)))
        with start(runsc, bundle, bundle / "job.json", keep_log=job.keeps_log) as process:
            return _Supervision(process, job, so_far, limits, progress).run()


def _instructions(job: Job, identity: Identity) -> dict[str, Any]:
    return job.settings | {
        "task": job.task,
        "scratch": layout.SCRATCH,
        "home": identity.home,
        "working_folder": layout.WORKING_FOLDER,
        "folders": [layout.WORKING_FOLDER, layout.HOMES],
        "decoys": identity.decoy_files,
        "decoy_variables": list(identity.decoy_variables),
        "decoy_values": list(identity.tokens),
        "marker": identity.marker,
        "model_port": identity.model_port if job.serves_model else None,
    }


class _Supervision:
    def __init__(
        self,
        process: SandboxProcess,
        job: Job,
        so_far: Run,
        limits: TrialLimits,
        progress: Progress,
    ) -> None:
        self._process = process
        self._job = job
        self._so_far = so_far
        self._limits = limits
        self._progress = progress
        self._decoder = Decoder()
        self._observer = so_far.observer
        self._journal = self._observer.journal
        self._usage = so_far.usage
        self._earlier_cpu_seconds = so_far.usage.cpu_seconds
        self._meter: Meter | None = None
        self._output = b""
        self._result_bytes = 0
        self._blind_ticks = 0
        self._started = time.monotonic() - so_far.usage.seconds
        self._start_deadline = so_far.usage.seconds + START_SECONDS
        self._measured_at = self._cpu_measured_at = 0.0
        self._announced = ""

    def run(self) -> Run:
        breach = self._watch()
        if self._journal.python is None:
            raise self._failure_to_start()
        self._measure_cpu()
        if breach is None:
            for event in self._decoder.leftovers():
                self._observer.observe(event, self._usage.seconds)
        self._observer.finish(self._usage.seconds)
        output = self._output.decode("utf-8", "replace")
        return replace(self._so_far, breach=breach, last_output=output)

    def _failure_to_start(self) -> SandboxError:
        output = self._output.decode("utf-8", "replace")
        message, remedy = explain_failure(first_fatal_error(self._process.log()) or output)
        if not self._job.keeps_log:
            remedy += " `envaudit doctor` can tell more of the cause."
        return SandboxError(message, remedy)

    def _watch(self) -> Breach | None:
        while True:
            finished = self._journal.worker_status is not None
            over = finished or self._process.exit_status() is not None
            arrived = self._receive(0 if over else TICK_SECONDS)
            self._usage.seconds = time.monotonic() - self._started
            if self._journal.python is not None:
                self._measure()
                self._announce()
                if breach := find_breach(self._usage, self._observer, self._limits):
                    return breach
            elif self._usage.seconds > self._start_deadline:
                return None
            if over and not arrived:
                return None

    def _receive(self, timeout: float) -> bool:
        arrived = False
        for stream, data in self._process.read(timeout):
            arrived = True
            if stream is Stream.TRACE:
                self._usage.events += 1
                now = time.monotonic() - self._started
                for event in self._decoder.decode(data):
                    self._observer.observe(event, now)
            elif stream is Stream.RESULT and self._job.result:
                self._keep_result(self._job.result, data)
            else:
                self._usage.output_bytes += len(data)
                # With the end of the last chunk, for a secret that straddles the two.
                self._observer.printed((self._output[-64:] + data).decode("latin-1"))
                self._output = (self._output + data)[-KEPT_OUTPUT_BYTES:]
        return arrived

    def _keep_result(self, result: IO[bytes], data: bytes) -> None:
        self._result_bytes += len(data)
        self._journal.disk_bytes = max(self._journal.disk_bytes, self._result_bytes)
        result.write(data)

    def _measure(self) -> None:
        usage = self._usage
        if usage.seconds - self._measured_at < TICK_SECONDS:
            return
        self._measured_at = usage.seconds
        with suppress(psutil.Error):  # If the sandbox has died, the next turn will show it.
            self._meter = self._meter or Meter(self._process.kernel_pid())
            usage.memory_bytes = max(usage.memory_bytes, self._meter.memory_bytes())
        self._blind_ticks += not usage.memory_bytes and self._process.exit_status() is None
        if self._blind_ticks > MOST_BLIND_TICKS:
            raise SandboxError(
                "The sandbox's memory cannot be measured, so its limit cannot be kept.",
                "Run envaudit where /proc shows its child processes: `hidepid` can hide them.",
            )
        if usage.seconds - self._cpu_measured_at > CPU_SAMPLE_SECONDS:
            self._cpu_measured_at = usage.seconds
            self._measure_cpu()

    def _measure_cpu(self) -> None:
        if self._meter:
            total = self._earlier_cpu_seconds + self._meter.cpu_seconds()
            self._usage.cpu_seconds = max(self._usage.cpu_seconds, total)

    def _announce(self) -> None:
        journal = self._journal
        if journal.environment in journal.found:
            number = len(journal.attempts) - (("build", "") in journal.attempts)
            doing = f"Trying {journal.environment} ({number} of {len(journal.found)})"
        elif journal.environment:
            doing = f"Loading {journal.environment} in the sandbox"
        elif journal.found:
            return
        else:
            doing = f"In the sandbox: {journal.phase}"
        if doing != self._announced:
            self._announced = doing
            self._progress(doing)
