"""The options that the registry's commands share."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envaudit.cli.console import warn
from envaudit.cli.options import Command
from envaudit.model.errors import UsageError
from envaudit.model.text import LONGEST_STATEMENT, encodable

if TYPE_CHECKING:
    from envaudit.registry.keys import SigningKey
    from envaudit.registry.registry import Registry

_FILE = click.Path(dir_okay=False, path_type=Path)

format_option = click.option(
    "--format",
    "format_name",
    type=click.Choice(["terminal", "json"]),
    default="terminal",
    show_default=True,
    help="The form of the result.",
)

_revocation_list_option = click.option(
    "--revocation-list",
    type=_FILE,
    help="Copies of the revocations, kept out of reach of those who can write to the store.",
)


def signing_options(command: Command) -> Command:
    """Their values are what `open_registry` takes."""
    store = click.option(
        "--store",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="The folder of signed records.",
    )
    key = click.option("--key", required=True, type=_FILE, help="The signing key.")
    trust = click.option(
        "--trust",
        multiple=True,
        type=_FILE,
        metavar="KEY.pub",
        help="Also rely on records that this key signed. Repeatable.",
    )
    return store(key(trust(_revocation_list_option(command))))


def public_key_options(command: Command) -> Command:
    keys = click.option(
        "--key",
        "keys",
        required=True,
        multiple=True,
        type=_FILE,
        metavar="KEY.pub",
        help="A public key to trust. Repeatable.",
    )
    return keys(_revocation_list_option(command))


def statement(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    """Check a name or a reason, which will be signed and kept."""
    if text is None:
        return None
    if not 0 < len(text.strip()) <= LONGEST_STATEMENT:
        raise click.BadParameter(f"write 1 to {LONGEST_STATEMENT} characters.")
    return encodable(text.strip())


def open_registry(key: "SigningKey", given: Mapping[str, Any], create: bool = False) -> "Registry":
    from envaudit.registry.registry import Registry

    if os.name == "posix" and key.path.is_file() and key.path.stat().st_mode & 0o077:
        warn(f"other users may read {key.path}. Run `chmod 600` on it.")
    root, listed = given["store"], given["revocation_list"]
    return Registry.open(root, key, given["trust"], listed, create=create)


def suggested(store: object, key: object, *words: str) -> str:
    """A command to paste."""
    return shlex.join(["envaudit", *words, "--store", str(store), "--key", str(key)])


def read_targets(file: str | None) -> list[str]:
    if file is None:
        return []
    try:
        with click.open_file(file, "rb") as stream:
            content = stream.read()
        text = content.decode(json.detect_encoding(content), "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read the list of targets {file}: {error}.") from error
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return [line for line in lines if line and not line.startswith("#")]
