"""What a sandbox has used, held against its limits."""

from dataclasses import dataclass

from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.vocabulary import Phase
from envaudit.trial.watch.observer import Observer


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    output_bytes: int = 0
    events: int = 0


@dataclass(frozen=True)
class Breach:
    limit: str
    """The key under `[trial]` in a policy."""
    description: str
    phase: Phase | None
    environment: str | None


def find_breach(usage: Usage, observer: Observer, limits: TrialLimits) -> Breach | None:
    exceeded = _exceeded(usage, observer, limits)
    journal = observer.journal
    return Breach(*exceeded, journal.phase, journal.environment) if exceeded else None


def _exceeded(usage: Usage, observer: Observer, limits: TrialLimits) -> tuple[str, str] | None:
    journal = observer.journal
    call_limit, call_seconds = journal.call_limit
    if usage.memory_bytes > limits.memory_mib * MIB:
        return "memory_mib", f"went over the memory limit of {limits.memory_mib} MiB"
    if observer.out_of_disk or journal.disk_bytes >= limits.disk_mib * MIB:
        return "disk_mib", f"filled the disk limit of {limits.disk_mib} MiB"
    if observer.out_of_processes or observer.peak_tasks > limits.processes:
        return "processes", f"went over the limit of {limits.processes} processes and threads"
    if usage.output_bytes > limits.output_mib * MIB:
        return "output_mib", f"went over the output limit of {limits.output_mib} MiB"
    if usage.cpu_seconds > limits.cpu_seconds:
        return "cpu_seconds", f"went over the limit of {limits.cpu_seconds:g} s of CPU time"
    if usage.events > limits.events:
        return "events", f"went over the limit of {limits.events:,} trace events"
    if usage.seconds - journal.call_started > call_seconds:
        return call_limit, f"did not return within the time limit of {call_seconds:g} s"
    if usage.seconds > limits.total_seconds:
        seconds = limits.total_seconds
        return "total_seconds", f"ran past the time limit of {seconds:g} s for a whole trial"
    return None
