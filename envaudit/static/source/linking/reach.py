"""When each unit runs, for which environments, and by what path."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from envaudit.knowledge.environments import environment_knowledge
from envaudit.model.finding import Location
from envaudit.model.vocabulary import Phase
from envaudit.static.source import facts as f
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.graph import CallGraph, Edge, Link
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.results import object_named

_STARTUP_MODULES = ("sitecustomize", "usercustomize")
_SCRIPT_GROUPS = ("console_scripts", "gui_scripts", "scripts", "gui-scripts")


class Visit(NamedTuple):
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
        self.roots: dict[Module, None] = {}
        """The modules at which loadable code starts."""
        self._explore()
        leading = self._leading_to(wanted)
        own: dict[Unit, Visit] = {}
        for unit, environment in discovery.environments.items():
            subclasses = graph.members.subclasses(unit)
            if not environment.ids and any(c in discovery.environments for c in subclasses):
                continue
            starts = [Visit(unit.module.top, Phase.IMPORT), *self._life_of(unit)]
            for reached, visit in self._walk(starts, leading).items():
                if reached in wanted:
                    self.environments[reached].update(dict.fromkeys(environment.names))
                    own[reached] = min(own.get(reached, visit), visit, key=_precedence)
        for unit, visit in own.items():
            self.first[unit] = min(visit, self.first.get(unit, visit), key=_precedence)

    def runs_on_import(self, module: Module) -> Set[Unit]:
        return self._walk([Visit(module.top, Phase.IMPORT)], set(module.units)).keys()

    def _explore(self) -> None:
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
                hooks = object_named(self._graph.evaluator, name, None)
                starts += [Visit(hook, Phase.IMPORT) for hook in hooks if isinstance(hook, Unit)]
        if not discovery.declared:
            imported += program.modules
            scripts = [unit for m in program.modules for unit in m.units if is_main_guard(unit)]
            starts += [Visit(unit, Phase.UNCALLED) for unit in scripts]
        self.roots = dict.fromkeys([*builders, *imported])
        starts += [Visit(module.top, Phase.IMPORT) for module in imported]
        for unit in discovery.environments:
            starts += self._life_of(unit)
        self.first = self._walk(starts)
        # These play a part only if something loads them.
        for unit in (*discovery.helpers, *discovery.tools):
            if unit.module.top in self.first:
                starts += self._life_of(unit)
        self.first = self._walk(starts)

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

    def _life_of(self, unit: Unit) -> Iterator[Visit]:
        if not unit.is_class:
            yield Visit(unit, Phase.STEP if unit in self._discovery.tools else Phase.CONSTRUCT)
            return
        for phase, names in environment_knowledge().phases.items():
            for name in names:
                yield from (Visit(m, phase, unit) for m in self._graph.methods(unit, name))

    def _walk(self, starts: Iterable[Visit], within: Set[Unit] | None = None) -> dict[Unit, Visit]:
        """Breadth first, phase by phase. Doubtful edges come after all sure ones."""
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
                is_wanted = within is None or visit.unit in within
                # Over the whole program, a unit is visited for one class only, to stay linear.
                key = (visit.unit, visit.of_class if within is not None else None)
                if not is_wanted or key in seen:
                    continue
                seen.add(key)
                first.setdefault(visit.unit, visit)
                for edge in self._graph.edges.get(visit.unit, ()):
                    for following in self._follow(visit, edge, within is not None):
                        is_same = (
                            following.is_sure == visit.is_sure and following.phase is visit.phase
                        )
                        later = order if is_same else (True, following.phase.rank)
                        queues[later].append(following)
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

    def _leading_to(self, wanted: Set[Unit]) -> set[Unit]:
        backwards = defaultdict(list)
        for unit, edges in self._graph.edges.items():
            for edge in edges:
                backwards[edge.target].append(unit)
        found, pending = set(wanted), list(wanted)
        while pending:
            fresh = {unit for unit in backwards.get(pending.pop(), ()) if unit not in found}
            found |= fresh
            pending += fresh
        return found


def is_main_guard(unit: Unit) -> bool:
    return unit.scope.kind is f.ScopeKind.MAIN


def _precedence(visit: Visit) -> tuple[bool, int]:
    return not visit.is_sure, visit.phase.rank


def _is_reward_function(unit: Unit) -> bool:
    names = environment_knowledge().actions.reward_parameters
    return any(parameter.name in names for parameter in unit.scope.parameters)
