"""The text of some code that a fingerprint rests on: no positions, comments or layout."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from envaudit.knowledge.apis import is_fingerprinted
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import Hit
from envaudit.static.source.linking.bindings import (
    Site,
    additions_to,
    argument_for,
    bindings_of,
    is_self,
    sites_of,
)
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import CONSTANTS, DictValue, External, ListValue, Values

_PARTS = Cap(20_000, Effect.CAUTIOUS, "Past {limit} tokens, a waiver is for the whole submission.")
# Stored waivers depend on these three, so they cannot change.
_ITEMS = Cap(50, Effect.HARMLESS, "A fingerprint covers the values of {limit} items of a list.")
_CALLERS_DEEP = 2
_CONTAINERS_DEEP = 2


class _TooLong(Exception):
    pass


class CodeDigester:
    """Turns the code behind a hit into tokens, and those into a digest."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._parts = 0
        self._arguments: dict[tuple[Unit, int, int], tuple[list[str], int]] = {}
        """How each parameter is given, and how many parts that is."""

    def digest(self, hit: Hit, digests_of: Callable[[str], list[str]]) -> str | None:
        """Covers the code, the code that computes its variables, and its arguments' values.

        `digests_of` gives the hashes of the bundled files that some text names, to cover too.
        None when that is too much to go through, so that padding cannot hide a change.
        """
        self._parts = 0
        try:
            parts = self._tokens([(hit.unit, code) for code in hit.code], _CALLERS_DEEP)
        except _TooLong:
            return None
        for call in hit.code:
            if isinstance(call, f.Call):
                for argument in (*call.arguments, *call.keywords.values()):
                    parts += _value_tokens(
                        self._evaluator.bounded_values(hit.unit, argument), _CONTAINERS_DEEP
                    )
        parts += sorted({digest for part in set(parts) for digest in digests_of(part)})
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _tokens(self, code: list[tuple[Unit, Any]], callers_deep: int) -> list[str]:
        parts, pending, seen = [], code[::-1], set()
        while pending:
            self._parts += 1
            if _PARTS.exceeded(self._parts) or not self._evaluator.program.meter.spend(1):
                raise _TooLong
            unit, node = pending.pop()
            if type(node) is f.CallResult:
                node = unit.module.facts.calls[node.call]
            text, children = _parts(node)
            parts.append(text)
            pending += [(unit, child) for child in reversed(children)]
            if type(node) is f.Passed and callers_deep:
                parts += self._passed(unit, node.parameter, callers_deep - 1)
            if type(node) not in (f.Name, f.Attribute, f.Definition):
                continue
            for site in _definitions(unit, node, self._evaluator):
                self._parts += 1
                if id(site.value) not in seen or isinstance(site.value, CONSTANTS):
                    seen.add(id(site.value))
                    pending.append(site)
        return parts

    def _passed(self, function: Unit, index: int, callers_deep: int) -> list[str]:
        callers_of = self._evaluator.callers_of
        if callers_of is None or (index == 0 and function.takes_self):
            return []
        key, before = (function, index, callers_deep), self._parts
        if key in self._arguments and not _PARTS.exceeded(before + self._arguments[key][1] + 1):
            self._parts += self._arguments[key][1]
            return self._arguments[key][0]
        given = [(function.parent or function, function.scope.parameters[index].default)]
        for caller in callers_of(function)[0]:
            if not caller.guessed:
                given += [(caller.unit, value) for value in argument_for(function, index, caller)]
        variants = sorted({"\0".join(self._tokens([site], callers_deep)) for site in given})
        self._arguments[key] = variants, self._parts - before
        return variants


def _parts(node: Any) -> tuple[str, tuple[Any, ...]]:
    if type(node) in (str, int):
        return ascii(node), ()
    match node:
        case f.Name(name):
            return name.partition("#")[0], ()
        case f.Attribute(owner, name):
            return f".{name}", (owner,)
        case f.Call(function, arguments, keywords):
            children = (function, *arguments, *keywords.values())
            return f"call {len(arguments)} {list(keywords)}", children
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
        yield from evaluator.members.inherited(unit.owner, node.name)
    elif isinstance(node, f.Definition):
        inner = unit.module.units[node.scope]
        yield from (Site(inner, value) for value in inner.scope.returns)
    if isinstance(node, f.Name | f.Attribute):
        yield from (Site(other, store.value) for other, store in additions_to(unit, node))


def _value_tokens(values: Values, depth: int) -> list[str]:
    """In no order, and without repeats, so that the order of the callers does not matter."""
    found = set()
    for value in values:
        if isinstance(value, CONSTANTS):
            found.add(ascii(value))
        elif isinstance(value, External) and is_fingerprinted(value.name):
            found.add(value.name)
        elif isinstance(value, ListValue | DictValue) and depth:
            groups = value.cells if isinstance(value, ListValue) else tuple(value.entries.values())
            found.add(
                ascii(
                    [
                        _value_tokens(group, depth - 1)
                        for group in (*_ITEMS.first(groups), value.rest)
                    ]
                )
            )
    return sorted(found)
