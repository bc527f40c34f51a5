"""`make` calls whatever an entry point names, with the registered keywords."""

from collections.abc import Callable, Mapping

from envaudit.knowledge.apis import Api, Use, apis_of
from envaudit.knowledge.catalogue import rule
from envaudit.model.vocabulary import Action
from envaudit.static.source import facts as f
from envaudit.static.source.checks.conditions import applies
from envaudit.static.source.checks.context import CallSite, Context, quoted
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.results import object_named
from envaudit.static.source.linking.values import External

Checks = Mapping[Use, Callable[[Context, CallSite, Api], None]]


def check_entry_points(context: Context, discovery: Discovery, checks: Checks) -> None:
    for unit, call, name in discovery.entry_points:
        if f.HOLE in name:
            context.open_imports.append((unit, name.partition(":")[0]))
            continue
        keywords = {key: v for key, v in call.keywords.items() if key not in ("id", "kwargs")}
        keywords["**"] = call.keywords.get("kwargs", f.Mapping((), ()))
        implied = f.Call(name, (), keywords, call.span, call.scope)
        for value in object_named(context.evaluator, name, unit.module):
            if isinstance(value, External):
                _check(context, CallSite(unit, implied, value), name, checks)


def _check(context: Context, site: CallSite, name: str, checks: Checks) -> None:
    for api in apis_of(site.callee.name):
        before = len(context.hits)
        if api.capability and applies(context, site, api):
            checks[api.use](context, site, api)
        for hit in context.hits[before:]:
            hit.message = f"The entry point {quoted(name)} is no environment. {hit.message}"
            if rule(hit.rule).action is not Action.REJECT:
                hit.rule, hit.capability = "entry-point-call", api.capability
                hit.severity, hit.targets = None, ()
