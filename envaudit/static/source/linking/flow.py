"""Data flow: a search backwards from a value to where it can come from."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from envaudit.knowledge.apis import Api, Use, apis_of, may_be_api
from envaudit.knowledge.environments import environment_knowledge
from envaudit.knowledge.literals import is_one_of
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import (
    Caller,
    Site,
    additions_to,
    argument_for,
    bindings_of,
    given,
    home_of,
    is_self,
    sites_of,
)
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.program import Module, Unit, container_of
from envaudit.static.source.linking.values import (
    ROOT,
    DictValue,
    External,
    Instance,
    ListValue,
    Method,
    Super,
    items_of,
    texts_of,
)
from envaudit.static.source.linking.work import cut_short


class Kind(Enum):
    ACTION = auto()
    DOWNLOAD = auto()
    DATASET = auto()
    ANSWER = auto()
    DECODED = auto()
    BUNDLED = auto()
    SECRET = auto()
    INFRASTRUCTURE_SECRET = auto()
    WHOLE_ENVIRONMENT = auto()
    INPUT = auto()  # Anything else that the source does not fix.
    LITERAL = auto()
    SCRAMBLED = auto()
    XOR = auto()


INPUTS = frozenset(Kind) - {Kind.DECODED, Kind.LITERAL, Kind.SCRAMBLED, Kind.XOR}


class Source(NamedTuple):
    unit: Unit
    line: int
    name: str
    certain: bool
    """False when the route is long or guessed, since such routes are often false."""


Sources = dict[Kind, Source]


_STEPS = cut_short(100_000, reason="The origin of a value here was not found in {limit} steps.")
_CALL_STACK = Cap(4, Effect.CAUTIOUS, "Past {limit} nested calls, a search returns to any caller.")
_SURE_DISTANCE: Final = 6
"""A flow that crosses more functions is reported, but is not sure enough to reject."""
_GUESS = _SURE_DISTANCE + 1
_FAR = 3 * _GUESS
"""Steps from further away wait until all others are done, so that a near source is named."""
_PARTS_OF_A_REPLY = ("choices", "tool_calls", "candidates")
_DECODERS = (
    *("base64.", "binascii.", "codecs.decode", "codecs.escape_decode", "quopri.", "marshal.loads"),
    *(f"{module}.decompress" for module in ("zlib", "gzip", "bz2", "lzma")),
)
_DECODING_METHODS = {"fromhex", "decrypt", "decompress"}
_ARITHMETIC = {"Sub", "Mult", "Div", "Pow", "USub"}
_TEXT_FIELD = re.compile(r"%[^%a-zA-Z(]*[sra(]")
_FIXED_TYPES = {"int", "float", "bool", "Literal", "ndarray", "NDArray", "Tensor", "int32", "int64"}
_KEEPS_WORDS = {"split", "list", "tuple", "str", "strip", "copy", "deepcopy"}
_SCRAMBLERS = {"chr", "reversed", "translate", "bytes", "bytearray"}
# These give numbers, flags or digests, which cannot carry code.
_HARMLESS = {"int", "float", "bool", "len", "isinstance", "round", "abs", "range", "hash", "type"}
_HARMLESS |= {"argmax", "argmin", "hexdigest", "index", "count", "startswith", "exists", "randint"}
_HARMLESS |= {"getsockname", "getpeername"}

Part = tuple[f.Expr, int]
"""An expression, and which of its own words is meant."""


class Step(Struct, frozen=True, gc=False):
    unit: Unit
    value: f.Expr
    calls: tuple[Caller, ...] = ()
    """The calls that the search went into, which say where their parameters come from."""
    distance: int = 0
    """How many functions the search has crossed. A guess counts as `_GUESS` of them."""
    word: int | None = None
    """Set when the value is a command, of which only this word matters."""
    key: str | None = None
    """Set when the value may be a dictionary, of which only this entry matters."""


class Flow:
    """What all searches share: which parameters are actions, and what is written to files."""

    def __init__(self, graph: CallGraph, evaluator: Evaluator, discovery: Discovery) -> None:
        self.graph, self.evaluator = graph, evaluator
        self._tools = discovery.tools
        stepped = [*discovery.environments, *discovery.helpers]
        self._environment_classes = {c for unit in stepped for c in graph.members.ancestry(unit)}
        self._written: dict[Any, list[Site]] = defaultdict(list)
        # By the id of an expression, which is kept so that no other can take that id.
        self._given: dict[int, tuple[f.Expr, list[Site]]] = {}
        self._chosen: dict[int, tuple[f.Expr, bool]] = {}

    def sources(
        self, sites: Iterable[Site], as_text: bool = False, word: int | None = None
    ) -> Sources:
        """`as_text` follows only text: not arithmetic, nor the objects that libraries make."""
        return Search(self, as_text=as_text).run(
            [Step(unit, value, word=word) for unit, value in sites]
        )

    def choices(self, sites: Iterable[Site]) -> Sources:
        """The action or reply that is sure to pick this text freely, if there is one."""
        found = ChoiceSearch(self).run([Step(*site) for site in sites if not _is_lines(site)])
        return {k: s for k, s in found.items() if k in (Kind.ACTION, Kind.ANSWER) and s.certain}

    def is_chosen(self, unit: Unit, key: f.Expr) -> bool:
        """As `choices`, for one expression that many searches may meet."""
        if id(key) not in self._chosen:
            self._chosen[id(key)] = key, bool(self.choices([Site(unit, key)]))
        return self._chosen[id(key)][1]

    def whole_environment(self, sites: Iterable[Site]) -> Source | None:
        """Where this value takes in every environment variable, if it does."""
        found = EnvironmentSearch(self).run([Step(unit, value) for unit, value in sites])
        source = found.get(Kind.WHOLE_ENVIRONMENT)
        return source if source and source.certain else None

    def given_to(self, unit: Unit, node: f.Attribute) -> list[Site]:
        """What is assigned to an attribute, or returned by it as a property."""
        if id(node) not in self._given:
            first, sites = self.graph.evaluator, []
            evaluator = first if is_self(unit, node.owner) else self.evaluator
            for owner in evaluator.values(unit, node.owner):
                if isinstance(owner, Module | Unit | Instance | Super):
                    sites += self.graph.members.sites(owner, node.name)
            for value in first.holders(unit, node):
                if type(value) is Method and value.function.is_decorated("property"):
                    sites += [Site(value.function, each) for each in value.function.scope.returns]
            self._given[id(node)] = node, sites
        return self._given[id(node)][1]

    def note_write(self, unit: Unit, path: f.Expr, contents: list[Site]) -> None:
        """Whatever names this file later stands for its contents too."""
        keys = self._file_keys(unit, path, texts_of(self.evaluator.values(unit, path)))
        for key in keys:
            self._written[key] += contents

    def contents(self, unit: Unit, path: f.Expr, texts: list[str]) -> list[Site]:
        keys = self._file_keys(unit, path, texts) if self._written else []
        return [site for key in keys for site in self._written.get(key, ())]

    def _file_keys(self, unit: Unit, path: f.Expr, texts: list[str]) -> list[Any]:
        keys: list[Any] = []
        for text in texts:
            if (name := posixpath.basename(text)) and f.HOLE not in name:
                keys.append((self.graph.program.top_package(unit.module), name))
        while isinstance(path, f.CallResult):
            call = unit.module.facts.calls[path.call]
            is_wrapped = last_name(call.function) in ("Path", "str") and len(call.arguments) == 1
            path = call.arguments[0] if is_wrapped else None
        if isinstance(path, f.Name):
            keys.append((home_of(unit, path.id), path.id))
        elif isinstance(path, f.Attribute) and is_self(unit, path.owner):
            keys.append((unit.owner, path.name))
        return keys

    def is_action(self, function: Unit, index: int) -> bool:
        actions, name = environment_knowledge().actions, function.scope.parameters[index].name
        if function in self._tools:
            return name not in self._tools[function] and name not in actions.own_tool_parameters
        if name in actions.own_parameters:
            return False
        if name in actions.reward_parameters:
            return True
        is_entry = function.scope.name in actions.methods
        is_named = name in ("action", "actions", "answer")
        return is_entry and (function.parent in self._environment_classes or is_named)


class Search:
    """One breadth-first search, through variables, attributes, calls and files."""

    _text_tools: tuple[str, ...] = ("builtins.", "re.", "json.")
    """The libraries whose results are still the text that they were given."""
    _reply_distance = _GUESS

    def __init__(self, flow: Flow, nested: bool = False, as_text: bool = False) -> None:
        self._as_text = as_text
        self._flow, self._evaluator, self._nested = flow, flow.evaluator, nested
        self._graph_evaluator = flow.graph.evaluator
        self._found: Sources = {}
        self._pending: deque[Step] = deque()
        self._step: Step

    def run(self, steps: list[Step]) -> Sources:
        self._pending += steps
        pending, meter = self._pending, self._flow.graph.program.meter
        seen: dict[object, Step] = {}  # Keeping a step keeps its value's id from being used again.
        far: deque[Step] = deque()
        place = (steps[0].unit.path, steps[0].unit.scope.line) if steps else ("", 0)
        while pending or far:
            is_last_resort = not pending
            step = self._step = (pending or far).popleft()
            if step.distance > _FAR and not is_last_resort:
                far.append(step)
                continue
            route = tuple([id(caller.call) for caller in step.calls]) if step.calls else ()
            key = id(step.value), step.distance <= _SURE_DISTANCE, step.word, step.key, route
            if key in seen:
                continue
            seen[key] = step
            if _STEPS.exceeded(len(seen) + len(pending) + len(far), *place) or not meter.spend(1):
                self._note(Kind.INPUT, step.unit.scope.line)
                break
            self._visit(step.unit, step.value)
        return self._found

    def _note(self, kind: Kind, line: int, name: str = "", distance: int = 0) -> None:
        earlier, step = self._found.get(kind), self._step
        certain = step.distance + distance <= _SURE_DISTANCE
        if earlier is None or (certain and not earlier.certain):
            self._found[kind] = Source(step.unit, line, name, certain)

    def _follow(self, values: Iterable[f.Expr], further: int = 0) -> None:
        unit, _, calls, distance, word, _ = astuple(self._step)
        self._pending += [Step(unit, value, calls, distance + further, word) for value in values]

    def _follow_words(self, parts: list[Part]) -> None:
        self._pending += [replace(self._step, value=value, word=word) for value, word in parts]

    def _jump(self, sites: Iterable[Site], key: str | None = None) -> None:
        if not sites:
            return
        unit, _, calls, distance, word, _ = astuple(self._step)
        for other, value in sites:
            is_near = other is unit
            self._pending.append(
                Step(other, value, calls if is_near else (), distance + (not is_near), word, key)
            )

    def _visit(self, unit: Unit, value: f.Expr) -> None:
        word = self._step.word
        if type(value) is f.Name or type(value) is f.Attribute or type(value) is f.Import:
            self._variable(unit, value)
            return
        match value:
            case None | int() | float():
                pass
            case str() | f.Bytes() | f.Operation("Literal"):
                self._note(Kind.LITERAL, unit.scope.line)
            case f.CallResult(index):
                self._call(unit, unit.module.facts.calls[index])
            case f.Sequence(items) if word is not None:
                self._follow_words(word_of_list(items, word))
            case f.Operation("Add" | "Format", operands) if word is not None:
                self._follow_words(word_of_sum(operands, word))
            case f.Item(owner, key):
                self._item(unit, owner, key)
            case f.Operation(operator, operands) if operator not in ("Compare", "Not", "Field"):
                if operator == "BitXor":
                    self._note(Kind.XOR, unit.scope.line)
                self._follow(() if self._as_text and operator in _ARITHMETIC else operands)
            case f.Sequence(parts) | f.Either(parts):
                self._follow(parts)
            case f.Mapping(keys, values):
                self._follow(values + tuple(key for key in keys if not isinstance(key, str)))
            case f.Each(inner) | f.Comprehension(inner):
                self._follow([inner])
            case f.Passed(index):
                self._parameter(unit, index)

    def _variable(self, unit: Unit, node: f.Name | f.Attribute | f.Import) -> None:
        if isinstance(node, f.Import):
            modules, _ = self._flow.graph.program.find(node, unit.module)
            for module in modules if node.name else ():
                self._jump(self._evaluator.members.sites(module, node.name or ""))
            return
        if last_name(node) in ("environ", "environb") and self._is_environment(unit, node):
            self._note(Kind.WHOLE_ENVIRONMENT, unit.scope.line, "os.environ")
            return
        if self._step.word is None or not self._has_word(unit, node, self._step.word):
            self._jump([Site(other, store.value) for other, store in additions_to(unit, node)])
        self._follow_contents(unit, node)
        if isinstance(node, f.Name):
            bindings = bindings_of(unit, node)[0]
            self._jump(sites_of(unit.module, bindings))
            for star in () if bindings else unit.module.top.scope.bindings.get("*", ()):
                source: Any = star.value
                self._variable(unit, f.Import(source.module, source.level, node.id))
            if node.id == "__doc__":
                self._note(Kind.LITERAL, unit.scope.line)
            return
        if node.name in environment_knowledge().actions.replies:
            self._note(Kind.ANSWER, unit.scope.line, node.name)
        self._jump(self._flow.given_to(unit, node))
        if not is_self(unit, node.owner):
            self._follow([node.owner], self._reply_distance * (node.name in _PARTS_OF_A_REPLY))

    def _follow_contents(self, unit: Unit, path: f.Expr) -> None:
        self._jump(self._flow.contents(unit, path, []))

    def _has_word(self, unit: Unit, command: f.Expr, word: int) -> bool:
        """Whether the word is there before anything is appended."""
        rows = [
            value for value in self._evaluator.values(unit, command) if isinstance(value, ListValue)
        ]
        return bool(rows) and all(len(row.cells) > word for row in rows)

    def _is_environment(self, unit: Unit, node: f.Expr) -> bool:
        return External("os.environ") in self._graph_evaluator.holders(unit, node)

    def _item(self, unit: Unit, owner: f.Expr, key: f.Expr) -> None:
        if self._is_environment(unit, owner):
            self._variable_of_environment(unit, [key], unit.scope.line)
            return
        if isinstance(key, f.Operation) and key.operands[2:] == (-1,):
            self._note(Kind.SCRAMBLED, unit.scope.line)
        if key in _PARTS_OF_A_REPLY:  # A model's reply comes over the network, but is no download.
            self._follow([owner], self._reply_distance)
            return
        # An item comes from its container, whatever the key. In a literal, from its own entry.
        tables = sites_of(unit.module, bindings_of(unit, owner)[0]) if type(owner) is f.Name else []
        if (
            len(tables) == 1
            and isinstance(table := tables[0].value, f.Mapping)
            and key in table.keys
        ):
            self._jump([Site(tables[0].unit, table.values[table.keys.index(key)])])
            stores = additions_to(unit, owner) if isinstance(owner, f.Name) else []
            self._jump(
                Site(u, s.value) for u, s in stores if s.key == key or type(s.key) is not str
            )
        else:
            self._follow_entry(unit, owner, key)

    def _follow_entry(self, unit: Unit, owner: f.Expr, key: f.Expr) -> None:
        self._follow([owner])

    def _variable_of_environment(self, unit: Unit, keys: list[f.Expr], line: int) -> None:
        self._note(Kind.INPUT, line)
        for name in [text for key in keys for text in texts_of(self._evaluator.values(unit, key))]:
            if is_one_of("infrastructure_variables", name):
                self._note(Kind.INFRASTRUCTURE_SECRET, line, name)
            elif is_one_of("secret_variables", name):
                self._note(Kind.SECRET, line, name)

    def _parameter(self, function: Unit, index: int) -> None:
        _, _, calls, distance, word, key = astuple(self._step)
        parameter = function.scope.parameters[index]
        if index == 0 and function.takes_self:
            return
        if calls:
            callers, outer = [calls[-1]], calls[:-1]
        else:
            (callers, is_open), outer = self._flow.graph.callers_of(function), ()
            for caller in self._flow.graph.possible_callers(function):
                for value in argument_for(function, index, caller):
                    self._pending.append(Step(caller.unit, value, (), distance + _FAR + 1, word))
            if is_open:
                self._note(Kind.INPUT, function.scope.line)
            if self._flow.is_action(function, index):
                self._note(
                    Kind.ACTION, function.scope.line, f"{parameter.name}` of `{function.name}"
                )
        self._pending.append(
            Step(function.parent or function, parameter.default, (), distance, word)
        )
        for caller in callers:
            more = _GUESS if caller.guessed else 0 if calls else 1
            for value in argument_for(function, index, caller):
                self._pending.append(Step(caller.unit, value, outer, distance + more, word, key))

    def _call(self, unit: Unit, call: f.Call) -> None:
        function, name = call.function, last_name(call.function)
        owner = function.owner if isinstance(function, f.Attribute) else None
        if name in ("get", "pop", "getenv") and (
            name == "getenv" or self._is_environment(unit, owner)
        ):
            self._variable_of_environment(unit, given(call, (0, "key")), call.span.line)
            return
        explained, callees = True, self._graph_evaluator.holders(unit, function)
        if unit.module in self._flow.graph.handles_modules or may_be_api(name or ""):
            callees = self._evaluator.values(unit, function)
        for callee in callees:
            if isinstance(callee, External):
                explained &= self._outside(unit, call, callee.name)
            else:
                explained &= callee is None or self._own(unit, call, callee)
        if explained or name in _HARMLESS:
            return
        if owner is not None and name in environment_knowledge().actions.model_methods:
            self._note(Kind.ANSWER, call.span.line, name)
        if name in _SCRAMBLERS or (
            name == "map" and last_name(next(iter(call.arguments), None)) == "chr"
        ):
            self._note(Kind.SCRAMBLED, call.span.line)
        if name in _DECODING_METHODS:
            self._decoding(unit, call, name or "")
        if not is_self(unit, owner):
            is_reply = (
                name == "get" and call.arguments[:1] and call.arguments[0] in _PARTS_OF_A_REPLY
            )
            self._follow(
                [function if owner is None else owner], self._reply_distance * bool(is_reply)
            )
        is_table = owner is not None and name == "get"
        is_table = is_table and all(
            isinstance(v, DictValue) for v in self._graph_evaluator.values(unit, owner)
        )
        skipped = 1 if is_table or (name == "get" and call.arguments[1:]) else 0
        if name not in _KEEPS_WORDS and (owner, name) != (" ", "join"):
            self._step = replace(self._step, word=None)
        # Which argument of a record ends up in which field is not followed.
        is_record = any(isinstance(callee, Unit) for callee in callees)
        self._follow((*call.arguments[skipped:], *call.keywords.values()), _GUESS * is_record)

    def _own(self, unit: Unit, call: f.Call, callee: Any) -> bool:
        function = callee.function if isinstance(callee, Method) else callee
        if not isinstance(function, Unit):
            return False
        if function.is_class:
            # An instance's attributes are followed one by one, unless they are plain fields.
            return bool(self._flow.graph.methods(function, "__init__"))
        _, _, calls, distance, word, _ = astuple(self._step)
        inner = (*calls, Caller(unit, call, isinstance(callee, Method)))
        if _CALL_STACK.exceeded(len(inner)):
            inner = inner[1:]
        self._pending += [
            Step(function, v, inner, distance + 1, word) for v in function.scope.returns
        ]
        return True

    def _outside(self, unit: Unit, call: f.Call, name: str) -> bool:
        """Whether this call is where the value starts, so that its arguments are not part of it."""
        line = call.span.line
        if name.startswith(_DECODERS) and "encode" not in name:
            self._decoding(unit, call, name)
        if name.startswith(("random.", "numpy.random.", "builtins.input")):
            self._note(Kind.INPUT, line)
        for api in apis_of(name):
            if api.use is Use.NETWORK and api.gives and not self._is_local(unit, call, api):
                # What comes from a client object may be a setting. From a socket, it is data.
                distance = _GUESS * (api.handle and not name.startswith(("socket.", "ssl.")))
                self._note(
                    Kind[api.gives.upper()], line, name.replace("()", "").lstrip("?."), distance
                )
                return True
            if api.use in (Use.OPEN, Use.READ):
                self._file(unit, call, api)
            if api.use in (Use.SHELL, Use.COMMAND):
                is_download = any(
                    is_one_of("downloaders", p) for p in self._programs(unit, call, api)
                )
                self._note(Kind.DOWNLOAD if is_download else Kind.INPUT, line, name)
                return True
        return self._as_text and not name.startswith(self._text_tools)

    def _is_local(self, unit: Unit, call: f.Call, api: Api) -> bool:
        if api.only_if is None:
            return False
        given_values = [self._evaluator.values(unit, v) for v in given(call, api.only_if.argument)]
        texts = [text for values in given_values for text in texts_of(values)]
        return api.only_if.test == "is-url" and not any("://" in text for text in texts)

    def _programs(self, unit: Unit, call: f.Call, api: Api) -> Iterator[str]:
        for argument in given(call, api.argument):
            for value in self._evaluator.values(unit, argument):
                first = (
                    (value.cells or [items_of((value,))])[0]
                    if isinstance(value, ListValue)
                    else (value,)
                )
                yield from (text.partition(" ")[0] for text in texts_of(first))

    def _file(self, unit: Unit, call: f.Call, api: Api) -> None:
        self._note(Kind.INPUT, call.span.line)
        for path in given(call, api.argument):
            texts = texts_of(self._evaluator.values(unit, path))
            self._jump(self._flow.contents(unit, path, texts))
            for text in texts:
                if text.startswith(ROOT) or api.argument == (1, "resource"):
                    self._note(Kind.BUNDLED, call.span.line, text)

    def _decoding(self, unit: Unit, call: f.Call, name: str) -> None:
        if self._nested or Kind.DECODED in self._found:
            return
        steps = [replace(self._step, value=argument, word=None) for argument in call.arguments[:1]]
        inner = Search(self._flow, nested=True).run(steps)
        if Kind.LITERAL in inner and not INPUTS & inner.keys():
            self._note(Kind.DECODED, call.span.line, name)


class ChoiceSearch(Search):
    """Follows text and paths, and ends at a number or at a value that is held to a table."""

    _text_tools = (
        *Search._text_tools,
        *("os.path.", "os.fspath", "pathlib.", "urllib.parse.", "shlex.", "ast.", "yaml.", "copy."),
        *("base64.", "textwrap.", "typing.", "string.", "pprint.", "regex.", "types.", "?."),
        "os.environ.",
    )
    _reply_distance = 0

    def __init__(self, flow: Flow) -> None:
        super().__init__(flow, as_text=True)

    def _visit(self, unit: Unit, value: f.Expr) -> None:
        if self._step.distance > _SURE_DISTANCE:
            return
        if narrowing := _narrowing_of(unit, value):
            self._follow([narrowing.table])
            return
        if self._step.key and self._visit_entry(unit, value, self._step.key):
            return
        match value:
            case f.Operation("Add", operands) if any(self._is_number(unit, v) for v in operands):
                pass
            case f.CallResult(index) if self._is_lookup(
                unit, call := unit.module.facts.calls[index]
            ):
                for owner in given(call, ("self",)):
                    self._follow_entry(unit, owner, next(iter(call.arguments), None))
                self._follow(given(call, (1, "default")))
            case f.Operation("Div", operands):
                self._follow(operands)
            case f.Operation("Formatted", (_, f.Operation(_, (str(spec),)))) if spec[-1:] in "dfg":
                pass
            case f.Operation("Mod", (str(text), _)) if not _TEXT_FIELD.search(text):
                pass
            case f.Passed(index) if self._is_fixed(unit, unit.scope.parameters[index].annotation):
                pass
            case f.Attribute(_, name) if name in environment_knowledge().actions.own_attributes:
                pass
            case f.Attribute(owner, name) if self._is_fixed_field(unit, owner, name):
                pass
            case _:
                super()._visit(unit, value)

    def _follow_contents(self, unit: Unit, path: f.Expr) -> None:
        """Writing an action into a file does not choose the file."""

    def _follow_entry(self, unit: Unit, owner: f.Expr, key: f.Expr) -> None:
        self._jump([Site(unit, owner)], key if type(key) is str else None)

    def _visit_entry(self, unit: Unit, table: f.Expr, key: str) -> bool:
        """Whether the entry could be told from the others, as in a variable or a literal."""
        if type(table) is f.Mapping:
            entries = zip(table.keys, table.values, strict=True)
            self._follow(value for written, value in entries if _may_be_key(written, key))
            return True
        if type(table) is not f.Name or not (bindings := bindings_of(unit, table)[0]):
            return False
        self._jump(sites_of(unit.module, bindings), key)
        for other, store in additions_to(unit, table):
            is_nested, added = store.owner is not container_of(store), store.value
            if not is_nested and type(added) is f.Each and type(added.source) is f.Mapping:
                self._jump([Site(other, added.source)], key)  # `table.update({...})`
            elif is_nested or _may_be_key(store.key, key):
                self._jump([Site(other, added)])
        return True

    def _is_number(self, unit: Unit, value: f.Expr) -> bool:
        return any(type(v) in (int, float) for v in self._graph_evaluator.values(unit, value))

    def _is_lookup(self, unit: Unit, call: f.Call) -> bool:
        """What `table.get(key)` gives comes from the table, whatever the key."""
        if type(call.function) is not f.Attribute or call.function.name != "get":
            return False
        callees = self._graph_evaluator.holders(unit, call.function)
        return not any(isinstance(callee, Method | Unit | External) for callee in callees)

    def _is_fixed(self, unit: Unit, annotation: f.Expr) -> bool:
        """Whether a type allows only numbers, or a fixed set of names."""
        if (
            last_name(annotation.owner if type(annotation) is f.Item else annotation)
            in _FIXED_TYPES
        ):
            return True
        types = self._graph_evaluator.values(unit, annotation)
        bases = self._flow.graph.members.outside_bases
        return all(type(t) is Unit and any(b.startswith("enum.") for b in bases(t)) for t in types)

    def _is_fixed_field(self, unit: Unit, owner: f.Expr, name: str) -> bool:
        fields = [
            site
            for value in self._graph_evaluator.holders(unit, owner)
            if type(value) is Instance
            for site in self._evaluator.members.sites(value, name)
        ]
        return bool(fields) and all(
            getattr(field, "operator", "") == "Field" and self._is_fixed(home, field.operands[0])  # type: ignore[union-attr]
            for home, field in fields
        )


class EnvironmentSearch(ChoiceSearch):
    """Follows a value only while it can still hold all of `os.environ`."""

    def _visit(self, unit: Unit, value: f.Expr) -> None:
        call = unit.module.facts.calls[value.call] if type(value) is f.CallResult else None
        if call and type(call.function) is f.Attribute and call.function.name in ("get", "pop"):
            value = f.Item(call.function.owner, next(iter(call.arguments), None))
        if type(value) is f.Item and type(value.key) is not int:
            # One entry of a copy is any of them if the agent picks it.
            is_copy = last_name(value.owner) != "environ" and not isinstance(value.key, str)
            if is_copy and self._flow.is_chosen(unit, value.key):
                self._follow([value.owner])
        elif not (type(value) is f.Each and _is_filtered(unit, value)):
            super()._visit(unit, value)

    def _call(self, unit: Unit, call: f.Call) -> None:
        name = last_name(call.function)
        gives_names = name in ("list", "sorted", "set") and any(
            self._is_environment(unit, argument) for argument in call.arguments
        )
        if not gives_names and name != "keys":
            keywords = {key: v for key, v in call.keywords.items() if not key.startswith("env")}
            super()._call(unit, call if name == "dict" else replace(call, keywords=keywords))


def _may_be_key(written: f.Expr, key: str) -> bool:
    return written == key or type(written) is not str


def _is_lines(site: Site) -> bool:
    """Readers such as `numpy.loadtxt` take the lines of a text in place of a path."""
    unit, value = site
    calls = unit.module.facts.calls
    name = last_name(calls[value.call].function) if type(value) is f.CallResult else None
    return name in ("split", "splitlines", "readlines")


def _narrowing_of(unit: Unit, value: f.Expr) -> f.Narrowing | None:
    """The test that holds this use to a table, unless the name was bound again after it."""
    if not unit.scope.narrowings:
        return None
    root, path = _root_and_path(value)
    for narrowing in unit.scope.narrowings if type(root) is f.Name else ():
        tested, tested_path = _root_and_path(narrowing.subject)
        if (
            (tested.id, tested_path) == (root.id, path)
            and narrowing.start <= root.at <= unit.module.facts.block_ends[narrowing.block]
            and all(binding.at < narrowing.start for binding in bindings_of(unit, root)[0])
        ):
            return narrowing
    return None


def _is_filtered(unit: Unit, item: f.Each) -> bool:
    """Whether a loop tests the first of its variables, as in `if name.startswith("MAZE_")`."""
    return any(
        binding.value in (item, f.Item(item, 0))
        for narrowing in unit.scope.narrowings
        if type(narrowing.subject) is f.Name
        for binding in unit.scope.bindings.get(narrowing.subject.id, ())
    )


def _root_and_path(value: f.Expr) -> tuple[Any, list[f.Expr]]:
    path: list[f.Expr] = []
    while isinstance(value, f.Attribute | f.Item):
        path.append(value.name if isinstance(value, f.Attribute) else value.key)
        value = value.owner
    return value, path


def word_of_list(items: tuple[f.Expr, ...], position: int) -> list[Part]:
    while items and isinstance(items[0], str) and is_one_of("launchers", items[0]):
        items = items[1:]
    is_other_program = (
        items and isinstance(items[0], str) and not is_one_of("interpreters", items[0])
    )
    if position and is_other_program:
        return []  # Another caller's command: only an interpreter's arguments are code.
    for index, item in enumerate(items[: position + 1]):
        if isinstance(item, f.Each):
            return [(item, position - index)]
    return [(item, 0) for item in items[position : position + 1]]


def word_of_sum(operands: tuple[f.Expr, ...], position: int) -> list[Part]:
    """For joined strings, or joined lists."""
    parts: list[Part] = []
    before = ""
    for operand in operands:
        at = len(f"{before}.".split()) - 1
        if at > position:
            break
        if isinstance(operand, f.Sequence):
            parts.append((operand, position - at))
            before += ". " * len(operand.items)
        elif isinstance(operand, str):
            before += operand
        else:
            parts.append((operand, position - at))
            before += "."
    return parts
