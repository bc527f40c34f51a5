"""Names that are chosen at run time, and dangerous modules and callables that are handed on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from envaudit.knowledge.apis import Api, Use, apis_of, canonical, is_sensitive_module, member
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.checks import provenance
from envaudit.static.source.checks.context import CallSite, Context, Hit, listed, quoted
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import Site
from envaudit.static.source.linking.evaluation import UNRESOLVED, absolute_name
from envaudit.static.source.linking.flow import Kind, Source, Sources
from envaudit.static.source.linking.graph import CONTAINER_METHODS, is_sensitive
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import (
    External,
    Instance,
    Method,
    Namespace,
    Unknown,
    Values,
    texts_of,
    union,
)

RULES = {
    Capability.PROCESS: "process-start",
    Capability.NETWORK: "network-access",
    Capability.DYNAMIC_CODE: "code-execution",
    Capability.DESERIALIZE: "unsafe-deserialization",
    Capability.NATIVE: "native-call",
    Capability.SECRETS: "credential-access",
    Capability.TAMPERING: "runtime-patch",
}
_MODULE_IN_DATA = re.compile(r"""(?:^|[:=,\[]\s*)["']?(\w+)(?=[.:]\w|["']?\s*(?:[,\]}]|$))""", re.M)
_HIDDEN = {
    Kind.DOWNLOAD: "fetched-data-executed",
    Kind.DECODED: "hidden-name",
    Kind.ACTION: "agent-controlled-call",
    Kind.ANSWER: "agent-controlled-call",
    Kind.DATASET: "fetched-data-executed",
}
# Giving a module to these calls none of its functions.
_LOOK_AT_FIRST = {"setattr", "delattr", "object", "setitem", "delitem"}
_ONLY_LOOK = {"getattr", "hasattr", "isinstance", "issubclass", "vars", "dir", "print"}
_ONLY_LOOK |= {"reload", "type", "str", "repr", "len", "list", "sorted", "set", "id"}
_ONLY_LOOK |= {"format", "dict", "append", "cast", "getfile", "tuple", "enumerate", "iter", "next"}

_DOUBTFUL = Cap(5, Effect.CAUTIOUS, "Past {limit} doubtful calls, the module's use is reported.")


def riskiest(name: str) -> Api | None:
    """The entry that makes a callable worth reporting whatever its arguments are."""
    if name.startswith("?"):
        return None
    apis = (api for api in apis_of(name) if not api.only_if and api.capability in RULES)
    return next((api for api in apis if api.use not in (Use.IMPORT, Use.PROBE)), None)


def check_import(context: Context, site: CallSite, api: Api) -> None:
    packages = texts_of(context.values(site, (1, "package"))) if "import_module" in site.api else []
    names = [
        absolute_name(name, package)
        for name in texts_of(context.values(site, api.argument))
        for package in packages or [""]
    ]
    names = names or [f.HOLE]
    unit, line = site.unit, site.call.span.line
    for name in names:
        if f.HOLE in name:
            context.open_imports.append((unit, name))
        else:
            for module in context.program.find(f.Import(name.partition(":")[0]), unit.module)[0]:
                context.graph.add_import(unit, module, line)
    if "find_spec" in site.api:
        return
    hit = context.report(site, "dynamic-import", f"imports {listed(names, 'a module by name')}")
    hit.capability = Capability.DYNAMIC_CODE
    sources = _sources_of_name(context, context.sites(site, api.argument))
    if (bundled := sources.get(Kind.BUNDLED)) and _names_sensitive_module(context, bundled):
        hit.rule = "unresolved-lookup"
        hit.message += (
            f" The name comes from {quoted(bundled.name)}, which names a sensitive module."
        )
    elif provenance.escalate(hit, sources, _HIDDEN):
        hit.capability = None if hit.rule == "hidden-name" else hit.capability
    elif not any(f.HOLE in name for name in names):
        context.hits.pop()


def _sources_of_name(context: Context, sites: list[Site]) -> Sources:
    """No honest name is put together from character codes, whatever else goes into it."""
    sources = context.flow.sources(sites)
    if Kind.SCRAMBLED in sources:
        sources.setdefault(Kind.DECODED, sources[Kind.SCRAMBLED])
    return sources


def _names_sensitive_module(context: Context, file: Source) -> bool:
    words = _MODULE_IN_DATA.findall(context.read_bundled(file.name))
    return any(is_sensitive_module(canonical(word)) for word in words)


def check_getattr(context: Context, site: CallSite) -> None:
    owners = context.graph.evaluator.values(site.unit, next(iter(site.call.arguments), None))
    if site.unit.module in context.graph.handles_modules:
        owners = context.values(site, (0,))
    if any(isinstance(owner, External) or owner is Unknown.ANY_MODULE for owner in owners):
        names = listed(texts_of(context.values(site, (1,))), "a name")
        hit = context.report(site, "hidden-name", f"picks {names} from a module")
        sources = _sources_of_name(context, context.sites(site, (1,)))
        is_open = any(is_sensitive(owner) or owner is Unknown.ANY_MODULE for owner in owners)
        rules = _HIDDEN if is_open else {Kind.DECODED: _HIDDEN[Kind.DECODED]}
        if not provenance.escalate(hit, sources, rules):
            context.hits.pop()
        elif hit.rule != "hidden-name":
            hit.capability = Capability.DYNAMIC_CODE


def check_attrgetter(context: Context, site: CallSite) -> None:
    for path in texts_of(context.values(site, (0,))):
        name = canonical(f"module.{path}")
        if is_sensitive_module(name) or riskiest(name):
            context.report(
                site, "unresolved-lookup", f"reaches {quoted(name)} through another object"
            )


def check_subclass_walk(context: Context, unit: Unit, call: f.Call) -> None:
    """`object.__subclasses__()` reaches every class in the process, with no import."""
    function = call.function
    if not isinstance(function, f.Attribute) or function.name != "__subclasses__":
        return
    owner = function.owner.owner if isinstance(function.owner, f.Item) else function.owner
    climbs = last_name(owner) in ("__base__", "__bases__", "__mro__") or isinstance(
        owner, f.CallResult
    )
    if climbs or External("builtins.object") in context.evaluator.values(unit, function.owner):
        message = "`__subclasses__` of a root class reaches any class in the process."
        context.hits.append(_lookup(unit, call.span, message, call))


def escapes(context: Context, unit: Unit, call: f.Call, callees: Values) -> Iterator[Hit]:
    """Sensitive modules and callables that are given to code which cannot be followed."""
    is_own = all(isinstance(callee, Unit | Method | Instance) for callee in callees)
    name = last_name(call.function)
    if is_own or name in _ONLY_LOOK:
        return
    arguments = (*call.arguments[name in _LOOK_AT_FIRST :], *call.keywords.values())
    for value in union(context.evaluator.values(unit, argument) for argument in arguments):
        if is_sensitive(value) and not _is_globals(value):
            module = (value.owner if isinstance(value, Namespace) else value).name
            message = f"The module `{module}` is handed to code that can pick anything from it."
            yield _lookup(unit, call.span, message, call)
        elif hit := handed_on(unit, call.span, call, value, "is handed to code that can call it"):
            yield hit


def unresolved(
    unit: Unit, span: f.SourceRange, code: f.Expr | f.Call, values: Values
) -> Iterable[Hit]:
    for value in values:
        if isinstance(value, External) and value.name.endswith(UNRESOLVED):
            module = quoted(value.name.removesuffix(UNRESOLVED))
            yield _lookup(unit, span, f"A name is picked from {module} at run time.", code)


def handed_on(
    unit: Unit, span: f.SourceRange, code: f.Expr | f.Call, value: Any, how: str
) -> Hit | None:
    name = value.name if isinstance(value, External) else "?"
    api = riskiest(name)
    if api is None or api.capability is None:
        return None
    return Hit(
        rule=RULES[api.capability],
        unit=unit,
        span=span,
        message=f"`{name.removeprefix('builtins.').replace('()', '')}` {how}.",
        code=(code,),
        api=name.replace("()", ""),
    )


def _lookup(unit: Unit, span: f.SourceRange, message: str, code: f.Expr | f.Call) -> Hit:
    return Hit(rule="unresolved-lookup", unit=unit, span=span, message=message, code=(code,))


def _is_globals(value: Any) -> bool:
    return isinstance(value, Namespace) and isinstance(value.owner, Module | Unknown)


class Escapes:
    """Once `os` has been used as a value, any `thing.system(...)` may be its function."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._places: dict[
            Module, dict[str, list[tuple[Unit, f.SourceRange, f.Expr | f.Call]]]
        ] = {}
        """For each package, where it uses each sensitive module as a value."""
        self.hits: list[Hit] = []

    def note(self, module: str, unit: Unit, span: f.SourceRange, code: f.Expr | f.Call) -> None:
        package = self._context.program.top_package(unit.module)
        self._places.setdefault(package, {}).setdefault(module, []).append((unit, span, code))

    def possible_calls(self) -> Iterator[CallSite]:
        """Where there are too many to review, `hits` has the module's escape in their place."""
        context = self._context
        doubtful: dict[tuple[Module, str, str], list[CallSite]] = defaultdict(list)
        for unit, call in context.graph.unexplained:
            package, method = context.program.top_package(unit.module), f.last_name(call.function)
            for module in self._places.get(package, ()) if call.arguments else ():
                callee = External(member(module, method or ""))
                api = riskiest(callee.name)
                if not api or callee in context.evaluator.values(unit, call.function):
                    continue
                site = CallSite(unit, call, callee)
                # `options.get("name")` is not `requests.get`, and `options.get(key)` seldom is.
                is_everyday = method in CONTAINER_METHODS and api.use is Use.NETWORK
                if not is_everyday or self._has_address(site):
                    yield site
                elif not isinstance(call.arguments[0], str):
                    doubtful[package, module, callee.name].append(site)
        for (package, module, name), sites in doubtful.items():
            if not _DOUBTFUL.exceeded(len(sites)):
                yield from sites
            else:
                self._report_escape(package, module, name, sites)

    def _has_address(self, site: CallSite) -> bool:
        values = self._context.graph.evaluator.values(site.unit, site.call.arguments[0])
        return any("://" in text for text in texts_of(values))

    def _report_escape(self, top: Module, module: str, name: str, sites: list[CallSite]) -> None:
        how = f"can be any of {len(sites)} calls, since `{module}` is used as a value here"
        for place in self._places[top][module]:
            if hit := handed_on(*place, External(name), how):
                # A further call changes the fingerprint, so that no waiver covers it unseen.
                hit.code += tuple(sorted(site.unit.name for site in sites))
                self.hits.append(hit)
