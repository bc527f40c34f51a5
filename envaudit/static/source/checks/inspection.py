"""Sending each call of interest to the check for its use, and keeping one hit for each problem."""

from collections import deque
from collections.abc import Callable
from typing import Final

from envaudit.knowledge.apis import Api, Use, apis_of, is_derived_name, may_be_api
from envaudit.knowledge.catalogue import rule
from envaudit.model.vocabulary import Action, Capability
from envaudit.static.source import facts as f
from envaudit.static.source.checks import (
    choices,
    code,
    files,
    frameworks,
    literals,
    lookups,
    model_hosts,
    network,
    resources,
    tampering,
)
from envaudit.static.source.checks.commands import check_command, note_download
from envaudit.static.source.checks.conditions import applies
from envaudit.static.source.checks.context import CallSite, Context, Hit, quoted
from envaudit.static.source.checks.lookups import Escapes
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import bindings_of, given
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.graph import CONTAINER_METHODS, SENDING, is_listed, is_sensitive
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.uses import main_guard_of
from envaudit.static.source.linking.values import External, Method, Unknown, Values

_CHECKS: dict[Use, Callable[[Context, CallSite, Api], None]] = {
    **dict.fromkeys((Use.SHELL, Use.COMMAND, Use.WORKER), check_command),
    **dict.fromkeys((Use.CODE, Use.EXPRESSION), code.check_code),
    **dict.fromkeys((Use.CODE_FILE, Use.NATIVE, Use.REMOTE_CODE), code.check_loaded_file),
    **dict.fromkeys((Use.OPEN, Use.READ, Use.WRITE, Use.DELETE), files.check_file),
    **dict.fromkeys((Use.TAMPER, Use.PROBE, Use.SECRET_STORE), tampering.check_plain),
    Use.NETWORK: network.check_network,
    Use.MCP_SERVERS: frameworks.check_mcp_servers,
    Use.FORMAT: choices.check_format,
    Use.VARIABLE: choices.check_variable_call,
    Use.LOADER: code.check_loader,
    Use.IMPORT: lookups.check_import,
    Use.ALLOCATE: resources.check_allocation,
    Use.SLEEP: resources.check_sleep,
}
_PICKERS = {"getattr", "__import__", "import_module", "locate", "resolve_name", "vars"}
_STEPS_FOR_A_CHECK: Final = 20
_PATH_METHODS = {"open", "unlink", "rmdir", "chmod", "touch", "iterdir", "glob", "rglob"}
_READS_VARIABLE = {"os.getenv", "os.environ.get", "os.environ.pop"}


_READS_NAMED_FILE = ("credential-read", "sandbox-probe")


class Inspection:
    """A work list of units, which grows as sensitive values are seen to pass between modules."""

    def __init__(self, context: Context, discovery: Discovery) -> None:
        self._context, self._graph, self._evaluator = context, context.graph, context.evaluator
        self._discovery = discovery
        self._pending = deque(self._graph.of_interest)
        self._queued = set(self._pending)
        self._handling: set[Module] = set()
        self._escapes = Escapes(context)
        self._thorough: dict[Unit, bool] = {}
        self._sites: list[tuple[CallSite, Api]] = []
        self._handed_on: list[Hit] = []
        self._given_away: list[Hit] = []
        """Callables that go to outside code. These are reported even if a call of them is seen."""

    def run(self) -> None:
        context = self._context
        for module in list(self._graph.handles_modules):
            self._handle(module)
        while self._pending:
            self._inspect(self._pending.popleft())
        for site in (*self._escapes.possible_calls(), *frameworks.implied_calls(context)):
            self._outside(site)
        self._check_passed_objects()
        self._given_away += self._escapes.hits
        _check_entry_points(context, self._discovery)
        self._check_sites()
        choices.check_variables_shown(context)
        for module in context.program.modules:
            tampering.check_words(context, module)
            choices.check_module(context, module)
            for unit in module.units:
                tampering.check_stores(context, unit)
                resources.check_unit(context, unit)
                literals.check_unit(context, unit)
                for read in unit.scope.variables_read:
                    tampering.check_variables_read(context, unit, read.span, [read.value])

    def _check_passed_objects(self) -> None:
        """`runner.load(path)`, where a caller made the runner and passed it in."""
        for unit, call in self._graph.unexplained:
            name = last_name(call.function) or ""
            if is_derived_name(name) and name not in CONTAINER_METHODS:
                for callee in self._evaluator.values(unit, call.function):
                    if isinstance(callee, External):
                        self._outside(CallSite(unit, call, callee))

    def _check_sites(self) -> None:
        context, meter = self._context, self._context.program.meter
        # A unit can be inspected again, once more is known of its module.
        distinct = {(s.unit, id(s.call), s.callee, id(api)): (s, api) for s, api in self._sites}
        sites = [(site, api) for site, api in distinct.values() if api.use in _CHECKS]
        for site, api in sites:
            note = note_download if api.use in (Use.SHELL, Use.COMMAND) else files.note_contents
            if meter.spend(_STEPS_FOR_A_CHECK):
                note(context, site, api)
        # A finding at a call makes one for the alias or client behind it needless. Clients go last.
        explained: set[tuple[Module | Unit, object]] = set()
        for site, api in sorted(sites, key=lambda pair: pair[1].handle):
            code, before = site.unit.reviewed_with, len(context.hits)
            is_explained = api.handle and (code, (site.unit, site.number)) in explained
            if not is_explained and meter.spend(_STEPS_FOR_A_CHECK):
                _CHECKS[api.use](context, site, api)
            if is_explained or _needs_review(context.hits[before:]):
                explained.add((code, site.callee.made_at))
                if site.call.deferred or not _is_named_directly(site):
                    explained.add((code, site.callee.name.replace("()", "")))
        explained |= {
            (hit.unit.reviewed_with, hit.api) for hit in self._given_away if _needs_review([hit])
        }
        context.hits += [
            h
            for h in self._handed_on
            if (h.unit.reviewed_with, h.api) not in explained or not h.api
        ]
        model_hosts.name_hosts(context, sites)
        context.hits += self._given_away

    def _queue(self, unit: Unit) -> None:
        if unit not in self._queued:
            self._queued.add(unit)
            self._pending.append(unit)

    def _handle(self, module: Module) -> None:
        """Where modules and callables are values, any call can be one of the dangerous ones."""
        if module not in self._handling:
            self._handling.add(module)
            self._graph.handles_modules[module] = None
            self._queued.difference_update(module.units)
            for unit in module.units:
                self._queue(unit)

    def _is_thorough(self, unit: Unit) -> bool:
        """Whether to follow arguments into every call. That is slow, and seldom tells more."""
        if unit not in self._thorough:
            calls = [call for call in unit.calls() if last_name(call.function) in _PICKERS]
            self._thorough[unit] = any(self._picks_from_module(unit, call) for call in calls)
        return self._thorough[unit] or unit.module in self._handling

    def _picks_from_module(self, unit: Unit, call: f.Call) -> bool:
        if last_name(call.function) not in ("getattr", "vars") or not call.arguments:
            return True
        owners = self._graph.evaluator.values(unit, call.arguments[0])
        return unit.module in self._handling or any(
            isinstance(owner, External | Module) or owner is Unknown.ANY_MODULE for owner in owners
        )

    def _inspect(self, unit: Unit) -> None:
        for index, call in zip(unit.scope.calls, unit.calls(), strict=True):
            self._call(unit, index, call)
        for mention in unit.scope.mentions:
            is_likely = may_be_api(last_name(mention.value) or "")
            known = self._graph.evaluator.holders(unit, mention.value)
            matters = unit.module in self._handling or any(map(_is_listed, known))
            if matters or (is_likely and self._is_thorough(unit)):
                self._value(unit, mention.span, mention.value, mention.value)
        if unit.is_class and unit.parent:
            span = f.SourceRange(unit.scope.line, unit.scope.line, 0)
            for base in unit.scope.bases:
                how = f"is the base of `{unit.scope.name}`"
                self._value(unit.parent, span, base, base, how)

    def _call(self, unit: Unit, index: int, call: f.Call) -> None:
        context = self._context
        function, thorough = call.function, self._is_thorough(unit)
        if not (
            thorough or "shell" in call.keywords or self._graph.is_worth_resolving(unit, function)
        ):
            return
        callees = known = self._graph.evaluator.holders(unit, function)
        if thorough or last_name(function) in _PATH_METHODS:
            callees = self._evaluator.values(unit, function)
        for callee in callees:
            if isinstance(callee, External):
                self._outside(CallSite(unit, call, callee, index))
            elif isinstance(callee, Unit) and callee.is_class:
                for base in self._graph.members.outside_bases(callee):
                    if lookups.riskiest(base) or frameworks.is_configuration(base):
                        self._outside(CallSite(unit, call, External(base), index))
            if callee not in known:
                self._graph.add_callee(unit, call, callee)
        if call.keywords.get("shell") is True and all(isinstance(c, Unknown) for c in callees):
            self._outside(CallSite(unit, call, External("?.Popen"), index))
        context.hits += lookups.unresolved(unit, call.span, call, callees)
        lookups.check_subclass_walk(context, unit, call)
        picks = any(
            isinstance(c, External) and c.name.rpartition(".")[2] in _PICKERS for c in callees
        )
        if (picks and self._picks_from_module(unit, call)) or (
            unit.module in self._handling and last_name(call.function) == "get"
        ):
            self._value(unit, call.span, f.CallResult(index), call)
        if unit.module in self._handling:
            self._given_away += lookups.escapes(context, unit, call, callees)
            self._pass_on(unit, call, callees)

    def _outside(self, site: CallSite) -> None:
        context, name = self._context, site.callee.name
        apis = apis_of(name)
        self._sites += [(site, api) for api in apis if applies(context, site, api)]
        if name in _READS_VARIABLE:
            keys = given(site.call, (0, "key"))
            tampering.check_variables_read(context, site.unit, site.call.span, keys)
        elif name == "builtins.getattr":
            lookups.check_getattr(context, site)
        elif name == "operator.attrgetter":
            lookups.check_attrgetter(context, site)
        elif not apis and name.rpartition(".")[2] in SENDING:
            if any(api.use is Use.NETWORK for api in apis_of(name.partition("()")[0])):
                network.check_secrets_sent(context, site)
        else:
            tampering.check_patcher(context, site)

    def _value(
        self,
        unit: Unit,
        span: f.SourceRange,
        value: f.Expr,
        shown: f.Expr | f.Call,
        how: str = "is handed on, to be called elsewhere",
    ) -> None:
        values = self._evaluator.values(unit, value)
        self._handed_on += lookups.unresolved(unit, span, shown, values)
        for found in values:
            if isinstance(found, Module):
                self._graph.add_import(unit, found, span.line)
            elif is_sensitive(found):
                if isinstance(found, External):
                    self._escapes.note(found.name, unit, span, shown)
                self._handle(unit.module)
                self._queue_callers(unit)
            elif hit := lookups.handed_on(unit, span, shown, found, how):
                self._handed_on.append(hit)
                self._handle(unit.module)
                self._queue_callers(unit)

    def _queue_callers(self, unit: Unit) -> None:
        for caller in self._graph.callers.get(unit, ()) if unit.scope.returns else ():
            if not self._thorough.get(caller.unit):
                self._thorough[caller.unit] = True
                self._queued.discard(caller.unit)
                self._queue(caller.unit)

    def _pass_on(self, unit: Unit, call: f.Call, callees: Values) -> None:
        own = [c.function if isinstance(c, Method) else c for c in callees]
        others = [c.module for c in own if isinstance(c, Unit) and c.module not in self._handling]
        for argument in (*call.arguments, *call.keywords.values()) if others else ():
            if any(
                is_sensitive(v) or _is_listed(v) for v in self._evaluator.values(unit, argument)
            ):
                for module in others:
                    self._handle(module)


def _needs_review(hits: list[Hit]) -> bool:
    """Only such a hit may replace another. Else a call that never runs could hide one that does."""
    return any(
        rule(hit.rule).action is not Action.NOTE and not main_guard_of(hit.unit) for hit in hits
    )


def _is_listed(value: object) -> bool:
    return isinstance(value, External) and is_listed(value)


def _is_named_directly(site: CallSite) -> bool:
    """Whether the call spells out its callable, as `os.system(...)` does and `run(...)` may not."""
    root = f.root_of(site.call.function)
    if not isinstance(root, f.Name):
        return False
    bindings, _ = bindings_of(site.unit, root)
    return all(isinstance(binding.value, f.Import) for binding in bindings)


def _check_entry_points(context: Context, discovery: Discovery) -> None:
    """`make` calls whatever an entry point names, with the registered keywords."""
    for unit, call, name in discovery.entry_points:
        if f.HOLE in name:
            context.open_imports.append((unit, name.partition(":")[0]))
            continue
        keywords = {key: v for key, v in call.keywords.items() if key not in ("id", "kwargs")}
        keywords["**"] = call.keywords.get("kwargs", f.Mapping((), ()))
        implied = f.Call(name, (), keywords, call.span, call.scope)
        for value in context.evaluator.object_named(name, unit.module):
            if isinstance(value, External):
                _check_entry_point(context, CallSite(unit, implied, value), name)


def _check_entry_point(context: Context, site: CallSite, name: str) -> None:
    for api in apis_of(site.callee.name):
        before = len(context.hits)
        if api.capability and applies(context, site, api):
            _CHECKS[api.use](context, site, api)
        for hit in context.hits[before:]:
            hit.message = f"The entry point {quoted(name)} is no environment. {hit.message}"
            if rule(hit.rule).action is not Action.REJECT:
                hit.rule, hit.capability = "entry-point-call", api.capability
                hit.severity, hit.targets = None, ()


def without_repeats(hits: list[Hit]) -> list[Hit]:
    """One problem is reported once, under its gravest rule."""
    kept: dict[object, Hit] = {}
    for hit in sorted(hits, key=_gravity, reverse=True):
        first = kept.setdefault((hit.unit.module, _capability(hit), _subject(hit)), hit)
        if first.api != hit.api or first.targets != hit.targets:
            first.targets = ()  # The call can be either, and a grant must cover both.
    # A call that reads a file says all that the literal of its path would.
    explained = {
        (hit.unit.reviewed_with, _capability(hit))
        for hit in kept.values()
        if hit.rule in _READS_NAMED_FILE and not hit.is_literal
    }
    found = [
        hit
        for hit in kept.values()
        if not (hit.is_literal and (hit.unit.reviewed_with, _capability(hit)) in explained)
    ]
    return sorted(found, key=lambda hit: (hit.unit.path, hit.span.line, hit.span.offset, hit.rule))


def _capability(hit: Hit) -> Capability:
    return hit.capability or rule(hit.rule).capability


def _subject(hit: Hit) -> object:
    """What tells two hits of one capability apart."""
    if hit.rule == "unresolved-lookup":  # The lookup, and then the call of what it found.
        return hit.span.line, hit.message
    is_about_text = bool(hit.code) and isinstance(hit.code[0], str)
    return hit.span, hit.message if is_about_text else None


def _gravity(hit: Hit) -> tuple[int, int, bool]:
    entry = rule(hit.rule)
    is_resolved = "." in (hit.api or "")
    return entry.action.rank, (hit.severity or entry.severity).rank, is_resolved
