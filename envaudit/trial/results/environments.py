"""How each environment fared, and the gaps that follow from it."""

import os
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from envaudit.dependencies.requirements import name_of
from envaudit.knowledge.dependencies import known_libraries
from envaudit.model.finding import Gap
from envaudit.model.snapshot import FileKind, Snapshot, SubjectKind
from envaudit.model.trial import EnvironmentResult
from envaudit.model.vocabulary import EnvironmentStatus as Status
from envaudit.model.vocabulary import Phase
from envaudit.monitor.guest_state import Attempt
from envaudit.monitor.messages import GuestException
from envaudit.monitor.monitor import Monitor
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import Advice, advise, describe
from envaudit.trial.results.agents import failed_reward

IDS_NAMED = 3


def environment_results(plan: Plan, monitor: Monitor) -> list[EnvironmentResult]:
    guest = monitor.guest
    results = [
        _result(monitor, found.id, found.framework, found.entry_point, "environment")
        for found in guest.found.values()
    ]
    results += [
        _result(monitor, attempt.id, attempt.framework, attempt.id, "pickle")
        for attempt in guest.attempts.values()
        if attempt.subject == "pickle" and attempt.framework
    ]
    return results


def environment_gaps(
    plan: Plan, monitor: Monitor, results: list[EnvironmentResult]
) -> Iterator[Gap]:
    """One gap for each cause that kept entry points from being stepped."""
    stepped = {r.entry_point for r in results if r.status is Status.EXERCISED}
    chosen = bool(plan.request.environments)
    unstepped = [r for r in results if r.entry_point and (chosen or r.entry_point not in stepped)]
    by_entry_point: dict[str | None, list[EnvironmentResult]] = defaultdict(list)
    for result in unstepped:
        if result.status is not Status.EXERCISED:
            by_entry_point[result.entry_point].append(result)
    by_cause: dict[str | None, list[EnvironmentResult]] = defaultdict(list)
    for group in by_entry_point.values():
        by_cause[group[0].reason] += group
    for group in by_cause.values():
        yield _gap(plan, monitor, group)
    yield from _tool_gaps(plan, monitor)


def is_only_data(plan: Plan, monitor: Monitor) -> bool:
    """No package, no code, and no pickle that may hold an environment that did not load."""
    code = (FileKind.PYTHON, FileKind.NOTEBOOK, FileKind.BYTECODE, FileKind.NATIVE, FileKind.SCRIPT)
    if plan.snapshot.of_kind(*code) or _is_package(plan.snapshot):
        return False
    if plan.inventory.environments or plan.request.environments:
        return False
    attempts = monitor.guest.attempts
    return not any(
        ".envs" in module
        for file in plan.inventory.pickles
        if (attempt := attempts.get(("pickle", file.path))) is None or attempt.loaded is None
        for module in file.modules
    )


def _is_package(snapshot: Snapshot) -> bool:
    """Installing a package acts even if it has no code: it brings dependencies and `.pth` files."""
    subject, project = snapshot.subject, snapshot.project
    return (
        subject.kind in (SubjectKind.WHEEL, SubjectKind.SDIST)
        or subject.target.lower().endswith(".whl")
        or bool(project.names or project.buildable)
        or any(file.path.endswith(".pth") for file in snapshot.of_kind(FileKind.TEXT))
    )


def failure_of(monitor: Monitor, attempt: Attempt) -> str | None:
    """Why an attempt did not run to its end, if it did not."""
    at = f"step {attempt.steps + 1}" if attempt.phase is Phase.STEP else attempt.phase or "start"
    if attempt.problem:
        return f"Failed at {at}: {monitor.identity.neutral(describe(attempt.problem))}"
    if attempt.reported:
        return None
    if attempt.status is not None:
        return f"Its process {describe_status(attempt.status)} at {at}."
    for breach in monitor.breaches:
        if (breach.environment or "") == attempt.id:
            return f"Stopped at {at}: it {breach.description}."
    return f"The sandbox ended early, at {at}."


def describe_status(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"was killed by signal {os.WTERMSIG(status)}"
    return f"exited early with status {os.WEXITSTATUS(status)}"


def gap_for(
    plan: Plan,
    monitor: Monitor,
    problem: GuestException | None,
    *,
    kind: str,
    reason: str,
    path: str | None = None,
    environments: tuple[str, ...] = (),
) -> Gap:
    """A gap at the line that raised, with what would close it."""
    attempt = monitor.guest.attempts.get(("environment", environments[0] if environments else ""))
    project, python = plan.snapshot.project, monitor.guest.python
    advice = Advice()
    if problem:
        advice = advise(
            problem,
            project,
            plan.imports,
            python,
            installed=plan.request.python is None,
            constructing=attempt is not None and attempt.phase is Phase.CONSTRUCT,
        )
    module = problem and problem.missing_module
    is_own = module and any(path.endswith(f"/{module}.py") for path in plan.snapshot.files)
    if is_own and set(map(name_of, advice.options[1::2])) - known_libraries():
        # Or the advice would be to install a stranger's package of the same name.
        advice = Advice(f"Its author has to import its own {module}.py by the full name.")
    if plan.request.python and advice.options:
        advice = Advice(f"Install {' '.join(advice.options[1::2])} for {plan.request.python}.")
    if set(advice.options[1::2]) <= set(plan.request.requirements) and advice.options:
        advice = Advice()  # That has been tried.
    if attempt and attempt.guessed and not advice.remedy:
        advice = Advice("Its arguments were guessed. Give the real ones with `--env-kwargs`.")
    raised_in = monitor.source_map.source_of(problem.path) if problem else None
    return Gap(
        path=raised_in or path,
        line=(problem.line or None) if problem and raised_in else None,
        kind=kind,
        reason=reason,
        remedy=advice.remedy,
        options=advice.options,
        environments=environments,
    )


def _result(
    monitor: Monitor, name: str, framework: str | None, entry_point: str, subject: str
) -> EnvironmentResult:
    attempt = monitor.guest.attempts.get((subject, name))
    reason: str | None
    if attempt is None:
        status, reason = Status.NOT_EXERCISED, _why_untried(monitor, entry_point)
    else:
        reason = failure_of(monitor, attempt) or (None if attempt.steps else "It took no step.")
        reason = reason or failed_reward(monitor, attempt)
        status = Status.FAILED if reason else Status.EXERCISED
        if not reason and attempt.no_own_code and (unused := attempt.no_own_code.unused):
            status = Status.NOT_EXERCISED
            reason = f"Only a framework's code ran in its steps. Its own `{unused}` never did."
    return EnvironmentResult(
        id=name,
        status=status,
        steps=attempt.steps if attempt else 0,
        framework=framework,
        entry_point=entry_point,
        reason=reason,
    )


def _why_untried(monitor: Monitor, entry_point: str) -> str:
    guest = monitor.guest
    if not guest.done:
        return "Not tried, because the trial had ended."
    if entry_point in guest.entry_points_stepped:
        return "Not tried, for want of time. Another id of its entry point was stepped."
    if entry_point in guest.entry_points_tried:
        return "Not tried, because other ids of its entry point had failed."
    return "Not tried, for want of time."


def _tool_gaps(plan: Plan, monitor: Monitor) -> Iterator[Gap]:
    """One gap for each tool that did its work in none of the environments that offer it."""
    by_tool: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in monitor.guest.attempts.values():
        found = monitor.guest.found.get(attempt.id)
        for name in attempt.tools:
            by_tool[found.entry_point if found else attempt.id, name].append(attempt)
    for (_, name), attempts in by_tool.items():
        if not any(attempt.tools[name].succeeded for attempt in attempts):
            calls = attempts[0].tools[name]
            how = "did not return" if calls.made else "was not called"
            how = f"failed at every call: {describe(calls.problem)}" if calls.problem else f"{how}."
            reason = monitor.identity.neutral(f"{attempts[0].id}: Its tool {name} {how}")
            kind = "tool-failed" if calls.made else "tool-not-called"
            yield gap_for(plan, monitor, calls.problem, kind=kind, reason=reason)


def _gap(plan: Plan, monitor: Monitor, group: list[EnvironmentResult]) -> Gap:
    ids = tuple(result.id for result in group)
    attempts = monitor.guest.attempts
    attempt = attempts.get(("environment", ids[0])) or attempts.get(("pickle", ids[0]))
    named = ", ".join(ids)
    if len(ids) > IDS_NAMED + 1:
        named = f"{', '.join(ids[:IDS_NAMED])} and {len(ids) - IDS_NAMED} more"
    gap = gap_for(
        plan,
        monitor,
        attempt.problem if attempt else None,
        kind="environment-failed" if attempt else "environment-not-tried",
        reason=f"{named}: {group[0].reason}",
        environments=ids,
    )
    breach = next((each for each in monitor.breaches if each.environment == ids[0]), None)
    return replace(gap, remedy=to_allow(breach.limit)) if breach else gap


def to_allow(limit: str) -> str:
    return f"If that much is expected, raise `[trial] {limit}` in the policy."
