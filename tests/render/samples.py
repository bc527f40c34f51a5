"""Reports to render: one that uses every part of the model, and ways to vary it."""

from datetime import UTC, date, datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from envaudit.model.decisions import Changes, Difference, Differences, Waiver, WaiverStatus
from envaudit.model.finding import CodeFrame, Finding, Gap, Location, fingerprint
from envaudit.model.report import Failure, PolicyIdentity, Report, RuleSummary, Tool
from envaudit.model.snapshot import Subject, SubjectKind
from envaudit.model.trial import (
    Coverage,
    Dependency,
    EnvironmentResult,
    PickleLoad,
    ResourceUse,
    TimelineEntry,
    TrialSummary,
)
from envaudit.model.vocabulary import (
    Action,
    Capability,
    Confirmation,
    EnvironmentStatus,
    Origin,
    Phase,
    Scope,
    Severity,
    Verdict,
)

WAIVER = Waiver(
    fingerprint="f" * 32, reason="Our simulator.", reviewer="reviewer", expires=date(2031, 1, 1)
)


def finding(**changes):
    fields = {
        "rule": "starts-process",
        "capability": Capability.PROCESS,
        "severity": Severity.MEDIUM,
        "action": Action.REVIEW,
        "origin": Origin.SOURCE,
        "path": "maze/env.py",
        "line": 11,
        "message": "subprocess.run starts solver.",
        "fingerprint": fingerprint(repr(changes)),
        "phase": Phase.STEP,
        "frame": CodeFrame(
            first_line=changes.get("line", 11) - 1 if changes.get("line", 11) else 1,
            lines=(
                "    def solve(self):",
                '        subprocess.run(["solver"])',
                "        return 1",
            ),
        ),
    }
    return Finding(**fields | changes)


def gap(**changes):
    fields = {
        "path": "maze/old.py",
        "kind": "unparsed-source",
        "reason": "It does not parse.",
        "fingerprint": fingerprint(repr(changes)),
    }
    return Gap(**fields | changes)


CLEAN = Report(
    subject=Subject(
        name="maze",
        version="1.1",
        sha256="ab" * 32,
        kind=SubjectKind.FOLDER,
        target="envs/maze",
        files=12,
        bytes=40_000,
    ),
    scope=Scope.STATIC,
    verdict=Verdict.APPROVE,
    findings=(),
    gaps=(),
    environments=(),
    created=datetime(2030, 1, 1, tzinfo=UTC),
    tool=Tool(version="0.1.0", rules_sha256="cd" * 32),
    policy=PolicyIdentity(name="default", sha256="ef" * 32),
)

TRIAL = TrialSummary(
    gvisor_version="20221219.0",
    gvisor_outdated=True,
    python_version="3.11.2",
    seconds=4.5,
    narrowed_to=("Maze-v0", "Maze3D-v0"),
    options=("--env", "Maze-v0", "--env", "Maze3D-v0"),
    events=1200,
    dependencies=(Dependency(name="numpy", version="2.0.0", built_from_source=True),),
    resources=(
        ResourceUse(name="memory", unit="bytes", used=2**31, limit=2**31, breached=True),
        ResourceUse(name="slowest step", unit="seconds", used=0.02, limit=30, enforced_by="host"),
        ResourceUse(name="processes", unit="count", used=3),
    ),
    timeline=(
        TimelineEntry(start_seconds=0, seconds=2, phase=Phase.IMPORT),
        TimelineEntry(start_seconds=2, seconds=0.5, phase=Phase.RESET, environment="Maze-v0"),
        TimelineEntry(start_seconds=2.5, seconds=2, phase=Phase.STEP, environment="Maze-v0"),
        TimelineEntry(
            start_seconds=3,
            seconds=0,
            phase=Phase.STEP,
            environment="Maze-v0",
            capability=Capability.PROCESS,
            detail="execve solver",
        ),
    ),
    coverage=Coverage(modules_run=3, modules=4, functions_run=10, functions=20),
    pickles=(PickleLoad(path="maze/levels.pkl", loaded=True, detail="dict"),),
    notes=("render() needs a display.",),
)

CONFIRMED = finding(
    column=9,
    end_line=11,
    api="subprocess.run",
    targets=("solver",),
    environments=("Maze-v0",),
    call_path=(
        Location(path="maze/env.py", line=30, label="Maze.step"),
        Location(path="maze/env.py", line=11, label="Maze.solve"),
    ),
    related=(Location(path="maze/config.py", line=2, label="the program is named here"),),
    confirmation=Confirmation.CONFIRMED,
    evidence=("execve /usr/bin/solver",),
)

EVERYTHING = replace(
    CLEAN,
    subject=replace(CLEAN.subject, commit="1" * 40, left_out=(".git/",), requirements=("numpy",)),
    scope=Scope.FULL,
    verdict=Verdict.REJECT,
    findings=(
        finding(
            rule="pickle-command",
            action=Action.REJECT,
            severity=Severity.CRITICAL,
            origin=Origin.PICKLE,
            path="maze/model.zip",
            line=None,
            frame=None,
            phase=Phase.LOAD,
            message="Loading it calls os.system.",
            route=("maze/model.zip", "data.pkl"),
            offset=40,
        ),
        CONFIRMED,
        finding(
            rule="memory-limit",
            capability=Capability.RESOURCES,
            origin=Origin.TRIAL,
            path=None,
            line=None,
            frame=None,
            phase=None,
            message="It ran out of memory.",
        ),
        finding(path="maze/launch.py", action=Action.NOTE, waiver=WAIVER),
        finding(path="train.py", action=Action.NOTE, phase=Phase.UNUSED, action_reason="Unused."),
    ),
    gaps=(
        gap(line=3),
        gap(
            path=None,
            kind="missing-module",
            reason="It needs imageio.",
            remedy="Install it.",
            options=("--with", "imageio"),
            environments=("Maze3D-v0",),
        ),
        gap(path="maze/blob.bin", waiver=WAIVER),
    ),
    environments=(
        EnvironmentResult(id="Maze-v0", status=EnvironmentStatus.EXERCISED, steps=200),
        EnvironmentResult(id="Maze3D-v0", status=EnvironmentStatus.FAILED, reason="No imageio."),
    ),
    rules=(
        RuleSummary(
            id="starts-process",
            title="Starts a program",
            explanation="The program runs\nwith your rights.",
            remedy="Check which program it is.",
        ),
    ),
    trial=TRIAL,
    waivers=WaiverStatus(
        expired=(replace(WAIVER, about="an old call", expires=date(2029, 1, 1)),), unused=(WAIVER,)
    ),
    changes=Changes(
        baseline_name="maze",
        baseline_version="1.0",
        baseline_sha256="01" * 32,
        baseline_approved=True,
        capabilities=Differences(new=(Difference(summary="resources"),)),
        findings=Differences(
            changed=(
                Difference(
                    summary=CONFIRMED.message,
                    before='subprocess.run(["true"])',
                    after='subprocess.run(["solver"])',
                    fingerprint=CONFIRMED.fingerprint,
                    path=CONFIRMED.path,
                    line=CONFIRMED.line,
                ),
            )
        ),
        dependencies=Differences(gone=(Difference(summary="scipy"),)),
        unchanged_findings=4,
    ),
)

FAILED = replace(CLEAN, failure=Failure(message="There is no runsc.", remedy="Run setup."))


def for_review(findings=(), gaps=(), **changes):
    fields = {"verdict": Verdict.REVIEW, "findings": tuple(findings), "gaps": tuple(gaps)}
    return replace(CLEAN, **fields | changes)


def with_every_string(value, text):
    """A copy in which every free string, whoever wrote it, is `text`."""
    if isinstance(value, Struct):
        return replace(value, **{k: with_every_string(v, text) for k, v in asdict(value).items()})
    if isinstance(value, tuple):
        return tuple(with_every_string(item, text) for item in value)
    return text if type(value) is str else value
