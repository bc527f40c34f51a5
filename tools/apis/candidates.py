"""The public callables of one library whose argument reaches a call in the written tables.

Names are resolved by envaudit's own evaluator. From each listed call, the search goes backwards:
to the parameters that its subject is made from, and then to the callers that fill those in.
"""

import ast
import re
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from envaudit.knowledge.apis import Api, Argument, Use, apis_of, may_be_api
from envaudit.model.snapshot import Project
from envaudit.static.source import facts as f
from envaudit.static.source.linking.bindings import (
    Caller,
    argument_for,
    bindings_of,
    given,
    is_self,
)
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.graph import CONTAINER_METHODS
from envaudit.static.source.linking.program import Module, Program, Unit
from envaudit.static.source.linking.values import External, Method, Unknown
from envaudit.static.source.reading.extraction import extract_facts

# Text that a library works into code of its own is rarely a program, so it counts as a formula.
_USES = {use: use for use in (Use.LOADER, Use.NETWORK, Use.NATIVE, Use.IMPORT, Use.CODE_FILE)}
_USES |= {Use.SHELL: Use.COMMAND, Use.COMMAND: Use.COMMAND}
_USES |= {Use.CODE: Use.EXPRESSION, Use.EXPRESSION: Use.EXPRESSION}
_MOST_CALLS = 7
_MOST_WEAK_CALLS = 3
"""Longer routes to an import, a formula or a possible URL are nearly all false."""
_MOST_NAMESAKES = 3
_RUN_NOTHING = ("builtins.compile", "importlib.util.find_spec")
_RUN_AS_GIVEN = [("builtins.exec",), ("builtins.eval",)]
_LOADS = re.compile(r"load(?<!upload)|restore|unpickle|unpack|deserial|from_(ch|file|path|dir|hdf)")
# The search ignores types, so a parameter's name has to agree with what it is said to reach.
_FILE = r"path|file|dir|folder|^f$|^fp$|fname|uri|url|^location|source|^src$|lib"
_PARAMETERS = {
    Use.LOADER: rf"{_FILE}|checkpoint$|ckpt|buf$|stream|bytes|packed|pickle|serial|^s$|payload",
    Use.NETWORK: rf"{_FILE}|host|addr|endpoint|server|origin|^io$|^ip$|link|image|proxy",
    Use.COMMAND: r"cmd|command|^args$|argv|exe|program|editor|binary|script|shell|^path$",
    Use.EXPRESSION: r"expr|code|source|^src$|stmt|statement|string|^s$|text|formula|cmd|line"
    r"|script",
    Use.IMPORT: r"name|module|path|import|target|entry|spec|^app|class|uri|string|^s$|ref",
    Use.CODE_FILE: rf"{_FILE}|script|module",
    Use.NATIVE: rf"{_FILE}|name",
}
_CARRIES_NOTHING = {"dumps", "len", "type", "isinstance", "hash", "int", "bool", "id", "repr"}
_CARRIES_NOTHING |= {"getattr", "hasattr", "hexdigest", "mkdtemp", "NamedTemporaryFile", "super"}
_PARTS = {"name", "parent", "path", "host", "hostname", "netloc", "url", "full_url", "buffer"}
_CONSTRUCTORS = ("__init__", "__new__")


class Reach(NamedTuple):
    use: Use
    needs_url: bool
    route: tuple[str, ...]


class Candidate(NamedTuple):
    name: str
    """Where it is defined."""
    spellings: list[str]
    use: str
    argument: list[int | str]
    needs_url: bool
    route: list[str]


def parse(content: bytes) -> f.Facts:
    try:
        with warnings.catch_warnings(action="ignore"):
            return extract_facts(ast.parse(content))
    except (SyntaxError, ValueError):  # Templates, and files for other versions of Python.
        return f.Facts()


class Library:
    def __init__(self, facts: dict[str, f.Facts]) -> None:
        self.program = Program(facts, (), Project())
        self.program.meter.spend = lambda steps: True  # A known library is not hostile.
        self.evaluator = Evaluator(self.program)
        self.members = self.evaluator.members
        self.members.link_classes()
        self.calls: dict[str, list[tuple[Unit, f.Call]]] = defaultdict(list)
        self.defined: dict[str, list[Unit]] = defaultdict(list)
        self.exported: set[str] = set()
        for module in self.program.modules:
            self._index(module)
        self.reaches: dict[tuple[Unit, int, Use], Reach] = {}
        self._pending: deque[tuple[Unit, int, Reach]] = deque()

    def _index(self, module: Module) -> None:
        if "/_" not in _dotted(module).replace(".", "/"):
            self.exported.update(module.top.scope.bindings, module.top.scope.words)
        renamed = {
            name: binding.value.name
            for unit in module.units
            for name, bindings in unit.scope.bindings.items()
            for binding in bindings
            if isinstance(binding.value, f.Import) and binding.value.name
        }
        for unit in module.units[1:]:
            if _is_reachable_by_name(unit):
                self.defined[unit.scope.name].append(unit)
            for call in unit.calls():
                name = f.last_name(call.function) or ""
                self.calls[renamed.get(name, name)].append((unit, call))

    def candidates(self) -> list[Candidate]:
        for name in filter(may_be_api, list(self.calls)):
            for unit, call in self.calls[name]:
                self._start_at(unit, call)
        while self._pending:
            function, index, reach = self._pending.popleft()
            is_weak = reach.needs_url or reach.use in (Use.IMPORT, Use.EXPRESSION)
            if len(reach.route) > (_MOST_WEAK_CALLS if is_weak else _MOST_CALLS):
                continue
            for caller in self._callers(function):
                self._note(caller.unit, argument_for(function, index, caller), reach)
        found: dict[tuple[Unit, Use], tuple[int, Reach]] = {}
        for (function, index, use), reach in sorted(self.reaches.items(), key=lambda r: r[0][1]):
            parameter = function.scope.parameters[index].name
            is_loader = use is Use.LOADER and _LOADS.search(function.scope.name)
            is_loader = is_loader and index == function.takes_self
            if is_loader or re.search(_PARAMETERS[use], parameter.lower()):
                found.setdefault((function, use), (index, reach))
            elif reach.route[-1] == "builtins.exec" and re.search("file|path", parameter):
                found.setdefault((function, Use.CODE_FILE), (index, reach))
        flagged = {(_called_as(function), use) for function, use in found}
        return [
            Candidate(
                f"{_dotted(function.module)}.{_called_as(function).name}",
                self._spellings(function, use, flagged),
                (
                    Use.CODE if reach.route[1:] in _RUN_AS_GIVEN and use is Use.EXPRESSION else use
                ).value,
                _ways(function, index),
                _needs_url(function.scope.parameters[index].name, reach),
                list(reach.route[1:]),
            )
            for (function, use), (index, reach) in found.items()
            if self._is_public(_called_as(function))
        ]

    def _start_at(self, unit: Unit, call: f.Call) -> None:
        for callee in self.evaluator.holders(unit, call.function):
            for api in apis_of(callee.name) if isinstance(callee, External) else ():
                is_start = api.use in _USES and callee.name not in _RUN_NOTHING
                if is_start and self._applies(unit, call, api):
                    subject = _written(call, api.argument)
                    if api.use is Use.COMMAND and not call.keywords.get("shell"):
                        subject = [word for value in subject for word in _programs(unit, value)]
                    needs_url = bool(api.only_if and api.only_if.test == "is-url")
                    self._note(unit, subject, Reach(_USES[api.use], needs_url, (callee.name,)))

    def _applies(self, unit: Unit, call: f.Call, api: Api) -> bool:
        if api.only_if is None or api.only_if.test == "is-url":
            return True
        written = _written(call, api.only_if.argument)
        values = [value for e in written for value in self.evaluator.values(unit, e)]
        if api.only_if.test == "is-unsafe-yaml":
            return not any("Safe" in str(f.last_name(e)) for e in written)
        if api.only_if.test == "may-be-false":
            return not values or False in values or True not in values
        return api.only_if.test == "may-be-true" and True in values

    def _note(self, unit: Unit, subject: list[f.Expr], reach: Reach) -> None:
        for function, index in self._origins(unit, subject):
            known = self.reaches.get((function, index, reach.use))
            if known is None or (known.needs_url and not reach.needs_url):
                route = (function.name, *([] if function is unit else [unit.name]), *reach.route)
                longer = self.reaches[function, index, reach.use] = reach._replace(route=route)
                self._pending.append((function, index, longer))

    def _origins(self, unit: Unit, subject: list[f.Expr]) -> Iterator[tuple[Unit, int]]:
        """The parameters that these are made from, through variables and attributes of `self`."""
        pending, seen = [(unit, value) for value in subject], set()
        while pending:
            unit, value = pending.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, f.Passed):
                if value.parameter or not unit.takes_self:
                    yield unit, value.parameter
            elif isinstance(value, f.Name):
                homes = [(unit.module.units[b.scope], b) for b in bindings_of(unit, value)[0]]
                pending += [(home, binding.value) for home, binding in homes if home.is_function]
            elif isinstance(value, f.Attribute) and unit.owner and is_self(unit, value.owner):
                for owner in self.members.ancestry(unit.owner):
                    stored = self.members.stored_by(owner, value.name)
                    pending += [s for s in stored if s.unit.scope.name in _CONSTRUCTORS]
            else:
                pending += [(unit, part) for part in _parts(unit, value)]

    def _callers(self, function: Unit) -> Iterator[Caller]:
        name = function.scope.name
        is_constructor = _called_as(function) is not function
        heirs = self._heirs(function) if is_constructor else []
        is_rare = len(self.defined[name]) <= _MOST_NAMESAKES or _LOADS.search(name)
        may_guess = function.takes_self and is_rare and not is_constructor
        may_guess = may_guess and name not in {*CONTAINER_METHODS, "read", "write", "open"}
        for called in dict.fromkeys([name, *(heir.scope.name for heir in heirs)]):
            for unit, call in self.calls.get(called, ()):
                for callee in self.evaluator.holders(unit, call.function):
                    if callee is function or callee in heirs:
                        yield Caller(unit, call, callee is not function)
                    elif self._may_be(callee, function) or (
                        may_guess and callee is Unknown.ANYTHING and _is_method_call(call)
                    ):
                        yield Caller(unit, call, True)
        for unit, call in self.calls.get("cls", ()) if heirs else ():
            if unit.owner in heirs:
                yield Caller(unit, call, True)

    def _may_be(self, callee: object, function: Unit) -> bool:
        """A method of a base class stands for those that override it."""
        if not isinstance(callee, Method) or not function.takes_self:
            return False
        if function.scope.name in _CONSTRUCTORS:
            return callee.function is function
        return callee.function.parent in self.members.ancestry(function.parent)

    def _heirs(self, method: Unit) -> list[Unit]:
        """Its class, and the subclasses that do not override it."""
        owner, name = method.parent, method.scope.name
        return [
            heir
            for heir in (owner, *self.members.subclasses(owner))
            if next((c for c in self.members.ancestry(heir) if name in c.scope.bindings), 0)
            is owner
        ]

    def _is_public(self, unit: Unit) -> bool:
        name = unit.scope.name
        if not _is_reachable_by_name(unit) or name.startswith("_"):
            return False
        if not unit.parent.is_class:
            return name in self.exported
        return any(map(self._is_public, [unit.parent, *self.members.subclasses(unit.parent)]))

    def _spellings(self, function: Unit, use: Use, flagged: set[tuple[Unit, Use]]) -> list[str]:
        """The shortest names that tell it from the library's harmless namesakes."""
        unit = _called_as(function)
        name, package = unit.scope.name, _dotted(unit.module).partition(".")[0]
        namesakes = [other for other in self.defined[name] if not _is_abstract(other)]
        is_telling = "_" in name or not name.islower() or _LOADS.search(name)
        if is_telling and all((other, use) in flagged for other in namesakes):
            return [f"{package}.**.{name}"]
        if unit.is_function and unit.parent.is_class:
            methods = [other for other in namesakes if other.parent.is_class]
            are_most = 2 * sum((other, use) in flagged for other in methods) >= len(methods)
            if use is Use.LOADER and _LOADS.search(name) and are_most:
                spellings = [f"{package}.*().{name}"]  # Whatever built the object.
            else:
                spellings = []
            heirs = filter(self._is_public, self._heirs(function))
            return spellings + [f"{package}.**.{heir.scope.name}.{name}" for heir in heirs]
        return [
            f"{_dotted(module)}.{name}"
            for module in self.program.modules
            if module is unit.module
            or (module.is_package and unit in self.evaluator.attribute_of((module,), name, False))
        ]


def _dotted(module: Module) -> str:
    """TensorFlow and Keras generate their public modules in a folder of their own."""
    return re.sub(r"/_api/v2|(?<=^keras)/api", "", module.stem).replace("/", ".")


def _called_as(function: Unit) -> Unit:
    is_constructor = function.takes_self and function.scope.name in _CONSTRUCTORS
    return function.parent if is_constructor else function


def _is_reachable_by_name(unit: Unit) -> bool:
    parent = unit.parent
    return parent is not None and (parent.parent is None or parent.is_class)


def _is_abstract(unit: Unit) -> bool:
    return unit.is_function and unit.is_decorated("abstractmethod", "overload")


def _is_method_call(call: f.Call) -> bool:
    return isinstance(call.function, f.Attribute)


def _needs_url(parameter: str, reach: Reach) -> bool:
    """Many readers take a path or a URL, and some call that `url`. A host is never a path."""
    is_direct_url = "url" in parameter and "_or_" not in parameter and len(reach.route) <= 3
    is_address = is_direct_url or re.search(r"host|addr|endpoint|server|^ip$|socket", parameter)
    return reach.needs_url or (reach.use is Use.NETWORK and not is_address)


def _written(call: f.Call, argument: Argument) -> list[f.Expr]:
    """The argument, unless it could only come by `**options`."""
    spread = call.keywords.get("**", f.OPAQUE)
    return [e for e in given(call, argument) if not (isinstance(e, f.Item) and e.owner is spread)]


def _ways(function: Unit, index: int) -> list[int | str]:
    parameter = function.scope.parameters[index]
    position = [index - function.takes_self] if parameter.positional else []
    return [*position, parameter.name.lstrip("*")]


def _programs(unit: Unit, command: f.Expr) -> list[f.Expr]:
    """The first word of a command. A file name further on does not choose what runs."""
    if isinstance(command, f.Sequence):
        return list(command.items[:1])
    if isinstance(command, f.Operation) and command.operator == "Add":
        return _programs(unit, command.operands[0])
    if isinstance(command, f.Name) and unit.is_function:
        earlier = [
            b.value for b in unit.scope.bindings.get(command.id, ()) if b.at < command.at + 1
        ]
        rows = [value for value in earlier if isinstance(value, f.Sequence) and value.items]
        return [row.items[0] for row in rows] or [command]
    return [command]


def _parts(unit: Unit, value: f.Expr) -> list[f.Expr]:
    """What a value is made from."""
    match value:
        case f.CallResult(index):
            call = unit.module.facts.calls[index]
            if f.last_name(call.function) in _CARRIES_NOTHING:
                return []
            receiver = [call.function.owner] if _is_method_call(call) else []
            return [*receiver, *call.arguments[:2], *list(call.keywords.values())[:1]]
        case f.Attribute(owner, name) if name in _PARTS:
            return [owner]
        case f.Item(part, _) | f.Each(part) | f.Comprehension(part, _, _):
            return [part]
        case f.Operation(_, parts) | f.Sequence(parts) | f.Either(parts) | f.Mapping(_, parts):
            return list(parts)
    return []
