"""`envaudit setup` and `envaudit doctor`."""

import click

from envaudit.cli.console import progress_display
from envaudit.model.errors import EnvauditError, SandboxError
from envaudit.render.text import inert
from envaudit.sandbox.gvisor.install import install
from envaudit.sandbox.gvisor.runsc import (
    PINNED_RELEASE,
    find_runsc,
    installed_folder,
    locate,
    require_linux,
)
from envaudit.trial.doctor import check_machine, runs_sandbox

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
# `setup` replaces a cached build from before this release. In Debian 12's, `ls` fails.
OLDEST_KEPT = "20240729.0"


@click.command()
@click.option("--force", is_flag=True, help="Install even if there is a runsc already.")
def setup(force: bool) -> None:
    """Get gVisor's runsc into your cache, unless you have one. Needs no root."""
    require_linux()
    path = locate()
    if force or path is None:
        _install()
    elif path.parent == installed_folder() and find_runsc().is_older_than(OLDEST_KEPT):
        try:
            _install()
        except SandboxError as error:
            click.echo(inert(f"Warning: the old runsc is kept. {error.message}"))
    runsc = find_runsc()
    click.echo(inert(f"Using runsc {runsc.version} at {runsc.path}."))
    if runsc.outdated:
        click.echo(f"Warning: it is older than release {PINNED_RELEASE}, which envaudit pins.")
    click.echo("Next: envaudit doctor")


def _install() -> None:
    with progress_display() as progress:
        source, passed_over = install(progress, runs_sandbox)
    for reason in passed_over:
        click.echo(inert(f"Passed over {reason}."))
    click.echo(inert(f"Installed {source}."))


@click.command()
@click.pass_context
def doctor(context: click.Context) -> None:
    """Start a real sandbox, say what works on this machine, and how to mend the rest."""
    failed = False
    for check in check_machine():
        failed |= check.state == "failed"
        click.echo(click.style(f"{check.state:8}", fg=COLOURS[check.state]) + inert(check.message))
        if check.remedy:
            click.echo(f"{'':8}{inert(check.remedy)}")
    context.exit(EnvauditError.exit_code if failed else 0)
