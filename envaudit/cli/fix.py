"""`envaudit fix`."""

import os
from pathlib import Path

import click

from envaudit.cli.console import display_for, write_output
from envaudit.fix import CallRemark, FixedSource, UnfixableError
from envaudit.fix.files import read_source, replace_source, source_files
from envaudit.fix.source import fix_source
from envaudit.model.errors import EnvauditError
from envaudit.model.text import place
from envaudit.render.diff import unified_diff
from envaudit.render.text import count, inert


@click.command()
@click.argument(
    "paths",
    nargs=-1,
    required=True,
    metavar="PATH...",
    type=click.Path(exists=True, path_type=Path),
)
@click.option("--write", is_flag=True, help="Change the files. Without it, only show the diff.")
@click.option(
    "--assume-literals",
    is_flag=True,
    help="Also rewrite eval of text that is not a constant. You vouch that it is only ever data.",
)
def fix(paths: tuple[Path, ...], write: bool, assume_literals: bool) -> None:
    """Rewrite yaml.load, torch.load and eval of a literal to their safe equivalents.

    A PATH is a Python file or a folder. The diff goes to stdout. Where behaviour may differ, and
    which calls were left alone, goes to stderr.

    Exit codes: 0 done, 2 wrong usage, 4 a file could not be read, parsed or written.
    """
    problems: list[str] = []
    remarks: list[tuple[Path, CallRemark]] = []

    def note_problem(error: OSError) -> None:
        problems.append(f"{error.filename}: {error.strerror}.")

    found = (file for path in paths for file in source_files(path, note_problem))
    files = {file.resolve(): file for file in found}
    for file in files.values():
        try:
            fixed = _fix_file(file, write=write, assume_literals=assume_literals)
        except UnfixableError as error:
            problems.append(f"{file}: {error}")
        except OSError as error:
            problems.append(f"{file}: {error.strerror}.")
        else:
            remarks += [(file, remark) for remark in fixed.remarks]
    _explain(remarks, len(files), write=write)
    if problems:
        lines = "\n".join(map(inert, problems))
        raise EnvauditError(f"{count(len(problems), 'file')} could not be fixed:\n{lines}")


def _fix_file(file: Path, *, write: bool, assume_literals: bool) -> FixedSource:
    content = read_source(file)
    fixed = fix_source(content, assume_literals=assume_literals)
    if fixed.content != content:
        if write:
            replace_source(file, content, fixed.content)
        before, after = content.decode(fixed.encoding), fixed.content.decode(fixed.encoding)
        inside = file.absolute().is_relative_to(Path.cwd())
        name = Path(os.path.relpath(file)) if inside else file
        write_output(
            unified_diff(name.as_posix(), before, after, color=display_for(None).color), None
        )
    return fixed


def _explain(remarks: list[tuple[Path, CallRemark]], files: int, *, write: bool) -> None:
    places: dict[tuple[bool, str, str], list[str]] = {}
    for file, remark in remarks:
        key = (remark.rewritten, remark.api, remark.text)
        places.setdefault(key, []).append(place(str(file), remark.line))
    for (rewritten, api, text), where in sorted(places.items(), key=lambda item: not item[0][0]):
        heading = f"Rewrite of {api}" if rewritten else f"Left alone: {api}"
        differs = f"Behaviour may differ: {text}" if text else "It gives the same value."
        click.echo(f"\n{heading}. {differs if rewritten else text}", err=True)
        click.echo("\n".join(f"  {inert(each)}" for each in where), err=True)
    changed = [file for file, remark in remarks if remark.rewritten]
    calls = f"{count(len(changed), 'call')} in {count(len(set(changed)), 'file')}"
    if not changed:
        summary = f"Nothing to rewrite in {count(files, 'Python file')}."
    elif write:
        summary = f"Rewrote {calls}. Run your tests."
    else:
        summary = f"{calls} can be rewritten. Nothing was changed: add --write to apply this."
    click.echo("\n" * bool(remarks) + summary, err=True)
