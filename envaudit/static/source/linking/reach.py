"""When each unit runs, for which environments, and by what path."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set

from msgspec import Struct

from envaudit.knowledge.environments import environment_knowledge
from envaudit.model.finding import Location
from envaudit.model.vocabulary import Phase
from envaudit.static.source import facts as f
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.graph import CallGraph, Edge, Link
from envaudit.static.source.linking.program import Module, Unit

_STARTUP_MODULES = ("sitecustomize", "usercustomize")
_SCRIPT_GROUPS = ("console_scripts", "gui_scripts", "scripts", "gui-scripts")

Edges = dict[Unit, list[Edge]]


class Visit(Struct, frozen=True, eq=False, gc=False):
    unit: Unit
    phase: Phase
    of_class: Unit | None = None
    """The class of `self`, where it is known."""
    before: "Visit | None" = None
    line: int = 0
    """The line in `before` that leads here."""
    is_sure: bool = True
    in_background: bool = False

    @property
    def blocks(self) -> bool:
        """Whether an environment waits for this code, as it does not for another thread."""
        return self.is_sure and not self.in_background and self.phase is not Phase.UNCALLED

    def call_path(self) -> list[Location]:
        """Each hop up to this unit, at the line where it goes on to the next."""
        hops, visit = [], self
        while visit.before:
            unit = visit.before.unit
            hops.append(Location(path=unit.path, line=visit.line, label=unit.name))
            visit = visit.before
        return hops[::-1]


class Reach:
    def __init__(self, graph: CallGraph, discovery: Discovery, wanted: Set[Unit]) -> None:
        """Environments and exact paths are worked out for the `wanted` units alone."""
        self._graph, self._program, self._discovery = graph, graph.program, discovery
        self.first: dict[Unit, Visit] = {}
        self.environments: dict[Unit, dict[str, None]] = defaultdict(dict)
        self.phases: dict[Unit, list[Phase]] = defaultdict(list)
        """Every phase that reaches a unit, not only the first."""
        units = [unit for module in graph.program.by_stem.values() for unit in module.units]
        self._edges: Edges = {unit: [] for unit in units}
        self._edges |= {unit: _distinct(edges) for unit, edges in graph.edges.items()}
        starts = self._explore()
        leading = self._leading_to(wanted)
        for phase in Phase:
            in_phase = [start for start in starts if start.phase is phase]
            for unit in self._walk(in_phase, leading).keys() & wanted:
                self.phases[unit].append(phase)
        self._attribute(wanted, leading)

    def runs_on_import(self, module: Module) -> Set[Unit]:
        own = {
            unit: [edge for edge in self._edges.get(unit, ()) if edge.target.module is module]
            for unit in module.units
        }
        return self._walk([Visit(module.top, Phase.IMPORT)], own).keys()

    def _attribute(self, wanted: Set[Unit], leading: Edges) -> None:
        environments, members = self._discovery.environments, self._graph.members
        on_import: dict[Module, Set[Unit]] = {}
        own: dict[Unit, Visit] = {}
        importing = {
            unit: [edge for edge in edges if edge.link is not Link.MAYBE and edge.target in leading]
            for unit, edges in leading.items()
        }
        for unit, environment in environments.items():
            if not environment.ids and any(c in environments for c in members.subclasses(unit)):
                continue
            module = unit.module
            if module not in on_import:
                imported = self._walk([Visit(module.top, Phase.IMPORT)], importing)
                on_import[module] = {other for other in imported if other in wanted}
            visits = self._walk(self.lifecycle(unit), leading, dispatches=True)
            reached = [other for other in visits if other in wanted]
            for other in (*on_import[module], *reached):
                self.environments[other].update(dict.fromkeys(environment.names))
            for other in reached:
                own[other] = min(own.get(other, visits[other]), visits[other], key=_precedence)
        for unit, visit in own.items():
            self.first[unit] = min(visit, self.first.get(unit, visit), key=_precedence)

    def _explore(self) -> list[Visit]:
        program, discovery = self._program, self._discovery
        builders = list(self._build_modules())
        # A build tool calls hooks and commands by their names, so all of a build script counts.
        starts = [Visit(unit, Phase.INSTALL) for module in builders for unit in module.units]
        imported = [module for module in program.modules if self._is_imported_first(module)]
        imported += discovery.modules
        for entry_point in program.project.entry_points:
            name = entry_point.value.partition("[")[0]
            imported += program.find(f.Import(name.partition(":")[0].strip()), None)[0]
            if entry_point.group not in _SCRIPT_GROUPS:
                hooks = self._graph.evaluator.object_named(name, None)
                starts += [Visit(hook, Phase.IMPORT) for hook in hooks if isinstance(hook, Unit)]
        if not discovery.declared:
            imported += program.modules
            scripts = [unit for m in program.modules for unit in m.units if is_main_guard(unit)]
            starts += [Visit(unit, Phase.UNCALLED) for unit in scripts]
        starts += [Visit(module.top, Phase.IMPORT) for module in imported]
        for unit in discovery.environments:
            starts += self.lifecycle(unit)
        self.first = self._walk(starts, self._edges)
        # These play a part only if something loads them.
        loaded = [u for u in (*discovery.helpers, *discovery.tools) if u.module.top in self.first]
        if loaded:
            starts += [visit for unit in loaded for visit in self.lifecycle(unit)]
            self.first = self._walk(starts, self._edges)
        return starts

    def _is_imported_first(self, module: Module) -> bool:
        path = module.top.path
        if path.lower().endswith(".pth") or posixpath.basename(module.stem) in _STARTUP_MODULES:
            return True
        return module.is_package and not self._program.packages_of(module)

    def _build_modules(self) -> Iterator[Module]:
        program, project = self._program, self._program.project
        for module in program.modules:
            name = posixpath.basename(module.top.path).lower()
            is_beside_project = not module.folder or not program.packages_of(module)
            if (name == "setup.py" and is_beside_project) or module.path in project.build_scripts:
                yield module

    def lifecycle(self, unit: Unit) -> Iterator[Visit]:
        """What a framework calls of this class, factory or tool."""
        if not unit.is_class:
            yield Visit(unit, Phase.STEP if unit in self._discovery.tools else Phase.CONSTRUCT)
            return
        defined = set().union(*(c.scope.bindings for c in self._graph.members.ancestry(unit)))
        for phase, names in environment_knowledge().phases.items():
            for name in filter(defined.__contains__, names):
                yield from (Visit(m, phase, unit) for m in self._graph.methods(unit, name))

    def _walk(
        self, starts: Iterable[Visit], edges: Edges, dispatches: bool = False
    ) -> dict[Unit, Visit]:
        """Breadth first, phase by phase. Doubtful edges come after all sure ones.

        With `dispatches`, a method is visited once for each class that `self` can have.
        """
        queues: dict[tuple[bool, int], deque[Visit]] = defaultdict(deque)
        for visit in starts:
            queues[False, visit.phase.rank].append(visit)
        seen: set[tuple[Unit, Unit | None]] = set()
        first: dict[Unit, Visit] = {}
        while queues:
            order = min(queues)
            queue = queues[order]
            while queue:
                visit = queue.popleft()
                key = (visit.unit, visit.of_class if dispatches else None)
                if visit.unit not in edges or key in seen:
                    continue
                seen.add(key)
                first.setdefault(visit.unit, visit)
                for edge in edges[visit.unit]:
                    if edge.target in first and not (dispatches and edge.target.owner):
                        continue
                    if edge.target not in edges and not (dispatches and edge.method):
                        continue
                    for step in self._follow(visit, edge, dispatches):
                        if step.is_sure == visit.is_sure and step.phase is visit.phase:
                            queue.append(step)
                        elif step.unit in edges:
                            queues[True, step.phase.rank].append(step)
            del queues[order]
        return first

    def _follow(self, visit: Visit, edge: Edge, dispatches: bool) -> Iterator[Visit]:
        phase, is_sure, targets = visit.phase, visit.is_sure, [edge.target]
        if edge.link is Link.MAYBE:
            if phase is Phase.IMPORT:  # Naming a function at import is how it is defined.
                return
            is_sure = False
            if _is_reward_function(edge.target) and phase is Phase.CONSTRUCT:
                phase = Phase.STEP
        if dispatches and edge.method and visit.of_class:
            targets = self._graph.methods(visit.of_class, edge.method)
            if not targets and edge.link is Link.CALL:
                targets = [edge.target]
        in_background = visit.in_background or edge.deferred
        of_class = visit.of_class if edge.keeps_self else edge.makes
        for target in targets:
            yield Visit(target, phase, of_class, visit, edge.line, is_sure, in_background)

    def _leading_to(self, wanted: Set[Unit]) -> Edges:
        """The part of the graph from which a wanted unit can be reached."""
        backwards = defaultdict(list)
        for unit, edges in self._edges.items():
            for edge in edges:
                backwards[edge.target].append(unit)
        found, pending = set(wanted), list(wanted)
        while pending:
            fresh = {unit for unit in backwards.get(pending.pop(), ()) if unit not in found}
            found |= fresh
            pending += fresh
        # A call on `self` can be answered by any method of that name, or by an alias.
        answered = {unit.scope.name for unit in found} | {
            name
            for of_class in self._graph.members.classes
            for name, bindings in of_class.scope.bindings.items()
            if any(type(binding.value) is not f.Definition for binding in bindings)
        }
        return {
            unit: [e for e in self._edges[unit] if e.target in found or e.method in answered]
            for unit in found
        }


def _distinct(edges: list[Edge]) -> list[Edge]:
    """The first line of each kind of edge."""
    if len(edges) < 2:
        return edges
    first: dict[object, Edge] = {}
    for edge in edges:
        kind = (edge.target, edge.link, edge.method, edge.keeps_self, edge.deferred, edge.makes)
        first.setdefault(kind, edge)
    return list(first.values())


def is_main_guard(unit: Unit) -> bool:
    return unit.scope.kind is f.ScopeKind.MAIN


def _precedence(visit: Visit) -> tuple[bool, int]:
    return not visit.is_sure, visit.phase.rank


def _is_reward_function(unit: Unit) -> bool:
    names = environment_knowledge().actions.reward_parameters
    return any(parameter.name in names for parameter in unit.scope.parameters)
