"""Takes `git+URL[@REF][#subdirectory=PATH]` apart, refusing what git could take for a command."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

from envaudit.intake.names import leaves_root, reportable, storable
from envaudit.model.errors import UsageError

PROTOCOLS = ("https", "http", "ssh", "git", "file")

_TARGET = re.compile(
    rf"git\+(?P<scheme>{'|'.join(PROTOCOLS)})://(?:(?P<user>[^/\s-][^/\s]*)@)?(?P<host>(?!-)[\w.:\[\]-]*)"
    r"(?P<path>/[^@#\0\n]*)(?:@(?P<ref>\w[\w./+@-]*))?(?:#(?P<options>.*))?"
)


@dataclass(frozen=True, kw_only=True)
class Address:
    url: str
    ref: str
    subdirectory: str
    name: str
    shown: str
    """The target without its credentials."""
    secrets: tuple[str, ...]


def parse_address(target: str) -> Address:
    match = _TARGET.fullmatch(target)
    subdirectory = parse_qs(match["options"] or "").get("subdirectory", [""])[0] if match else ""
    if match is None or leaves_root(subdirectory):
        raise UsageError(
            "That is not a git address that envaudit accepts.",
            f"Write git+URL[@REF][#subdirectory=PATH]. The URL starts with one of "
            f"{', '.join(f'{name}://' for name in PROTOCOLS)}.",
        )
    user = match["user"] or ""
    is_login_name = match["scheme"] == "ssh" and ":" not in user
    secret = "" if is_login_name else user
    repository = unquote(match["path"]).rstrip("/").removesuffix(".git").rstrip("/")
    subdirectory = storable(subdirectory)
    return Address(
        url=target[len("git+") : match.end("path")],
        ref=match["ref"] or "HEAD",
        subdirectory=subdirectory,
        name=reportable((subdirectory or repository).rpartition("/")[2]) or "repository",
        shown=reportable(target.replace(f"{secret}@", "", 1) if secret else target),
        secrets=tuple(filter(None, secret.split(":"))),
    )
