"""`envaudit ci`: the pre-merge check, as the Action, the GitLab template and the hook run it."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from envaudit.cli import options
from envaudit.cli.batch import Batch
from envaudit.model.errors import UsageError
from envaudit.model.trial import request_options
from envaudit.render.display import Display
from envaudit.render.text import count, inert

if TYPE_CHECKING:
    from envaudit.premerge.repository import Repository

# In these, a job for a fork's change holds the repository's secrets and a token that can write.
_PRIVILEGED_EVENTS = ("pull_request_target", "workflow_run", "issue_comment")


@click.command()
@click.option("--base", metavar="REF", help="The commit that the change is to be merged into.")
@click.option(
    "--staged",
    is_flag=True,
    help="For a commit hook: the base is HEAD, and with nothing staged, examine all.",
)
@click.option(
    "--environments",
    "patterns",
    multiple=True,
    default=["."],
    metavar="PATTERN",
    help="Where environments lie, such as 'envs/*'. Repeatable. Without it, the whole repository"
    " is one.",
)
@click.option("--all", "unchanged_too", is_flag=True, help="Examine unchanged environments too.")
@click.option("--only-new", is_flag=True, help="Fail only on what the base commit did not have.")
@click.option("--static", is_flag=True, help="Scan only, with no trial.")
@click.option(
    "--policy",
    metavar="PATH",
    help="A profile, or a policy file in the base commit.  [default: .envaudit/policy.toml]",
)
@click.option(
    "--waivers",
    metavar="PATH",
    help="A waiver file in the base commit.  [default: .envaudit/waivers.toml]",
)
@options.trial_options
@options.dependencies_flag
@options.dependency_options
@options.output_options
@options.work_options
def ci(
    *,
    base: str | None,
    staged: bool,
    patterns: tuple[str, ...],
    unchanged_too: bool,
    only_new: bool,
    static: bool,
    policy: str | None,
    waivers: str | None,
    format_name: str,
    output: str | None,
    also: tuple[str, ...],
    verbose: bool,
    jobs: int | None,
    no_cache: bool,
    **trial: Any,
) -> NoReturn:
    """Vet the environments that a change to this git repository touches.

    The policy and the waivers are read from the base commit, so a change cannot loosen the check
    of itself. Paths and patterns start at the repository's root. Exit codes are those of `vet`.
    """
    from envaudit.audit import AuditOptions
    from envaudit.policy.loading import profile_names
    from envaudit.premerge.environments import audit_tracked, target_for
    from envaudit.premerge.novelty import exit_code_for_new
    from envaudit.premerge.plan import POLICY_PATH, make_plan
    from envaudit.premerge.repository import Repository

    dependencies = options.dependency_request(trial)
    request = options.trial_request_unless(static, **trial)
    if request is not None and (event := os.environ.get("GITHUB_EVENT_NAME")) in _PRIVILEGED_EVENTS:
        raise UsageError(
            f"A trial does not run under `{event}`, whose job can hold secrets.",
            "Use the `pull_request` event, or --static.",
        )
    repository = Repository.around_working_folder()
    if request and request.adapter:
        request.adapter.check_outside(repository.root)
    destinations = options.destinations(format_name, output, also, [repository.root])
    commit = _base_commit(repository, base, staged)
    if staged and commit and not repository.staged_since(commit):
        unchanged_too = True  # As under `pre-commit run --all-files`.
    plan = make_plan(
        repository,
        commit,
        patterns=patterns,
        policy=policy,
        waivers=waivers,
        unchanged_too=unchanged_too,
    )
    amount = count(len(plan.environments), "environment")
    for notice in (*plan.notices, f"{amount} to examine, under the policy {plan.policy.name}."):
        click.echo(inert(notice), err=True)

    waiver_file = target_for(repository, plan.waivers_path)
    is_profile = plan.policy_choice in profile_names()
    is_usual = is_profile or plan.policy_choice == POLICY_PATH
    chosen = AuditOptions(
        policy=plan.policy,
        waivers=plan.waivers,
        waiver_file=Path(waiver_file),
        trial=request,
        dependencies=dependencies,
        jobs=jobs,
        use_cache=not no_cache,
    )
    # The suggested commands read the working tree, and not the base commit.
    own_policy = plan.policy_choice if is_profile else target_for(repository, plan.policy_choice)
    has_policy, has_waivers = is_profile or os.path.isfile(own_policy), os.path.isfile(waiver_file)
    if not has_policy:
        notice = "To be told which commands to run next, merge the base: it has the policy."
        click.echo(notice, err=True)
    display = Display(
        verbose=verbose,
        suggest_commands=has_policy,
        carried_options=options.carried(
            dependencies, policy=own_policy, waivers=has_waivers and waiver_file
        ),
        review_options=options.carried(waivers=not has_waivers and waiver_file),
        trial_options=request_options(request),
        policy_root=plan.policy.root or (str(repository.root) if is_usual else None),
    )
    batch = Batch(destinations, display, several=True, exit_code=exit_code_for_new)
    audit = partial(audit_tracked, repository, plan.tracked, commit if only_new else None)
    for environment in plan.environments:
        batch.examine(target_for(repository, environment), chosen, audit)
    raise click.exceptions.Exit(batch.finish())


def _base_commit(repository: "Repository", base: str | None, staged: bool) -> str | None:
    if base is None and staged:
        # pre-commit sets this when it checks a range of commits, as before a push.
        base = os.environ.get("PRE_COMMIT_FROM_REF")
        if not base:
            return repository.commit("HEAD")
    if not base:
        raise UsageError("The check needs a base.", "Give --base, such as --base origin/main.")
    if commit := repository.commit(base):
        return commit
    raise UsageError(
        f"This clone has no commit {base!r}.",
        "Fetch it first. With actions/checkout, set `fetch-depth: 0`.",
    )
