"""What an expression can stand for: a module, a callable, an object or a constant.

Evaluation is on demand and remembered. A first evaluator knows nothing of parameters and gives
the call graph. A second one follows arguments along that graph, for the few places that matter.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from envaudit.knowledge.apis import apis_of, canonical, is_sensitive_module
from envaudit.static.source import facts as f
from envaudit.static.source.linking import folding
from envaudit.static.source.linking.access import attribute_of, item_of
from envaudit.static.source.linking.arguments import Caller, argument_for
from envaudit.static.source.linking.frames import Frame, Frames
from envaudit.static.source.linking.members import Members
from envaudit.static.source.linking.names import Site, additions_to, bindings_of, home_of
from envaudit.static.source.linking.program import BUILTINS, Module, Program, Unit
from envaudit.static.source.linking.results import result_of
from envaudit.static.source.linking.values import (
    CONSTANTS,
    CONTAINER_TYPES,
    ROOT,
    UNKNOWN,
    External,
    Instance,
    Row,
    Table,
    Vague,
    Values,
    items_of,
    row_of,
    text_of,
    union,
)

_DEEPEST = 400
FRAMES_NEEDED = _DEEPEST * 16
"""The recursion limit under which evaluation must run."""
_CHARACTERS_A_STEP = 64
_MOST_STEPS_IN_CONTEXT = 20_000

_Kinds = dict[type, Callable[[Frame, Any], Values]]
CallersOf = Callable[[Unit], tuple[list[Caller], bool]]
"""The known calls of a function, and whether there can be others."""


class Evaluator:
    def __init__(self, program: Program, first: "tuple[Members, CallersOf] | None" = None) -> None:
        self.program = program
        self.members = first[0] if first else Members(program, self.values)
        self.callers_of = first[1] if first else None
        self.too_deep: dict[Module, None] = {}
        self._frames = Frames()
        self._depth = 0
        self._steps_in_context = 0
        self._settled: dict[tuple[Module, str], Values] = {}
        self._common: dict[object, Values] = {}
        self._remembered: dict[Any, Values] = {}
        self._kinds: _Kinds = {
            f.Bytes: lambda frame, node: (node.value,),
            f.Name: self._name,
            f.Attribute: self._attribute,
            f.Result: self._result,
            f.Item: lambda frame, node: item_of(self, frame, node),
            f.Operation: self._operation,
            f.Sequence: self._sequence,
            f.Mapping: self._mapping,
            f.Either: lambda frame, node: union([self.within(frame, o) for o in node.options]),
            f.Each: lambda frame, node: items_of(self.within(frame, node.source)),
            f.Comprehension: self._comprehension,
            f.Definition: lambda frame, node: (frame.unit.module.units[node.scope],),
            f.Import: lambda frame, node: self.imported(node, frame.unit.module),
            f.Passed: self._passed,
        }
        self._kinds_of_holder: _Kinds = {
            **self._kinds,
            f.Name: self._bound,
            f.Attribute: self._member,
        }
        # Where values depend on each other, the order of evaluation shows in the result, and the
        # second evaluator's results are part of fingerprints. So it skips nothing.
        self._kinds_of_owner = self._kinds if first else self._kinds_of_holder

    def values(self, unit: Unit, expression: f.Expr) -> Values:
        return self.within(self._frames[unit], expression)

    def holders(self, unit: Unit, expression: f.Expr) -> Values:
        """As `values`, without working out what is later put into a container."""
        root = expression.owner if type(expression) is f.Attribute else expression
        if type(root) is not f.Name or unit.module.settled_from.get(root.id, 0) > root.at:
            return self.within(self._frames[unit], expression, self._kinds_of_holder)
        # Such as `np.array`, which a module can use hundreds of times.
        key = unit.module, root.id, type(expression) is f.Attribute and expression.name
        values = self._common.get(key)
        if values is None:
            values = self.within(self._frames[unit], expression, self._kinds_of_holder)
            self._common[key] = values
        return values

    def values_at(self, sites: Iterable[Site]) -> Values:
        return union([self._once(self._frames[unit], value) for unit, value in sites])

    def within(self, frame: Frame, expression: f.Expr, kinds: _Kinds | None = None) -> Values:
        evaluate = (kinds or self._kinds).get(type(expression))
        if evaluate is None:
            return (expression,)
        if not self.program.budget.spend(1):
            return UNKNOWN
        if self._depth >= _DEEPEST:
            self.too_deep[frame.unit.module] = None
            return UNKNOWN
        if frame.depth:
            self._steps_in_context += 1
        elif not self._depth:
            self._steps_in_context = 0
        self._depth += 1
        try:
            return evaluate(frame, expression)
        except RecursionError:  # Chains of star imports and of base classes nest too.
            self.too_deep[frame.unit.module] = None
            return UNKNOWN
        finally:
            self._depth -= 1

    def fold(self, function: Callable[..., Any], arguments: list[Values]) -> Values:
        """As `folding.fold`. Long results count as work, which bounds memory too."""
        values = folding.fold(function, arguments)
        self.program.budget.spend(sum(map(len, map(text_of, values))) // _CHARACTERS_A_STEP)
        return values

    def can_enter(self, frame: Frame) -> bool:
        """Whether to evaluate a call or a loop for its own arguments, which can be exponential."""
        affordable = frame.depth < 4 and self._steps_in_context < _MOST_STEPS_IN_CONTEXT
        return self.callers_of is not None and affordable

    def remember(self, key: Any, compute: Callable[..., Values], *arguments: Any) -> Values:
        values = self._remembered.get(key)
        if values is None:
            self._remembered[key] = ()
            values = self._remembered[key] = compute(*arguments)
        return values

    def imported(self, node: f.Import, importer: Module | None) -> Values:
        modules, outside = self.program.find(node, importer)
        found: Values = (*modules, *([External(canonical(node.module))] if outside else []))
        if node.name is None:
            return found or UNKNOWN
        return attribute_of(self, found, node.name) or UNKNOWN

    def from_stars(self, module: Module, name: str, *, unbound: bool) -> Values:
        """What the module's `from x import *` lines can give this name."""

        def search() -> Values:
            found = []
            for binding in module.top.scope.bindings["*"]:
                star: Any = binding.value
                sources = self.imported(f.Import(star.module, star.level), module)
                for value in attribute_of(self, sources, name, guess=False):
                    # What a library exports is not known, so it is believed when it matters.
                    if not isinstance(value, External) or unbound or _matters(value.name):
                        found.append(value)
            return union([tuple(found)])

        if not module.has_stars:
            return ()
        return self.remember((module, name, unbound), search)

    def _once(self, frame: Frame, expression: f.Expr) -> Values:
        """Evaluate what a name is bound to. A value that depends on itself is not known."""
        if type(expression) not in self._kinds:
            return (expression,)
        known = frame.memory.get(id(expression))
        if known is None:
            frame.memory[id(expression)] = UNKNOWN
            known = frame.memory[id(expression)] = self.within(frame, expression)
        return known

    def _name(self, frame: Frame, name: f.Name) -> Values:
        if frame.fixed and name.id in frame.fixed:
            return frame.fixed[name.id]
        module = frame.unit.module
        if module.settled_from.get(name.id, 0) > name.at:
            return self._with_additions(frame, name, self._unsettled(frame, name))
        values = self._settled.get((module, name.id))
        if values is None:
            values = self._with_additions(frame, name, self._unsettled(frame, name))
            if Vague.UNKNOWN not in values:  # That can be the mark of a value that is under way.
                self._settled[module, name.id] = values
        return values

    def _bound(self, frame: Frame, name: f.Name) -> Values:
        if name.id == frame.self_name:
            return frame.self_values
        is_local = frame.unit.module.settled_from.get(name.id, 0) > name.at and not frame.fixed
        return self._unsettled(frame, name) if is_local else self._name(frame, name)

    def _unsettled(self, frame: Frame, name: f.Name) -> Values:
        unit, module = frame.unit, frame.unit.module
        bindings, may_be_builtin = bindings_of(unit, name)
        if self._depth > _DEEPEST // 4 and not frame.is_warm:
            self._warm(frame, name.at)
        groups = []
        for binding in bindings:
            home = module.units[binding.scope]
            groups.append(self._once(frame if home is unit else self._frames[home], binding.value))
        if len(bindings) > 1:
            self.program.budget.spend(len(bindings))
        if module.has_stars and home_of(unit, name.id).parent is None:
            unbound = not bindings and name.id not in BUILTINS
            groups.append(self.from_stars(module, name.id, unbound=unbound))
        if may_be_builtin:
            groups.append(self._builtin(module, name.id))
        return (groups[0] if len(groups) == 1 else union(groups)) or UNKNOWN

    def _warm(self, frame: Frame, until: int) -> None:
        """Evaluate earlier bindings from the first, so that a long chain of them stays shallow."""
        frame.is_warm = True
        units = frame.unit.module.units
        earlier = [
            b for group in frame.unit.scope.bindings.values() for b in group if b.at <= until
        ]
        for binding in sorted(earlier, key=lambda binding: binding.at):
            if units[binding.scope] is frame.unit:
                self._once(frame, binding.value)
        frame.is_warm = False

    def _builtin(self, module: Module, name: str) -> Values:
        if name == "__file__":
            return (f"{ROOT}/{module.path}",)
        if name in ("__name__", "__package__"):
            own = module if name == "__name__" else self.program.by_stem[module.folder]
            return (self.program.importable_name(own),)
        return (External(canonical(f"builtins.{name}")),) if name in BUILTINS else ()

    def _attribute(self, frame: Frame, node: f.Attribute) -> Values:
        return self._with_additions(frame, node, self._member(frame, node))

    def _member(self, frame: Frame, node: f.Attribute) -> Values:
        owners = self.within(frame, node.owner, self._kinds_of_owner)
        return attribute_of(self, owners, node.name) or UNKNOWN

    def _with_additions(self, frame: Frame, name: f.Name | f.Attribute, values: Values) -> Values:
        if CONTAINER_TYPES.isdisjoint(map(type, values)):
            return values
        stores = additions_to(frame.unit, name)
        if not stores:
            return values
        sites = (Site(unit, store.value) for unit, store in stores)
        added = self.remember(tuple([id(store) for _, store in stores]), self.values_at, sites)
        appends = all(store.key == f.OPAQUE for _, store in stores)
        return tuple([_grown(value, added, appends) for value in values])

    def _result(self, frame: Frame, node: f.Result) -> Values:
        key = -1 - node.call
        known = frame.memory.get(key)
        if known is None:
            frame.memory[key] = UNKNOWN
            known = frame.memory[key] = result_of(self, frame, node.call) or UNKNOWN
        return known

    def _operation(self, frame: Frame, node: f.Operation) -> Values:
        name = node.operator
        if name == "Decorated":
            return self.within(frame, node.operands[0])
        if name == "Field":
            return (*self._instances(frame, node.operands[0]), Vague.UNKNOWN)
        if name == "Deleted":
            return ()
        if name not in folding.OPERATORS and name != "Format":
            return UNKNOWN
        operands = [self.within(frame, operand) for operand in node.operands]
        if name == "Format":
            return self.fold(folding.concatenate, operands)
        apply = partial(folding.binary, name)
        return reduce(lambda left, right: self.fold(apply, [left, right]), operands)

    def _sequence(self, frame: Frame, node: f.Sequence) -> Values:
        cells = [self.within(frame, item) for item in node.items]
        kinds = list(map(type, node.items))
        if f.Each not in kinds:
            return (Row(tuple(cells)),)
        known = kinds.index(f.Each)
        return (Row(tuple(cells[:known]), union(cells[known:])),)

    def _mapping(self, frame: Frame, node: f.Mapping) -> Values:
        entries: dict[Any, Values] = {}
        rest = []
        for key, value in zip(node.keys, node.values, strict=True):
            keys, values = self.within(frame, key), self.within(frame, value)
            if len(keys) == 1 and isinstance(keys[0], CONSTANTS):
                entries[keys[0]] = values
            else:
                rest.append(values)
        return (Table(entries, union(rest)),)

    def _comprehension(self, frame: Frame, node: f.Comprehension) -> Values:
        if node.variable and self.can_enter(frame):
            sources = self.within(frame, node.source)
            source = sources[0] if len(sources) == 1 else None
            if isinstance(source, bytes) or (isinstance(source, str) and f.HOLE not in source):
                source = row_of(source[:1000])
            if isinstance(source, Row) and not source.rest and len(source.cells) < 1000:
                frames = [frame.fixing(node.variable, cell) for cell in source.cells]
                return (Row(tuple([self.within(inner, node.item) for inner in frames])),)
        return (Row((), self.within(frame, node.item)),)

    def _passed(self, frame: Frame, node: f.Passed) -> Values:
        unit, index = frame.unit, node.parameter
        parameter = unit.scope.parameters[index]
        if index == 0 and frame.self_values:
            return frame.self_values
        outer = self._frames[unit.parent or unit]
        if frame.entered:
            caller, calling_frame = frame.entered
            given = [self.within(calling_frame, a) for a in argument_for(unit, index, caller)]
            return union(given) if given else self.within(outer, parameter.default)
        callers, is_open = self.callers_of(unit) if self.callers_of else ([], True)
        groups, needs_default = [], is_open
        for caller in callers:
            arguments = [] if caller.guessed else argument_for(unit, index, caller)
            groups += [self.values(caller.unit, argument) for argument in arguments]
            needs_default = needs_default or not arguments
        if needs_default:
            groups.append(self.within(outer, parameter.default))
        if is_open:
            groups += [self._instances(outer, parameter.annotation), UNKNOWN]
        return union(groups)

    def _instances(self, frame: Frame, annotation: f.Expr) -> Values:
        """The objects that an annotation promises. It only ever adds to what a value can be."""
        if annotation is None:
            return ()
        if isinstance(annotation, f.Item):
            return self._instances(frame, annotation.key)
        if isinstance(annotation, f.Operation) and annotation.operator == "BitOr":
            return union([self._instances(frame, operand) for operand in annotation.operands])
        if isinstance(annotation, str) and annotation.isidentifier():
            annotation = f.Name(annotation, f.AT_THE_END)
        found: list[Any] = []
        if isinstance(annotation, f.Name | f.Attribute):
            for value in self.within(frame, annotation):
                if isinstance(value, Unit) and value.is_class:
                    found.append(Instance(value))
                elif isinstance(value, External) and any(a.handle for a in apis_of(value.name)):
                    found.append(External(f"{value.name}()"))
        return tuple(found)


def _matters(name: str) -> bool:
    return bool(apis_of(name)) or is_sensitive_module(name) or name in ("os.path", "os.environ")


def _grown(value: Any, added: Values, only_appends: bool) -> Any:
    if type(value) is Table:
        return Table(value.entries, union([value.rest, added]))
    if type(value) is Row:
        if only_appends:
            return Row(value.cells, union([value.rest, added]))
        return Row((), union([*value.cells, value.rest, added]))
    return value
