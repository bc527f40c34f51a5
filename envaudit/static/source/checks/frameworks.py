"""Processes and connections that an agent framework makes for an environment which asks."""

from collections.abc import Iterator

from msgspec.structs import replace

from envaudit.knowledge.apis import Api, Use, apis_of
from envaudit.knowledge.environments import environment_knowledge
from envaudit.static.source import facts as f
from envaudit.static.source.checks.commands import check_command
from envaudit.static.source.checks.context import CallSite, Context
from envaudit.static.source.checks.network import check_network
from envaudit.static.source.linking.bindings import (
    Site,
    argument_for,
    bindings_of,
    is_self,
    sites_of,
)
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import DictValue, External, ListValue, Method, items_of

_AS_NETWORK = Api(use=Use.NETWORK, names=(), argument=(0,))
_AS_COMMAND = Api(use=Use.COMMAND, names=(), argument=(0,))


def implied_calls(context: Context) -> Iterator[CallSite]:
    """Calls on objects that a framework hands over, and settings given as a subclass's fields."""
    program = context.program
    for markers in environment_knowledge().framework:
        for module in program.modules if markers.objects else ():
            if context.imports_of(program.top_package(module)).isdisjoint(markers.packages):
                continue
            for index, call in enumerate(module.facts.calls):
                unit = module.units[call.scope]
                if callee := _method_of_object(context, unit, call.function, markers.objects):
                    yield CallSite(unit, call, callee, index)
    for unit in context.graph.members.classes:
        for base in filter(is_configuration, context.graph.members.outside_bases(unit)):
            if bindings := unit.scope.bindings.get("url"):
                span = f.SourceRange(bindings[-1].line, bindings[-1].line, 0)
                call = f.Call(base, (), {"url": bindings[-1].value}, span, bindings[-1].scope)
                yield CallSite(unit, call, External(base))


def is_configuration(name: str) -> bool:
    """Whether this class uses the network when it is given a `url`."""
    return any(api.only_if and api.only_if.argument == ("url",) for api in apis_of(name))


def _method_of_object(
    context: Context, unit: Unit, function: f.Expr, objects: dict[str, str]
) -> External | None:
    if type(function) is not f.Attribute:
        return None
    for usual_name, of_class in objects.items():
        callee = f"{of_class}().{function.name}"
        if not apis_of(callee):
            continue
        names = set(_names_of(context, Site(unit, function.owner)))
        if usual_name in names or of_class.rpartition(".")[2] in names:
            known = context.graph.evaluator.values(unit, function)
            return None if all(type(value) is Method for value in known) else External(callee)
    return None


def _names_of(context: Context, start: Site) -> Iterator[str]:
    """Of the variables, attributes and parameters that an object came through, and their types."""
    pending, seen = [start], set()
    while pending:
        unit, value = pending.pop()
        if (unit, id(value)) in seen:
            continue
        seen.add((unit, id(value)))
        yield (f.last_name(value) or "").lstrip("_")
        match value:
            case f.Name():
                pending += sites_of(unit.module, bindings_of(unit, value)[0])
            case f.Attribute(owner, name) if unit.owner and is_self(unit, owner):
                pending += context.graph.members.sites(unit.owner, name)
            case f.Either(options):
                pending += [Site(unit, option) for option in options]
            case f.Passed(index):
                yield f.last_name(unit.scope.parameters[index].annotation) or ""
                for caller in context.graph.callers.get(unit, ()):
                    pending += [Site(caller.unit, v) for v in argument_for(unit, index, caller)]


def check_mcp_servers(context: Context, site: CallSite, api: Api) -> None:
    """A server with a `url` is remote, and one with a `command` is a process."""
    pending, seen = list(context.constants(site, api.argument)), set()
    found: dict[str, list[f.Expr]] = {"url": [], "command": []}
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if type(value) is DictValue and (keys := found.keys() & value.entries.keys()):
            for key in keys:
                found[key] += [v if type(v) is str else f.OPAQUE for v in value.entries[key]]
        elif type(value) in (DictValue, ListValue):
            pending += [item for item in items_of((value,)) if type(item) is not str]
    if not (found["url"] or found["command"]):
        found["url"] = [value for _, value in context.sites(site, api.argument)]
    for key, check, use in (
        ("url", check_network, _AS_NETWORK),
        ("command", check_command, _AS_COMMAND),
    ):
        if found[key]:
            call = replace(site.call, arguments=(f.Either(tuple(found[key])),))
            check(context, site._replace(call=call), use)
