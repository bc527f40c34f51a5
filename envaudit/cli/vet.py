"""`envaudit vet` and `envaudit scan`."""

from pathlib import Path
from typing import Any, NoReturn

import click

from envaudit.cli import options
from envaudit.cli.batch import Batch, audit_options
from envaudit.model.trial import TrialRequest, request_options
from envaudit.render.display import Display


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@options.trial_options
@options.dependencies_flag
@options.lock_option
@options.dependency_options
@options.policy_option
@options.waivers_option
@options.baseline_option
@options.everything_option
@options.output_options
@options.work_options
def vet(**given: Any) -> NoReturn:
    """Scan each TARGET, try it in gVisor and give a verdict.

    A TARGET is a folder, a source, notebook or pickle file, a wheel, an sdist, a zip or tar
    archive, pypi:NAME[==VERSION] or git+URL[@REF].

    Exit codes: 0 approve, 1 reject, 2 wrong usage, 3 review, 4 envaudit could not do its job.
    With several targets, the first of 4, 1, 3, 0 that applies.
    """
    trial = options.take_trial_options(given)
    _examine(options.trial_request(**trial), python=trial["python"], **given)


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@options.dependencies_flag
@options.lock_option
@options.dependency_options
@options.policy_option
@options.waivers_option
@options.baseline_option
@options.everything_option
@options.output_options
@options.work_options
def scan(**shared: Any) -> NoReturn:
    """Scan each TARGET without running any of it. This needs no gVisor.

    It stays offline, and leaves the dependencies out unless an option about them is given.

    A TARGET is a folder, a source, notebook or pickle file, a wheel, an sdist, a zip or tar
    archive, pypi:NAME[==VERSION] or git+URL[@REF].

    Exit codes: 0 approve, 1 reject, 2 wrong usage, 3 review, 4 envaudit could not do its job.
    With several targets, the first of 4, 1, 3, 0 that applies.
    """
    _examine(None, **shared)


def _examine(
    trial: TrialRequest | None,
    *,
    targets: tuple[str, ...],
    policy: str | None,
    waivers: Path | None,
    baseline: Path | None,
    leave_nothing_out: bool,
    format_name: str,
    output: str | None,
    also: tuple[str, ...],
    verbose: bool,
    jobs: int | None,
    no_cache: bool,
    lock: Path | None,
    **given: Any,
) -> NoReturn:
    from envaudit.audit import audit

    options.check_targets(targets, baseline)
    options.check_lock_output(lock, targets)
    dependencies = options.dependency_request(given, lock=lock)
    chosen = audit_options(
        trial,
        dependencies,
        policy,
        waivers,
        baseline,
        everything=leave_nothing_out,
        jobs=jobs,
        no_cache=no_cache,
    )
    inputs = (policy, waivers, baseline, dependencies.locked if dependencies else None)
    options.warn_if_submitted(inputs, targets)
    destinations = options.destinations(format_name, output, also, (*targets, *inputs, lock))
    display = Display(
        verbose=verbose,
        policy_root=chosen.policy.root,
        trial_options=request_options(trial),
        carried_options=options.carried(
            dependencies,
            policy=policy,
            waivers=waivers,
            baseline=baseline,
            leave_nothing_out=leave_nothing_out,
        ),
    )
    batch = Batch(destinations, display, several=len(targets) > 1, lock=lock)
    for target in targets:
        batch.examine(target, chosen, audit)
    raise click.exceptions.Exit(batch.finish())
