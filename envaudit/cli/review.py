"""`envaudit review`."""

import dataclasses
import getpass
import os
import re
import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn

import click

from envaudit.cli import options
from envaudit.cli.batch import audit_options
from envaudit.cli.console import display_for, progress_display, write_line
from envaudit.model.errors import EnvauditError, UsageError
from envaudit.model.trial import request_options
from envaudit.model.vocabulary import Verdict
from envaudit.render.outline.commands import local_target
from envaudit.render.text import count


@click.command()
@click.argument("target")
@click.argument("others", nargs=-1, metavar="[TARGET]...")
@click.option("--static", is_flag=True, help="Review what `scan` finds, with no trial.")
@click.option("--list", "list_only", is_flag=True, help="Show what is open, and decide nothing.")
@click.option(
    "--waive",
    multiple=True,
    metavar="ID",
    help="Without prompts, waive what has this fingerprint (or its first 8 characters), rule or"
    " kind of gap. Repeatable.",
)
@click.option("--waive-all", is_flag=True, help="Without prompts, waive all that needs review.")
@click.option("--reason", metavar="TEXT", help="Why it is acceptable. Needed without prompts.")
@click.option("--reviewer", metavar="NAME", help="Who decides.  [default: your login name]")
@click.option(
    "--expires",
    default="180d",
    show_default=True,
    metavar="WHEN",
    help="The last day on which the waivers hold: YYYY-MM-DD, or a number of days such as 90d.",
)
@options.trial_options
@options.dependencies_flag
@options.dependency_options
@options.policy_option
@options.waivers_option
@options.baseline_option
@options.everything_option
@options.work_options
def review(
    *,
    target: str,
    others: tuple[str, ...],
    static: bool,
    list_only: bool,
    waive: tuple[str, ...],
    waive_all: bool,
    reason: str | None,
    reviewer: str | None,
    expires: str,
    policy: str | None,
    waivers: Path | None,
    baseline: Path | None,
    leave_nothing_out: bool,
    jobs: int | None,
    no_cache: bool,
    **trial: Any,
) -> NoReturn:
    """Walk through the open findings and gaps of each TARGET, and record waivers.

    What is repeated is decided once. Each decision is saved at once, and the next review starts
    with what is still open. A waiver lasts until it expires or the code changes. Nothing waives a
    `reject`.

    The exit code is the one that `vet` gives afterwards.
    """
    from envaudit.audit import audit
    from envaudit.cli.prompts import show_open, walk_through
    from envaudit.policy.review import Review
    from envaudit.policy.waiver_file import own_waivers_path

    targets = list(dict.fromkeys((target, *others)))
    options.check_targets(targets, baseline)
    dependencies = options.dependency_request(trial)
    request = options.trial_request_unless(static, **trial)
    _check_mode(list_only=list_only, waiving=bool(waive) or waive_all, reason=reason)
    last_day, name = _last_day(expires), _reviewer(reviewer)
    file = waivers or own_waivers_path()
    if not list_only:
        options.check_writable(file, targets if waivers else [])
    chosen = audit_options(
        request,
        dependencies,
        policy,
        waivers,
        baseline,
        everything=leave_nothing_out,
        jobs=jobs,
        no_cache=no_cache,
        may_start_waivers=True,
    )
    options.warn_if_submitted((policy, waivers, baseline), targets)

    reports = []
    for each in targets:
        with progress_display() as progress:
            reports.append(audit(each, dataclasses.replace(chosen, progress=progress)))
        if failure := reports[-1].failure:
            remedy = f"{failure.remedy or ''}\nTo review without a trial, add --static."
            raise EnvauditError(failure.message, remedy)

    decisions = Review(reports, file, reviewer=name, expires=last_day)
    display = display_for(None, verbose=True)
    try:
        if list_only:
            show_open(decisions, display)
        elif waive or waive_all:
            items = decisions.waivable if waive_all else decisions.select(waive)
            decisions.waive(items, reason or "")
            for item in items:
                write_line(f"Waived {item.fingerprint[:8]}  {decisions.describe(item)}")
        else:
            walk_through(decisions, display, reason)
    finally:  # Also on Ctrl-C, when the reviewer most wants to know that nothing was lost.
        if decisions.saved:
            write_line(
                f"Saved {count(decisions.saved, 'waiver')} in {file}, valid through {last_day}."
            )

    # A waiver file that was never written would be a missing path to `vet`.
    kept = waivers if waivers and waivers.exists() else None
    words = [*map(local_target, reports), *request_options(request)]
    words += options.carried(
        dependencies,
        policy=policy,
        waivers=kept,
        baseline=baseline,
        leave_nothing_out=leave_nothing_out,
    )
    if decisions.verdict == Verdict.APPROVE:
        write_line("Nothing is open. This now approves:")
        write_line(f"  {shlex.join(['envaudit', 'scan' if static else 'vet', *words])}")
    elif decisions.verdict == Verdict.REJECT:
        write_line(
            f"Rejected for {count(len(decisions.rejected), 'finding')}, which no waiver can lift:"
        )
        for finding in decisions.rejected[:5]:
            write_line(f"  {decisions.describe(finding)}")
        write_line("The code has to change, or that rule's action in the policy.")
    else:
        words += options.carried(waivers=None if kept else waivers, static=static)
        write_line(f"{len(decisions.waivable):,} still open. To go on:")
        write_line(f"  {shlex.join(['envaudit', 'review', *words])}")
        write_line("Without prompts, add --waive ID or --waive-all, and --reason TEXT.")
    raise click.exceptions.Exit(decisions.exit_code)


def _check_mode(*, list_only: bool, waiving: bool, reason: str | None) -> None:
    if list_only and waiving:
        raise UsageError("--list decides nothing, so it cannot be combined with --waive.")
    if waiving and not (reason or "").strip():
        raise UsageError("A waiver needs a reason.", "Add --reason 'why this is acceptable'.")


def _last_day(text: str) -> date:
    today = datetime.now(UTC).date()
    try:
        days = re.fullmatch(r"(\d{1,5})d?", text.strip())
        day = today + timedelta(int(days[1])) if days else date.fromisoformat(text.strip())
    except ValueError as error:
        remedy = f"Write a date such as {today + timedelta(90)}, or days such as 90d."
        raise UsageError(f"--expires cannot be {text!r}.", remedy) from error
    if day < today:
        raise UsageError(f"--expires {day} is in the past.", "Give a later date.")
    return day


def _reviewer(name: str | None) -> str:
    if name is None:
        try:
            name = os.environ.get("ENVAUDIT_REVIEWER") or getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            name = ""
    if not name.strip():
        raise UsageError("A waiver needs the reviewer's name.", "Add --reviewer NAME.")
    return name.strip()
