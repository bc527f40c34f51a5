"""The tables in `rules/apis/`: what a call into the standard library or a package can do."""

import re
from collections import defaultdict
from enum import StrEnum
from fnmatch import fnmatchcase, translate
from functools import cache, lru_cache
from typing import Literal

from envaudit.knowledge.files import load, load_folder
from envaudit.model.record import Record
from envaudit.model.vocabulary import Capability

Argument = tuple[int | str, ...]
"""The position and the keywords by which one argument can be given."""
BUILT = ".<object>"
"""Follows a package's name, for an object that it made in a way that was not followed."""


class Use(StrEnum):
    """What a call does with its subject, the argument that `Api.argument` names."""

    SHELL = "shell"  # Gives it to a shell.
    COMMAND = "command"  # Starts it: a program, or a list of a program and its arguments.
    FIND_PROGRAM = "find-program"  # Gives its path.
    WORKER = "worker"  # Starts more Python processes.
    NETWORK = "network"  # Connects to it or listens on it.
    CODE = "code"  # Runs it as Python.
    CODE_FILE = "code-file"  # Runs the file at that path as Python.
    EXPRESSION = "expression"  # Evaluates it as a formula, by way of `eval`.
    REMOTE_CODE = "remote-code"  # Runs the code of that hub repository.
    IMPORT = "import"  # Imports the module, or the object, of that name.
    LOADER = "loader"  # Deserializes it in a format that can run code.
    NATIVE = "native"
    OPEN = "open"  # Reads or writes that path, as `Api.mode` says.
    READ = "read"
    WRITE = "write"
    DELETE = "delete"
    FORMAT = "format"  # Fills it in as a template. That matters only if the agent wrote it.
    VARIABLE = "variable"  # Reads or sets the environment variables that it names. Likewise.
    MCP_SERVERS = "mcp-servers"  # Connects to, or starts, each server that it describes.
    SECRET_STORE = "secret-store"
    TAMPER = "tamper"
    PROBE = "probe"
    ALLOCATE = "allocate"  # Takes `Api.item_bytes` for each of that many items.
    SLEEP = "sleep"


_CAPABILITIES = {
    Capability.PROCESS: (Use.SHELL, Use.COMMAND, Use.WORKER),
    Capability.NETWORK: (Use.NETWORK,),
    Capability.DYNAMIC_CODE: (Use.CODE, Use.CODE_FILE, Use.EXPRESSION, Use.REMOTE_CODE, Use.IMPORT),
    Capability.DESERIALIZE: (Use.LOADER,),
    Capability.NATIVE: (Use.NATIVE,),
    Capability.FILESYSTEM: (Use.OPEN, Use.WRITE, Use.DELETE),
    Capability.SECRETS: (Use.SECRET_STORE,),
    Capability.TAMPERING: (Use.TAMPER, Use.PROBE),
}


_WAYS_IN = {
    "__call__",
    "__dict__",
    "__self__",
    "__globals__",
    "f_builtins",
    "f_globals",
    "modules",
    "attrgetter",
}


class Condition(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    argument: Argument
    test: Literal[
        "may-be-true",
        "may-be-false",
        "is-url",
        "is-not-local",
        "is-not-sqlite",
        "is-database-url",
        "names-dangerous-call",
        "is-unsafe-yaml",
        "says-unsafe",
        "is-untrusted",
        "is-chosen",
        "has-execute-bit",
        "enables-external-entities",
    ]
    imports: str | None = None


class Api(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Callables that behave alike. `rules/apis/README.md` describes the fields."""

    use: Use
    names: tuple[str, ...]
    argument: Argument = ()
    only_if: Condition | None = None
    mode: Argument = ()
    gives: Literal["download", "dataset", "answer"] | None = None
    saves_to: Argument = ()
    target: str | None = None
    default_host: str | None = None
    handle: bool = False
    variadic: bool = False
    item_bytes: int = 1

    @property
    def capability(self) -> Capability | None:
        return next((found for found, uses in _CAPABILITIES.items() if self.use in uses), None)


class _ApiFile(Record, frozen=True, forbid_unknown_fields=True):
    api: tuple[Api, ...] = ()
    aliases: dict[str, str] = {}  # noqa: RUF012 - msgspec copies defaults.
    sensitive_modules: tuple[str, ...] = ()


class _DerivedFile(Record, frozen=True, forbid_unknown_fields=True):
    version: str
    api: tuple[Api, ...]


class _DerivedIndex(Record, frozen=True, forbid_unknown_fields=True):
    last_names: str
    """Separated by white space, which is far quicker to parse than a list."""
    packages: dict[str, str]
    """The library whose file holds each top-level package."""


class _Tables:
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self.sensitive: set[str] = set()
        self.exact: dict[str, list[Api]] = defaultdict(list)
        self.patterns: dict[str, list[tuple[str, Api]]] = defaultdict(list)
        for file in load_folder("apis", _ApiFile):
            self.aliases |= file.aliases
            self.sensitive.update(file.sensitive_modules)
            for api in file.api:
                for name in api.names:
                    self._add(name, api)
        self.families = [package for package in self.patterns if "*" in package]
        self.packages = {name.partition(".")[0] for name in (*self.exact, *self.patterns)}
        self.last_names = {name.rpartition(".")[2] for name in (*self.exact, *self.aliases)}
        endings = {name.rpartition(".")[2] for group in self.patterns.values() for name, _ in group}
        index = load("apis/derived/index.toml", _DerivedIndex)
        self.derived, self.derived_names = index.packages, set(index.last_names.split())
        self.last_names |= endings | self.sensitive | _WAYS_IN
        self.endings = re.compile(
            "|".join(translate(ending) for ending in sorted(endings) if "*" in ending != "*")
        )

    def _add(self, name: str, api: Api) -> None:
        if ".**." in name:
            self._add(name.replace(".**.", "."), api)
            self._add(name.replace(".**.", ".*."), api)
        elif "*" in name:
            self.patterns[name.partition(".")[0]].append((name, api))
        else:
            self.exact[name].append(api)


_tables = cache(_Tables)


@cache
def _derived_from(library: str) -> dict[str, list[Api]]:
    found = defaultdict(list)
    for api in load(f"apis/derived/{library}.toml", _DerivedFile).api:
        for name in api.names:
            found[name].append(api)
    return dict(found)


def _derived_apis(name: str) -> list[Api]:
    """A library's file is read only when code uses one of the names in it."""
    parts = name.replace("()", "").split(".")
    package, last = parts[0], name.rpartition(".")[2]
    if len(parts) == 1 or not has_derived_apis(package) or not is_derived_name(last):
        return []
    spellings = [name, f"{package}.**.{parts[-2]}.{last}", f"{package}.**.{last}"]
    spellings += [f"{package}.*().{last}"] if "()" in name else []
    table = _derived_from(_tables().derived[package])
    return [api for spelling in spellings for api in table.get(spelling, ())]


def capability_of(dotted_name: str) -> Capability | None:
    """What calling this can do, given the worst arguments. Any spelling of the name will do.

    Data files are rejected on this answer, so it leaves out the derived tables: those list classes
    for what `__init__` does, which restoring an object does not run.
    """
    apis = sorted(written_apis(canonical(dotted_name)), key=lambda api: api.only_if is not None)
    # A keyword that any callable of a package might take says nothing about one of them.
    apis = [api for api in apis if not (api.use is Use.REMOTE_CODE and api.only_if)]
    apis = [api for api in apis if not (api.only_if and api.only_if.test == "is-chosen")]
    return next((api.capability for api in apis if api.capability), None)


@lru_cache(maxsize=1 << 16)
def apis_of(name: str) -> tuple[Api, ...]:
    """The entries for a canonical name."""
    found = written_apis(name)
    for api in _derived_apis(name):
        # A written entry knows better, such as when `torch.load` is safe.
        if all(api.capability != other.capability for other in found):
            found.append(api)
    return tuple(found)


@lru_cache(maxsize=1 << 12)
def _patterns_of(package: str) -> list[tuple[str, Api]]:
    """Its own, and those of a family of packages that it is in, such as `langchain*`."""
    tables = _tables()
    families = [family for family in tables.families if fnmatchcase(package, family)]
    return [pair for key in (package, *families) for pair in tables.patterns.get(key, ())]


def written_apis(name: str) -> list[Api]:
    tables = _tables()
    found = list(tables.exact.get(name, ()))
    for pattern, api in _patterns_of(name.partition(".")[0]):
        # A star never stands for a call: `pkg.*` is not about the methods of what `pkg.f` returns.
        matches = pattern.count("()") == name.count("()") and fnmatchcase(name, pattern)
        if matches and all(api.use != other.use for other in found):
            found.append(api)
    return found


@lru_cache(maxsize=1 << 16)
def canonical(dotted_name: str) -> str:
    """The name that the tables use: `posix.system` and `shutil.os.system` are `os.system`."""
    name, *attributes = dotted_name.split(".")
    name = _tables().aliases.get(name, name)
    for attribute in attributes:
        name = member(name, attribute)
    return name


@lru_cache(maxsize=1 << 16)
def member(owner: str, attribute: str) -> str:
    """The canonical name of an attribute of something that has a canonical name."""
    if attribute in ("__call__", "__func__", "__wrapped__"):
        return owner
    tables = _tables()
    if attribute == "__self__" and "." in owner:
        return owner.rpartition(".")[0]
    name = f"{owner}.{attribute}"
    if name in tables.aliases or name in tables.exact:
        return tables.aliases.get(name, name)
    module = tables.aliases.get(attribute, attribute.removeprefix("_"))
    return module if module in tables.sensitive and "()" not in owner else name


@lru_cache(maxsize=1 << 16)
def may_be_api(last_name: str) -> bool:
    """A quick filter: whether a name that ends like this could lead to an entry."""
    is_written = last_name in _tables().last_names or bool(_tables().endings.match(last_name))
    return is_written or is_derived_name(last_name)


def forget_derived() -> None:
    """For the tool that makes the derived tables, whose result must not depend on its last."""
    _tables().derived.clear()
    _tables().derived_names.clear()


def is_derived_name(last_name: str) -> bool:
    return last_name in _tables().derived_names


def has_derived_apis(package: str) -> bool:
    return package in _tables().derived


def is_sensitive_module(name: str) -> bool:
    """Whether a name picked from this module at run time could be a dangerous one."""
    return name in _tables().sensitive


def is_known_package(name: str) -> bool:
    return name in _tables().packages or name in _tables().aliases


def is_fingerprinted(name: str) -> bool:
    """Whether a value of this name is part of fingerprints, which must not follow the tables."""
    package, _, rest = name.partition(".")
    if package == "?":
        return rest in _fingerprinted()["methods"] or rest.lstrip("_") in ("os", "subprocess")
    return "()" not in name or (package in _fingerprinted()["packages"] and BUILT not in name)


@cache
def _fingerprinted() -> dict[str, set[str]]:
    lists = load("fingerprinted_names.toml", dict[str, str])
    return {kind: set(names.split()) for kind, names in lists.items()}
