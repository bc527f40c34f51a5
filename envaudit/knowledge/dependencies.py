"""The libraries that are trusted not to be malicious, and what unread code can call."""

from functools import cache

from envaudit.knowledge.files import load
from envaudit.model.record import Record


class _KnownFile(Record, frozen=True, forbid_unknown_fields=True):
    known: dict[str, tuple[str, ...]]


@cache
def known_libraries() -> frozenset[str]:
    groups = load("known_dependencies.toml", _KnownFile).known
    return frozenset(name for names in groups.values() for name in names)


class ReachKnowledge(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    wrapping_decorators: tuple[str, ...]
    passive_bases: tuple[str, ...]
    protocol_methods: frozenset[str]
    namespaces: frozenset[str]
    reflection: frozenset[str]
    configuration_suffixes: tuple[str, ...]
    tool_settings: frozenset[str]


class _KnownImports(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    provided: frozenset[str]
    optional: frozenset[str]


@cache
def reach_knowledge() -> ReachKnowledge:
    return load("dependency_reach.toml", ReachKnowledge)


@cache
def known_imports() -> frozenset[str]:
    """The top-level modules that known libraries provide, or import if they are there."""
    names = load("known_imports.toml", _KnownImports)
    return names.provided | names.optional
