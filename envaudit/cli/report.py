"""`envaudit report`."""

import sys
from typing import NoReturn

import click

from envaudit.cli import options
from envaudit.cli.console import display_for, repository_path, write_output
from envaudit.model.errors import UsageError
from envaudit.model.report import combined_exit_code
from envaudit.render import render, render_many
from envaudit.render.json_report import load_reports, read_reports


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.output_options
@click.option(
    "--target-path",
    metavar="PATH",
    help="Where the target lies in the repository, for the paths in sarif, github and gitlab."
    " Without it, the target as it was typed.",
)
def report(
    files: tuple[str, ...],
    format_name: str,
    output: str | None,
    also: tuple[str, ...],
    verbose: bool,
    target_path: str | None,
) -> NoReturn:
    """Render saved JSON reports in another format. A FILE of - is standard input.

    The exit code is that of the run that made them: 0 approve, 1 reject, 3 review, 4 envaudit
    could not do its job. It is 2 if a FILE is not a report.
    """
    destinations = options.destinations(format_name, output, also, files)
    reports = [
        each
        for file in files
        for each in (
            read_reports(sys.stdin.buffer, "Standard input") if file == "-" else load_reports(file)
        )
    ]
    if target_path is not None and len(reports) > 1:
        raise UsageError("--target-path belongs to one report.", "Run the command once for each.")
    paths = [target_path or repository_path(each.subject.target) for each in reports]
    for destination in destinations:
        name, display = destination.format_name, display_for(destination.file, verbose=verbose)
        if len(reports) == 1:
            text = render(reports[0], name, display=display, target_path=paths[0])
        else:
            text = render_many(reports, name, display=display, target_paths=paths)
        write_output(text, destination.file)
    raise click.exceptions.Exit(combined_exit_code([each.exit_code for each in reports]))
