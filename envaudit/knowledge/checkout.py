"""`rules/checkout.toml`: the folders that tools leave in a working checkout."""

from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record


class ToolFolder(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    markers: tuple[str, ...]
    leaves: tuple[str, ...]
    only_under_git: bool = False


class _CheckoutFile(Record, frozen=True, forbid_unknown_fields=True):
    folder: tuple[ToolFolder, ...]


@cache
def tool_folders() -> tuple[ToolFolder, ...]:
    return load("checkout.toml", _CheckoutFile).folder
