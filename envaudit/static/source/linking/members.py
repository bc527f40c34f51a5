"""What the attributes of the submission's own modules, classes and instances are bound to."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from envaudit.static.source import facts as f
from envaudit.static.source.linking.names import Site, sites_of
from envaudit.static.source.linking.program import Module, Program, Unit
from envaudit.static.source.linking.values import External, Instance, Super, Values


class Members:
    def __init__(self, program: Program, evaluate: Callable[[Unit, f.Expr], Values]) -> None:
        self._evaluate = evaluate
        self.classes = [
            unit for module in program.modules for unit in module.units if unit.is_class
        ]
        self._on_self: dict[tuple[Unit, str], list[Site]] = defaultdict(list)
        self._on_others: dict[str, list[tuple[Unit, f.Store]]] = defaultdict(list)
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
        return self._lineage(unit)[0]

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
