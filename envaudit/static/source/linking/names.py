"""Which bindings a name refers to, by Python's rules of scope and order."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.program import BUILTINS, Module, Unit, container_of

_position = attrgetter("at")


class Site(NamedTuple):
    """An expression, and the code in which it is evaluated."""

    unit: Unit
    value: f.Expr


def bindings_of(unit: Unit, name: f.Name) -> tuple[list[f.Binding], bool]:
    """The bindings that can reach this use, and whether it can be a builtin instead."""
    own = unit.scope.bindings.get(name.id)
    if own and unit.is_function:
        is_plain = len(own) == 1 and own[0].at <= name.at
        return own[:] if is_plain else _reaching(unit, own, name)[0], False
    found: list[f.Binding] = []
    home: Unit | None = unit
    while home is not None:
        bindings = home.scope.bindings.get(name.id)
        if bindings and (home is unit or not home.is_class):
            if home is unit:
                reaching, certain = _reaching(unit, bindings, name)
            else:
                reaching = bindings
                certain = name.id not in BUILTINS or _is_bound_in_time(home, bindings, name.at)
            found += reaching
            if home.is_function or (certain and not any(map(_is_deletion, reaching))):
                return found, False
            if home.is_class:  # A class body that lacks its own name skips to the module's.
                found += unit.module.top.scope.bindings.get(name.id, [])
        home = home.parent
    return found, True


def home_of(unit: Unit, name: str) -> Unit:
    """The scope that a variable belongs to."""
    home = unit
    while home.parent and (name not in home.scope.bindings or (home.is_class and home is not unit)):
        home = home.parent
    return home


def sites_of(module: Module, bindings: list[f.Binding]) -> list[Site]:
    return [Site(module.units[binding.scope], binding.value) for binding in bindings]


def additions_to(unit: Unit, container: f.Name | f.Attribute) -> list[tuple[Unit, f.Store]]:
    """What this module puts into the container that a variable or an attribute holds."""
    stores = unit.module.item_stores.get(last_name(container) or "")
    if not stores:
        return []
    if isinstance(container, f.Attribute):
        return [pair for pair in stores if type(container_of(pair[1])) is f.Attribute]
    home = home_of(unit, container.id)
    return [
        (other, store)
        for other, store in stores
        if type(container_of(store)) is f.Name and home_of(other, container.id) is home
    ]


def _reaching(unit: Unit, bindings: list[f.Binding], name: f.Name) -> tuple[list[f.Binding], bool]:
    at, ends = name.at, unit.module.facts.block_ends
    if len(bindings) == 1 and bindings[0].at <= at:
        return bindings, at <= ends[bindings[0].block]
    after = bisect_right(bindings, at, key=_position)
    first = after - 1
    while first >= 0 and at > ends[bindings[first].block]:
        first -= 1
    since = bindings[first].at if first >= 0 else 0
    until = max((end for start, end in unit.scope.loops if since <= start <= at <= end), default=at)
    start, end = max(first, 0), bisect_right(bindings, until, key=_position)
    reaching = bindings[start:end]
    if name.id in unit.module.bound_from_outside:
        others = bindings[:start] + bindings[end:]
        reaching += [binding for binding in others if unit.module.units[binding.scope] is not unit]
    return reaching, first >= 0


def _is_bound_in_time(home: Unit, bindings: list[f.Binding], at: int) -> bool:
    """Whether a name of the module is sure to be bound before an inner scope uses it."""
    facts = home.module.facts
    certain = next((binding for binding in bindings if binding.block == 1), None)
    if certain is None or certain.at <= at:
        return certain is not None
    own = home.scope.bindings
    for index in home.scope.calls:
        function = f.root_of(facts.calls[index].function)
        if isinstance(function, f.Name) and at <= function.at < certain.at:
            is_imported = [
                isinstance(binding.value, f.Import) for binding in own.get(function.id, ())
            ]
            if not all(is_imported):
                return False
    return True


def _is_deletion(binding: f.Binding) -> bool:
    """`except E as name` deletes the name too."""
    value = binding.value
    return type(value) is f.Operation and value.operator == "Deleted"
