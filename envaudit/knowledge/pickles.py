"""The allowlist in `rules/pickles/`: what a pickle may import, by exact module and name."""

from enum import StrEnum
from functools import cache

from envaudit.knowledge.files import load_folder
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


@cache
def listed_packages() -> frozenset[str]:
    return frozenset(module.partition(".")[0] for module, _ in allowlist())
