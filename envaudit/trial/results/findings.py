"""Findings from what a run showed."""

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.trial.sandbox.job import Run
from envaudit.trial.sandbox.usage import Breach
from envaudit.trial.watch.sightings import Sighting

MOST_ENVIRONMENTS_NAMED = 200


def findings_of(run: Run, snapshot: Snapshot | None, during: str | None = None) -> list[Finding]:
    sightings = run.observer.sightings.all()
    return [_from_sighting(s, run, snapshot, during) for s in sightings] + _breaches(run, during)


def _from_sighting(
    sighting: Sighting, run: Run, snapshot: Snapshot | None, during: str | None
) -> Finding:
    moment, hint = sighting.moment, sighting.moment.hint
    path = run.places.source_of(hint.path) if hint else None
    line = (hint.line or None) if hint and path else None
    if path is None and moment.environment in run.places.files:
        path = moment.environment  # A pickle was being loaded.
    through = f", through {hint.dependency}" if hint and hint.dependency else ""
    times = "once" if sighting.count == 1 else f"{sighting.count:,} times"
    when = _when(moment.phase, moment.environment)
    known = sorted(target for target in sighting.targets if target is not None)
    targets = [run.identity.neutral(t) for t in known] if None not in sighting.targets else []
    evidence = [f"Seen {times}, first {when}.", *map(run.identity.neutral, sighting.evidence)]
    overrides = {"capability": sighting.capability} if sighting.capability else {}
    stable = run.identity.stable
    return rule(sighting.rule).finding(
        f"{sighting.summary}{through}{f', during {during}' if during else ''}.",
        identity=[
            stable(sighting.summary),
            *sorted({stable(target) for target in known}),
            during or moment.phase,
            _code_at(snapshot, path, line),
        ],
        path=path,
        line=line,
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


def _code_at(snapshot: Snapshot | None, path: str | None, line: int | None) -> str:
    """What a waiver is tied to: the line, else the file, else the whole submission."""
    if snapshot is None:
        return ""
    if path is None:
        return snapshot.subject.sha256
    file = snapshot.files[path]
    if line is None or file.size > 10_000_000:
        return file.sha256
    return b"".join(snapshot.read(path).splitlines()[line - 1 : line]).strip().decode("latin-1")
