"""The command line. Each command lives in its own module, which is imported only when it runs."""

import gc
import importlib
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from envaudit import __version__
from envaudit.cli.streams import forgive_stderr
from envaudit.model.errors import EnvauditError

INTERRUPTED = 130

# Name: (module, summary). The summaries are here so that `--help` imports no command.
COMMANDS = {
    "vet": ("vet", "Scan a submission, try it in gVisor and give a verdict."),
    "scan": ("vet", "Scan a submission without running it."),
    "review": ("review", "Walk through open findings and record waivers."),
    "ci": ("ci", "Vet the environments that a change touches, under the base's policy."),
    "run": ("run", "Run a command, such as a submission's server, in the sandbox."),
    "report": ("report", "Render a saved JSON report in another format."),
    "rules": ("rules", "List the rules, or explain one."),
    "fix": ("fix", "Rewrite risky calls that have a safe equivalent."),
    "convert": ("convert", "Load a pickle in the sandbox and write it as JSON or .npz."),
    "setup": ("gvisor", "Get gVisor's runsc."),
    "doctor": ("gvisor", "Say what works on this machine, and how to mend the rest."),
    "keygen": ("registry", "Make a signing key for a registry."),
    "gate": ("registry", "Vet submissions for a registry and sign the results."),
    "approve": ("registry", "Admit a submission that was left for review."),
    "revoke": ("registry", "Withdraw an approval."),
    "verify": ("registry", "Check that these exact bytes are approved."),
    "queue": ("registry", "List the submissions that wait for review."),
    "history": ("registry", "List what was decided about a submission."),
}


def _debug(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted or os.environ.get("ENVAUDIT_DEBUG") == "1":
        from envaudit.cli.debug import start_debugging

        start_debugging()


# It may stand before or after the command's name.
_DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    expose_value=False,
    callback=_debug,
    help="Show commands, cache hits, timings and tracebacks on stderr.",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"envaudit.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        if _DEBUG not in command.params:
            command.params.append(_DEBUG)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_LazyGroup, params=[_DEBUG], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="envaudit")
def envaudit() -> None:
    """Vet third-party reinforcement-learning environments.

    Exit codes: 0 approve, 1 reject, 2 wrong usage, 3 review, 4 envaudit could not do its job.
    """


def main() -> NoReturn:
    forgive_stderr()
    # Unwinding, as on Ctrl-C, is what ends sandboxes and removes temporary folders.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), _interrupt)
    # Collecting while modules load, or as the process ends, takes time and frees nothing of use.
    gc.set_threshold(50_000)
    code = _run()
    gc.freeze()
    sys.exit(code)


def _run() -> int:
    """Run the command. click and Python would exit with 1 on a failure, which means `reject`."""
    try:
        with envaudit.make_context("envaudit", sys.argv[1:]) as context:
            envaudit.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
        return 2
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    except Exception as error:
        from envaudit.cli.console import show_error

        show_error(error)
        return error.exit_code if isinstance(error, EnvauditError) else EnvauditError.exit_code
    return 0


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt
