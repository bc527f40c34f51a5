"""Which code of the dependencies can run, and by what route.

In a submission, code with no known caller still needs review, so its call graph may have holes.
In a dependency such code is a note, so here every hole is filled on the cautious side, in the
manner of rapid type analysis. A function runs if running code calls it or uses it as a value. A
method runs if its class is in use and running code uses an attribute of its name, on any object.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from envaudit.knowledge.dependencies import reach_knowledge
from envaudit.knowledge.environments import environment_knowledge
from envaudit.model.finding import Location
from envaudit.model.inventory import Declaration
from envaudit.model.vocabulary import Phase
from envaudit.static.dependencies.installation import Installation
from envaudit.static.source import facts as f
from envaudit.static.source.conclusions import Linked
from envaudit.static.source.linking.bindings import given
from envaudit.static.source.linking.graph import Edge, Link
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.reach import is_main_guard
from envaudit.static.source.linking.uses import (
    EVERY_MODULE,
    Uses,
    files_of,
    main_guard_of,
    matcher,
)
from envaudit.static.source.linking.values import (
    CONSTANTS,
    External,
    Instance,
    Method,
    Unknown,
    Values,
    items_of,
    texts_of,
    union,
)

_DOTTED = re.compile(r"(\w+(?:\.\w+)*)(?::([\w./-]+))?")
_VERSION = re.compile(r"-v\d+$")
_PROPERTY_PARTS = ("setter", "getter", "deleter")
_MAKES_ENVIRONMENT = re.compile(r"make\w*|spec|load_env_creator")
SCRIPT_GROUPS = ("console_scripts", "gui_scripts")

Holder = Unit | Module
"""A class or a module, from which a definition can be taken by its name."""


class Route(Struct, frozen=True, eq=False):
    """The hops that lead to something, as a list that is linked backwards."""

    phase: Phase
    before: "Route | None" = None
    hop: Location | None = None
    is_sure: bool = True

    def hops(self) -> tuple[Location, ...]:
        found: list[Location] = []
        route: Route | None = self
        while route:
            if route.hop and route.hop not in found[-1:]:
                found.append(route.hop)
            route = route.before
        return tuple(reversed(found))

    def then(self, hop: Location) -> "Route":
        return Route(self.phase, self, hop, self.is_sure)

    def during(self, phase: Phase) -> "Route":
        return Route(phase, self.before, self.hop, self.is_sure)

    def perhaps(self) -> "Route":
        """What is handed on at import can be called at any later time."""
        phase = Phase.UNCALLED if self.phase is Phase.IMPORT else self.phase
        return Route(phase, self.before, self.hop, is_sure=False)

    @property
    def precedence(self) -> tuple[bool, int]:
        return not self.is_sure or self.phase is Phase.UNCALLED, self.phase.rank


class DependencyReach:
    """Give it starting points, then `explore`. More can be added and explored afterwards."""

    def __init__(self, linked: Linked, installation: Installation) -> None:
        self._linked, self._installation = linked, installation
        self._graph, self._program = linked.context.graph, linked.context.program
        self._evaluator, self._members = self._graph.evaluator, self._graph.members
        self._knowledge = reach_knowledge()
        self.units: dict[Unit, Route] = {}
        self.files: dict[str, Route] = {}
        """Those that are imported, started or named, by their path in the tree."""

        self._queue: list[tuple[tuple[bool, int], int, Callable[..., None], Any, Route]] = []
        self._order = count()
        self._done: set[tuple[Callable[..., None], Any]] = set()
        self._holders: dict[Holder, None] = {}
        """The classes that are in use, and the modules that are handed around as values."""
        self._names: dict[str, Route] = {}
        """The attribute names that are used on unknown objects."""
        self._patterns: dict[str, Route] = {}
        """The same for computed names, which have holes."""
        self._waiting: dict[str, list[Holder]] = defaultdict(list)
        """By attribute name, the holders that have it, while nothing uses that name."""
        self._held_once_imported: dict[Module, Route] = {}
        self._reflection: Route | None = None
        self._always_called = self._knowledge.protocol_methods.union(
            *environment_knowledge().phases.values()
        )

        self._computed = Uses(self._graph, installation.snapshot.files)
        for unit, name in linked.context.open_imports:
            self._computed.add_open_import(unit, name)
        self._commands: dict[Unit, list[tuple[int, str]]] = defaultdict(list)
        for unit, line, word in linked.context.started:
            self._commands[unit].append((line, word))
        self._loads: dict[Unit, list[tuple[int, list[str]]]] = defaultdict(list)
        for unit, line, texts in linked.context.loads:
            self._loads[unit].append((line, texts))
        self._scripts = {
            entry.name: entry.value
            for archive in installation.archives
            for entry in archive.snapshot.project.entry_points
            if entry.group in SCRIPT_GROUPS
        }
        self._registrations = [
            declared
            for declared in linked.discovery.declared
            if declared.declaration is Declaration.REGISTRATION
            and declared.entry_point
            and installation.members[declared.path].archive
        ]
        """The dependencies' own environments, which run only if something makes them."""
        self._entry_points = {declared.entry_point for declared in self._registrations}
        self._submodules: dict[str, list[str]] = defaultdict(list)
        for stem in filter(None, self._program.by_stem):
            package, _, name = stem.rpartition("/")
            self._submodules[package].append(name)
        stand_ins = linked.uses.with_alternatives({}, self._program.duplicates.passed_over)
        self._stand_ins = linked.uses.with_alternatives(stand_ins, self._program.shadows)

    def explore(self) -> None:
        """The surest and earliest route to each thing is the one that is kept."""
        while self._queue:
            _, _, step, subject, route = heapq.heappop(self._queue)
            if (step, subject) not in self._done:
                self._done.add((step, subject))
                step(subject, route)

    def start_from_submission(self, loadable: Iterable[str]) -> None:
        """All that the submission's own scan holds to account, whether it has a caller or not."""
        for path in loadable:
            self.load(path, Route(Phase.UNCALLED))
            module = self._program.by_path.get(path)
            for unit in module.units if module else ():
                route = self._route_in_submission(unit)
                if route or not main_guard_of(unit):
                    self._later(self._run, unit, route or Route(Phase.UNCALLED))
        members = self._installation.members
        own = [d for d in self._linked.discovery.declared if not members[d.path].archive]
        for declared in own:
            hop = self._installation.locate(Location(path=declared.path, line=declared.line))
            self.name(declared.entry_point or "", Route(Phase.CONSTRUCT).then(hop))
        if not own:  # Then what it offers can only be its dependencies' environments.
            self._make(f.HOLE, Route(Phase.CONSTRUCT))

    def load(self, path: str, route: Route) -> None:
        """A file is imported, or opened."""
        self._later(self._load, path, route)

    def load_for_unread_code(self, path: str, route: Route) -> None:
        """A module is imported by code that is not analysed, which may call any of it."""
        self.load(path, route)
        if module := self._program.by_path.get(path):
            self._later(self._give_away, module, route.perhaps())

    def run_script(self, path: str, route: Route) -> None:
        """A build tool calls hooks and commands by their names, so all of its script counts."""
        module = self._program.by_path.get(path)
        for unit in module.units if module else ():
            self._later(self._run, unit, route)

    def name(self, text: str, route: Route, importer: Module | None = None) -> None:
        """A library is given `module`, `module.attribute` or `module:attribute` to load and use."""
        if not (dotted := _DOTTED.fullmatch(text.partition("[")[0].replace(" ", ""))):
            return
        parts = dotted[1].split(".")[: self._program.depth + 1]
        for length in range(len(parts), 0, -1):
            modules, _ = self._program.find(f.Import(".".join(parts[:length])), importer)
            if modules:
                break
        for module in modules:
            self._later(
                self._run, module.top, route.during(min(route.phase, Phase.IMPORT, key=_rank))
            )
            values: Values = (module,)
            for attribute in [*parts[length:], *(dotted[2].split(".") if dotted[2] else ())]:
                self._use_values(values, route)
                self._later(self._use_name, attribute, route.perhaps())
                values = self._evaluator.attribute_of(values, attribute)
            for value in _definitions(values):
                if value in self._linked.discovery.environments:
                    self._live(value, route)
                self._later(self._give_away, value, route.perhaps())

    def _later(self, step: Callable[[Any, Route], None], subject: Any, route: Route) -> None:
        if (step, subject) not in self._done:
            heapq.heappush(self._queue, (route.precedence, next(self._order), step, subject, route))

    def _through(self, route: Route, unit: Unit, line: int) -> Route:
        hop = self._linked.source_map.location(Location(path=unit.path, line=line, label=unit.name))
        return route.then(self._installation.locate(hop))

    def _route_in_submission(self, unit: Unit) -> Route | None:
        """By the source analysis's own reach, unless that starts in a dependency."""
        last = visit = self._linked.reach.first.get(unit)
        chain = []
        while visit:
            chain.append(visit)
            visit = visit.before
        if last is None or any(visit.unit.module.is_dependency for visit in chain):
            return None
        route = Route(last.phase, is_sure=last.is_sure)
        for visit in reversed(chain):
            if visit.before:
                route = self._through(route, visit.before.unit, visit.line)
        return route

    def _load(self, path: str, route: Route) -> None:
        self.files.setdefault(path, route)
        if module := self._program.by_path.get(path):
            self._later(self._run, module.top, route)
        # Which of two files in one place is installed depends on the order of installation.
        for other in (*self._installation.rivals_of(path), *self._stand_ins.get(path, ())):
            self.load_for_unread_code(other, route)

    def _run(self, unit: Unit, route: Route) -> None:
        self.units[unit] = route
        module = unit.module
        if unit is module.top:
            self._imported(module, route)
        else:
            self._later(self._run, module.top, route)
        if unit.is_class:
            self._defined(unit, self._through(route, unit, unit.scope.line))
        elif unit.takes_self and unit.parent:
            self._later(self._use_class, unit.parent, route)
        for edge in self._graph.edges.get(unit, ()):
            self._follow(unit, edge, route)
        for line, expression in _expressions(unit):
            self._read(unit, expression, self._through(route, unit, line).perhaps())
        for call in unit.calls():
            self._called(unit, call, self._through(route, unit, call.span.line).perhaps())
        for located in unit.scope.imports:
            node: Any = located.value
            if node.name and Unknown.ANYTHING in self._evaluator.imported(node, module):
                asked = self._through(route, unit, located.span.line).perhaps()
                self._later(self._use_name, node.name, asked)  # For a module's `__getattr__`.
        self._follow_texts(unit, route)

    def _imported(self, module: Module, route: Route) -> None:
        for path in files_of(module):
            self.files.setdefault(path, route)
            self.load(path, route)
        for package in self._program.packages_of(module)[:1]:
            self._later(self._run, package.top, route)
        for name in ("__getattr__", "__dir__"):
            self._take((module, name), route.perhaps())
        if holder := self._held_once_imported.get(module) or self._reflection:
            self._later(self._hold, module, holder)

    def _defined(self, of_class: Unit, route: Route) -> None:
        """A class statement hands the class to its metaclass, and to its bases' hook."""
        ancestry = self._members.ancestry(of_class)
        metaclasses = [
            self._evaluator.values(each.parent or each, keyword)
            for each in ancestry
            for keyword in each.scope.class_keywords
        ]
        if not of_class.module.is_dependency:
            # What the submission's class inherits is the submission's to offer.
            discovery = self._linked.discovery
            if of_class in discovery.environments or of_class in discovery.helpers:
                self._live(of_class, route)
            self._later(self._give_away, of_class, route.during(Phase.UNCALLED))
        elif not all(map(self._is_passive, union(metaclasses))):
            self._later(self._give_away, of_class, route.perhaps())
        elif any("__init_subclass__" in each.scope.bindings for each in ancestry[1:]):
            self._later(self._use_class, of_class, route.perhaps())

    def _live(self, environment: Holder, route: Route) -> None:
        if isinstance(environment, Unit):
            for visit in self._linked.reach.lifecycle(environment):
                if visit.unit.module.is_dependency:
                    self._later(self._run, visit.unit, Route(visit.phase, route))

    def _follow(self, unit: Unit, edge: Edge, route: Route) -> None:
        target = edge.target
        is_own_package = target.module in self._program.packages_of(unit.module)
        if is_own_package and target.parent is None and not edge.as_value:
            return  # Each module imports its own packages, from no line of its own.
        # A method that was matched by its name must wait until its class is in use.
        if edge.link is Link.MAYBE and target.takes_self:
            return
        route = self._through(route, unit, edge.line)
        self._later(self._run, target, route.perhaps() if edge.link is Link.MAYBE else route)
        if edge.as_value:
            for module in (target.module, *self._program.packages_of(target.module)):
                self._later(self._hold, module, route.perhaps())

    def _read(self, unit: Unit, expression: f.Expr, route: Route) -> None:
        """Take note of every definition and attribute name that the expression uses."""
        pending = [(expression, False)]
        while pending:
            node, is_owner = pending.pop()
            if type(node) is f.Name or type(node) is f.Attribute:
                values = self._evaluator.holders(unit, node)
                self._use_values(values, route, with_modules=not is_owner)
                if External("sys.modules") in values:
                    self._later(self._reflect, None, route)
            if type(node) is f.Attribute:
                self._attribute(unit, node, values, route)
                pending.append((node.owner, True))
            elif type(node) is f.Definition:
                defined = unit.module.units[node.scope]
                if unit.is_function or defined.scope.name == "<lambda>":
                    self._use_values((defined,), route)
            else:
                pending += [(part, False) for part in _parts(node)]

    def _attribute(self, unit: Unit, node: f.Attribute, values: Values, route: Route) -> None:
        owners = self._evaluator.holders(unit, node.owner)
        if node.name in self._knowledge.reflection:
            self._later(self._reflect, None, route)
        elif node.name == "__dict__":
            self._pick_from_namespace(owners, route)
        elif node.name == "__subclasses__":
            classes = [owner for owner in owners if isinstance(owner, Unit)]
            for each in classes or self._members.classes:
                self._use_values(tuple(self._members.subclasses(each)), route)
        is_resolved = all(type(owner) is Module for owner in owners) and (
            Unknown.ANYTHING not in values
        )
        if not is_resolved and not all(map(_is_library_module, owners)):
            self._later(self._use_name, node.name, route)

    def _called(self, unit: Unit, call: f.Call, route: Route) -> None:
        callees = self._evaluator.holders(unit, call.function)
        decorated = [item for item in call.arguments if type(item) is f.Definition]
        if decorated and self._only_wraps(unit, call, callees):
            self._read(unit, call.function, route)
            return
        arguments = (*call.arguments, *call.keywords.values())
        for expression in (call.function, *arguments):
            self._read(unit, expression, route)
        self._use_values(tuple(unit.module.units[item.scope] for item in decorated), route)
        libraries = {callee.name for callee in callees if isinstance(callee, External)}
        names = {f.last_name(call.function) or "", *(n.rpartition(".")[2] for n in libraries)}
        self._look_up(unit, call, names, route)
        if any(not name.startswith("builtins.") for name in libraries) or (
            Unknown.LIBRARY_OBJECT in callees
        ):
            for argument in arguments:
                values = self._evaluator.values(unit, argument)
                for value in _definitions((*values, *items_of(values))):
                    self._later(self._give_away, value, route)
        if libraries and any(map(_MAKES_ENVIRONMENT.fullmatch, names)) and self._registrations:
            for text in self._texts(unit, given(call, (0, "id", "env_id"))) or [f.HOLE]:
                self._make(text, route)

    def _only_wraps(self, unit: Unit, call: f.Call, callees: Values) -> bool:
        """Whether this call is that of a decorator which does not call what it is given."""
        decorator = call.function
        if type(decorator) is f.CallResult:
            callees = self._evaluator.holders(
                unit, unit.module.facts.calls[decorator.call].function
            )
        elif type(decorator) is f.Attribute and decorator.name in _PROPERTY_PARTS:
            # `@name.setter`, where `name` is a property. Those run once their class is in use.
            owner = f.last_name(decorator.owner) or ""
            bound = [binding.value for binding in unit.scope.bindings.get(owner, ())]
            is_defined = all(getattr(value, "operator", "") == "Decorated" for value in bound)
            return unit.is_class and bool(bound) and is_defined and self._is_property(unit, owner)
        return bool(callees) and all(
            _is_one_of(callee, self._knowledge.wrapping_decorators) for callee in callees
        )

    def _look_up(self, unit: Unit, call: f.Call, names: set[str], route: Route) -> None:
        """The calls that take an attribute by a name which is a value."""

        def values_of(*ways: int | str) -> Values:
            return union(
                [self._linked.context.evaluator.values(unit, e) for e in given(call, ways)]
            )

        if names & {"globals", "locals", "vars"} and not call.arguments:
            self._pick(
                (unit.module,) if "globals" in names or not unit.is_function else (), f.HOLE, route
            )
        elif "vars" in names:
            self._pick_from_namespace(values_of(0), route)
        elif names & {"getmembers", "getmembers_static"}:
            self._pick(values_of(0), f.HOLE, route)
        elif names & {"attrgetter", "methodcaller"}:
            for text in self._texts(unit, call.arguments):
                for part in text.split("."):
                    self._pick((Unknown.ANYTHING,), part, route)
        elif names & {"getattr", "getattr_static", "__getattr__", "__getattribute__"}:
            position = 0 if len(call.arguments) == 1 else 1
            asked = given(call, (position,))
            if all(_is_forwarded_name(unit, expression) for expression in asked):
                # The name was used where the attribute was asked for, and counts from there.
                self._use_values(values_of(0), route)
                return
            for text in self._texts(unit, asked):
                self._pick(values_of(0) if position else (Unknown.ANYTHING,), text, route)

    def _texts(self, unit: Unit, expressions: Iterable[f.Expr]) -> list[str]:
        evaluator = self._linked.context.evaluator
        return texts_of(union([evaluator.values(unit, each) for each in expressions]))

    def _follow_texts(self, unit: Unit, route: Route) -> None:
        """The files, modules and programs that a unit names in strings."""
        first_line = self._through(route, unit, unit.scope.line).perhaps()
        registered: set[str] = set()
        for word, line in unit.scope.words.items():
            here = self._through(route, unit, line).perhaps()
            if unit.module.is_dependency and word in self._entry_points:
                modules, _ = self._program.find(f.Import(word.partition(":")[0]), unit.module)
                registered.update(path for module in modules for path in files_of(module))
                continue
            if not unit.module.is_dependency and self._registrations:
                self._make(word, here)
            if ":" in word or "." in word:
                self._name_in_text(word, here, unit.module)
            for path in self._linked.uses.files_matching(word, unit.module):
                if path not in self._program.by_path:
                    self.load(path, here)
        for line, word in self._commands.get(unit, ()):
            here = self._through(route, unit, line)
            self.name(self._scripts.get(word.rpartition("/")[2], ""), here)
            for path in self._linked.uses.files_matching(word, unit.module):
                self.load(path, here)
        for line, texts in self._loads.get(unit, ()):
            for text in texts:
                for path in self._linked.uses.files_matching(text, unit.module):
                    self.load(path, self._through(route, unit, line))
        computed = self._computed.named.get(unit, {})
        if computed:
            lines = [
                c.span.line for c in unit.calls() if "import" in (f.last_name(c.function) or "")
            ]
            first_line = self._through(route, unit, min(lines, default=unit.scope.line)).perhaps()
        for path in (*computed, *(self._linked.uses.named.get(unit, {}).keys() - registered)):
            self._later(self._load_as_value, path, first_line)

    def _name_in_text(self, word: str, route: Route, importer: Module) -> None:
        """`pkg.module` alone may be a logger's name, so it is imported but not given away."""
        modules, _ = self._program.find(f.Import(word), importer)
        for module in modules:
            self._later(self._hold, module, route)
        if not modules:
            self.name(word, route, importer)

    def _load_as_value(self, path: str, route: Route) -> None:
        for each in self._installation.modules if path == EVERY_MODULE else [path]:
            self.load(each, route)
            if module := self._program.by_path.get(each):
                self._later(self._hold, module, route)

    def _make(self, text: str, route: Route) -> None:
        """An id is given to a framework, which loads what a dependency registered under it."""
        is_computed = f.HOLE in text
        for declared in self._registrations:
            stem = _VERSION.sub("", declared.id or "")
            asked = _VERSION.sub("", text.rpartition(":")[2])
            if is_computed or asked == stem or (not stem and _VERSION.search(text)):
                hop = Location(path=declared.path, line=declared.line, label="registered")
                self.name(declared.entry_point or "", route.then(self._installation.locate(hop)))

    def _use_values(self, values: Values, route: Route, with_modules: bool = True) -> None:
        for value in _definitions(values):
            if isinstance(value, Module):
                if with_modules:
                    self._later(self._hold, value, route)
            elif value.is_class:
                self._later(self._use_class, value, route)
            elif not is_main_guard(value):
                self._later(self._run, value, route)

    def _use_class(self, of_class: Unit, route: Route) -> None:
        route = route.perhaps()
        self._later(self._run, of_class, route)
        self._later(self._hold, of_class, route)
        bases = map(External, self._members.outside_bases(of_class))
        if not all(map(self._is_passive, bases)):
            self._later(self._give_away, of_class, route)
        for name in self._names_in(of_class):
            is_special = name.startswith("__") and name.endswith("__")
            if is_special or name in self._always_called or self._is_property(of_class, name):
                self._take((of_class, name), route)

    def _is_passive(self, value: Any) -> bool:
        return isinstance(value, CONSTANTS) or _is_one_of(value, self._knowledge.passive_bases)

    def _is_property(self, of_class: Unit, name: str) -> bool:
        """Facts leave out an attribute that is only read, so no name can stand for these."""
        methods = self._graph.methods(of_class, name)
        return any(m.is_decorated("property", "cached_property", *_PROPERTY_PARTS) for m in methods)

    def _names_in(self, holder: Holder) -> dict[str, None]:
        scopes = [holder.top] if isinstance(holder, Module) else self._members.ancestry(holder)
        names = {name: None for each in scopes for name in each.scope.bindings}
        if isinstance(holder, Module):
            names |= self._submodules_and_stars(holder)
        return names

    def _submodules_and_stars(self, module: Module) -> dict[str, None]:
        """The names that a module has without binding them."""
        names = dict.fromkeys(self._submodules[module.stem] if module.is_package else ())
        pending, seen = [module], {module}
        while pending:
            importer = pending.pop()
            for binding in importer.top.scope.bindings.get("*", ()):
                star: Any = binding.value
                for other in self._program.find(star, importer)[0]:
                    if other not in seen:
                        seen.add(other)
                        pending.append(other)
                        names |= dict.fromkeys(other.top.scope.bindings)
        return names

    def _hold(self, holder: Holder, route: Route) -> None:
        """From now on, an unknown object may be this module, this class or an instance of it."""
        if isinstance(holder, Module):
            self._later(self._run, holder.top, route)
        self._holders[holder] = None
        patterns = [(matcher(pattern), by) for pattern, by in self._patterns.items()]
        for name in self._names_in(holder):
            user = self._names.get(name) or next((by for fits, by in patterns if fits(name)), None)
            if user:
                self._later(self._take, (holder, name), user)
            else:
                self._waiting[name].append(holder)

    def _use_name(self, name: str, route: Route) -> None:
        if f.HOLE in name:
            self._patterns[name] = route
            names = list(filter(matcher(name), self._waiting))
        else:
            self._names[name] = route
            names = [name]
        for each in names:
            for holder in self._waiting.pop(each, ()):
                self._later(self._take, (holder, each), route)

    def _take(self, attribute: tuple[Holder, str], route: Route) -> None:
        holder, name = attribute
        values = self._evaluator.attribute_of((holder,), name)
        if isinstance(holder, Unit):
            # `super()` in a method of another class can lead to any ancestor's.
            for ancestor in self._members.ancestry(holder):
                values += tuple(self._graph.methods(ancestor, name))
        for value in values:
            # A submodule becomes an attribute only once something has imported it.
            if not isinstance(value, Module):
                self._use_values((value,), route)
            elif value.top in self.units:
                self._later(self._hold, value, route)
            else:
                self._held_once_imported.setdefault(value, route)

    def _pick(self, owners: Values, pattern: str, route: Route) -> None:
        """An attribute is taken by a name that may have holes."""
        for holder in _definitions(owners):
            for name in filter(matcher(pattern), self._names_in(holder)):
                self._later(self._take, (holder, name), route)
        if not all(type(o) is Module or _is_library_module(o) for o in owners) or (
            f.HOLE not in pattern
        ):
            self._later(self._use_name, pattern, route)

    def _pick_from_namespace(self, owners: Values, route: Route) -> None:
        """An instance's `__dict__` holds no methods, but that of a class or a module does."""
        known = tuple(owner for owner in owners if isinstance(owner, Module | Unit))
        is_unknown = any(isinstance(owner, Unknown) for owner in owners)
        self._pick((*known, *[Unknown.ANYTHING] * is_unknown), f.HOLE, route)

    def _give_away(self, value: Holder, route: Route) -> None:
        """Code that is not analysed gets this, and may call any part of it."""
        self._use_values((value,), route)
        if isinstance(value, Unit) and not value.is_class:
            return
        for name in self._names_in(value):
            parts = self._evaluator.attribute_of((value,), name)
            for part in _definitions(parts):
                if isinstance(part, Unit):
                    self._later(self._give_away, part, route)

    def _reflect(self, _: None, route: Route) -> None:
        self._reflection = route
        for unit in list(self.units):
            if unit.parent is None:
                self._later(self._hold, unit.module, route)


def _rank(phase: Phase) -> int:
    return phase.rank


def _definitions(values: Values) -> Iterator[Holder]:
    """The functions, classes and modules that these values are, or are made from."""
    for value in values:
        if isinstance(value, Method):
            yield value.function
        elif isinstance(value, Instance):
            yield value.of
        elif isinstance(value, Unit | Module):
            yield value


def _expressions(unit: Unit) -> Iterator[tuple[int, f.Expr]]:
    """All that a unit evaluates, other than its calls."""
    scope, units = unit.scope, unit.module.units
    # With `global`, and in a main guard, the names are those of another scope.
    homes = [unit]
    while unit.module.bound_from_outside and (outer := homes[-1].parent):
        homes.append(outer)
    for home in homes:
        for bindings in home.scope.bindings.values():
            yield from ((b.line, b.value) for b in bindings if units[b.scope] is unit)
    for store in scope.stores:
        yield from ((store.span.line, part) for part in (store.owner, store.key, store.value))
    yield from ((mention.span.line, mention.value) for mention in scope.mentions)
    yield from ((scope.line, value) for value in scope.returns)


def _parts(node: f.Expr) -> Iterator[f.Expr]:
    if isinstance(
        node, f.Item | f.Each | f.Comprehension | f.Operation | f.Sequence | f.Mapping | f.Either
    ):
        for field in astuple(node):
            yield from field if isinstance(field, tuple) else (field,)


def _is_one_of(value: Any, patterns: Iterable[str]) -> bool:
    return isinstance(value, External) and any(fnmatchcase(value.name, p) for p in patterns)


def _is_library_module(value: Any) -> bool:
    """Such as `numpy`. What a library returns or holds may be an object of a dependency's."""
    return isinstance(value, External) and value.name.isidentifier()


def _is_forwarded_name(unit: Unit, expression: f.Expr) -> bool:
    """Whether this is the name that `__getattr__` was asked for, unchanged."""
    if unit.scope.name not in ("__getattr__", "__getattribute__") or type(expression) is not f.Name:
        return False
    bindings = unit.scope.bindings.get(expression.id, ())
    return len(bindings) == 1 and type(bindings[0].value) is f.Passed
