"""Which expressions a name, a parameter or an attribute is bound to, by Python's rules."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from envaudit.knowledge.apis import Argument
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.program import BUILTINS, Module, Program, Unit, container_of
from envaudit.static.source.linking.values import External, Instance, Super, Values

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


def additions_to(unit: Unit, container: f.Name | f.Attribute) -> list[tuple[Unit, f.Mutation]]:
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


class Caller(Struct, frozen=True, gc=False):
    """One call of one of the submission's functions."""

    unit: Unit
    call: f.Call
    skips_self: bool
    guessed: bool = False
    """Matched by the method's name alone."""


def argument_for(function: Unit, index: int, caller: Caller) -> list[f.Expr]:
    """What can be passed for a parameter. Empty when the default is used."""
    parameters, call = function.scope.parameters, caller.call
    parameter = parameters[index]
    if parameter.name.startswith("**"):
        named = {other.name for other in parameters}
        rest = {key: value for key, value in call.keywords.items() if key not in named}
        keys = tuple(f.OPAQUE if key == "**" else key for key in rest)
        values = tuple(f.Each(value) if key == "**" else value for key, value in rest.items())
        return [f.Mapping(keys, values)]
    if parameter.name.startswith("*"):
        taken = sum(other.positional for other in parameters) - caller.skips_self
        spread = tuple(item for item in call.arguments[: max(taken, 0)] if isinstance(item, f.Each))
        return [f.Sequence(spread + call.arguments[max(taken, 0) :])]
    position = (index - caller.skips_self,) if parameter.positional else ()
    return given(call, (*position, parameter.name))


def given(call: f.Call, argument: Argument) -> list[f.Expr]:
    """The expression for an argument, or those that can hold it when `*` or `**` is used."""
    spread: list[f.Expr] = []
    for way in argument:
        if way == "self":
            if isinstance(call.function, f.Attribute):
                return [call.function.owner]
        elif isinstance(way, str):
            if way in call.keywords:
                return [call.keywords[way]]
            if "**" in call.keywords:
                spread.append(f.Item(call.keywords["**"], way))
        elif way >= 0:
            kinds = list(map(type, call.arguments[: way + 1]))
            if f.Each in kinds:
                spread += call.arguments[kinds.index(f.Each) :]
            elif way < len(call.arguments):
                return [call.arguments[way]]
    return spread


class Members:
    """The submission's classes: how they inherit, and what is assigned to their attributes."""

    def __init__(self, program: Program, evaluate: Callable[[Unit, f.Expr], Values]) -> None:
        self._evaluate = evaluate
        self.classes = [
            unit for module in program.modules for unit in module.units if unit.is_class
        ]
        self._on_self: dict[tuple[Unit, str], list[Site]] = defaultdict(list)
        self._on_others: dict[str, list[tuple[Unit, f.Mutation]]] = defaultdict(list)
        self._by_owner: dict[str, dict[Any, list[Site]]] = {}
        self._lineages: dict[Unit, tuple[list[Unit], list[str]]] = {}
        self._subclasses: dict[Unit, list[Unit]] = defaultdict(list)
        for module in program.modules:
            for unit in module.units:
                for store in unit.scope.stores:
                    if store.is_item or not isinstance(store.key, str):
                        continue
                    if unit.owner and is_self(unit, store.owner):
                        self._on_self[unit.owner, store.key].append(Site(unit, store.value))
                    else:
                        self._on_others[store.key].append((unit, store))

    def link_classes(self) -> None:
        for unit in self.classes:
            for ancestor in self.ancestry(unit)[1:]:
                self._subclasses[ancestor].append(unit)

    def stored_names(self) -> set[str]:
        """The attributes that are assigned to, on any object."""
        return {name for _, name in self._on_self} | self._on_others.keys()

    def stored_by(self, unit: Unit, name: str) -> list[Site]:
        """What the class's own methods assign to this attribute of `self`."""
        return self._on_self.get((unit, name), [])

    def ancestry(self, unit: Unit) -> list[Unit]:
        """The class, then the submission's own classes that it derives from."""
        return (self._lineages.get(unit) or self._lineage(unit))[0]

    def outside_bases(self, unit: Unit) -> list[str]:
        return self._lineage(unit)[1]

    def subclasses(self, unit: Unit) -> list[Unit]:
        return self._subclasses.get(unit, [])

    def inherited(self, unit: Unit, name: str, skip: int = 0) -> list[Site]:
        """The bindings in the first class of its ancestry that has this name."""
        for ancestor in self.ancestry(unit)[skip:]:
            if bindings := ancestor.scope.bindings.get(name):
                return sites_of(ancestor.module, bindings)
        return []

    def sites(self, owner: Module | Unit | Instance | Super, name: str) -> list[Site]:
        if isinstance(owner, Module):
            own = sites_of(owner, owner.top.scope.bindings.get(name, []))
            return own + self._stored_on(owner, name)
        if isinstance(owner, Super):
            return self.inherited(owner.of, name, skip=1)
        unit = owner.of if isinstance(owner, Instance) else owner
        found = self.inherited(unit, name)
        for relative in self.ancestry(unit):
            found += self._on_self.get((relative, name), ())
            if name in self._on_others:
                found += self._stored_on(relative, name)
        # `self` can be an instance of any subclass. The call graph dispatches methods itself.
        for subclass in self.subclasses(unit):
            found += self._on_self.get((subclass, name), ())
            bindings = subclass.scope.bindings.get(name)
            if bindings and not isinstance(bindings[-1].value, f.Definition):
                found += sites_of(subclass.module, bindings)
        return found

    def _stored_on(self, owner: Module | Unit, name: str) -> list[Site]:
        if name not in self._on_others:
            return []
        if name not in self._by_owner:
            by_owner = self._by_owner[name] = {}
            for unit, store in self._on_others[name]:
                for value in self._evaluate(unit, store.owner):
                    key = value.of if isinstance(value, Instance) else value
                    by_owner.setdefault(key, []).append(Site(unit, store.value))
        return self._by_owner[name].get(owner, [])

    def _lineage(self, unit: Unit) -> tuple[list[Unit], list[str]]:
        if unit not in self._lineages:
            self._lineages[unit] = [unit], []  # Ends a cycle of bases.
            own, outside = [], []
            for base in unit.scope.bases:
                for value in self._evaluate(unit.parent or unit, base):
                    if isinstance(value, Unit) and value.is_class:
                        own += self.ancestry(value)
                        outside += self.outside_bases(value)
                    elif isinstance(value, External):
                        outside.append(value.name)
            # A shared base comes after all that derive from it.
            ordered = [other for other in dict.fromkeys(reversed(own)) if other is not unit]
            self._lineages[unit] = [unit, *reversed(ordered)], list(dict.fromkeys(outside))
        return self._lineages[unit]


def is_self(unit: Unit, expression: f.Expr) -> bool:
    """Whether this is the first parameter of the method that `unit` is, or is nested in."""
    if type(expression) is not f.Name:
        return False
    method: Unit | None = unit
    while method and expression.id not in method.scope.bindings:
        method = method.parent
    if method is None or not method.takes_self or not method.scope.parameters:
        return False
    is_first = method.scope.parameters[0].name == expression.id
    return is_first and len(method.scope.bindings[expression.id]) == 1
