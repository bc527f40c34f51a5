"""The allowlist in `rules/pickles/`: what a pickle may import, by exact module and name."""

import re
import sys
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from envaudit.knowledge.files import RULES_FOLDER, load, load_folder
from envaudit.model.record import Record


class Permission(StrEnum):
    """The tables of a file. `rules/pickles/README.md` describes them."""

    CALL = "call"
    NAME = "name"
    CHECKED = "checked"
    CODE = "code"
    FOLLOWED = "followed"


class Behaviour(StrEnum):
    """What a callable does with its arguments, or a class with its state."""

    GET_ATTRIBUTE = "get-attribute"
    SET_ATTRIBUTE = "set-attribute"
    GET_ITEM = "get-item"
    ATTRIBUTE_GETTER = "attribute-getter"
    METHOD_CALLER = "method-caller"
    NAMESPACE = "namespace"
    IMPORT = "import"
    MODULE = "module"
    BUILTIN_TYPE = "builtin-type"
    SINGLETON = "singleton"
    NAMED_TUPLE = "named-tuple"
    TYPE_OF = "type-of"
    RECONSTRUCT = "reconstruct"
    NEW = "new"
    PARTIAL = "partial"
    APPLY = "apply"
    LATIN1 = "latin1"
    BASE64 = "base64"
    HEX = "hex"
    UNPICKLE = "unpickle"
    BYTECODE = "bytecode"
    FUNCTION = "function"
    RESTORE_ONLY = "restore-only"
    STATE_ENTRY_POINT = "state-entry-point"
    STATE_INTERPOLATION = "state-interpolation"
    STATE_SCIPY_TEMPLATE = "state-scipy-template"
    STATE_JOBLIB_ARRAY = "state-joblib-array"
    STATE_UNPICKLE = "state-unpickle"


class AllowlistEntry(Record, frozen=True):
    permission: Permission
    behaviour: Behaviour | None = None


_Names = tuple[str, ...] | dict[str, Behaviour]


@cache
def allowlist() -> dict[tuple[str, str], AllowlistEntry]:
    entries = {}
    for file in load_folder("pickles", dict[Permission, dict[str, _Names]]):
        for permission, table in file.items():
            for modules, names in table.items():
                for module in modules.split():
                    for name in names:
                        behaviour = names[name] if isinstance(names, dict) else None
                        entries[module, name] = AllowlistEntry(permission, behaviour)
    return entries


def entry_of(module: str, name: str) -> AllowlistEntry | None:
    """A derived table is read only when a pickle names something more of its library."""
    package = module.partition(".")[0]
    if package == "__torch__" and name.isidentifier() and _is_torchscript(f"{module}.{name}"):
        # A class of a TorchScript archive, whose code is judged where it lies.
        return AllowlistEntry(Permission.CHECKED, Behaviour.RESTORE_ONLY)
    table = "standard-library" if package in sys.stdlib_module_names else package
    entry = allowlist().get((module, name))
    return entry or (_derived(table).get((module, name)) if table in _derived_tables() else None)


def _is_torchscript(dotted: str) -> bool:
    return torchscript().names.fullmatch(dotted) is not None


@cache
def _derived_tables() -> frozenset[str]:
    return frozenset(file.stem for file in (RULES_FOLDER / "pickles/derived").glob("*.toml"))


@cache
def _derived(table: str) -> dict[tuple[str, str], AllowlistEntry]:
    entries: dict[tuple[str, str], AllowlistEntry] = {}
    for kind, modules in load(f"pickles/derived/{table}.toml", dict[str, dict[str, str]]).items():
        if kind in (Permission.CALL, Permission.NAME):
            entry = AllowlistEntry(Permission(kind))
        else:
            entry = AllowlistEntry(Permission.CHECKED, Behaviour(kind))
        entries |= {(module, name): entry for module in modules for name in modules[module].split()}
    return entries


@cache
def listed_packages() -> frozenset[str]:
    return _derived_tables() | {module.partition(".")[0] for module, _ in allowlist()}


class TorchScript(NamedTuple):
    """`rules/torchscript.toml` describes the fields."""

    operators: re.Pattern[str]
    refused: re.Pattern[str]
    attributes: re.Pattern[str]
    names: re.Pattern[str]


@cache
def torchscript() -> TorchScript:
    lists = load("torchscript.toml", dict[str, list[str]])
    return TorchScript(**{key: re.compile("|".join(patterns)) for key, patterns in lists.items()})
