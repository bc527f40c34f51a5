"""`envaudit convert`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from envaudit.cli import options
from envaudit.cli.console import progress_display
from envaudit.model.errors import EnvauditError, TargetError, UsageError
from envaudit.model.finding import Observations
from envaudit.model.vocabulary import Action
from envaudit.render.text import inert
from envaudit.system.files import write_atomically
from envaudit.system.temporary import temporary_folder

if TYPE_CHECKING:
    from envaudit.trial.convert import Format, Remark

NEEDS_REVIEW = 3
_FORMATS: "dict[str, Format]" = {".json": "json", ".npz": "npz"}


@click.command()
@click.argument("pickle", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(path_type=Path),
    metavar="OUT",
    help="The file to write. Its suffix, .json or .npz, chooses the format.",
)
@click.option(
    "--with",
    "requirements",
    multiple=True,
    metavar="REQUIREMENT",
    help="Also install this from the package index, such as torch. Repeatable.",
)
@click.option("--python", metavar="EXE", help="Use this interpreter's packages; install none.")
@options.policy_option
@click.pass_context
def convert(
    context: click.Context,
    pickle: Path,
    output: Path,
    requirements: tuple[str, ...],
    python: str | None,
    policy: str | None,
) -> None:
    """Load PICKLE inside gVisor and write its data as JSON, or as an .npz with no pickle in it.

    Whatever could not be represented is listed.

    Exit codes: 0 written, 3 written but the pickle does more than hold data, 2 wrong usage,
    4 nothing was written.
    """
    format_name = _check_paths(pickle, output)
    request = options.trial_request(requirements=requirements, python=python)

    from envaudit.intake import open_snapshot
    from envaudit.policy import load_policy
    from envaudit.static import StaticScan
    from envaudit.trial.convert import convert as convert_in_sandbox

    limits = load_policy(policy)
    with (
        progress_display() as progress,
        _alone_in_a_folder(pickle) as folder,
        open_snapshot(folder, limits.input, everything=True, progress=progress) as snapshot,
    ):
        scan = StaticScan(snapshot, limits.input, jobs=1, use_cache=False, progress=progress)
        static = Observations.merge([snapshot.observations, scan.observations()])
        if not scan.inventory.pickles:
            cause = f" {static.gaps[0].reason}" if static.gaps else ""
            raise TargetError(
                f"{pickle} holds no pickle that can be loaded.{cause}",
                "`envaudit scan` shows what is in it.",
            )
        with _replacing(output) as file:
            done = convert_in_sandbox(
                snapshot,
                scan.inventory.pickles[0],
                file,
                format_name,
                request,
                limits.trial,
                progress,
            )
    _show_remarks(done.remarks)
    warnings = [f.message for f in static.findings if f.action is Action.REJECT]
    warnings += [f.message for f in done.seen.findings if f.action is not Action.NOTE]
    warnings += [gap.reason for gap in done.seen.gaps]
    for warning in warnings:
        click.echo(f"Warning: {inert(warning, 500)}", err=True)
    click.echo(inert(f"Wrote {output}."))
    if warnings:
        click.echo("This pickle does more than hold data, so do not trust its values.", err=True)
        context.exit(NEEDS_REVIEW)


def _check_paths(pickle: Path, output: Path) -> "Format":
    if output.exists() and output.samefile(pickle):
        raise UsageError(
            f"{output} is the input, which is never overwritten.", "Choose another name."
        )
    if output.suffix.lower() not in _FORMATS:
        raise UsageError(f"Cannot tell the format of {output}.", "End its name in .json or .npz.")
    if not pickle.is_file():
        raise UsageError(f"{pickle} is not a regular file.", "Save it to a file first.")
    options.check_writable(output)
    return _FORMATS[output.suffix.lower()]


@contextmanager
def _alone_in_a_folder(file: Path) -> Iterator[str]:
    """As a target of its own, a zip or a tar would be unpacked."""
    with temporary_folder("convert") as folder:
        try:
            shutil.copyfile(file, folder / file.name)
        except OSError as error:
            raise TargetError(f"Cannot read {file}: {error.strerror}.") from error
        yield str(folder)


@contextmanager
def _replacing(output: Path) -> Iterator[IO[bytes]]:
    """An earlier `output` stays as it is until the new one is whole."""
    try:
        with tempfile.TemporaryFile() as content:
            yield content
            content.seek(0)
            output.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(output, content.read())
    except OSError as error:
        raise EnvauditError(
            f"Cannot write {output}: {error.strerror}.", "Choose another place with --output."
        ) from error


def _show_remarks(remarks: "tuple[Remark, ...]") -> None:
    for heading, lost in (("Written in another form:", False), ("Could not be represented:", True)):
        if chosen := [remark for remark in remarks if remark.lost is lost]:
            click.echo(heading)
        for remark in chosen:
            place = f", at {remark.where}" if remark.where else ""
            others = f" and {remark.count - 1:,} more" if remark.count > 1 else ""
            click.echo(f"  {inert(remark.what + place, 400)}{others}")
