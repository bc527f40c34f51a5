"""The options that several commands share, and their checks. All run before any long work."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from envaudit.cli.console import warn
from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError, UsageError
from envaudit.model.hosts import endpoints
from envaudit.model.names import is_remote
from envaudit.model.trial import TrialRequest, local_copies, requirement_from_index
from envaudit.render import FORMATS

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


policy_option = click.option(
    "--policy",
    metavar="FILE",
    help="A policy file, or the profile `default` or `strict`. Without it, policy.toml in your"
    " configuration folder, if there is one.",
)

waivers_option = click.option(
    "--waivers",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A waiver file. Without it, waivers.toml in your configuration folder.",
)

baseline_option = click.option(
    "--baseline",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="REPORT.json",
    help="The JSON report of an earlier version, to show what changed.",
)

everything_option = click.option(
    "--leave-nothing-out",
    is_flag=True,
    help="Also examine what a working checkout leaves out, such as a virtual environment.",
)

work_options = _together(
    click.option(
        "--jobs",
        "-j",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many processes may work at once.",
    ),
    click.option("--no-cache", is_flag=True, help="Neither read nor write cached scan results."),
)

sandbox_options = _together(
    click.option(
        "--with",
        "requirements",
        multiple=True,
        metavar="REQUIREMENT",
        help="Also install this from the package index. Repeatable.",
    ),
    click.option("--python", metavar="EXE", help="Use this interpreter's packages; install none."),
    click.option(
        "--rootfs",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A root file system for the sandbox, in place of this machine's system folders.",
    ),
    click.option(
        "--allow-host",
        "allowed_hosts",
        multiple=True,
        metavar="HOST[:PORT]",
        help="Let the sandbox reach this host, through a proxy that records each connection."
        " Without a port, 443 and 80. Repeatable.",
    ),
)

trial_options = _together(
    click.option(
        "--env",
        multiple=True,
        metavar="ID",
        help="Try only this environment: a registered id or module:callable. Repeatable.",
    ),
    click.option("--env-kwargs", metavar="JSON", help="Keyword arguments for the constructor."),
    click.option(
        "--data",
        multiple=True,
        metavar="NAME=PATH",
        help="A local copy of a hub data set or model, in place of its stand-in. Repeatable.",
    ),
    click.option(
        "--image",
        multiple=True,
        metavar="NAME=PATH",
        help="A local copy of a container image: an OCI layout, a `docker save` archive, or a root"
        " file system as a folder or tar. Repeatable.",
    ),
    click.option(
        "--adapter",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A Python file of your own that finds and builds environments in the sandbox.",
    ),
    sandbox_options,
)
"""Their values are the arguments of `trial_request`."""

dependency_options = _together(
    click.option(
        "--locked",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Use exactly the files of this pylock.toml, and refuse one whose hash differs.",
    ),
    click.option(
        "--as-of", metavar="DATE", help="Choose versions as the index was on that day, in UTC."
    ),
    click.option(
        "--advisories",
        metavar="PATH",
        help="Check the locked versions against OSV records: a folder, a zip or a URL.",
    ),
)
"""Their values are the arguments of `dependency_request`."""

dependencies_flag = click.option(
    "--dependencies",
    is_flag=True,
    help="Examine the dependencies even without a trial. This needs the package index.",
)

lock_option = click.option(
    "--lock",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the examined dependencies, with their hashes, to this pylock.toml.",
)

output_options = _together(
    click.option(
        "--format",
        "format_name",
        type=click.Choice(FORMATS),
        default="terminal",
        show_default=True,
        help="The form of the report.",
    ),
    click.option("--output", "-o", metavar="FILE", help="Write the report here, not to stdout."),
    click.option(
        "--also",
        multiple=True,
        metavar="FORMAT=FILE",
        help="Write a further format from the same run, as in sarif=out.sarif. Repeatable.",
    ),
    click.option("--verbose", "-v", is_flag=True, help="Show every finding in full."),
)


def trial_request(
    *,
    env: tuple[str, ...] = (),
    env_kwargs: str | None = None,
    data: tuple[str, ...] = (),
    image: tuple[str, ...] = (),
    adapter: Path | None = None,
    requirements: tuple[str, ...],
    python: str | None,
    rootfs: Path | None = None,
    allowed_hosts: tuple[str, ...] = (),
) -> TrialRequest:
    from envaudit.policy.loading import read_adapter

    endpoints(allowed_hosts)  # Refuses what is no host.
    if not all(name.strip() for name in env):
        raise UsageError("--env is empty.", "Give a registered id or module:callable.")
    if python is not None and requirements:
        raise UsageError(
            "--python installs nothing, so it cannot be combined with --with.",
            "Install the package for that interpreter, or leave out --python.",
        )
    return TrialRequest(
        environments=tuple(dict.fromkeys(env)),
        env_kwargs=None if env_kwargs is None else _keyword_arguments(env_kwargs),
        requirements=tuple(requirement_from_index(text, "--with ") for text in requirements),
        python=None if python is None else _interpreter(python),
        rootfs=rootfs.resolve() if rootfs else None,
        allowed_hosts=tuple(dict.fromkeys(allowed_hosts)),
        data=local_copies(dict(pair.partition("=")[::2] for pair in data)),
        images=local_copies(dict(pair.partition("=")[::2] for pair in image), "--image"),
        adapter=read_adapter(adapter) if adapter else None,
    )


def take_trial_options(given: dict[str, Any]) -> dict[str, Any]:
    """Takes the values of `trial_options` out of `given`."""
    names = (
        "env",
        "env_kwargs",
        "data",
        "image",
        "adapter",
        "requirements",
        "python",
        "rootfs",
        "allowed_hosts",
    )
    return {name: given.pop(name) for name in names}


def trial_request_unless(static: bool, **trial: Any) -> TrialRequest | None:
    """For a command with `--static`. `trial` are the values of `trial_options`."""
    if not static:
        return trial_request(**trial)
    if any(trial.values()):
        raise UsageError("--static runs no trial, so --env, --with and the like do not apply.")
    return None


def dependency_request(
    given: dict[str, Any], *, lock: Path | None = None
) -> DependencyRequest | None:
    """Takes the values of the options about dependencies out of `given`. Each implies the flag."""
    locked, as_of, advisories = (given.pop(name) for name in ("locked", "as_of", "advisories"))
    wanted = given.pop("dependencies", False)
    if given.get("python") and (lock or locked or as_of):
        raise UsageError("--python installs nothing, so --lock, --locked and --as-of do not apply.")
    if not (wanted or lock or locked or as_of is not None or advisories is not None):
        return None
    return DependencyRequest.of(as_of=as_of, locked=locked, advisories=advisories)


def check_lock_output(lock: Path | None, targets: Sequence[str]) -> None:
    if lock is None:
        return
    if len(targets) != 1:
        raise UsageError("A lock belongs to one target.", "Run the command once for each.")
    check_writable(lock, targets)
    if not re.fullmatch(r"pylock\.([^.]+\.)?toml", lock.name):
        warn("installers read a lock only if it is called pylock.toml or pylock.NAME.toml.")


def check_targets(targets: Sequence[str], baseline: Path | None = None) -> None:
    if baseline and len(targets) > 1:
        # Otherwise every target would share in one submission's approval.
        raise UsageError("A baseline belongs to one target.", "Run the command once for each.")
    for target in targets:
        if is_remote(target) or os.path.lexists(target):
            continue
        if "://" in target:
            raise UsageError("A bare URL is not a target.", "For a repository, write git+URL.")
        remedy = "A target is a folder, a file, an archive, pypi:NAME or git+URL."
        raise UsageError(f"There is no file or folder {target!r}.", remedy)


def warn_if_submitted(files: Iterable[str | Path | None], targets: Iterable[str]) -> None:
    """The operator may name any file, but should know when the submitter could have written it."""
    folders = [Path(target).resolve() for target in targets if os.path.isdir(target)]
    for file in files:
        if file and os.path.isfile(file):
            places = (Path(file).resolve(), Path(os.path.abspath(file)))
            if any(place.is_relative_to(folder) for place in places for folder in folders):
                warn(f"{file} is inside the target, so its author may have written it.")


def carried(dependencies: DependencyRequest | None = None, **options: object) -> tuple[str, ...]:
    """The words that repeat these options in a suggested command."""
    if dependencies:
        given = msgspec.structs.asdict(dependencies)
        given["advisories"] = re.sub(r"(?<=://)[^/]*@|\?.*", "", dependencies.advisories or "")
        options |= given if any(given.values()) else {"dependencies": True}
    words = []
    for name, value in options.items():
        if value:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return tuple(words)


@dataclass(frozen=True)
class Destination:
    format_name: str
    file: Path | None
    """None is stdout."""


def destinations(
    format_name: str, output: str | None, also: Iterable[str], inputs: Iterable[str | Path | None]
) -> list[Destination]:
    """Where each format goes. None of them may overwrite one of `inputs`, or another."""
    chosen = [Destination(format_name, None if output in (None, "-") else Path(output or ""))]
    if chosen[0].file is None and sys.stdout is None:
        raise EnvauditError("Cannot write to stdout: it is closed.", "Name a file with --output.")
    for pair in also:
        name, _, file = pair.partition("=")
        if name not in FORMATS or file in ("", "-"):
            remedy = f"Write FORMAT=FILE, with one of: {', '.join(FORMATS)}."
            raise UsageError(f"--also cannot be {pair!r}.", remedy)
        chosen.append(Destination(name, Path(os.path.expanduser(file))))
    inputs = list(inputs)
    taken = {os.path.realpath(file) for file in inputs if file}
    for path in (destination.file for destination in chosen if destination.file):
        check_writable(path, inputs)
        if os.path.realpath(path) in taken and not path.is_char_device():
            raise UsageError(f"This run already reads or writes {path}.", "Choose another name.")
        taken.add(os.path.realpath(path))
    return chosen


def check_writable(file: Path, submitted: Iterable[str | Path | None] = ()) -> None:
    """A link in a `submitted` folder could lead the write anywhere, so none is followed."""
    folders = [_checkout_of(Path(path)) for path in submitted if path and os.path.isdir(path)]
    for link in filter(os.path.islink, (file.absolute(), *file.absolute().parents)):
        if any(link.parent.resolve().is_relative_to(folder) for folder in folders):
            remedy = "Choose a place outside it."
            raise UsageError(f"Not writing {file}: {link} is a link in the submission.", remedy)
    nearest = next(path for path in (file, *file.absolute().parents) if os.path.exists(path))
    if nearest == file and file.is_dir():
        raise UsageError(f"{file} is a folder.", "Name a file.")
    if nearest != file and not nearest.is_dir():
        raise UsageError(f"Cannot write {file}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {file}: {nearest} is read-only.", "Choose another place.")


def _checkout_of(folder: Path) -> Path:
    """A change to one environment can also add files elsewhere in its repository."""
    folder = folder.resolve()
    return next((up for up in (folder, *folder.parents) if os.path.exists(up / ".git")), folder)


def _keyword_arguments(text: str) -> dict[str, Any]:
    remedy = """Write a JSON object in single quotes, such as '{"size": 5, "hard": true}'."""
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--env-kwargs is not valid JSON: {error}.", remedy) from error
    if not isinstance(arguments, dict):
        raise UsageError("--env-kwargs is not a JSON object.", remedy)
    return arguments


def _interpreter(name: str) -> Path:
    import shutil

    found = name if os.path.dirname(name) else shutil.which(name)
    if not found or not os.path.isfile(found):
        remedy = "Name an interpreter, such as .venv/bin/python."
        raise UsageError(f"--python: there is no program {name!r}.", remedy)
    # Not resolved: a virtual environment is known by where its link to the interpreter lies.
    return Path(os.path.abspath(found))
