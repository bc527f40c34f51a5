"""The trial of container tasks: build each, run its solution and its tests, and read the reward."""

import posixpath
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from envaudit.dependencies.cache import DAY, UNUSED_SECONDS, PackageCache
from envaudit.dependencies.installer import Installer
from envaudit.formats.harbor import parse_task
from envaudit.images import ImageMissing, Images
from envaudit.images.oci import ImageFault
from envaudit.images.store import LayerStore
from envaudit.index.setting import configured_indexes
from envaudit.model.errors import SandboxError
from envaudit.model.finding import Gap, Observations
from envaudit.model.hosts import Endpoint, endpoints
from envaudit.model.limits import MIB
from envaudit.model.text import decode_submitted
from envaudit.model.trial import (
    EnvironmentResult,
    ImageUse,
    ResourceUse,
    TaskReward,
    TrialOutcome,
)
from envaudit.model.vocabulary import EnvironmentStatus as Status
from envaudit.sandbox.gvisor.runsc import find_runsc
from envaudit.sandbox.network import Network
from envaudit.system.cache import cache_folder
from envaudit.system.temporary import temporary_folder
from envaudit.trial.containers.build import Builder
from envaudit.trial.containers.container import Bench, Stopped
from envaudit.trial.containers.harbor import Episode
from envaudit.trial.containers.rewards import judge_rewards
from envaudit.trial.containers.services import service_of, untried
from envaudit.trial.plan import Plan
from envaudit.trial.results.summary import MOST_TIMELINE_ENTRIES

OLDEST_GVISOR = "20240101"  # In older ones, even `ls` fails in a current Debian.


def with_tasks_tried(
    outcome: TrialOutcome, plan: Plan, installer: Installer, may_pull: Callable[[str], bool]
) -> TrialOutcome:
    """Add the trial of the container tasks to that of the submission's Python."""
    limits, mirrors = plan.limits, _mirrors(plan)
    trusted = tuple(each for url in mirrors.values() for each in _endpoints_of(url))
    with ExitStack() as cleanup:
        folder = cache_folder("images") or cleanup.enter_context(temporary_folder("images"))
        try:
            pulled = LayerStore(folder / "pulled", limits.image_mib, UNUSED_SECONDS)
            bench = Bench(
                runsc=find_runsc(),
                snapshot=plan.snapshot,
                limits=limits,
                network=Network(dict.fromkeys((*plan.allowed, *trusted)), trusted=trusted),
                mirrors=mirrors,
                built=LayerStore(folder / "built", limits.image_mib, 2 * DAY),
                progress=installer.progress,
            )
            images = Images(pulled, plan.request.images, may_pull, installer.progress)
            reuse_seconds = DAY if installer.reuses_locks else 0
            builder = Builder(bench, images, PackageCache(folder), reuse_seconds)
            rewards: list[TaskReward] = []
            results = [_try(builder, path, rewards) for path in plan.tasks]
        except OSError as error:
            raise _cache_fault(folder, error) from error
    before, summary = outcome.summary.seconds, outcome.summary
    timeline = (replace(each, start_seconds=each.start_seconds + before) for each in bench.timeline)
    summary = replace(
        summary,
        seconds=round(before + bench.seconds, 2),
        events=summary.events + sum(usage.events for usage in bench.usages),
        resources=(*summary.resources, *_resources(bench)),
        timeline=(*summary.timeline, *timeline)[:MOST_TIMELINE_ENTRIES],
        coverage=summary.coverage if outcome.environments else None,
        notes=(*summary.notes, *_notes(builder)),
        allowed_hosts=tuple(map(str, bench.network.allowed)),
        connections=(*summary.connections, *bench.network.connections()),
        images=tuple(
            ImageUse(name=name, digest=image.digest, source=image.source)
            for name, image in images.used.items()
        ),
        rewards=tuple(rewards),
    )
    seen = Observations(findings=tuple(bench.findings.values()), gaps=tuple(bench.gaps))
    return replace(
        outcome,
        summary=summary,
        observations=Observations.merge([outcome.observations, seen]),
        environments=(*outcome.environments, *results),
    )


def _try(builder: Builder, path: str, rewards: list[TaskReward]) -> EnvironmentResult:
    bench = builder.bench
    bench.task, earlier = path, len(bench.gaps)
    try:
        rewards += _play(builder, path)
    except Stopped as stopped:
        bench.gaps.append(stopped.gap)
    except ImageMissing as missing:
        option = shlex.quote(f"{missing.name}=PATH")
        remedy = f"Give a copy with `--image {option}`, or allow it under `[images]` in the policy."
        bench.gaps.append(untried(path, str(missing), missing.remedy or remedy).gap)
    gap = next((each for each in bench.gaps[earlier:] if each.kind != "lost-events"), None)
    status = Status.FAILED if gap else Status.EXERCISED
    return EnvironmentResult(
        id=path,
        status=Status.NOT_EXERCISED if gap and gap.kind == "container-only" else status,
        steps=sum(each.task == path and each.solved is not None for each in rewards),
        framework="harbor",
        reason=gap.reason.removeprefix(f"{path}: ") if gap else None,
    )


def _play(builder: Builder, path: str) -> Iterator[TaskReward]:
    bench, files = builder.bench, builder.bench.snapshot.files
    try:
        task = parse_task(decode_submitted(bench.snapshot.read(path)), posixpath.dirname(path))
    except ValueError as error:
        raise untried(path, f"It could not be read: {error}.") from error
    if task.environment.os != "linux":
        raise untried(path, "It does not run on Linux.")
    used = bench.seconds / bench.limits.total_seconds, bench.cpu_seconds / bench.limits.cpu_seconds
    if max(used) > 0.8:  # So that no task is blamed for what those before it used.
        remedy = "Vet each task's folder on its own."
        raise untried(path, "The trial's time had run out.", remedy)
    if bench.runsc.is_older_than(OLDEST_GVISOR):
        message = f"gVisor {bench.runsc.version} is too old to run containers."
        raise SandboxError(message, "Run `envaudit setup --force`.")
    seconds = task.environment.build_timeout_sec
    services = {source: service_of(builder, source, seconds) for source in task.sources(files)}
    episode = Episode(bench, task, services)
    has_solution = any(map(episode.solution_of, task.steps or [None]))
    solved = list(episode.scores(solves=True)) if has_solution else []
    idle = episode.scores(solves=False)
    steps = [(solved[number] if solved else None, score) for number, score in enumerate(idle)]
    for each in judge_rewards(bench, steps):
        if isinstance(each, Gap):
            bench.gaps.append(each)
        else:
            bench.findings[each.fingerprint] = each
    for best, score in steps:
        yield TaskReward(
            task=path,
            step=score.step.name if score.step else None,
            solved=best.rewards if best and best.solution else None,
            unsolved=score.rewards,
        )


def _mirrors(plan: Plan) -> dict[str, str]:
    """The policy's. For Python it defaults to the operator's index, whose login stays here."""
    index = configured_indexes()[-1]
    is_usable = index.url.startswith("http") and not (index.login or index.query)
    return ({"pip": index.url} if is_usable else {}) | {**plan.limits.mirrors}


def _endpoints_of(url: str) -> tuple[Endpoint, ...]:
    parts = urlsplit(url)
    port = "" if parts.port else ":443" if parts.scheme == "https" else ":80"
    return endpoints([parts.netloc + port])


def _resources(bench: Bench) -> Iterator[ResourceUse]:
    rows = [
        ("container memory", "bytes", "memory_bytes", "memory_mib"),
        ("container disk", "bytes", "disk_bytes", "image_mib"),
        ("container processes", "count", "processes", "processes"),
    ]
    for name, unit, measure, key in rows if bench.usages else ():
        yield ResourceUse(
            name=name,
            unit=unit,
            used=max(getattr(usage, measure) for usage in bench.usages),
            limit=getattr(bench.limits, key) * (MIB if unit == "bytes" else 1),
            enforced_by="the host's watch",
            breached=key in bench.breached,
        )


def _notes(builder: Builder) -> Iterator[str]:
    if builder.reused_steps:
        yield f"Build steps taken from the cache, as they had been quiet: {builder.reused_steps}."
    for name, image in builder.images.used.items():
        if image.unread:
            more = f" and {len(image.unread) - 1} more" if image.unread[1:] else ""
            yield f"In {name}, {image.unread[0]}{more} were empty: you may not read them."


def _cache_fault(folder: Path, error: OSError) -> ImageFault:
    return ImageFault(
        f"The images could not be kept in {folder}: {error.strerror}.",
        "Make room there, or name another folder in ENVAUDIT_CACHE_DIR.",
    )
