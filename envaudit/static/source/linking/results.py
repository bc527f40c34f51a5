"""The value that a call gives."""

import posixpath
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from envaudit.knowledge.apis import Use, apis_of, is_known_package
from envaudit.static.source import facts as f
from envaudit.static.source.linking import folding
from envaudit.static.source.linking.access import (
    attribute_of,
    item_by_key,
    looked_up,
    modules_named,
    returned_by,
)
from envaudit.static.source.linking.arguments import Caller, given
from envaudit.static.source.linking.frames import Frame
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import (
    ROOT,
    UNKNOWN,
    External,
    Instance,
    Method,
    Namespace,
    PathValue,
    Row,
    Super,
    Table,
    Vague,
    Values,
    is_whole,
    items_of,
    text_of,
    union,
)

if TYPE_CHECKING:
    from envaudit.static.source.linking.evaluation import Evaluator

_GETTERS = {"get", "pop", "setdefault", "__getitem__"}
_ATTRIBUTE_GETTERS = {"__getattribute__", "__getattr__"}


def result_of(evaluator: "Evaluator", frame: Frame, index: int) -> Values:
    return _Invocation(evaluator, frame, index).result()


def absolute_name(name: str, package: str) -> str:
    """What `import_module` makes of a name that may start with dots."""
    dots = len(name) - len(name.lstrip("."))
    return f"{package.rsplit('.', dots - 1)[0]}.{name[dots:]}".rstrip(".") if dots else name


def object_named(evaluator: "Evaluator", name: str, importer: Module | None) -> Values:
    """What `module:attribute` or `module.attribute` leads to."""
    module, colon, attributes = name.partition(":")
    if not colon:
        module, _, attributes = name.partition(".")
    values = evaluator.imported(f.Import(module.strip()), importer)
    for attribute in filter(None, attributes.strip().split(".")):
        values = attribute_of(evaluator, values, attribute)
    return values


class _Invocation:
    def __init__(self, evaluator: "Evaluator", frame: Frame, index: int) -> None:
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
            callees = attribute_of(self.evaluator, tuple(others), function.name)
        else:
            callees = self.evaluator.within(self.frame, function)
        return union(groups + [self._of(callee) for callee in callees])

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
            methods = attribute_of(self.evaluator, (callee,), "__call__")
            return union([self._of(m) if isinstance(m, Method) else UNKNOWN for m in methods])
        if isinstance(callee, Unit) and callee.is_class:
            return (Instance(callee),)
        if not isinstance(callee, Unit | Method):
            return () if callee is None else (callee,) if callee is Vague.FOREIGN else UNKNOWN
        function = callee.function if isinstance(callee, Method) else callee
        if (self.call.arguments or self.call.keywords) and self.evaluator.can_enter(self.frame):
            caller = Caller(self.frame.unit, self.call, isinstance(callee, Method))
            inner = self.frame.entering(function, caller)
            return union([self.evaluator.within(inner, value) for value in function.scope.returns])
        return returned_by(self.evaluator, function)

    def _of_external(self, callee: External) -> Values:
        name = callee.name
        if special := _SPECIAL.get(name):
            return special(self)
        if name in folding.FUNCTIONS:
            return self.evaluator.fold(folding.FUNCTIONS[name], self.arguments())
        apis = apis_of(name)
        if any(api.use is Use.IMPORT for api in apis):
            return union(self._named(name) for name in self.argument(0, "name"))
        if apis and apis[0].use is Use.FIND_PROGRAM:
            return self.argument(*apis[0].argument)
        is_library = is_known_package(name.partition(".")[0]) and not name.startswith("?")
        if name.startswith("builtins.") and not apis:
            return UNKNOWN
        if not is_library or name.count("()") > 1:
            return (Vague.FOREIGN,)
        made_at = (self.frame.unit, self.index) if any(a.handle for a in apis) else callee.made_at
        return (External(f"{name}()", made_at=made_at),)

    def _named(self, name: Any) -> Values:
        if is_whole(name):
            return object_named(self.evaluator, name, self.module)
        return (Vague.ANY_MODULE,)

    def _builtin_method(self, owner: Any, name: str) -> Values | None:
        kind = type(owner)
        if kind is str or kind is bytes:
            method = partial(folding.text_method, name, self.keywords())
            return self.evaluator.fold(method, [(owner,), *self.arguments()])
        if kind is PathValue and name in folding.PATH_METHODS:
            return self.evaluator.fold(folding.PATH_METHODS[name], [(owner,), *self.arguments()])
        if name in _ATTRIBUTE_GETTERS and len(self.call.arguments) == 1:
            return looked_up(self.evaluator, (owner,), self.argument(0))
        is_mapping = kind is External and owner.name in _MAPPINGS
        if not (is_mapping or kind in (Row, Table, Namespace)):
            return None
        if name in _GETTERS:
            found = item_by_key(self.evaluator, self.frame, owner, self.argument(0) or UNKNOWN)
            return union([found, self.argument(1, "default")])
        if name == "copy":
            return (owner,)
        if name in ("values", "items"):
            held = item_by_key(self.evaluator, self.frame, owner, UNKNOWN)
            if name == "items":
                keys = tuple(owner.entries) if isinstance(owner, Table) else ()
                held = (Row((union([keys, UNKNOWN]), held)),)
            return (Row((), held),)
        return None if is_mapping else UNKNOWN

    def getattr(self) -> Values:
        found = looked_up(self.evaluator, self.argument(0), self.argument(1))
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
        return (Table(keywords, items_of(sources)), *kept)

    def map(self) -> Values:
        rows = self.argument(1)
        if self.argument(0) == (External("builtins.chr"),) and len(rows) == 1:
            row = rows[0]
            if isinstance(row, Row):
                return (
                    Row(tuple(self.evaluator.fold(chr, [cell]) for cell in row.cells), row.rest),
                )
        return UNKNOWN

    def getenv(self) -> Values:
        keys = self.argument(0, "key")
        found = item_by_key(self.evaluator, self.frame, External("os.environ"), keys)
        return union([found, self.argument(1, "default")])

    def import_module(self) -> Values:
        packages = self.argument(1, "package") or ("",)
        names = self.evaluator.fold(
            lambda name, package: absolute_name(text_of(name), text_of(package)),
            [self.argument(0, "name"), packages],
        )
        return modules_named(self.evaluator, names, self.module)

    def dunder_import(self) -> Values:
        names = self.argument(0, "name")
        tops = self.evaluator.fold(lambda name: name.partition(".")[0], [names])
        chosen = union([names, tops]) if given(self.call, (3, "fromlist")) else tops
        return modules_named(self.evaluator, chosen, self.module)

    def resource(self) -> Values:
        """The path of a package's data, as `importlib.resources` and `pkg_resources` give it."""
        anchors = self.argument(0) or (self.module,)
        named = modules_named(self.evaluator, anchors, self.module)
        folders = [f"{ROOT}/{m.folder}" for m in (*anchors, *named) if isinstance(m, Module)]
        return self.evaluator.fold(
            lambda *parts: PathValue(posixpath.join(*map(text_of, parts))),
            [tuple(folders), *self.arguments()[1:]],
        )


def _type_of(value: Any) -> Any:
    if isinstance(value, Unit) and value.is_function:
        return External("types.FunctionType")
    if isinstance(value, External) and value.name.endswith("()"):
        return External(value.name.removesuffix("()"))
    return value.of if isinstance(value, Instance) else Vague.UNKNOWN


def _first(invocation: _Invocation) -> Values:
    return invocation.argument(0)


def _an_item(invocation: _Invocation) -> Values:
    return items_of(invocation.argument(0))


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
    "os.getenv": _Invocation.getenv,
    "typing.cast": lambda invocation: invocation.argument(1),
    "builtins.enumerate": lambda invocation: (Row((), (Row((UNKNOWN, _an_item(invocation))),)),),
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
