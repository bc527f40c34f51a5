"""The trial: run a submission briefly in gVisor, and report what it did."""

from dataclasses import replace

from envaudit.dependencies.build_system import build_tool_choices
from envaudit.dependencies.requirements import (
    Wanted,
    applies,
    index_requirement,
    name_of,
    spelled,
    undeclared_build_tool,
    wanted_for,
)
from envaudit.dependencies.store import Resolution
from envaudit.model.finding import Gap, Observations
from envaudit.model.inventory import Inventory
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import TrialOutcome, TrialRequest
from envaudit.sandbox import layout
from envaudit.sandbox.job import Job, Run, run_job
from envaudit.trial.plan import Plan
from envaudit.trial.results.corroboration import corroborate
from envaudit.trial.results.environments import environment_results
from envaudit.trial.results.findings import findings_of
from envaudit.trial.results.gaps import gaps_of
from envaudit.trial.results.summary import summarise
from envaudit.trial.workshop import Workshop, open_workshop

__all__ = ["corroborate", "run_trial"]

MOST_RESTARTS = 2
MOST_UNDECLARED_TOOLS = 3
BRING_YOUR_OWN = "Name an interpreter that has the dependencies with `--python`."


def run_trial(
    snapshot: Snapshot,
    inventory: Inventory,
    request: TrialRequest,
    limits: TrialLimits,
    progress: Progress,
) -> TrialOutcome:
    plan = Plan(snapshot, inventory, request, limits)
    wanted, gaps = wanted_for(snapshot.project, plan.imports, request.requirements)
    tool_choices, tool_gaps = build_tool_choices(snapshot.project)
    with open_workshop(request, limits, progress) as workshop:
        runs, resolution = _run_until_installed(workshop, plan, wanted, tool_choices, progress)
    run = runs[-1]
    gaps = [] if request.python else gaps + tool_gaps
    gaps += [
        Gap(path=None, kind="dependency-missing", reason=text, remedy=BRING_YOUR_OWN)
        for text in resolution.missing
    ]
    results = environment_results(plan, run)
    # What an earlier run did still counts: the second may be the one that behaves.
    findings = {f.fingerprint: f for earlier in runs[:-1] for f in findings_of(earlier, snapshot)}
    last = findings_of(run, snapshot)
    for finding in last:
        findings.pop(finding.fingerprint, None)
    return TrialOutcome(
        summary=summarise(plan, run, workshop.runsc, resolution),
        observations=Observations(
            findings=(*workshop.provisioner.findings, *findings.values(), *last),
            gaps=(*gaps, *gaps_of(plan, runs, results)),
        ),
        environments=tuple(results),
        loaded_paths=frozenset().union(*(each.observer.files.opened for each in runs)),
        reached=frozenset(run.observer.reached),
    )


def _run_until_installed(
    workshop: Workshop,
    plan: Plan,
    wanted: Wanted,
    tool_choices: list[tuple[str, ...]],
    progress: Progress,
) -> tuple[list[Run], Resolution]:
    """Run once, and again if the build failed with today's tools or named more requirements."""
    runs: list[Run] = []
    requirements_known = False
    while True:
        folders = {plan.root: plan.snapshot.root}
        if plan.builds:
            tools = workshop.provisioner.provide(Wanted(requirements=tool_choices[0]))
            folders[layout.BUILD_TOOLS] = tools.folder
        equipment = workshop.equip(wanted, folders, plan.factories)
        job = Job(
            task="exercise",
            contents=equipment.contents,
            settings=dict(plan.scenario(equipment.packages)),
            places=plan.places,
            serves_model=plan.serves_model,
        )
        runs.append(run_job(workshop.runsc, job, plan.limits, progress))
        build = runs[-1].observer.journal.attempts.get(("build", ""))
        further = () if requirements_known else _further_requirements(runs[-1], wanted, plan)
        problem = build.problem if build and not runs[-1].breach else None
        tool = undeclared_build_tool(problem.missing_module, wanted) if problem else None
        if tool and tool not in tool_choices[0] and len(runs) <= MOST_UNDECLARED_TOOLS:
            tool_choices = [(*choice, tool) for choice in tool_choices]
        elif problem and tool_choices[1:]:
            tool_choices = tool_choices[1:]
        elif build and not runs[-1].breach and further:
            requirements = tuple(sorted({*wanted.requirements, *further}))
            wanted = Wanted(requirements=requirements, overrides=wanted.overrides)
            requirements_known = True
        else:
            runs[-1] = _go_on_after_hangs(workshop, job, runs[-1], plan.limits, progress)
            return runs, equipment.resolution


def _go_on_after_hangs(
    workshop: Workshop, job: Job, run: Run, limits: TrialLimits, progress: Progress
) -> Run:
    """A hang ends its sandbox. One game in a hundred should not keep the rest from being seen."""
    journal = run.observer.journal
    while len(run.breaches) <= MOST_RESTARTS and run.breach and run.breach.limit == "call_seconds":
        hung = journal.found.get(run.breach.environment or "")
        tried = journal.entry_points_tried | {hung.entry_point if hung else ""}
        if hung is None or tried >= {found.entry_point for found in journal.found.values()}:
            break
        settings = job.settings | {"tried": sorted(tried), "seconds_used": run.usage.seconds}
        run = run_job(workshop.runsc, replace(job, settings=settings), limits, progress, after=run)
    return run


def _further_requirements(run: Run, wanted: Wanted, plan: Plan) -> tuple[str, ...]:
    """Those that only the build could tell, because `setup.py` computes them."""
    known = {name_of(text) for text in wanted.requirements}
    own = index_requirement(plan.snapshot.project.name or "")
    known |= {name_of(own)} if own else set()
    told = filter(None, map(index_requirement, run.observer.journal.requires))
    return tuple(spelled(r) for r in told if applies(r) and name_of(r) not in known)
