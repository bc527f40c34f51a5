"""The registry's commands: keygen, gate, approve, revoke, verify, queue and history."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from envaudit.cli import options
from envaudit.cli.console import progress_display, write_line, write_output
from envaudit.cli.registry_options import (
    format_option,
    open_registry,
    public_key_options,
    read_targets,
    signing_options,
    statement,
)
from envaudit.model.errors import UsageError
from envaudit.model.names import is_remote
from envaudit.model.report import combined_exit_code

if TYPE_CHECKING:  # Everything else is imported late, which keeps `--help` quick.
    from envaudit.registry.identity import Reference
    from envaudit.registry.store import Store


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
def keygen(path: Path) -> None:
    """Write a new Ed25519 signing key to PATH, and its public key to PATH.pub."""
    from envaudit.registry.keys import generate

    key_id = generate(path)
    write_line(f"Wrote the signing key {path} (key id {key_id[:16]}). Keep it secret.")
    write_line(f"Give {path}.pub to those who run `envaudit verify`.")


@click.command()
@click.argument("targets", nargs=-1, metavar="TARGET...")
@click.option(
    "--targets-from",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Read further targets, one a line. `-` is stdin.",
)
@signing_options
@options.policy_option
@options.trial_options
@options.lock_option
@options.dependency_options
@click.option("--static", is_flag=True, help="Run no trial. The policy must allow this.")
@click.option("--again", is_flag=True, help="Vet also what is already decided.")
@click.option("--scheduler", metavar="ADDRESS", help="Vet on the workers of this Dask scheduler.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=7200,
    show_default=True,
    metavar="SECONDS",
    help="Give up on a target after this long.",
)
@options.work_options
@format_option
def gate(
    targets: tuple[str, ...],
    targets_from: str | None,
    policy: str | None,
    format_name: str,
    lock: Path | None,
    **given: Any,
) -> NoReturn:
    """Vet each TARGET under the registry's policy, and add the signed result to the store.

    What is already decided under the same rules and policy is skipped.

    Exit codes: 0 approved, 1 rejected or revoked, 2 wrong usage, 3 left for review, 4 envaudit
    could not do its job. With several targets, the first of 4, 1, 3, 0 that applies.
    """
    from envaudit.cli.batch import write_lock
    from envaudit.cli.gate_output import GateOutput
    from envaudit.policy import load_policy
    from envaudit.registry.admission import Settled
    from envaudit.registry.gate import Gate, GateOptions
    from envaudit.registry.keys import load_signing_key

    listed = list(dict.fromkeys((*targets, *read_targets(targets_from))))
    if not listed and targets_from is None:
        raise UsageError("There is no target.", "Name one or more, or give --targets-from FILE.")
    if len(listed) == 1:
        options.check_targets(listed)
    options.check_lock_output(lock, listed)
    trial = options.take_trial_options(dict(given))
    chosen = GateOptions(
        policy=load_policy(policy),
        trial=options.trial_request_unless(given["static"], **trial),
        dependencies=options.dependency_request(given, lock=lock),
        again=given["again"],
        jobs=given["jobs"],
        scheduler=given["scheduler"],
        use_cache=not given["no_cache"],
        timeout_seconds=given["timeout"],
    )
    options.warn_if_submitted([policy], listed)
    key = load_signing_key(given["key"])
    chosen.check(key)
    registry = open_registry(key, given, create=True)
    output = GateOutput(registry, as_json=format_name == "json", several=len(listed) != 1)
    try:
        with (
            progress_display() as progress,
            closing(Gate(registry, listed, chosen, progress).run()) as outcomes,
        ):
            for outcome in outcomes:
                output.add(outcome)
                if lock and isinstance(outcome.result, Settled) and outcome.result.report:
                    write_lock(outcome.result.report, lock)
    finally:
        output.finish()
    raise click.exceptions.Exit(combined_exit_code(output.exit_codes))


@click.command()
@click.argument("target")
@signing_options
@click.option("--reviewer", required=True, callback=statement, help="Who read the report.")
@click.option("--reason", required=True, callback=statement, help="Why it is acceptable.")
@options.policy_option
def approve(target: str, reviewer: str, reason: str, policy: str | None, **given: Any) -> None:
    """Admit a submission that the gate left for review.

    TARGET may be a digest, or DIGEST@RECORD as `queue` prints it. That admits no more than that
    record's report shows, even if a gate has vetted the same bytes since.

    Exits with 1 if it was rejected, revoked or never vetted.
    """
    from envaudit.cli.store_listing import open_points
    from envaudit.registry.history import read_report
    from envaudit.registry.keys import load_signing_key

    registry = open_registry(load_signing_key(given["key"]), given)
    reference = _look_up(target, registry.store, policy, whole=True)
    decision, new = registry.approve(*reference, reviewer=reviewer, reason=reason)
    state, label = "Approved" if new else "Already approved:", decision.submission.label
    write_line(f"{state} {label} (sha256 {reference.sha256}) until {decision.expires:%Y-%m-%d}.")
    if new:
        write_line(f"That accepts {open_points(read_report(registry.store, decision))}")


@click.command()
@click.argument("target", required=False)
@click.option("--project", metavar="NAME", help="Revoke every recorded version of this project.")
@signing_options
@click.option("--reason", required=True, callback=statement, help="Shown to those who verify.")
@click.option("--reviewer", callback=statement, help="Who decided it.")
@click.option("--force", is_flag=True, help="Bar even bytes of which the store has no record.")
@options.policy_option
def revoke(target: str | None, project: str | None, policy: str | None, **given: Any) -> None:
    """Bar these exact bytes for good, withdrawing any approval. TARGET may be a digest."""
    from envaudit.policy import load_policy
    from envaudit.registry.keys import load_signing_key
    from envaudit.registry.withdrawal import withdraw

    # The list is only added to here, so it may be missing, and damage to it stops nothing.
    registry = open_registry(load_signing_key(given["key"]), given | {"revocation_list": None})
    chosen = {name: given[name] for name in ("reason", "reviewer", "force", "revocation_list")}
    for decision in withdraw(registry, target, project, limits=load_policy(policy).input, **chosen):
        what, when = decision.submission, f"{decision.created:%Y-%m-%d}"
        write_line(f"Revoked {what.label} (sha256 {what.sha256}) on {when}: {decision.reason}")


@click.command()
@click.argument("target")
@click.option("--store", metavar="DIR", help="The store's folder, or its https URL.")
@click.option(
    "--attestation",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Check one attestation file in place of a store. It cannot show a revocation.",
)
@public_key_options
@options.policy_option
@format_option
def verify(
    target: str,
    store: str | None,
    attestation: Path | None,
    keys: tuple[Path, ...],
    revocation_list: Path | None,
    policy: str | None,
    format_name: str,
) -> NoReturn:
    """Exit with 0 only if these exact bytes are approved, unexpired and unrevoked.

    Otherwise exit with 1 and name the cause. Of the policy, only the input limits count.
    """
    import msgspec

    from envaudit.policy import load_policy
    from envaudit.registry import verification
    from envaudit.render.text import inert_json

    result = verification.verify(
        target,
        keys=list(keys),
        store=store,
        attestation_file=attestation,
        revocation_list=revocation_list,
        limits=load_policy(policy).input,
    )
    if format_name == "json":
        write_output(inert_json(msgspec.to_builtins(result)), None)
    else:
        write_line(f"{'Verified' if result else 'Not verified'}: {result.message}")
    raise click.exceptions.Exit(0 if result else 1)


@click.command()
@click.option("--store", required=True, type=click.Path(path_type=Path), metavar="DIR")
@public_key_options
@format_option
def queue(store: Path, format_name: str, **given: Any) -> NoReturn:
    """List the submissions that wait for review, the oldest first.

    Exits with 4 if part of the store is damaged.
    """
    from envaudit.cli.store_listing import Listing

    listing = Listing(store, as_json=format_name == "json", **given)
    listing.show_queue()
    raise click.exceptions.Exit(listing.exit_code)


@click.command()
@click.argument("target", required=False)
@click.option("--store", required=True, type=click.Path(path_type=Path), metavar="DIR")
@public_key_options
@click.option("--report", is_flag=True, help="Show TARGET's latest report, checked by signature.")
@options.policy_option
@format_option
def history(
    target: str | None,
    store: Path,
    report: bool,
    policy: str | None,
    format_name: str,
    **given: Any,
) -> NoReturn:
    """List what was decided about TARGET, which may be a digest or a project's name.

    Without TARGET, list every record. Exits with 4 if part of the store is damaged.
    """
    from envaudit.cli.store_listing import Listing
    from envaudit.registry.identity import is_digest

    listing = Listing(store, as_json=format_name == "json", **given)
    if target and (is_digest(target) or is_remote(target) or os.path.lexists(target)):
        reference = _look_up(target, listing.store, policy)
        if report:
            listing.show_report(reference)
        else:
            listing.show_history(reference)
    elif report:
        raise UsageError("--report needs one submission.", "Give its path or its digest.")
    else:
        listing.show_all(name=target)
    raise click.exceptions.Exit(listing.exit_code)


def _look_up(
    target: str, store: "Store", policy: str | None, *, whole: bool = False
) -> "Reference":
    from envaudit.policy import load_policy
    from envaudit.registry.identity import look_up

    return look_up(target, store, load_policy(policy).input, whole=whole)
