"""`envaudit run`."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import click

from envaudit.cli import options
from envaudit.cli.console import show_error
from envaudit.model.errors import SandboxViolation, UsageError
from envaudit.model.hosts import HIGHEST_PORT, endpoints

# Beside the codes that shells, `timeout` and `docker run` keep for themselves.
LIMIT_BREACHED, VIOLATION = 124, 125


@click.command()
@click.argument("target")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--publish",
    multiple=True,
    metavar="[HOSTPORT:]PORT",
    help="Serve this port of the sandbox on 127.0.0.1 of this machine. Repeatable.",
)
@options.sandbox_options
@options.policy_option
@click.option("--store", metavar="DIR|URL", help="Run only what is approved here, as approved.")
@click.option(
    "--key",
    "--keys",
    "keys",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="KEY.pub",
    help="A public key to trust, for --store. Repeatable.",
)
@click.option(
    "--revocation-list",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Refuse what this list revokes, whatever the store says.",
)
def run(
    target: str,
    command: tuple[str, ...],
    publish: tuple[str, ...],
    policy: str | None,
    store: str | None,
    keys: tuple[Path, ...],
    revocation_list: Path | None,
    **sandbox: Any,
) -> NoReturn:
    """Run COMMAND in the sandbox, with TARGET and its dependencies installed.

    The trace stays on, and what the policy or the approval does not allow ends the run.

    The exit code is the command's, or 125 for a violation, 124 for a breached limit, 130 if
    interrupted, 2 for wrong usage, and 4 if envaudit could not do its job.
    """
    from envaudit.policy import load_policy
    from envaudit.render.outline.trial import describe_connection
    from envaudit.run.command import run_command
    from envaudit.run.launch import prepare
    from envaudit.sandbox.limits import LimitExceeded
    from envaudit.sandbox.network import Network, listen_on_loopback

    options.check_targets([target])
    options.warn_if_submitted([policy, *keys, revocation_list], [target])
    request, chosen = options.trial_request(**sandbox), load_policy(policy)
    allowed = endpoints((*chosen.trial.allowed_hosts, *request.allowed_hosts))
    with ExitStack() as cleanup:
        ports = dict.fromkeys(map(_ports, publish))
        published = {cleanup.enter_context(listen_on_loopback(ours)): port for ours, port in ports}
        network = Network(allowed, published)
        try:
            with prepare(
                target,
                request=request,
                policy=chosen,
                store=store,
                keys=keys,
                revocation_list=revocation_list,
            ) as ready:
                code = run_command(ready, command, network)
        except (SandboxViolation, LimitExceeded) as error:
            show_error(error)
            code = VIOLATION if isinstance(error, SandboxViolation) else LIMIT_BREACHED
        finally:
            for connection in network.connections():
                click.echo(f"envaudit: {describe_connection(connection)}.", err=True)
    raise click.exceptions.Exit(code)


def _ports(text: str) -> tuple[int, int]:
    """This machine's, and the sandbox's."""
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text):
        ours, theirs = int(match[1] or match[2]), int(match[2])
        if 0 < ours <= HIGHEST_PORT and 0 < theirs <= HIGHEST_PORT:
            return ours, theirs
    raise UsageError(
        f"--publish cannot be {text!r}.",
        "Write PORT or HOSTPORT:PORT, such as 8000. A port is published on 127.0.0.1 only.",
    )
