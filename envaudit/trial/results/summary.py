"""What the trial did, for the report."""

import os
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.model.dependencies import Lock
from envaudit.model.inventory import Declaration
from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.snapshot import FileKind
from envaudit.model.trial import (
    Coverage,
    Dependency,
    PickleLoad,
    Remedies,
    ResourceUse,
    TimelineEntry,
    TrialSummary,
    request_options,
)
from envaudit.model.vocabulary import Phase
from envaudit.monitor.messages import Guessed
from envaudit.monitor.monitor import Monitor
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import advise, describe
from envaudit.trial.results.agents import stand_in_notes, tool_uses
from envaudit.trial.results.environments import failure_of

MOST_TIMELINE_ENTRIES = 2000
MOST_NOTES_OF_A_KIND = 5
_WENT_ON_AFTER = {
    "render": "render() failed for",
    "close": "close() failed for",
    "action": "Other actions were tried when one was refused by",
}
_DEFINITION = re.compile(rb"^[ \t]*(?:async[ \t]+)?def[ \t]", re.MULTILINE)


def summarise(plan: Plan, monitor: Monitor, runsc: Runsc, lock: Lock) -> TrialSummary:
    adapter = plan.request.adapter_under(plan.limits)
    adapter_name = adapter and os.path.basename(adapter.path)
    return TrialSummary(
        gvisor_version=runsc.version,
        gvisor_outdated=runsc.outdated,
        python_version=monitor.guest.python or "",
        seconds=round(monitor.usage.seconds, 2),
        narrowed_to=plan.request.environments,
        options=request_options(plan.request),
        events=monitor.usage.events,
        dependencies=tuple(
            Dependency(name=each.name, version=each.version, built_from_source=each.is_source)
            for each in lock.distributions
        ),
        resources=tuple(_resources(monitor, plan.limits)),
        timeline=_timeline(monitor),
        coverage=_coverage(plan, monitor),
        pickles=tuple(_pickles(plan, monitor)),
        notes=(
            *stand_in_notes(plan, monitor),
            *([f"Your adapter: {adapter_name}, sha256 {adapter.sha256}."] if adapter else ()),
            *_remedies(plan.remedies),
            *lock.notes,
            *_guesses(plan, monitor),
            *_failed_calls(monitor),
            *_failed_neighbours(plan, monitor),
            *_left_alone(plan),
            *_library_steps(monitor),
            *_unfinished_guided_runs(monitor),
        ),
        allowed_hosts=tuple(map(str, plan.allowed)),
        connections=monitor.network.connections(),
        tools=tool_uses(monitor),
        adapter=adapter_name or None,
        adapter_sha256=adapter.sha256 if adapter else None,
        remedies=None if plan.remedies == Remedies() else plan.remedies,
    )


def _resources(monitor: Monitor, limits: TrialLimits) -> Iterator[ResourceUse]:
    usage = monitor.usage
    breached = {(breach.limit, breach.phase) for breach in monitor.breaches}
    rows = [
        ("memory", "bytes", usage.memory_bytes, "memory_mib", "the host's watch"),
        ("disk", "bytes", monitor.guest.disk_bytes, "disk_mib", "a sized tmpfs"),
        ("processes", "count", usage.processes, "processes", "the trace and RLIMIT_NPROC"),
        ("output", "bytes", usage.output_bytes, "output_mib", "the host's watch"),
        ("time", "seconds", usage.seconds, "total_seconds", "the host's clock"),
        ("CPU time", "seconds", usage.cpu_seconds, "cpu_seconds", "the host's watch"),
    ]
    for name, unit, used, key, enforced_by in rows:
        yield ResourceUse(
            name=name,
            unit=unit,
            used=round(used, 3),
            limit=getattr(limits, key) * (MIB if unit == "bytes" else 1),
            enforced_by=enforced_by,
            breached=any(limit == key for limit, _ in breached),
        )
    for phase in (Phase.CONSTRUCT, Phase.RESET, Phase.STEP, Phase.RENDER):
        if phase in monitor.guest.slowest:
            yield ResourceUse(
                name=f"slowest {phase}",
                unit="seconds",
                used=round(monitor.guest.slowest[phase], 4),
                limit=limits.call_seconds,
                enforced_by="the host's clock",
                breached=("call_seconds", phase) in breached,
            )


def _timeline(monitor: Monitor) -> tuple[TimelineEntry, ...]:
    moments = [
        TimelineEntry(
            start_seconds=round(detection.moment.seconds, 3),
            seconds=0,
            phase=detection.moment.phase,
            environment=detection.moment.environment,
            capability=detection.capability or rule(detection.rule).capability,
            detail=detection.summary,
        )
        for detection in monitor.detections.all()
    ]
    timings = [
        TimelineEntry(
            start_seconds=round(timing.started, 3),
            seconds=round(timing.seconds, 3),
            phase=phase,
            environment=environment,
        )
        for (environment, phase), timing in monitor.guest.timings.items()
    ]
    kept = (moments + timings)[:MOST_TIMELINE_ENTRIES]
    return tuple(sorted(kept, key=lambda entry: entry.start_seconds))


def _coverage(plan: Plan, monitor: Monitor) -> Coverage | None:
    modules = [file.path for file in plan.snapshot.of_kind(FileKind.PYTHON)]
    if not modules:
        return None
    functions = sum(len(_DEFINITION.findall(plan.snapshot.read(path))) for path in modules)
    return Coverage(
        modules_run=len(monitor.files.opened.intersection(modules)),
        modules=len(modules),
        functions_run=min(len(monitor.guest.functions_run), functions),
        functions=functions,
    )


def _pickles(plan: Plan, monitor: Monitor) -> Iterator[PickleLoad]:
    for file in plan.inventory.pickles:
        attempt = monitor.guest.attempts.get(("pickle", file.path))
        if attempt is None:
            detail = "Not loaded, because the trial had ended."
        elif attempt.loaded is not None:
            detail = attempt.loaded
        else:
            remedy = attempt.problem and advise(attempt.problem, plan.snapshot.project).remedy
            detail = f"{failure_of(monitor, attempt)}{f'. {remedy}' if remedy else ''}"
        loaded = attempt is not None and attempt.loaded is not None
        yield PickleLoad(path=file.path, loaded=loaded, detail=detail)


def _remedies(remedies: Remedies) -> Iterator[str]:
    if remedies.requirements:
        added = ", ".join(remedies.requirements)
        yield f"It did not run with what it declares, so the trial added: {added}."
    if remedies.as_of:
        yield f"It did not run with today's versions, so the trial took those of {remedies.as_of}."
    if remedies.python:
        yield f"It needs another Python, so the trial used {remedies.python}."
    if remedies.writable:
        yield "It writes among its own files, so the trial gave it a copy of them."


def _guesses(plan: Plan, monitor: Monitor) -> Iterator[str]:
    ids: dict[Guessed, list[str]] = {}
    for attempt in monitor.guest.attempts.values():
        if attempt.guessed:
            ids.setdefault(attempt.guessed, []).append(attempt.id)
    for guess, (first, *more) in ids.items():
        origin = guess.origin if guess.origin in plan.snapshot.files else "its signature"
        named = f"{first} and {len(more)} more" if more else first
        yield f"The arguments of {named} were guessed from {origin}: {guess.arguments}"


def _failed_calls(monitor: Monitor) -> list[str]:
    by_cause: dict[tuple[str, str], list[str | None]] = {}
    for environment, failed in monitor.guest.failures:
        if failed.subject in _WENT_ON_AFTER:
            cause = monitor.identity.neutral(describe(failed.problem))
            by_cause.setdefault((failed.subject, cause), []).append(environment)
    return [
        f"{_WENT_ON_AFTER[call]} {ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {cause}"
        for (call, cause), ids in by_cause.items()
    ][:MOST_NOTES_OF_A_KIND]


def _failed_neighbours(plan: Plan, monitor: Monitor) -> list[str]:
    if not any(attempt.steps for attempt in monitor.guest.attempts.values()):
        return []  # Then each is a gap.
    causes = {
        failed.name: monitor.identity.neutral(describe(failed.problem))
        for _, failed in monitor.guest.failures
        if failed.subject == "import" and plan.holds_no_environment(failed.name)
    }
    return [
        f"{path}, which holds no environment, did not import: {cause}"
        for path, cause in causes.items()
    ][:MOST_NOTES_OF_A_KIND]


def _library_steps(monitor: Monitor) -> Iterator[str]:
    attempts = monitor.guest.attempts.values()
    if ids := [a.id for a in attempts if a.no_own_code and not a.no_own_code.unused]:
        more = f" and {len(ids) - 1} more" if ids[1:] else ""
        yield f"The steps of {ids[0]}{more} are a library's or native: no submitted Python ran."


def _unfinished_guided_runs(monitor: Monitor) -> Iterator[str]:
    if runs := [run for run in monitor.guest.guided if not run.reported]:
        more = f", nor did {len(runs) - 1} more" if runs[1:] else ""
        inputs = monitor.identity.neutral(runs[0].inputs or "chosen actions")
        yield f"A guided run of {runs[0].id or 'the imports'} with {inputs} did not finish{more}."


def _left_alone(plan: Plan) -> Iterator[str]:
    tried = {declared.path for declared in plan.declared}
    in_code = {
        e.path for e in plan.inventory.environments if e.declaration is not Declaration.MANIFEST
    }
    skipped = sorted(in_code - tried)
    if skipped:
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        yield f"Tests, examples and notebooks were scanned but not run: {skipped[0]}{more}."
    if plan.request.python and plan.snapshot.project.buildable:
        yield "With --python nothing is installed, so the submission's build was not run."
