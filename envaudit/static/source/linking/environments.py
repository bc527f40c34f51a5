"""Finding the environments that a submission declares, and the code behind each."""

import json
import mmap
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envaudit.knowledge.environments import PLAIN, Markers, Register, environment_knowledge
from envaudit.knowledge.literals import is_one_of
from envaudit.knowledge.trial import any_of, runtime
from envaudit.model.inventory import Declaration, DeclaredEnvironment
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, Snapshot
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import given
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import (
    External,
    Method,
    Values,
    is_known_text,
    items_of,
    union,
)

_MANIFEST = Cap(MIB, Effect.GAP, "This manifest is over {limit} bytes, and was not read.")
_JSON_BYTES = Cap(MIB, Effect.CAUTIOUS, "JSON of over {limit} bytes is searched, not parsed.")
# The parser recurses in C, where the raised recursion limit would not protect the stack.
_JSON_BRACKETS = Cap(4999, Effect.CAUTIOUS, "So is JSON with over {limit} brackets.")
_ENTRY_POINT = re.compile(rb'"entry_point"\s*:\s*("(?:[^"\\]|\\.)*+")')
_SPECS = ("EnvSpec", "WrapperSpec")
_APP_LINE = re.compile(r"^app:\s*[\"']?([\w.]+:\w+)", re.M)


@dataclass
class Environment:
    """A class or a factory, and the names by which a report refers to it."""

    unit: Unit
    ids: list[str] = field(default_factory=list)
    entry_point: str = ""

    @property
    def names(self) -> list[str]:
        return self.ids or [self.entry_point]


class Discovery:
    def __init__(self, graph: CallGraph, evaluator: Evaluator, snapshot: Snapshot) -> None:
        self._graph, self._program, self._evaluator = graph, graph.program, evaluator
        self._frameworks = environment_knowledge().framework
        self.declared: list[DeclaredEnvironment] = []
        self.environments: dict[Unit, Environment] = {}
        self.helpers: list[Unit] = []
        """Wrappers, and classes of no known framework that can be reset and stepped."""
        self.modules: dict[Module, None] = {}
        """Those that define or register an environment."""
        self.entry_points: list[tuple[Unit, f.Call, str]] = []
        """Each `entry_point` that is given as text, which may have holes."""
        self.tools: dict[Unit, Values] = {}
        """Functions that a model calls, each with the parameters that are hidden from it."""
        self._find_classes()
        self._find_calls()
        self._find_tools()
        self._find_factories()
        self._find_files(snapshot)
        self.declared = list(dict.fromkeys(self.declared))

    def _declare(
        self, markers: Markers, how: Declaration, module: Module, line: int, **details: str | None
    ) -> None:
        if how is not Declaration.REGISTRATION:
            self.modules[module] = None
        self.declared.append(
            DeclaredEnvironment(
                framework=markers.name,
                declaration=how,
                path=module.top.path,
                line=line,
                module=self._program.importable_name(module),
                **details,
            )
        )

    def _add(self, unit: Unit, registered_id: str | None = None) -> Environment:
        if unit not in self.environments:
            name = f"{self._program.importable_name(unit.module)}:{unit.name}"
            self.environments[unit] = Environment(unit, entry_point=name)
            self.modules[unit.module] = None
        environment = self.environments[unit]
        if registered_id and registered_id not in environment.ids:
            environment.ids.append(registered_id)
        return environment

    def _in_frameworks(self, value: Any) -> Iterator[tuple[Markers, str]]:
        """The frameworks that a class or function is part of, with its last name."""
        if isinstance(value, External):
            package, name = value.name.partition(".")[0], value.name.rpartition(".")[2]
        elif isinstance(value, Unit):
            package, name = self._program.package_name(value.module), value.scope.name
        else:
            return
        yield from ((markers, name) for markers in self._frameworks if package in markers.packages)

    def _find_classes(self) -> None:
        members = self._graph.members
        for unit in members.classes:
            bases = [*members.ancestry(unit)[1:], *map(External, members.outside_bases(unit))]
            found = [pair for base in bases for pair in self._in_frameworks(base)]
            own = list(self._in_frameworks(unit))
            if any(name in markers.wrappers for markers, name in found + own):
                self.helpers.append(unit)
            elif kinds := [markers for markers, name in found if _is_base(markers, name)]:
                entry_point = self._add(unit).entry_point
                line = unit.scope.line
                self._declare(
                    kinds[0], Declaration.CLASS, unit.module, line, entry_point=entry_point
                )
            elif members.inherited(unit, "step") and members.inherited(unit, "reset"):
                self.helpers.append(unit)

    def plain(self) -> list[DeclaredEnvironment]:
        """The classes of no framework that look like environments, outside tests and examples."""
        return [
            DeclaredEnvironment(
                framework=PLAIN,
                declaration=Declaration.CLASS,
                path=unit.module.top.path,
                line=unit.scope.line,
                module=(module := self._program.importable_name(unit.module)),
                entry_point=f"{module}:{unit.name}",
            )
            for unit in self.helpers
            if unit.parent is unit.module.top and self._is_plain_environment(unit)
            if not any_of(runtime().peripheral_paths).fullmatch(unit.module.top.path)
        ]

    def _is_plain_environment(self, unit: Unit) -> bool:
        signs, members = environment_knowledge().plain, self._graph.members
        ancestry, step = members.ancestry(unit), self._method(unit, "step")
        if step is None or not self._method(unit, "reset"):
            return False
        names = [*(each.scope.name for each in ancestry), *members.outside_bases(unit)]
        taken = [p.name for p in step.scope.parameters[1:] if p.positional]
        constructor = self._method(unit, "__init__")
        given = [p.name for p in constructor.scope.parameters[1:2]] if constructor else []

        def matches(pattern: str, words: list[str]) -> bool:
            return any(re.search(pattern, word) for word in words)

        is_other = matches(signs.other_names, names) or matches(signs.other_parameters, taken)
        if not taken or is_other or matches(signs.wrapped, given):
            return False
        return (
            matches(signs.names, names)
            or matches(signs.parameters, taken)
            or matches(signs.members, [name for each in ancestry for name in each.scope.bindings])
            or any(type(r) is f.Sequence and len(r.items) in (3, 4, 5) for r in step.scope.returns)
        )

    def _method(self, of_class: Unit, name: str) -> Unit | None:
        for ancestor in self._graph.members.ancestry(of_class):
            for binding in reversed(ancestor.scope.bindings.get(name, ())):
                if type(binding.value) is f.Definition:
                    return ancestor.module.units[binding.value.scope]
        return None

    def _find_calls(self) -> None:
        names = {name for m in self._frameworks for name in (*m.registers, *m.apps)}
        for module in self._program.modules:
            renamed = {
                alias
                for scope in module.facts.scopes
                for alias in module.called_names.intersection(scope.bindings)
                if getattr(scope.bindings[alias or ""][0].value, "name", None) in names
            }
            calls = module.facts.calls
            if not renamed and module.called_names.isdisjoint((*names, *_SPECS)):
                calls = [call for call in calls if call.keywords]
            for call in calls:
                name = last_name(call.function)
                if name in names or name in renamed:
                    self._examine_call(module.units[call.scope], call)
                elif "entry_point" in call.keywords or name in _SPECS:
                    unit = module.units[call.scope]
                    self._note_entry_points(
                        unit, call, self._argument(unit, call, ("entry_point", 1))
                    )

    def _find_tools(self) -> None:
        """A decorator is a call too, so `@mcp.tool` and `app.post(path)(handler)` are alike."""
        actions = environment_knowledge().actions
        marks = {*actions.route_marks, *actions.tool_marks}
        classes = {c for unit in self.environments for c in self._graph.members.ancestry(unit)}
        for module in self._program.modules:
            calls = module.facts.calls
            is_marked = not module.called_names.isdisjoint(marks)
            for call in calls if is_marked else [c for c in calls if "tools" in c.keywords]:
                mark = call.function
                name = last_name(calls[mark.call].function if type(mark) is f.CallResult else mark)
                unit = module.units[call.scope]
                is_route = name in actions.route_marks and unit.owner in classes
                if "tools" in call.keywords:
                    self._add_tools(unit, call, ("tools",))
                elif name in actions.tool_marks or (is_route and type(mark) is f.CallResult):
                    self._add_tools(unit, call, (0, "tool", "fn"))
                elif is_route and name == "add_api_route":
                    self._add_tools(unit, call, (1, "endpoint"))

    def _note_entry_points(self, unit: Unit, call: f.Call, targets: Values) -> None:
        self.entry_points += [(unit, call, text) for text in targets if isinstance(text, str)]

    def _add_tools(self, unit: Unit, call: f.Call, ways: tuple[int | str, ...]) -> None:
        values = self._argument(unit, call, ways)
        for value in union([values, items_of(values)]):
            function = value.function if isinstance(value, Method) else value
            if isinstance(function, Unit) and function.is_function:
                self.tools[function] = items_of(self._argument(unit, call, ("args_to_skip",)))

    def _examine_call(self, unit: Unit, call: f.Call) -> None:
        for callee in self._graph.evaluator.values(unit, call.function):
            for markers, name in self._in_frameworks(callee):
                if name in markers.registers:
                    self._register(markers, markers.registers[name], unit, call)
                    return
                if name in markers.apps:
                    served = self._units(self._argument(unit, call, (0, "env")), unit.module)
                    entry_point = next((self._add(found).entry_point for found in served), None)
                    line = call.span.line
                    self._declare(
                        markers, Declaration.FACTORY, unit.module, line, entry_point=entry_point
                    )
                    return

    def _argument(self, unit: Unit, call: f.Call, ways: tuple[int | str, ...]) -> Values:
        return self._evaluator.needed(unit, given(call, ways), call.span.line)

    def _register(self, markers: Markers, register: Register, unit: Unit, call: f.Call) -> None:
        ids = [value for value in self._argument(unit, call, register.id) if is_known_text(value)]
        targets = self._argument(unit, call, register.entry_point)
        if "vector_entry_point" in call.keywords:
            targets = union([targets, self._argument(unit, call, ("vector_entry_point",))])
        self._note_entry_points(unit, call, targets)
        # A training script registers for its own use. Importing it would register nothing.
        if unit.parent is None or not is_one_of("scripts", unit.path):
            self.modules[unit.module] = None
        units = self._units(targets, unit.module)
        if markers.registers_in_trainer and unit.is_function and units:
            # Only training runs this function, and its module imports the trainer. Try the class.
            for found in units:
                self._add(found, ids[0] if len(ids) == 1 else None)
            return
        # With several of each, which id goes with which class is not known.
        is_paired = len(units) == 1 or len(ids) == 1
        for registered_id in ids or [None]:
            names = [self._add(u, registered_id if is_paired else None).entry_point for u in units]
            written = [target for target in targets if is_known_text(target)] or names
            self._declare(
                markers,
                Declaration.REGISTRATION,
                unit.module,
                call.span.line,
                id=registered_id,
                entry_point=written[0] if len(written) == 1 else None,
            )

    def _units(self, targets: Values, importer: Module | None) -> list[Unit]:
        found = []
        for target in targets:
            values = (target,)
            if is_known_text(target):
                named, _ = self._program.find(f.Import(target.partition(":")[0]), importer)
                self.modules.update(dict.fromkeys(named))
                values = self._evaluator.object_named(target, importer)
            found += [value for value in values if isinstance(value, Unit)]
        return list(dict.fromkeys(found))

    def _find_factories(self) -> None:
        for markers in self._frameworks:
            homes = {d.path for d in self.declared if d.framework == markers.name}
            for module in self._program.modules:
                for name in markers.factories:
                    if bindings := module.top.scope.bindings.get(name):
                        self._examine_factory(markers, module, name, bindings[-1], homes)

    def _examine_factory(
        self, markers: Markers, module: Module, name: str, binding: f.Binding, homes: set[str]
    ) -> None:
        values = self._graph.evaluator.attribute_of((module,), name)
        units = [value for value in values if isinstance(value, Unit)]
        if binding.scope != 0 or not (units or self._is_made_from_class(module, binding)):
            return
        if markers.factory_needs == "class":
            imported = [edge.target.path for edge in self._graph.edges.get(module.top, ())]
            near = {module.path, *imported, *(unit.path for unit in units)}
            if not near & homes:
                return
        elif markers.factory_needs:
            parameters = {p.name for unit in units for p in unit.scope.parameters}
            if markers.factory_needs not in parameters and module.path != "env.py":
                return
        for unit in units:
            if unit.parent is unit.module.top:
                self._add(unit)
        entry_point = f"{self._program.importable_name(module)}:{name}"
        self._declare(markers, Declaration.FACTORY, module, binding.line, entry_point=entry_point)

    def _is_made_from_class(self, module: Module, binding: f.Binding) -> bool:
        """As in `env = make_env(raw_env)`, and unlike `env = raw_env()`."""
        if not isinstance(binding.value, f.CallResult):
            return False
        arguments = module.facts.calls[binding.value.call].arguments
        values = union(self._graph.evaluator.values(module.top, item) for item in arguments)
        return any(isinstance(value, Unit) for value in values)

    def _find_files(self, snapshot: Snapshot) -> None:
        manifests = {markers.manifest: markers for markers in self._frameworks}
        for file in snapshot.of_kind(FileKind.TEXT):
            name = posixpath.basename(file.path).lower()
            if name in manifests and not _MANIFEST.exceeded(file.size, file.path):
                self._manifest(manifests[name].name, file.path, snapshot.read(file.path))
            elif name.endswith(".json") and file.size:
                near = self._program.by_stem.get(posixpath.dirname(file.path))
                for registered_id, entry_point in _specs(snapshot.root / file.path):
                    for unit in self._units((entry_point,), near):
                        self._add(unit, registered_id)

    def _manifest(self, framework: str, path: str, content: bytes) -> None:
        app = _APP_LINE.search(content.decode("utf-8-sig", "replace"))
        name = None
        if app:
            stem = posixpath.join(posixpath.dirname(path), *app[1].partition(":")[0].split("."))
            if module := self._program.by_stem.get(stem):
                self.modules[module] = None
                name = self._program.importable_name(module)
        self.declared.append(
            DeclaredEnvironment(
                framework=framework,
                declaration=Declaration.MANIFEST,
                path=path,
                module=name,
                entry_point=f"{name}:{app[1].partition(':')[2]}" if app and name else None,
            )
        )


def _is_base(markers: Markers, name: str) -> bool:
    return name in markers.bases or (bool(markers.bases) and name.endswith(markers.base_suffixes))


def _specs(path: Path) -> list[tuple[str | None, str]]:
    """The entry points in a JSON file, with their ids if the file can be parsed."""
    found: list[tuple[str | None, str]] = []

    def note(item: dict[str, Any]) -> None:
        if all(isinstance(item.get(key), str) for key in ("id", "entry_point")):
            found.append((_encodable(item["id"]), _encodable(item["entry_point"])))

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        if view.find(b'"entry_point"') < 0:
            return []
        if not _JSON_BYTES.exceeded(len(view)):
            content = view[:]
            if not _JSON_BRACKETS.exceeded(content.count(b"[") + content.count(b"{")):
                with suppress(ValueError, RecursionError):
                    json.loads(content, object_hook=note)
                    return found
        for text in dict.fromkeys(_ENTRY_POINT.findall(view)):
            with suppress(ValueError):
                found.append((None, _encodable(json.loads(text))))
    return found


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
