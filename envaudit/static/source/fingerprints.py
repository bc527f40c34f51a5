"""The text of some code that a fingerprint rests on: no positions, comments or layout."""

import hashlib
from collections.abc import Iterator
from typing import Any

from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import Hit
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.members import is_self
from envaudit.static.source.linking.names import Site, additions_to, bindings_of, sites_of
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import CONSTANTS, External, Row, Table, Values

_MOST_PARTS = 20_000


def code_digest(hit: Hit, evaluator: Evaluator) -> str:
    """Covers the code, the code that computes its variables, and its arguments' values."""
    parts: list[str] = []
    pending: list[tuple[Unit, Any]] = [(hit.unit, code) for code in reversed(hit.code)]
    seen: set[int] = set()
    while pending and len(parts) < _MOST_PARTS:
        unit, node = pending.pop()
        if isinstance(node, f.Result):
            node = unit.module.facts.calls[node.call]
        text, children = _parts(node)
        parts.append(text)
        pending += [(unit, child) for child in reversed(children)]
        for site in _definitions(unit, node, evaluator):
            if id(site.value) not in seen or isinstance(site.value, CONSTANTS):
                seen.add(id(site.value))
                pending.append(site)
    for call in hit.code:
        for argument in (
            (*call.arguments, *call.keywords.values()) if isinstance(call, f.Call) else ()
        ):
            parts += _spelled(evaluator.values(hit.unit, argument), depth=2)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _parts(node: Any) -> tuple[str, tuple[Any, ...]]:
    match node:
        case f.Call(function, arguments, keywords):
            return f"call {len(arguments)} {list(keywords)}", (
                function,
                *arguments,
                *keywords.values(),
            )
        case f.Name(name):
            return name.partition("#")[0], ()
        case f.Attribute(owner, name):
            return f".{name}", (owner,)
        case f.Operation(operator, operands):
            return f"{operator} {len(operands)}", operands
        case f.Sequence(items) | f.Either(items):
            return f"{type(node).__name__} {len(items)}", items
        case f.Mapping(keys, values):
            return f"mapping {len(keys)}", keys + values
        case f.Item(first, second) | f.Comprehension(first, _, second):
            return type(node).__name__, (first, second)
        case f.Each(source):
            return "each", (source,)
        case f.Definition() | f.Passed():
            return type(node).__name__, ()
    return ascii(node), ()


def _definitions(unit: Unit, node: Any, evaluator: Evaluator) -> Iterator[Site]:
    if isinstance(node, f.Name):
        yield from sites_of(unit.module, bindings_of(unit, node)[0])
    elif isinstance(node, f.Attribute) and unit.owner and is_self(unit, node.owner):
        yield from evaluator.members.stored_by(unit.owner, node.name)
    elif isinstance(node, f.Definition):
        inner = unit.module.units[node.scope]
        yield from (Site(inner, value) for value in inner.scope.returns)
    if isinstance(node, f.Name | f.Attribute):
        yield from (Site(other, store.value) for other, store in additions_to(unit, node))


def _spelled(values: Values, depth: int) -> list[str]:
    """In no order, and without repeats, so that the order of the callers does not matter."""
    found = set()
    for value in values:
        if isinstance(value, CONSTANTS):
            found.add(ascii(value))
        elif isinstance(value, External):
            found.add(value.name)
        elif isinstance(value, Row | Table) and depth:
            groups = value.cells if isinstance(value, Row) else tuple(value.entries.values())
            found.add(ascii([_spelled(group, depth - 1) for group in (*groups[:50], value.rest)]))
    return sorted(found)
