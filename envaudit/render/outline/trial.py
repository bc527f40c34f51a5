"""What the trial did, and what that does not prove."""

from collections import Counter

from envaudit.model.hosts import Connection
from envaudit.model.report import Report
from envaudit.model.trial import ImageUse, ResourceUse, TaskReward, TrialSummary, describe_rewards
from envaudit.model.vocabulary import Confirmation, EnvironmentStatus, Phase
from envaudit.render.outline.findings import Fact
from envaudit.render.text import count, listing, quantity

_TRIAL_CAVEAT = (
    "A trial cannot prove that code is safe: it may wait for later, or behave well because it has "
    "noticed the sandbox. Steps and coverage are reported from inside the sandbox, where the "
    "submission could alter them."
)
_STATIC_CAVEAT = (
    "A static scan cannot see what code decides as it runs, or the memory and time that it takes."
)
_PRESSING_SHARE = 0.5
_MOST_USES = 3


def caveat(report: Report) -> str:
    if not report.subject.sha256:
        return ""
    text = _TRIAL_CAVEAT if report.trial else _STATIC_CAVEAT
    return text + " Dependencies were not scanned." * report.tool.version.startswith("0.1.")


def stepped(report: Report) -> str:
    """Such as `3 of 5 environments`."""
    total = len(report.environments)
    done = sum(env.status is EnvironmentStatus.EXERCISED for env in report.environments)
    if not total:
        return "no environment"
    return f"{done:,} of " * (done != total) + count(total, "environment")


def trial_facts(report: Report, trial: TrialSummary, *, verbose: bool = False) -> list[Fact]:
    most = None if verbose else 3
    facts = [
        Fact("Stepped", (_environments(report, most),)),
        Fact("Failed", _first(_failed_further_ids(report), most)),
        Fact("Not tried", _first(_untried(report), most)),
        Fact("Narrowed", (_narrowing(trial),), warns=True),
        Fact("Tools", (_tools(trial, None if verbose else 8),)),
        Fact("Rewards", _first(tuple(map(_reward, trial.rewards)), most)),
        Fact("Images", _first(tuple(map(_image, trial.images)), most)),
        Fact("Coverage", (_coverage(trial),)),
        Fact("Never ran", _first(_never_ran(report), most)),
        Fact("Pickles", _pickles(trial, most)),
        Fact("Installed", (_dependencies(trial, verbose),)),
        Fact("Sandbox", (_sandbox(trial),)),
        Fact("Allowed", (listing(trial.allowed_hosts),)),
        Fact("Network", tuple(map(describe_connection, trial.connections))),
        Fact("Warning", (_age(trial),), warns=True),
        Fact("Notes", _first(trial.notes, None if verbose else 5)),
    ]
    return [fact for fact in facts if any(fact.lines)]


def pressing_uses(trial: TrialSummary) -> list[ResourceUse]:
    return [use for use in trial.resources if share_of_limit(use) >= _PRESSING_SHARE]


def nearest_limits(trial: TrialSummary) -> Fact:
    """The uses that came nearest to their limits."""
    ranked = sorted(trial.resources, key=share_of_limit, reverse=True)
    nearest = ranked[: max(_MOST_USES, len(pressing_uses(trial)))]
    words = [f"{use.name} {describe_use(use)}{' (BREACHED)' * use.breached}" for use in nearest]
    return Fact("Limits", (", ".join(words),))


def describe_use(use: ResourceUse) -> str:
    limit = f" of {quantity(use.limit, use.unit)}" if use.limit else ""
    return quantity(use.used, use.unit) + limit


def describe_connection(each: Connection) -> str:
    others = [address for address in each.addresses if address != each.host]
    place = str(each.endpoint) + f" ({listing(others, 2)})" * bool(others)
    if each.failure:
        return f"{count(each.count, 'connection')} to {place} failed: {each.failure}"
    sent, received = quantity(each.sent_bytes, "bytes"), quantity(each.received_bytes, "bytes")
    return f"{count(each.count, 'connection')} to {place}: {sent} sent, {received} received"


def share_of_limit(use: ResourceUse) -> float:
    if use.breached:
        return 1
    return max(0, min(use.used / use.limit, 1)) if use.limit else 0


def _environments(report: Report, most: int | None) -> str:
    done = [env.id for env in report.environments if env.status is EnvironmentStatus.EXERCISED]
    words = stepped(report) + f" ({listing(done, most)})" * bool(done)
    if steps := sum(environment.steps for environment in report.environments):
        words += f", {count(steps, 'step')}"
    if failed := sum(env.status is EnvironmentStatus.FAILED for env in report.environments):
        words += f"; {failed:,} failed"
    return words


def _untried(report: Report) -> tuple[str, ...]:
    untried = [env for env in report.environments if env.status is EnvironmentStatus.NOT_EXERCISED]
    reasons = Counter(environment.reason or "" for environment in untried).most_common()
    return tuple(
        count(n, "environment") + _continuing(reason, "Not tried") for reason, n in reasons
    )


def _failed_further_ids(report: Report) -> tuple[str, ...]:
    """The failures that no gap explains, because another id of the entry point was stepped."""
    explained = {name for gap in report.gaps for name in gap.environments}
    by_reason: dict[str, list[str]] = {}
    for env in report.environments:
        if env.status is EnvironmentStatus.FAILED and env.id not in explained:
            by_reason.setdefault(env.reason or "", []).append(env.id)
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    return tuple(listing(ids, 1) + _continuing(reason, "Failed") for reason, ids in commonest)


def _continuing(reason: str, label: str) -> str:
    """`reason` as the rest of a line, without the label that the line already has."""
    return reason.removeprefix(label) if reason.startswith(label) else f". {reason}".rstrip()


def _narrowing(trial: TrialSummary) -> str:
    if not trial.narrowed_to:
        return ""
    return f"to {listing(trial.narrowed_to)} by --env. No other environment was tried."


def _tools(trial: TrialSummary, most: int | None) -> str:
    calls, succeeded = Counter[str](), Counter[str]()
    for tool in trial.tools:
        calls[tool.name] += tool.calls
        succeeded[tool.name] += tool.succeeded
    named = [
        f"{name} ({succeeded[name]} of {count(n, 'call')} worked)" for name, n in calls.items()
    ]
    return listing(named, most)


def _reward(each: TaskReward) -> str:
    place = each.task + f", step {each.step}" * bool(each.step)
    solved, unsolved = map(describe_rewards, (each.solved, each.unsolved))
    return f"{place}: {solved} with the solution, {unsolved} with none"


def _image(each: ImageUse) -> str:
    return f"{each.name} ({'your copy' if each.source == 'copy' else 'pulled'}, {each.digest[:19]})"


def _never_ran(report: Report) -> tuple[str, ...]:
    """The flagged calls that the trial would have seen, had any of its inputs reached them."""
    return tuple(
        f"{finding.api or finding.rule} at {finding.path}:{finding.line}"
        for finding in report.findings
        if finding.confirmation is Confirmation.NOT_REACHED and finding.phase is not Phase.UNUSED
    )


def _coverage(trial: TrialSummary) -> str:
    if not (coverage := trial.coverage) or not coverage.modules:
        return ""
    return (
        f"{coverage.modules_run:,} of {count(coverage.modules, 'module')} and "
        f"{coverage.functions_run:,} of {count(coverage.functions, 'function')} ran"
    )


def _pickles(trial: TrialSummary, most: int | None) -> tuple[str, ...]:
    loads = sorted(trial.pickles, key=lambda load: load.loaded)
    outcomes = {True: "loaded as", False: "did not load:"}
    return _first(tuple(f"{x.path} {outcomes[x.loaded]} {x.detail}" for x in loads), most)


def _dependencies(trial: TrialSummary, verbose: bool) -> str:
    if not trial.dependencies:
        return ""
    words = count(len(trial.dependencies), "package")
    if verbose:
        words += ": " + listing([f"{each.name} {each.version}" for each in trial.dependencies])
    if built := [each.name for each in trial.dependencies if each.built_from_source]:
        words += f"; built from source in the sandbox: {listing(built)}"
    return words


def _sandbox(trial: TrialSummary) -> str:
    network = "no network but the allowed hosts" if trial.allowed_hosts else "no network"
    return (
        f"gVisor {trial.gvisor_version}, Python {trial.python_version}, {network}, "
        f"{count(trial.events, 'kernel event')} in {quantity(trial.seconds, 'seconds')}"
    )


def _age(trial: TrialSummary) -> str:
    if not trial.gvisor_outdated:
        return ""
    return (
        "This gVisor is older than the release that envaudit pins, so it may lack security fixes."
    )


def _first(lines: tuple[str, ...], most: int | None) -> tuple[str, ...]:
    if most is None or len(lines) <= most + 1:
        return lines
    return (*lines[:most], f"and {len(lines) - most:,} more")
