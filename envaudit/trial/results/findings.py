"""Findings from what a run showed."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.sandbox.job import Run
from envaudit.sandbox.usage import Breach
from envaudit.trial.watch.sightings import Sighting

MOST_ENVIRONMENTS_NAMED = 200
LARGEST_FILE_READ = 10_000_000

_Place = tuple[str | None, int | None]


def findings_of(run: Run, snapshot: Snapshot | None, during: str | None = None) -> list[Finding]:
    sightings = run.observer.sightings.all()
    places = [_place(sighting, run) for sighting in sightings]
    code = _code_at(snapshot, places) if snapshot else {}
    return [
        _from_sighting(sighting, run, place, code.get(place, ""), during)
        for sighting, place in zip(sightings, places, strict=True)
    ] + _breaches(run, during)


def _place(sighting: Sighting, run: Run) -> _Place:
    moment, hint = sighting.moment, sighting.moment.hint
    path = run.places.source_of(hint.path) if hint else None
    line = (hint.line or None) if hint and path else None
    if path is None and moment.environment in run.places.files:
        path = moment.environment  # A pickle was being loaded.
    return path, line


def _from_sighting(
    sighting: Sighting, run: Run, place: _Place, code: str, during: str | None
) -> Finding:
    moment, hint = sighting.moment, sighting.moment.hint
    through = f", through {hint.dependency}" if hint and hint.dependency else ""
    times = "once" if sighting.count == 1 else f"{sighting.count:,} times"
    when = _when(moment.phase, moment.environment)
    known = sorted(target for target in sighting.targets if target is not None)
    targets = [run.identity.neutral(t) for t in known] if None not in sighting.targets else []
    evidence = [f"Seen {times}, first {when}.", *map(run.identity.neutral, sighting.evidence)]
    overrides = {"capability": sighting.capability} if sighting.capability else {}
    stable = partial(run.observer.sightings.stable, sighting.rule)
    return rule(sighting.rule).finding(
        f"{sighting.summary}{through}{f', during {during}' if during else ''}.",
        identity=[
            stable(sighting.summary),
            *sorted({stable(target) for target in known}),
            during or moment.phase,
            code,
        ],
        path=place[0],
        line=place[1],
        phase=moment.phase,
        environments=tuple(sighting.environments)[:MOST_ENVIRONMENTS_NAMED],
        targets=tuple(targets),
        evidence=tuple(evidence),
        **overrides,
    )


def _breaches(run: Run, during: str | None) -> list[Finding]:
    journal = run.observer.journal
    refused = [
        Breach("memory_mib", "asked for more memory than it could have", attempt.phase, attempt.id)
        for attempt in journal.attempts.values()
        if attempt.problem and attempt.problem.out_of_memory
    ]
    return [_breach(breach, during) for breach in (*run.breaches, *refused[:1])]


def _breach(breach: Breach, during: str | None) -> Finding:
    phase, environment = breach.phase, breach.environment
    return rule("trial-limit-breached").finding(
        f"{during or _call(phase, environment)} {breach.description}.",
        identity=[breach.limit, phase or "", during or environment or ""],
        phase=phase,
        environments=(environment,) if environment else (),
        evidence=(f"The policy's limit is `[trial] {breach.limit}`.",),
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
