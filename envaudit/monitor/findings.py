"""Turning a monitor's detections and breaches into findings."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.monitor.detections import Detection
from envaudit.monitor.monitor import Breach, Monitor

MOST_ENVIRONMENTS_NAMED = 200
LARGEST_FILE_READ = 10_000_000

_Place = tuple[str | None, int | None]


def findings_of(
    monitor: Monitor, snapshot: Snapshot | None, during: str | None = None
) -> list[Finding]:
    """`during` names what ran, if it was not the submission: a dependency's build, say."""
    detections = monitor.detections.all()
    places = [_place(detection, monitor) for detection in detections]
    code = _code_at(snapshot, places) if snapshot else {}
    return [
        _from_detection(detection, monitor, place, code.get(place, ""), during)
        for detection, place in zip(detections, places, strict=True)
    ] + _breaches(monitor, during)


def findings_at(
    detections: Iterable[Detection],
    monitor: Monitor,
    snapshot: Snapshot,
    place: tuple[str, int | None],
    during: str,
) -> list[Finding]:
    """For a container's command, whose place the host knows. A waiver is tied to that file."""
    code = f"{snapshot.files[place[0]].sha256} {place[1]}"
    return [_from_detection(each, monitor, place, code, during) for each in detections]


def finding_of(detection: Detection, monitor: Monitor, snapshot: Snapshot | None) -> Finding:
    place = _place(detection, monitor)
    code = _code_at(snapshot, [place])[place] if snapshot else ""
    return _from_detection(detection, monitor, place, code, None)


def _place(detection: Detection, monitor: Monitor) -> _Place:
    moment, hint = detection.moment, detection.moment.hint
    path = monitor.source_map.source_of(hint.path) if hint else None
    line = (hint.line or None) if hint and path else None
    if path is None and moment.environment in monitor.source_map.files:
        path = moment.environment  # A pickle was being loaded.
    return path, line


def _from_detection(
    detection: Detection, monitor: Monitor, place: _Place, code: str, during: str | None
) -> Finding:
    moment, hint = detection.moment, detection.moment.hint
    through = f", through {hint.dependency}" if hint and hint.dependency else ""
    times = "once" if detection.count == 1 else f"{detection.count:,} times"
    when = _when(moment.phase, moment.environment)
    known = sorted(target for target in detection.targets if target is not None)
    targets = [monitor.identity.neutral(t) for t in known] if None not in detection.targets else []
    evidence = [f"Seen {times}, first {when}.", *map(monitor.identity.neutral, detection.evidence)]
    evidence[1:1] = _woken_by(moment.inputs, monitor)
    overrides = {"capability": detection.capability} if detection.capability else {}
    stable = partial(monitor.detections.stable, detection.rule)
    if detection.rule == "trial-secret-variable":
        known = []  # The summary has the name, and stored fingerprints have it only once.
    return rule(detection.rule).finding(
        f"{detection.summary}{through}{f', during {during}' if during else ''}.",
        identity=[
            stable(detection.summary),
            *sorted({stable(target) for target in known}),
            during or moment.phase,
            code,
        ],
        path=place[0],
        line=place[1],
        phase=moment.phase,
        environments=tuple(detection.environments)[:MOST_ENVIRONMENTS_NAMED],
        targets=tuple(targets),
        evidence=tuple(evidence),
        **overrides,
    )


def _woken_by(inputs: str | None, monitor: Monitor) -> list[str]:
    return [f"Woken by {monitor.identity.neutral(inputs)}."] if inputs else []


def _breaches(monitor: Monitor, during: str | None) -> list[Finding]:
    guest = monitor.guest
    refused = [
        Breach("memory_mib", "asked for more memory than it could have", attempt.phase, attempt.id)
        for attempt in guest.attempts.values()
        if attempt.problem and attempt.problem.out_of_memory
    ]
    return [_breach(breach, monitor, during) for breach in (*monitor.breaches, *refused[:1])]


def _breach(breach: Breach, monitor: Monitor, during: str | None) -> Finding:
    phase, environment = breach.phase, breach.environment
    return rule("trial-limit-breached").finding(
        f"{during or _call(phase, environment)} {breach.description}.",
        identity=[breach.limit, phase or "", during or environment or ""],
        phase=phase,
        environments=(environment,) if environment else (),
        evidence=(
            f"The policy's limit is `[trial] {breach.limit}`.",
            *_woken_by(breach.inputs, monitor),
        ),
    )


def _call(phase: Phase | None, environment: str | None) -> str:
    is_method = phase in (Phase.RESET, Phase.STEP, Phase.RENDER, Phase.CLOSE) and environment
    call = f"{phase}()" if is_method else f"The {phase} phase"
    return f"{call} of {environment}" if environment else call


def _when(phase: Phase, environment: str | None) -> str:
    return f"at {phase} of {environment}" if environment else f"at {phase}"


def _code_at(snapshot: Snapshot, places: Iterable[_Place]) -> dict[_Place, str]:
    """What a waiver is tied to: the line, else the file, else the whole submission."""
    code: dict[_Place, str] = {}
    wanted: dict[str, list[int]] = defaultdict(list)
    for path, line in places:
        if path is None:
            code[path, line] = snapshot.subject.sha256
        elif line is None or snapshot.files[path].size > LARGEST_FILE_READ:
            code[path, line] = snapshot.files[path].sha256
        else:
            wanted[path].append(line)
    for path, numbers in wanted.items():
        lines = snapshot.read(path).splitlines()
        for line in numbers:
            # A line that the file does not have is the guest's invention.
            text = lines[line - 1].strip().decode("latin-1") if line <= len(lines) else ""
            code[path, line] = text or snapshot.files[path].sha256
    return code
