"""What kept a run from being a full examination."""

from collections.abc import Iterator

from envaudit.model.finding import Gap
from envaudit.model.trial import EnvironmentResult
from envaudit.model.vocabulary import EnvironmentStatus
from envaudit.monitor.monitor import Monitor
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import describe
from envaudit.trial.results.environments import (
    describe_status,
    environment_gaps,
    failure_of,
    gap_for,
    is_only_data,
    to_allow,
)

MOST_IMPORT_GAPS = 20


def gaps_of(plan: Plan, monitors: list[Monitor], results: list[EnvironmentResult]) -> list[Gap]:
    monitor = monitors[-1]
    stepped = any(result.status is EnvironmentStatus.EXERCISED for result in results)
    unstepped = list(environment_gaps(plan, monitor, results))
    explained = {(gap.path, gap.line) for gap in unstepped if gap.line}
    imports = [
        gap for gap in _imports(plan, monitor, stepped) if (gap.path, gap.line) not in explained
    ]
    gaps = [*_build(plan, monitor), *imports, *unstepped]
    gaps += dict.fromkeys(gap for each in monitors for gap in evidence_gaps(each))
    if gaps or stepped or plan.tasks or is_only_data(plan, monitor):
        return gaps
    reason = "No environment was found to step, so only importing was tried."
    remedy = "Name a class or factory with `--env module:callable`, or supply `--adapter`."
    nothing = Gap(path=None, kind="no-environment", reason=reason, remedy=remedy)
    return list(_pickles(plan, monitor)) or [nothing]


def evidence_gaps(monitor: Monitor) -> Iterator[Gap]:
    """Reasons not to trust that a run showed everything."""
    guest = monitor.guest
    if monitor.breach:
        reason = f"The trial was ended at {guest.phase}: it {monitor.breach.description}."
        remedy = to_allow(monitor.breach.limit)
        yield Gap(path=None, kind="trial-cut-short", reason=reason, remedy=remedy)
    elif not guest.done or guest.worker_status != 0:
        status = guest.worker_status
        how = "The sandbox died" if status is None else f"The guest {describe_status(status)}"
        reason = f"{how} at {guest.phase}. {monitor.last_words()}".rstrip()
        yield Gap(path=None, kind="early-exit", reason=reason)
    # A crash of a further id, or of a pickle, would otherwise pass for a mere failure.
    vanished = [a for a in guest.attempts.values() if a.status is not None and not a.reported]
    if vanished:
        reason = f"{vanished[0].id or 'The build'}: {failure_of(monitor, vanished[0])}"
        yield Gap(path=None, kind="early-exit", reason=reason)
    for cause, count in monitor.lost.items():
        yield Gap(
            path=None, kind="lost-events", reason=f"Trace events were lost ({count}): {cause}."
        )
    for fault, count in guest.violations.items():
        reason = f"The guest sent {fault} messages ({count}), so its account cannot be trusted."
        yield Gap(path=None, kind="bad-guest-message", reason=reason)
    if monitor.detections.overflowed:
        reason = "The trial saw more distinct actions than a report keeps."
        yield Gap(path=None, kind="lost-events", reason=reason)


def _build(plan: Plan, monitor: Monitor) -> Iterator[Gap]:
    attempt = monitor.guest.attempts.get(("build", ""))
    path = next((p for p in ("setup.py", "pyproject.toml") if p in plan.snapshot.files), None)
    if attempt and attempt.problem:
        reason = f"Its build did not finish. {failure_of(monitor, attempt)}"
        # Of the remedies, only a missing package reaches a build.
        problem = attempt.problem if attempt.problem.missing_module else None
        yield gap_for(plan, monitor, problem, kind="build-failed", reason=reason, path=path)
    elif plan.snapshot.project.buildable and not plan.builds and plan.request.python is None:
        reason = "Its build was not tried: the copies that a build makes would not fit the disk."
        remedy = "Raise `[trial] disk_mib` in the policy, or vet its wheel."
        yield Gap(path=path, kind="build-failed", reason=reason, remedy=remedy)


def _imports(plan: Plan, monitor: Monitor, stepped: bool) -> list[Gap]:
    by_cause: dict[str, Gap] = {}
    for _, failed in monitor.guest.failures:
        cause = monitor.identity.neutral(describe(failed.problem))
        is_a_note = stepped and plan.holds_no_environment(failed.name)
        if failed.subject == "import" and not is_a_note and len(by_cause) < MOST_IMPORT_GAPS:
            path = failed.name if failed.name in plan.snapshot.files else None
            reason = f"Importing {failed.name} failed: {cause}"
            gap = gap_for(
                plan, monitor, failed.problem, kind="import-failed", reason=reason, path=path
            )
            by_cause.setdefault(cause, gap)
    return list(by_cause.values())


def _pickles(plan: Plan, monitor: Monitor) -> Iterator[Gap]:
    """With no environment stepped, one may have been in a pickle that did not load."""
    for attempt in monitor.guest.attempts.values():
        if attempt.subject == "pickle" and attempt.problem and attempt.loaded is None:
            reason = f"{attempt.id} did not load in the sandbox. {failure_of(monitor, attempt)}"
            path = attempt.id if attempt.id in plan.snapshot.files else None
            yield gap_for(
                plan, monitor, attempt.problem, kind="load-failed", reason=reason, path=path
            )
