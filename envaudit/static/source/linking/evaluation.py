"""What an expression can stand for: a module, a callable, an object or a constant.

This is an abstract interpreter. Names, attributes and calls are defined in terms of each other,
so they are evaluated in one place, on demand, and each result is memoised. Where values depend on
each other in a cycle, the order of evaluation shows in the results, and so in fingerprints.
"""

import hashlib
import math
import posixpath
import re
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, lru_cache, partial, reduce
from operator import getitem
from typing import Any, Final

from envaudit.knowledge.apis import (
    BUILT,
    Use,
    apis_of,
    canonical,
    has_derived_apis,
    is_known_package,
    is_sensitive_module,
    may_be_api,
    member,
)
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.linking import folding
from envaudit.static.source.linking.bindings import (
    Caller,
    Members,
    Site,
    additions_to,
    argument_for,
    bindings_of,
    given,
    home_of,
)
from envaudit.static.source.linking.program import BUILTINS, Module, Program, Unit
from envaudit.static.source.linking.values import (
    CONSTANTS,
    CONTAINER_TYPES,
    PRECISION,
    ROOT,
    TRUNCATED,
    UNKNOWN,
    WIDE,
    DictValue,
    External,
    Instance,
    ListValue,
    Method,
    Namespace,
    PathValue,
    Super,
    Unknown,
    Values,
    is_known_text,
    is_truncated,
    items_of,
    list_of,
    text_of,
    texts_of,
    union,
    unmarked,
)
from envaudit.static.source.linking.work import WorkMeter, cut_short, too_deep

_LEVELS_ON_A_STACK: Final = 400
FRAMES_NEEDED = _LEVELS_ON_A_STACK * 16
"""The recursion limit under which evaluation must run."""
_CATCH_UP_AT: Final = 100
# What threads, containers and texts cost on the work meter, which so bounds memory too.
_STEPS_FOR_A_CONTAINER: Final = 2
_STEPS_FOR_A_STACK: Final = 50
_CHARACTERS_A_STEP: Final = 64
_DEPTH = too_deep(40_000, reason="Its names depend on each other too deeply to be resolved.")
_WIDE_STEPS = Cap(50_000, Effect.DEFERRED, "A second try at a value takes {limit} steps.")
_NAME = Cap(150, Effect.CAUTIOUS, "A dotted name of over {limit} characters counts as computed.")
_NEEDED = cut_short(0, reason="A value here is too long, or has too many forms, to be worked out.")
_NO_NUMBERS = f.Each(f.Operation("Literal", (hashlib.sha256(b"[]").hexdigest(),)))
"""Ends a long list from which no numbers were dropped."""

_Kinds = dict[type, Callable[["Frame", Any], Values]]
CallersOf = Callable[[Unit], tuple[list[Caller], bool]]
"""The known calls of a function, and whether there can be others."""
_GETTERS = {"get", "pop", "setdefault", "__getitem__"}
_ATTRIBUTE_GETTERS = {"__getattribute__", "__getattr__"}
UNRESOLVED = ".<computed>"
"""Ends the name of something that is picked from a sensitive module at run time."""
_TOO_LONG = f"a very long name{UNRESOLVED}"
_KNOWN_TEXT = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.curdir": "."}
_KNOWN_TEXT |= {"sys.executable": "python", "os.devnull": "/dev/null"}
# What these names mean on a module, or in globals, of which nothing else is known.
_ON_ANY_MODULE = {
    **{name: name for name in ("os", "sys", "subprocess", "builtins")},
    **{name: f"builtins.{name}" for name in ("exec", "eval", "__import__")},
    **{name: f"os.{name}" for name in ("system", "execv", "execve", "fork")},
}
_INHERITED = (Unknown.LIBRARY_OBJECT, Unknown.TRUNCATED)
"""What is taken from one of these is of the same kind."""
_OWN_TYPES = frozenset({Module, Unit, Instance, Super})
_INTERNALS: dict[str, Callable[[Any], Any]] = {
    "__dict__": Namespace,
    "__code__": lambda owner: External("types.CodeType()"),
    **dict.fromkeys(("__builtins__", "f_builtins"), lambda owner: External("builtins")),
    **dict.fromkeys(
        ("__globals__", "f_globals", "f_locals"),
        lambda owner: Namespace(owner.module if isinstance(owner, Unit) else Unknown.ANY_MODULE),
    ),
}


class Frame:
    """A unit's code for any caller, for one call, or for one turn of a comprehension."""

    def __init__(self, unit: Unit, depth: int = 0) -> None:
        self.unit = unit
        self.depth = depth
        self.entered: tuple[Caller, Frame] | None = None
        self.fixed: dict[str, Values] | None = None
        self.is_catching_up = False
        self.memory: dict[int, Values] = {}
        self.self_values: Values = ()
        """What the first parameter of a method is."""
        self.self_name = ""
        """Its name, unless that is bound again. A shortcut for the commonest name of all."""
        parameters = unit.scope.parameters
        if unit.takes_self and unit.parent and parameters and parameters[0].positional:
            is_class = unit.is_decorated("classmethod") or unit.scope.name == "__new__"
            self.self_values = (unit.parent if is_class else Instance(unit.parent),)
            if len(unit.scope.bindings.get(parameters[0].name, ())) == 1:
                self.self_name = parameters[0].name

    def entering(self, function: Unit, caller: Caller) -> "Frame":
        frame = Frame(function, self.depth + 1)
        frame.entered = caller, self
        return frame

    def fixing(self, variable: str, values: Values) -> "Frame":
        frame = Frame(self.unit, self.depth + 1)
        frame.entered, frame.fixed = self.entered, {**(self.fixed or {}), variable: values}
        return frame


class Evaluator:
    """A first evaluator knows nothing of parameters, and gives the call graph.

    A second is given that graph, and follows arguments along it for the few places that matter.
    """

    def __init__(self, program: Program, first: "tuple[Members, CallersOf] | None" = None) -> None:
        self.program, self._meter = program, program.meter
        self.members = first[0] if first else Members(program, self.values)
        self.callers_of = first[1] if first else None
        self._wide: Evaluator | None = None
        self._too_wide: set[int] = set()
        self._frames = cache(Frame)
        """The frame of each unit for any caller, made on first use."""
        self._depth = 0
        self._stack_end = _LEVELS_ON_A_STACK
        self._steps_in_context = 0
        self._settled: dict[tuple[Module, str], Values] = {}
        """The values of names that have one meaning throughout their module."""
        self._common: dict[object, Values] = {}
        """The same for `holders`, which also keeps attributes, and values that are not known."""
        self._remembered: dict[Any, Values] = {}
        self._named_in: dict[Module, dict[str, External]] = {}
        self._kinds: _Kinds = {
            f.Bytes: lambda frame, node: (node.value,),
            f.Name: self._name,
            f.Attribute: self._attribute,
            f.CallResult: self._result,
            f.Item: self._item,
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
        # The second evaluator skips nothing, since that would change its order of evaluation.
        self._kinds_of_owner = self._kinds if first else self._kinds_of_holder

    def afresh(self) -> "Evaluator":
        """A second evaluator like this one, with nothing memoised."""
        assert self.callers_of
        return Evaluator(self.program, (self.members, self.callers_of))

    def bounded_values(self, unit: Unit, expression: f.Expr) -> Values:
        return self.within(self._frames(unit), expression)

    def values(self, unit: Unit, expression: f.Expr) -> Values:
        """Where a cap was hit, the second evaluator tries again with far higher ones."""
        values = self.within(self._frames(unit), expression)
        if self.callers_of is None or not is_truncated(values) or id(expression) in self._too_wide:
            return values
        self._wide = self._wide or self.afresh()
        meter = self._wide._meter = WorkMeter(0, _WIDE_STEPS)
        context = copy_context()
        context.run(PRECISION.set, WIDE)
        wide = context.run(self._wide.bounded_values, unit, expression)
        self._meter.spend(meter.steps)
        if meter.is_spent:  # What it has memoised is incomplete.
            self._wide = None
            self._too_wide.add(id(expression))
            return values
        whole = [value for value in values if not is_truncated((value,))]
        return tuple(dict.fromkeys((*whole, *wide)))

    def needed(self, unit: Unit, expressions: Iterable[f.Expr], line: int) -> Values:
        """The values that a check judges. If a cap still keeps any from it, that is a gap."""
        groups = [self.values(unit, expression) for expression in expressions]
        values = tuple(dict.fromkeys(value for group in groups for value in group))
        if is_truncated(values):
            _NEEDED.hit(unit.path, line)
        return values

    def holders(self, unit: Unit, expression: f.Expr) -> Values:
        """As `values`, without working out what is later put into a container."""
        root = expression.owner if type(expression) is f.Attribute else expression
        if type(root) is not f.Name or unit.module.settled_from.get(root.id, 0) > root.at:
            return self.within(self._frames(unit), expression, self._kinds_of_holder)
        # Such as `np.array`, which a module can use hundreds of times.
        key = unit.module, root.id, type(expression) is f.Attribute and expression.name
        values = self._common.get(key)
        if values is None:
            values = self.within(self._frames(unit), expression, self._kinds_of_holder)
            self._common[key] = values
        return values

    def values_at(self, sites: Iterable[Site]) -> Values:
        return union([self._once(self._frames(unit), value) for unit, value in sites])

    def within(self, frame: Frame, expression: f.Expr, kinds: _Kinds | None = None) -> Values:
        evaluate = (kinds or self._kinds).get(type(expression))
        if evaluate is None:
            return (expression,)
        if not self._meter.spend(1):
            return UNKNOWN
        if self._depth >= self._stack_end:
            return self._on_new_stack(frame, expression, kinds)
        if frame.depth:
            self._steps_in_context += 1
        elif not self._depth:
            self._steps_in_context = 0
        self._depth += 1
        try:
            return evaluate(frame, expression)
        except RecursionError:  # Chains of star imports and of base classes nest too.
            _DEPTH.hit(frame.unit.path)
            return UNKNOWN
        finally:
            self._depth -= 1

    def _on_new_stack(self, frame: Frame, expression: f.Expr, kinds: _Kinds | None) -> Values:
        """Go on in a new thread while this one waits, so that no chain is too long for a stack."""
        if _DEPTH.exceeded(self._depth + 1, frame.unit.path):
            return UNKNOWN
        self._meter.spend(_STEPS_FOR_A_STACK)
        self._stack_end += _LEVELS_ON_A_STACK
        try:
            with ThreadPoolExecutor(1) as pool:
                run = copy_context().run
                return pool.submit(lambda: run(self.within, frame, expression, kinds)).result()
        except RuntimeError:  # The system allows no more threads.
            _DEPTH.hit(frame.unit.path)
            return UNKNOWN
        finally:
            self._stack_end -= _LEVELS_ON_A_STACK

    def fold(self, function: Callable[..., Any], arguments: list[Values]) -> Values:
        """As `folding.fold`. Long or many results count as work, which bounds memory too."""
        values = UNKNOWN if self._meter.is_spent else folding.fold(function, arguments)
        self._meter.spend(sum(map(len, map(text_of, values))) // _CHARACTERS_A_STEP)
        if PRECISION.get() is WIDE:
            self._meter.spend(min(math.prod(map(len, arguments)), WIDE.constants.setting))
        return values

    def can_enter(self, frame: Frame) -> bool:
        """Whether to evaluate a call or a loop for its own arguments, which can be exponential."""
        precision = PRECISION.get()
        return self.callers_of is not None and not (
            precision.call_depth.exceeded(frame.depth + 1)
            or precision.call_steps.exceeded(self._steps_in_context)
        )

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
        return self.attribute_of(found, node.name) or UNKNOWN

    def from_stars(self, module: Module, name: str, *, unbound: bool) -> Values:
        """What the module's `from x import *` lines can give this name."""

        def search() -> Values:
            found = []
            for binding in module.top.scope.bindings["*"]:
                star: Any = binding.value
                sources = self.imported(f.Import(star.module, star.level), module)
                for value in self.attribute_of(sources, name, guess=False):
                    # What a library exports is not known. Assume the name is, if that is a risk.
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
            if Unknown.ANYTHING not in values:  # A cycle gives that too, until it is resolved.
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
        if self._depth > _CATCH_UP_AT and not frame.is_catching_up:
            self._evaluate_earlier(frame, name.at)
        groups = []
        for binding in bindings:
            home = module.units[binding.scope]
            groups.append(self._once(frame if home is unit else self._frames(home), binding.value))
        if len(bindings) > 1:
            self._meter.spend(len(bindings))
        if module.has_stars and home_of(unit, name.id).parent is None:
            unbound = not bindings and name.id not in BUILTINS
            groups.append(self.from_stars(module, name.id, unbound=unbound))
        if may_be_builtin:
            groups.append(self._builtin(module, name.id))
        return (groups[0] if len(groups) == 1 else union(groups)) or UNKNOWN

    def _evaluate_earlier(self, frame: Frame, until: int) -> None:
        """Evaluate earlier bindings from the first, so that a long chain of them stays shallow."""
        frame.is_catching_up = True
        units = frame.unit.module.units
        earlier = [
            b for group in frame.unit.scope.bindings.values() for b in group if b.at <= until
        ]
        for binding in sorted(earlier, key=lambda binding: binding.at):
            if units[binding.scope] is frame.unit:
                self._once(frame, binding.value)
        frame.is_catching_up = False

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
        if len(owners) == 1:
            return self._attribute_of_one(owners[0], node.name, True) or UNKNOWN
        return self.attribute_of(owners, node.name) or UNKNOWN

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

    def _result(self, frame: Frame, node: f.CallResult) -> Values:
        key = -1 - node.call
        known = frame.memory.get(key)
        if known is None:
            frame.memory[key] = UNKNOWN
            known = frame.memory[key] = _Invocation(self, frame, node.call).result() or UNKNOWN
        return known

    def _operation(self, frame: Frame, node: f.Operation) -> Values:
        name = node.operator
        if name == "Decorated":
            return self.within(frame, node.operands[0])
        if name == "Field":
            annotation = node.operands[0]
            is_imported = f.is_imported_field(annotation)
            named = self.callables_named_in(frame.unit.module) if is_imported else {}
            return (*self._instances(frame, annotation), *named.values(), Unknown.ANYTHING)
        if name == "Deleted":
            return ()
        if name not in folding.OPERATORS and name != "Format":
            return TRUNCATED if name == "Literal" else UNKNOWN
        operands = [self.within(frame, operand) for operand in node.operands]
        if name == "Format":
            return self.fold(folding.concatenate, operands)
        apply = partial(folding.binary, name)
        return reduce(lambda left, right: self.fold(apply, [left, right]), operands)

    def _sequence(self, frame: Frame, node: f.Sequence) -> Values:
        self._meter.spend(_STEPS_FOR_A_CONTAINER)
        cells = [self.within(frame, item) for item in node.items]
        kinds = list(map(type, node.items))
        if f.Each not in kinds:
            return (ListValue(tuple(cells)),)
        known, last = kinds.index(f.Each), node.items[-1]
        if last == _NO_NUMBERS:
            cells[-1] = UNKNOWN
        elif type(last) is f.Each and getattr(last.source, "operator", "") == "Literal":
            cells = [(*cell, Unknown.TRUNCATED) for cell in cells]  # The other items have moved.
        return (ListValue(tuple(cells[:known]), union(cells[known:])),)

    def _mapping(self, frame: Frame, node: f.Mapping) -> Values:
        self._meter.spend(_STEPS_FOR_A_CONTAINER)
        entries: dict[Any, Values] = {}
        rest = []
        for key, value in zip(node.keys, node.values, strict=True):
            keys, values = self.within(frame, key), self.within(frame, value)
            if len(keys) == 1 and isinstance(keys[0], CONSTANTS):
                entries[keys[0]] = values
            else:
                rest.append(values)
        return (DictValue(entries, union(rest)),)

    def _comprehension(self, frame: Frame, node: f.Comprehension) -> Values:
        is_cut = bool(node.variable and self.callers_of) and not self.can_enter(frame)
        if node.variable and self.callers_of and not is_cut:
            sources, items = self.within(frame, node.source), PRECISION.get().items
            is_cut, sources = is_truncated(sources), unmarked(sources)
            source: Any = sources[0] if len(sources) == 1 else None
            if isinstance(source, bytes) or is_known_text(source):
                source = list_of(items.first(source))
            if isinstance(source, ListValue) and not source.rest:
                if not items.exceeded(len(source.cells) + 1):
                    frames = [frame.fixing(node.variable, cell) for cell in source.cells]
                    cells = tuple([self.within(inner, node.item) for inner in frames])
                    return (ListValue(cells, (), is_cut),)
                is_cut = True
        return (ListValue((), self.within(frame, node.item), is_cut),)

    def _passed(self, frame: Frame, node: f.Passed) -> Values:
        unit, index = frame.unit, node.parameter
        parameter = unit.scope.parameters[index]
        if index == 0 and frame.self_values:
            return frame.self_values
        outer = self._frames(unit.parent or unit)
        if frame.entered:
            caller, calling_frame = frame.entered
            given = [self.within(calling_frame, a) for a in argument_for(unit, index, caller)]
            return union(given) if given else self.within(outer, parameter.default)
        callers, is_open = self.callers_of(unit) if self.callers_of else ([], True)
        groups, needs_default = [], is_open
        for caller in callers:
            arguments = [] if caller.guessed else argument_for(unit, index, caller)
            groups += [self.bounded_values(caller.unit, argument) for argument in arguments]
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
                elif isinstance(value, External) and _is_third_party_with_methods(value.name):
                    package, name = value.name.partition(".")[0], value.name.rpartition(".")[2]
                    found.append(External(f"{package}{BUILT}.{name}()"))
        return tuple(found)

    def attribute_of(self, owners: Values, name: str, guess: bool = True) -> Values:
        if len(owners) == 1:
            return self._attribute_of_one(owners[0], name, guess)
        return union([self._attribute_of_one(owner, name, guess) for owner in owners])

    def looked_up(self, owners: Values, names: Values) -> Values:
        found = [self.attribute_of(owners, name) for name in names if is_known_text(name)]
        if is_truncated(names) or Unknown.TRUNCATED in owners:
            found.append((Unknown.TRUNCATED,))
        if not all(map(is_known_text, names)):
            for owner in owners:
                if isinstance(owner, External) and is_sensitive_module(owner.name):
                    found.append((External(owner.name + UNRESOLVED),))
                elif owner is Unknown.LOADED_MODULE:
                    found.append((External(f"sys.modules{UNRESOLVED}"),))
                else:
                    is_module = isinstance(owner, Module) or owner is Unknown.ANY_MODULE
                    found.append((Unknown.ANY_MODULE,) if is_module else UNKNOWN)
                    if isinstance(owner, Module):
                        found.append(self._imported_callables(owner))
        return union(found)

    def modules_named(self, names: Values, importer: Module) -> Values:
        return union(
            self.imported(f.Import(name), importer)
            if is_known_text(name)
            else (name if name is Unknown.TRUNCATED else Unknown.ANY_MODULE,)
            for name in names
        )

    def object_named(self, name: str, importer: Module | None) -> Values:
        """What `module:attribute` or `module.attribute` leads to."""
        module, colon, attributes = name.partition(":")
        if not colon:
            module, _, attributes = name.partition(".")
        values = self.imported(f.Import(module.strip()), importer)
        for attribute in filter(None, attributes.strip().split(".")):
            values = self.attribute_of(values, attribute)
        return values

    def callables_named_in(self, module: Module) -> dict[str, External]:
        """The module's strings, such as `"os:system"`, that name a callable with a capability."""
        if module not in self._named_in:
            words = (word for unit in module.units for word in unit.scope.words)
            names = {word: word.replace(":", ".") for word in words if not word.isidentifier()}
            self._named_in[module] = {
                word: External(canonical(name))
                for word, name in names.items()
                if "." in name
                and may_be_api(name.rpartition(".")[2])
                and any(api.capability and not api.only_if for api in apis_of(canonical(name)))
            }
        return self._named_in[module]

    def item_by_key(self, frame: Frame, owner: Any, keys: Values) -> Values:
        if isinstance(owner, ListValue):
            size = len(owner.cells)
            if all(
                isinstance(key, int) and (0 if owner.rest else -size) <= key < size for key in keys
            ):
                return union([owner.cells[key] for key in keys])
            return union([*owner.cells, owner.rest])
        if isinstance(owner, DictValue):
            known = all(isinstance(key, CONSTANTS) and f.HOLE not in str(key) for key in keys)
            entries = (
                [owner.entries.get(key, ()) for key in keys] if known else owner.entries.values()
            )
            return union([*entries, owner.rest])
        if isinstance(owner, Namespace):
            return self.looked_up((owner.owner,), keys)
        if isinstance(owner, External):
            if owner.name == "sys.modules":
                modules = self.modules_named(keys, frame.unit.module)
                return (*modules, Unknown.LOADED_MODULE) if Unknown.ANYTHING in keys else modules
            if owner.name == "builtins":  # `__builtins__` is a dictionary in an imported module.
                return self.looked_up((owner,), keys)
            if owner.name == "os.environ":
                return tuple(
                    "~" if key in ("HOME", "USERPROFILE") else Unknown.ANYTHING for key in keys
                )
            if owner.name.startswith("ctypes."):
                return (External(f"{owner.name}.<item>"),)
        if isinstance(owner, bytes) or is_known_text(owner):
            return self.fold(getitem, [(owner,), keys])
        return (owner,) if isinstance(owner, Unit) or owner is Unknown.TRUNCATED else UNKNOWN

    def returned_by(self, function: Unit) -> Values:
        sites = (Site(function, value) for value in function.scope.returns)
        return self.remember(function, lambda: self.values_at(sites) or (None,))

    def _imported_callables(self, module: Module) -> Values:
        """The listed APIs that a module has imported by name."""
        imported = [
            self.bounded_values(module.top, i.value)
            for unit in module.units
            for i in unit.scope.imports
        ]
        return tuple(v for v in union(imported) if isinstance(v, External) and apis_of(v.name))

    def _item(self, frame: Frame, node: f.Item) -> Values:
        owners = self.within(frame, node.owner)
        if owners == UNKNOWN:
            return UNKNOWN
        if isinstance(node.key, f.Operation) and node.key.operator == "Slice":
            bounds = [self.within(frame, bound) for bound in node.key.operands]
            return self.fold(folding.sliced, [owners, *bounds])
        # `sys.modules[cls.__module__]` is a common idiom, and no free choice of module.
        keys = (f.HOLE,) if f.last_name(node.key) == "__module__" else self.within(frame, node.key)
        return union([self.item_by_key(frame, owner, keys) for owner in owners]) or UNKNOWN

    def _attribute_of_one(self, owner: Any, name: str, guess: bool) -> Values:
        if name in _INTERNALS:
            return (_INTERNALS[name](owner),)
        kind = type(owner)
        if kind in _OWN_TYPES:
            own = self._remembered.get((owner, name))
            if own is None:
                own = self.remember((owner, name), self._own_attribute, owner, name)
            return own or (_of_unknown(name) if guess else ())
        if kind is External:
            is_plain = owner.receiver is None and owner.made_at is None
            return _of_named(owner.name, name) if is_plain else _of_external(owner, name)
        if kind is PathValue:
            folded = folding.path_attribute(owner, name)
            return (folded or External(f"pathlib.Path().{name}", receiver=owner),)
        if name in _ON_ANY_MODULE and owner is Unknown.ANY_MODULE:
            return (External(_ON_ANY_MODULE[name]),)
        if kind is Unknown and guess:
            return _of_unknown(name, owner if owner in _INHERITED else Unknown.ANYTHING)
        return (owner,) if name == "__call__" else ()

    def _own_attribute(self, owner: Module | Unit | Instance | Super, name: str) -> Values:
        values = self.values_at(self.members.sites(owner, name))
        if isinstance(owner, Module):
            if name in ("__file__", "__path__"):
                folder = f"{ROOT}/{owner.folder}"
                return (
                    (f"{ROOT}/{owner.path}",) if name == "__file__" else (ListValue(((folder,),)),)
                )
            submodule = self.program.submodule(owner, name)
            if submodule:  # `from . import name` binds the name to this very lookup.
                values = (submodule, *(value for value in values if value is not Unknown.ANYTHING))
            return union([values, self.from_stars(owner, name, unbound=False)])
        unit = owner if isinstance(owner, Unit) else owner.of
        if name == "__class__":
            return (unit,)
        if name == "__call__" and unit.is_function:
            return (unit,)
        groups = [self._bind_method(owner, value) for value in values]
        if not values:
            instance = "" if isinstance(owner, Unit) else "()"
            for base in self.members.outside_bases(unit):
                inherited = base if name == "__init__" else member(base + instance, name)
                if apis_of(inherited):
                    groups.append((External(inherited),))
        return union(groups)

    def _bind_method(self, owner: Any, value: Any) -> Values:
        if not (isinstance(value, Unit) and value.takes_self):
            return (value,)
        if value.is_decorated("property", "cached_property", "setter"):
            return (Method(value), *self.returned_by(value))
        is_bound = not isinstance(owner, Unit) or value.is_decorated("classmethod")
        return (Method(value) if is_bound else value,)


def _matters(name: str) -> bool:
    return bool(apis_of(name)) or is_sensitive_module(name) or name in ("os.path", "os.environ")


def _is_third_party_with_methods(name: str) -> bool:
    package = name.partition(".")[0]
    return has_derived_apis(package) and package not in sys.stdlib_module_names


def _entry_point_name(module: Any, attributes: Any) -> str:
    cells = attributes.cells if type(attributes) is ListValue else (UNKNOWN,)
    names = [text_of(cell[0]) if len(cell) == 1 else f.HOLE for cell in cells]
    return ".".join([text_of(module), *names])


def _grown(value: Any, added: Values, only_appends: bool) -> Any:
    if type(value) is DictValue:
        return DictValue(value.entries, union([value.rest, added]))
    if type(value) is ListValue:
        if only_appends:
            return ListValue(value.cells, union([value.rest, added]), value.is_truncated)
        return ListValue((), union([*value.cells, value.rest, added]), value.is_truncated)
    return value


def absolute_name(name: str, package: str) -> str:
    """What `import_module` makes of a name that may start with dots."""
    dots = len(name) - len(name.lstrip("."))
    return f"{package.rsplit('.', dots - 1)[0]}.{name[dots:]}".rstrip(".") if dots else name


class _Invocation:
    """The value of one call. The methods that are named after builtins model those."""

    def __init__(self, evaluator: Evaluator, frame: Frame, index: int) -> None:
        self.evaluator, self.frame, self.index = evaluator, frame, index
        self.module = frame.unit.module
        self.call = self.module.facts.calls[index]

    def result(self) -> Values:
        function, groups = self.call.function, []
        if type(function) is f.Attribute:
            others = []
            for owner in self.evaluator.within(self.frame, function.owner):
                if (folded := self._builtin_method(owner, function.name)) is None:
                    others.append(owner)
                else:
                    groups.append(folded)
            callees = self.evaluator.attribute_of(tuple(others), function.name)
        else:
            callees = self.evaluator.within(self.frame, function)
        groups += [self._of(callee) for callee in callees]
        if self.evaluator.callables_named_in(self.module) and any(map(_may_resolve, callees)):
            groups.append(self._named_by_arguments())
        return union(groups)

    def _named_by_arguments(self) -> Values:
        named = self.evaluator.callables_named_in(self.module)
        values = union([*self.arguments(), *self.keywords().values()])
        return tuple(named[value] for value in values if type(value) is str and value in named)

    def argument(self, *ways: int | str) -> Values:
        return union([self.evaluator.within(self.frame, e) for e in given(self.call, ways)])

    def arguments(self) -> list[Values]:
        return [self.evaluator.within(self.frame, item) for item in self.call.arguments]

    def keywords(self) -> dict[str, Values]:
        return {k: self.evaluator.within(self.frame, v) for k, v in self.call.keywords.items()}

    def _of(self, callee: Any) -> Values:
        if type(callee) is External:
            return self._of_external(callee)
        if type(callee) is Instance:
            methods = self.evaluator.attribute_of((callee,), "__call__")
            return union([self._of(m) if isinstance(m, Method) else UNKNOWN for m in methods])
        if isinstance(callee, Unit) and callee.is_class:
            return (Instance(callee),)
        if not isinstance(callee, Unit | Method):
            return () if callee is None else (callee,) if callee in _INHERITED else UNKNOWN
        function = callee.function if isinstance(callee, Method) else callee
        has_arguments = bool(self.call.arguments or self.call.keywords)
        if has_arguments and self.evaluator.can_enter(self.frame):
            caller = Caller(self.frame.unit, self.call, isinstance(callee, Method))
            inner = self.frame.entering(function, caller)
            return union([self.evaluator.within(inner, value) for value in function.scope.returns])
        values = self.evaluator.returned_by(function)
        # This is the result for any caller, so it has holes where callers differ.
        is_cut = has_arguments and self.evaluator.callers_of is not None
        if is_cut and any(type(value) is str and f.HOLE in value for value in values):
            return (*values, Unknown.TRUNCATED)
        return values

    def _of_external(self, callee: External) -> Values:
        name = callee.name
        if special := _SPECIAL.get(name):
            return special(self)
        if name in folding.FUNCTIONS:
            return self.evaluator.fold(folding.FUNCTIONS[name], self.arguments())
        apis = apis_of(name)
        if importer := next((api for api in apis if api.use is Use.IMPORT), None):
            names = (callee.receiver,) if callee.receiver else self.argument(*importer.argument)
            return union(map(self._named, names if importer.argument else self.argument(0, "name")))
        if apis and apis[0].use is Use.FIND_PROGRAM:
            return self.argument(*apis[0].argument)
        package = name.partition(".")[0]
        is_library = (is_known_package(package) or has_derived_apis(package)) and package != "?"
        if name.startswith("builtins.") and not apis:
            return UNKNOWN
        if name.count("()") > 1 and _is_third_party_with_methods(name):
            # The end of a builder's chain. Its methods are known by their names alone.
            return (Unknown.LIBRARY_OBJECT, External(f"{package}{BUILT}()"))
        if not is_library or name.count("()") > 1:
            return (Unknown.LIBRARY_OBJECT,)
        made_at = (self.frame.unit, self.index) if any(a.handle for a in apis) else callee.made_at
        return (External(f"{name}()", made_at=made_at),)

    def _named(self, name: Any) -> Values:
        if is_known_text(name):
            return self.evaluator.object_named(name, self.module)
        return (name if name is Unknown.TRUNCATED else Unknown.ANY_MODULE,)

    def _builtin_method(self, owner: Any, name: str) -> Values | None:
        kind = type(owner)
        if kind is str or kind is bytes:
            method = partial(folding.text_method, name, self.keywords())
            return self.evaluator.fold(method, [(owner,), *self.arguments()])
        if kind is PathValue and name in folding.PATH_METHODS:
            return self.evaluator.fold(folding.PATH_METHODS[name], [(owner,), *self.arguments()])
        if name in _ATTRIBUTE_GETTERS and len(self.call.arguments) == 1:
            return self.evaluator.looked_up((owner,), self.argument(0))
        is_mapping = kind is External and owner.name in _MAPPINGS
        if not (is_mapping or kind in (ListValue, DictValue, Namespace)):
            return None
        if name in _GETTERS:
            found = self.evaluator.item_by_key(self.frame, owner, self.argument(0) or UNKNOWN)
            return union([found, self.argument(1, "default")])
        if name == "copy":
            return (owner,)
        if name in ("values", "items"):
            held = self.evaluator.item_by_key(self.frame, owner, UNKNOWN)
            if name == "items":
                keys = tuple(owner.entries) if isinstance(owner, DictValue) else ()
                keys += TRUNCATED if is_truncated((owner,)) else ()
                held = (ListValue((union([keys, UNKNOWN]), held)),)
            return (ListValue((), held),)
        return None if is_mapping else UNKNOWN

    def getattr(self) -> Values:
        found = self.evaluator.looked_up(self.argument(0), self.argument(1))
        return union([found, self.argument(2)])

    def vars(self) -> Values:
        return tuple(Namespace(owner) for owner in self.argument(0) or (self.module,))

    def super(self) -> Values:
        return (Super(self.frame.unit.owner),) if self.frame.unit.owner else UNKNOWN

    def type(self) -> Values:
        return tuple(map(_type_of, self.argument(0)))

    def dict(self) -> Values:
        keywords = self.keywords()
        sources = union([*self.arguments(), keywords.pop("**", ())])
        kept = tuple(source for source in sources if isinstance(source, Namespace))
        return (DictValue(keywords, items_of(sources)), *kept)

    def map(self) -> Values:
        rows = self.argument(1)
        if self.argument(0) == (External("builtins.chr"),) and len(rows) == 1:
            row = rows[0]
            if isinstance(row, ListValue):
                return (
                    ListValue(
                        tuple(self.evaluator.fold(chr, [cell]) for cell in row.cells), row.rest
                    ),
                )
        return UNKNOWN

    def getenv(self) -> Values:
        keys = self.argument(0, "key")
        found = self.evaluator.item_by_key(self.frame, External("os.environ"), keys)
        return union([found, self.argument(1, "default")])

    def import_module(self) -> Values:
        packages = self.argument(1, "package") or ("",)
        names = self.evaluator.fold(
            lambda name, package: absolute_name(text_of(name), text_of(package)),
            [self.argument(0, "name"), packages],
        )
        return self.evaluator.modules_named(names, self.module)

    def dunder_import(self) -> Values:
        names = self.argument(0, "name")
        tops = self.evaluator.fold(lambda name: name.partition(".")[0], [names])
        chosen = union([names, tops]) if given(self.call, (3, "fromlist")) else tops
        return self.evaluator.modules_named(chosen, self.module)

    def entry_point(self) -> Values:
        names = [name for name in self.argument(1, "value") if name is not None] or UNKNOWN
        return tuple(External("importlib.metadata.EntryPoint()", name) for name in names)

    def setuptools_entry_point(self) -> Values:
        """Made from its parts, or parsed from `name = module:object [extras]`."""
        if given(self.call, (1, "module_name")) and f.last_name(self.call.function) != "parse":
            parts = [self.argument(1, "module_name"), self.argument(2, "attrs") or (ListValue(()),)]
            names = self.evaluator.fold(_entry_point_name, parts)
        else:
            lines = texts_of(self.argument(0, "src"))
            names = tuple(re.sub(r"^[^=]*=|\[.*|\s", "", line) for line in lines)
        return tuple(External("pkg_resources.EntryPoint()", name) for name in names or UNKNOWN)

    def resource(self) -> Values:
        """The path of a package's data, as `importlib.resources` and `pkg_resources` give it."""
        anchors = self.argument(0) or (self.module,)
        named = self.evaluator.modules_named(anchors, self.module)
        folders = [f"{ROOT}/{m.folder}" for m in (*anchors, *named) if isinstance(m, Module)]
        return self.evaluator.fold(
            lambda *parts: PathValue(posixpath.join(*map(text_of, parts))),
            [tuple(folders), *self.arguments()[1:]],
        )


def _may_resolve(callee: Any) -> bool:
    """Whether this may give the object that a string names, though no table says so.

    Too many libraries have such a function to list them. Those of the standard library are listed.
    """
    if type(callee) is not External:
        return callee is Unknown.LIBRARY_OBJECT
    return callee.name.partition(".")[0] not in sys.stdlib_module_names


def _type_of(value: Any) -> Any:
    if isinstance(value, Unit) and value.is_function:
        return External("types.FunctionType")
    if isinstance(value, External) and value.name.endswith("()"):
        return External(value.name.removesuffix("()"))
    return value.of if isinstance(value, Instance) else Unknown.ANYTHING


def _first(invocation: _Invocation) -> Values:
    return invocation.argument(0)


def _an_item(invocation: _Invocation) -> Values:
    return items_of(invocation.argument(0))


@lru_cache(maxsize=1 << 16)
def _of_unknown(name: str, otherwise: Unknown = Unknown.ANYTHING) -> Values:
    if apis_of(f"?.{name}") or name.lstrip("_") in ("os", "subprocess"):
        return (External(f"?.{name}"), otherwise)
    return (otherwise,)


@lru_cache(maxsize=1 << 16)
def _of_named(owner: str, name: str) -> Values:
    return _of_external(External(owner), name)


def _of_external(owner: External, name: str) -> Values:
    if owner.name.startswith("?."):
        module = canonical(owner.name[2:].lstrip("_"))
        is_api = is_sensitive_module(module) and apis_of(member(module, name))
        return (External(member(module, name)),) if is_api else ()
    full = member(owner.name, name)
    if full in _KNOWN_TEXT:
        return (_KNOWN_TEXT[full],)
    if _NAME.exceeded(len(full)) or owner.name == _TOO_LONG:
        return (*_of_unknown(name), External(_TOO_LONG))
    is_complete = "()" not in full and is_known_package(full.partition(".")[0])
    # The call that made this spec has said which file its loader runs.
    is_complete = is_complete or full.startswith("importlib.util.spec_from_file_location()")
    if apis_of(f"?.{name}") and not is_complete and all(api.only_if for api in apis_of(full)):
        return (External(full, made_at=owner.made_at), External(f"?.{name}"))
    return (External(full, owner.receiver, owner.made_at),)


_LIKE_THEIR_ARGUMENT = (
    *(f"builtins.{name}" for name in ("list", "tuple", "set", "sorted", "iter", "staticmethod")),
    *("functools.partial", "copy.copy", "copy.deepcopy", "contextlib.closing"),
    *("importlib.reload", "importlib.util.module_from_spec", "importlib.resources.as_file"),
)
_MAPPINGS = ("sys.modules", "os.environ", "builtins")
_SPECIAL: dict[str, Callable[[_Invocation], Values]] = {
    "builtins.getattr": _Invocation.getattr,
    "builtins.vars": _Invocation.vars,
    "builtins.globals": _Invocation.vars,
    "builtins.locals": _Invocation.vars,
    "builtins.super": _Invocation.super,
    "builtins.type": _Invocation.type,
    "builtins.dict": _Invocation.dict,
    "builtins.map": _Invocation.map,
    "builtins.__import__": _Invocation.dunder_import,
    "importlib.import_module": _Invocation.import_module,
    "importlib.util.find_spec": _Invocation.import_module,
    "importlib.metadata.EntryPoint": _Invocation.entry_point,
    "pkg_resources.EntryPoint": _Invocation.setuptools_entry_point,
    "pkg_resources.EntryPoint.parse": _Invocation.setuptools_entry_point,
    "os.getenv": _Invocation.getenv,
    "typing.cast": lambda invocation: invocation.argument(1),
    "builtins.enumerate": lambda invocation: (
        ListValue((), (ListValue((UNKNOWN, _an_item(invocation))),)),
    ),
    **dict.fromkeys(("builtins.next", "random.choice"), _an_item),
    **dict.fromkeys(_LIKE_THEIR_ARGUMENT, _first),
    **dict.fromkeys(
        (
            "importlib.resources.files",
            "importlib.resources.path",
            "pkg_resources.resource_filename",
        ),
        _Invocation.resource,
    ),
}
