"""What each unit calls, imports and refers to."""

from collections import defaultdict
from collections.abc import Set
from enum import IntEnum
from functools import lru_cache
from typing import Any

from msgspec import Struct

from envaudit.knowledge.apis import apis_of, is_sensitive_module, may_be_api
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import Caller, is_self
from envaudit.static.source.linking.evaluation import UNRESOLVED, Evaluator
from envaudit.static.source.linking.program import BUILTINS, Module, Program, Unit
from envaudit.static.source.linking.values import (
    External,
    Instance,
    Method,
    Namespace,
    Unknown,
    Values,
    is_truncated,
    unmarked,
)

LOOKUPS = frozenset(
    {"getattr", "setattr", "delattr", "vars", "globals", "locals", "getenv", "patch", "object"}
    | {"__getattribute__", "__getattr__", "__setattr__", "__subclasses__", "attrgetter"}
)
"""Calls that are not listed in `rules/apis/`, and still need a closer look."""

SENDING = frozenset({"send", "sendall", "request", "sendmail", "storbinary"})
_CLOSER_LOOK = LOOKUPS | SENDING
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# As listed APIs, these matter on something like `sys.meta_path`, not on any list.
_ONLY_ON_IMPORTS = {"append", "extend", "insert", "clear"}
_GUESSES = Cap(4, Effect.CAUTIOUS, "A call that fits over {limit} methods leaves them uncalled.")
CONTAINER_METHODS = frozenset(
    name for kind in (str, list, dict, set) for name in dir(kind) if name[0] != "_"
)
_COMMON_METHODS = CONTAINER_METHODS | {"__init__", "read", "write", "close"}
_COMMON_METHODS |= {"reset", "step", "render", "seed", "sample"}


class Link(IntEnum):
    IMPORT = 0
    CALL = 1
    MAYBE = 2  # A function that is handed on, or a method matched by its name alone.


class Edge(Struct, frozen=True, gc=False):
    target: Unit
    line: int
    link: Link
    method: str | None = None
    """Set for a call on `self`, which a subclass can answer with a method of its own."""
    keeps_self: bool = False
    deferred: bool = False
    makes: Unit | None = None
    """The class whose instance a constructor is called for."""
    as_value: bool = False
    """The module is imported by a call or handed on, so its uses may be out of sight."""


class CallGraph:
    """Also notes which units the checks must look at."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.evaluator = Evaluator(program)
        self.members = self.evaluator.members
        self.members.link_classes()
        self.edges: dict[Unit, list[Edge]] = defaultdict(list)
        self.callers: dict[Unit, list[Caller]] = defaultdict(list)
        self.handed_on: set[Unit] = set()
        self.of_interest: dict[Unit, None] = {}
        """The units that use a listed API, in order."""
        self.handles_modules: dict[Module, None] = {}
        """The modules that treat a sensitive module or callable as a value."""
        self.unexplained: list[tuple[Unit, f.Call]] = []
        """Methods of unknown objects that are named like a listed API."""
        self.outside_imports: dict[Module, set[str]] = defaultdict(set)
        self._methods: dict[tuple[Module, str], list[Unit]] = defaultdict(list)
        self._unmatched: dict[tuple[Module, str], list[Caller]] = defaultdict(list)
        self._found_methods: dict[tuple[Unit, str], list[Unit]] = {}
        self._own_container_methods = {
            (program.top_package(unit.module), name)
            for unit in self.members.classes
            for name in CONTAINER_METHODS.intersection(unit.scope.bindings)
        }
        self._own_names = self._names_worth_resolving()
        for module in program.modules:
            top = program.top_package(module)
            for unit in module.units:
                if unit.takes_self and unit.scope.name not in _COMMON_METHODS:
                    self._methods[top, unit.scope.name].append(unit)
        for module in program.by_stem.values():
            for package in program.packages_of(module)[:1]:
                self.edges[module.top].append(Edge(package.top, 1, Link.IMPORT))
            plain_builtins = _plain_builtins(module)
            for unit in module.units:
                self._link(unit, plain_builtins)

    def callers_of(self, function: Unit) -> tuple[list[Caller], bool]:
        """A framework calls methods too, with arguments that are not in the source."""
        callers = self.callers.get(function, [])
        is_private = function.scope.name.startswith("_") and not function.scope.name.endswith("__")
        is_open = function in self.handed_on or (function.takes_self and not is_private)
        return callers, is_open or not callers or any(caller.guessed for caller in callers)

    def possible_callers(self, method: Unit) -> list[Caller]:
        """Calls of its name on unknown objects, which fit too many methods to be edges."""
        key = self.program.top_package(method.module), method.scope.name
        return self._unmatched.get(key, []) if method.takes_self else []

    def add_import(self, unit: Unit, module: Module, line: int, as_value: bool = True) -> None:
        self.edges[unit].append(Edge(module.top, line, Link.IMPORT, as_value=as_value))

    def add_callee(self, unit: Unit, call: f.Call, callee: Any) -> None:
        line = call.span.line
        if type(callee) is Instance:
            for method in self.evaluator.attribute_of((callee,), "__call__"):
                if isinstance(method, Method):
                    self.add_callee(unit, call, method)
        elif type(callee) is Method:
            self._add_call(Caller(unit, call, True), callee.function)
        elif type(callee) is Unit and not callee.is_class:
            self._add_call(Caller(unit, call, False), callee)
        elif type(callee) is Unit:
            for name in _CONSTRUCTORS:
                for function in self.methods(callee, name):
                    self.edges[unit].append(Edge(function, line, Link.CALL, makes=callee))
                    self.callers[function].append(Caller(unit, call, True))
            for function in self._special_methods(callee):
                self.edges[unit].append(Edge(function, line, Link.MAYBE, makes=callee))
            if any(apis_of(base) for base in self.members.outside_bases(callee)):
                self.of_interest[unit] = None

    def methods(self, of_class: Unit, name: str) -> list[Unit]:
        found = self._found_methods.get((of_class, name))
        if found is None:
            sites = self.members.inherited(of_class, name)
            values = self.evaluator.values_at(sites) if sites else ()
            found = [value for value in values if isinstance(value, Unit) and value.is_function]
            self._found_methods[of_class, name] = found
        return found

    def _special_methods(self, of_class: Unit) -> list[Unit]:
        def search() -> Values:
            names = {n: 0 for c in self.members.ancestry(of_class) for n in c.scope.bindings}
            special = [n for n in names if n.startswith("__") and n not in _CONSTRUCTORS]
            return tuple(method for name in special for method in self.methods(of_class, name))

        return list(self.evaluator.remember((of_class,), search))

    def _add_call(self, caller: Caller, function: Unit) -> None:
        unit, callee = caller.unit, caller.call.function
        method, keeps_self = None, False
        if type(callee) is f.Attribute and function.owner:
            method = callee.name if is_self(unit, callee.owner) else None
            keeps_self = bool(method) or not caller.skips_self or _is_super(unit, callee.owner)
        link = Link.MAYBE if caller.guessed else Link.CALL
        line, deferred = caller.call.span.line, caller.call.deferred
        self.edges[unit].append(Edge(function, line, link, method, keeps_self, deferred))
        self.callers[function].append(caller)
        if method and unit.owner:
            self._add_overrides(caller, unit.owner, method)

    def _add_overrides(self, caller: Caller, of_class: Unit, name: str) -> None:
        for subclass in self.members.subclasses(of_class):
            if name in subclass.scope.bindings:
                for function in self.methods(subclass, name):
                    self.callers[function].append(caller)
                    edge = Edge(function, caller.call.span.line, Link.MAYBE, name, True)
                    self.edges[caller.unit].append(edge)

    def _link(self, unit: Unit, plain_builtins: Set[str]) -> None:
        scope = unit.scope
        if unit.is_class and unit.parent:
            self.edges[unit.parent].append(Edge(unit, scope.line, Link.CALL))
            if any(apis_of(base) for base in self.members.outside_bases(unit)):
                self.of_interest[unit] = None
        elif unit.parent and scope.name == "<lambda>":
            self.edges[unit.parent].append(Edge(unit, scope.line, Link.MAYBE))
        for located in scope.imports:
            self._link_import(unit, located)
        for call in unit.calls():
            function = call.function
            if last_name(function) in LOOKUPS or "shell" in call.keywords:
                self.of_interest[unit] = None
            elif type(function) is f.Name and function.id in plain_builtins:
                continue
            self._link_call(unit, call)
        for mention in scope.mentions:
            for value in self.evaluator.holders(unit, mention.value):
                self._link_mention(unit, mention, value)

    def _link_import(self, unit: Unit, located: f.Located) -> None:
        node: Any = located.value
        modules, outside = self.program.find(node, unit.module)
        if outside and not any(module.path for module in modules):
            self.outside_imports[unit.module].add(node.module.partition(".")[0])
        packages = node.module.split(".")[: self.program.depth + 1]
        while not modules and len(packages) > 1:  # Its packages run before the import fails.
            packages.pop()
            modules, _ = self.program.find(f.Import(".".join(packages), node.level), unit.module)
        for module in modules:
            self.add_import(unit, module, located.span.line, as_value=False)
            names = [node.name] if node.name != "*" else self._exported(module)
            for name in names:
                if name and (submodule := self.program.submodule(module, name)):
                    self.add_import(unit, submodule, located.span.line, as_value=False)
                elif name and module.is_package and not self._defines(module, node, unit):
                    for moved in self.program.elsewhere(name, unit.module.folder):
                        self.add_import(unit, moved, located.span.line, as_value=False)

    @staticmethod
    def _defines(package: Module, node: f.Import, importer: Unit) -> bool:
        bindings = package.top.scope.bindings
        return importer.module is not package and (node.name in bindings or "*" in bindings)

    def _exported(self, module: Module) -> list[str]:
        rows = self.evaluator.values(module.top, f.Name("__all__", f.AT_THE_END))
        cells = [cell for row in rows if hasattr(row, "cells") for cell in (*row.cells, row.rest)]
        names = [name for cell in cells for name in cell if isinstance(name, str)]
        return [*names, *module.top.scope.words] if is_truncated(rows) else names

    def _link_call(self, unit: Unit, call: f.Call) -> None:
        function = call.function
        if not self.is_worth_resolving(unit, function):
            return
        values = self.evaluator.holders(unit, function)
        for value in values:
            if type(value) is not External:
                self.add_callee(unit, call, value)
            elif _needs_a_look(value.name):
                self.of_interest[unit] = None
        if type(function) is not f.Attribute or Unknown.ANYTHING not in values:
            return
        if may_be_api(function.name) and len(unmarked(values)) == 1:
            self.unexplained.append((unit, call))
        if unit.owner and is_self(unit, function.owner):
            self._add_overrides(Caller(unit, call, True), unit.owner, function.name)
        elif not any(isinstance(value, Method) for value in values):
            guesses = self._methods.get((self.program.top_package(unit.module), function.name), [])
            caller = Caller(unit, call, True, guessed=True)
            if _GUESSES.exceeded(len(guesses)):
                self._unmatched[self.program.top_package(unit.module), function.name].append(caller)
                return
            for method in guesses:
                self._add_call(caller, method)

    def _link_mention(self, unit: Unit, mention: f.Located, value: Any) -> None:
        line = mention.span.line
        if type(value) is Method or type(value) is Unit:
            target = value.function if isinstance(value, Method) else value
            if target.is_class:
                for function in self.methods(target, "__init__"):
                    self.edges[unit].append(Edge(function, line, Link.MAYBE, makes=target))
                return
            node = mention.value
            on_self = isinstance(node, f.Attribute) and is_self(unit, node.owner)
            link = Link.CALL if target.is_decorated("property", "cached_property") else Link.MAYBE
            name = last_name(node) if on_self and target.scope.name == last_name(node) else None
            self.edges[unit].append(Edge(target, line, link, name, on_self))
            self.handed_on.add(target)
        elif isinstance(value, Module):
            self.add_import(unit, value, line)  # A package can import a submodule on first use.
        elif is_sensitive(value):
            self.handles_modules[unit.module] = None
        elif isinstance(value, External) and is_listed(value):
            self.of_interest[unit] = None

    def is_worth_resolving(self, unit: Unit, function: f.Expr) -> bool:
        """Most method calls are on lists and arrays, and can lead nowhere."""
        if type(function) is not f.Attribute:
            return True
        name = function.name
        if name in CONTAINER_METHODS:
            is_own = (self.program.top_package(unit.module), name) in self._own_container_methods
        else:
            is_own = name in self._own_names
        if is_own or (may_be_api(name) and name not in _ONLY_ON_IMPORTS):
            return True
        root = f.root_of(function)
        if type(root) is not f.Name:
            return False
        bindings = unit.scope.bindings.get(root.id) if unit.is_function else None
        return not bindings or type(bindings[0].value) in (f.Import, f.Attribute)

    def _names_worth_resolving(self) -> set[str]:
        names = {
            name
            for module in self.program.modules
            for unit in module.units
            if not unit.is_function
            for name in unit.scope.bindings
        }
        return names | _CLOSER_LOOK | self.members.stored_names()


@lru_cache(maxsize=1 << 16)
def _needs_a_look(name: str) -> bool:
    return is_listed(External(name)) or name.rpartition(".")[2] in _CLOSER_LOOK


def is_listed(value: External) -> bool:
    name = value.name
    return bool(apis_of(name)) or name.endswith(UNRESOLVED) or name.startswith("os.environ")


def is_sensitive(value: Any) -> bool:
    """Whether this is a sensitive module, or a way to pick from one."""
    if type(value) is Namespace:
        return value.owner is Unknown.ANY_MODULE or is_sensitive(value.owner)
    return type(value) is External and (
        is_sensitive_module(value.name) or value.name == "sys.modules"
    )


def _plain_builtins(module: Module) -> set[str]:
    """Harmless builtins such as `len`, which are much of any code and need no resolving."""
    called = () if module.has_stars else BUILTINS & module.called_names
    return {name for name in called if name not in module.settled_from and not may_be_api(name)}


def _is_super(unit: Unit, expression: f.Expr) -> bool:
    if not isinstance(expression, f.CallResult):
        return False
    return last_name(unit.module.facts.calls[expression.call].function) == "super"
