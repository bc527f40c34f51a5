"""The hosts that a submission's model clients reach, so that a grant can name them.

An address that the operator passes to the constructor is the operator's choice. The submission's
choice is the default. Clients are handed around, so each call counts as reaching every such host.
"""

import re
from collections.abc import Iterator

from envaudit.knowledge.apis import Api
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import CallSite, Context, all_known
from envaudit.static.source.checks.network import hosts_of
from envaudit.static.source.linking.bindings import Caller, given
from envaudit.static.source.linking.evaluation import Evaluator, Frame
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import DictValue, Values

_ADDRESS = ("base_url", "api_base")
_SETTERS = {"setdefault", "putenv", "setattr", "update"}
_DETOURS = {"http_client", "proxies", "proxy", "transport"}
_ADDRESS_SETTING = re.compile(r"_?(base_url|api_base)|\w+_(BASE_URL|API_BASE)|(?i:\w+_proxy)")


class _WithDefaults(Evaluator):
    """Evaluates as if the operator gave the environment no arguments."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.program, (context.graph.members, self._callers))
        self._context = context

    def _is_entry(self, unit: Unit) -> bool:
        owner = unit.parent if unit.scope.name == "__init__" else unit
        return owner in self._context.discovery.environments

    def _callers(self, unit: Unit) -> tuple[list[Caller], bool]:
        graph = self._context.graph
        callers, is_open = graph.callers_of(unit)
        if self._is_entry(unit) or (callers and unit.scope.name == "__init__"):
            is_open = unit in graph.handed_on or any(caller.guessed for caller in callers)
        return callers, is_open

    def _passed(self, frame: Frame, node: f.Passed) -> Values:
        unit = frame.unit
        parameter = unit.scope.parameters[node.parameter]
        values = super()._passed(frame, node)
        if parameter.name.startswith("**"):
            return values or (DictValue({}, (None,)),)
        if values and parameter.default == f.OPAQUE:
            return values
        # Even if it is passed, since that may be by a `**` which lacks it.
        return (*values, *self.bounded_values(unit.parent or unit, parameter.default))


def name_hosts(context: Context, sites: list[tuple[CallSite, Api]]) -> None:
    """Give targets to the hits at these calls of model clients, if all addresses are known."""
    hits = {(hit.unit, hit.span): hit for hit in context.hits if hit.rule == "network-access"}
    usual = [(site, api) for site, api in sites if api.default_host]
    if not usual or any(module.is_dependency for module in context.program.modules):
        return
    hosts = all_known(sorted(set(_hosts(context, usual))))
    for site, _ in usual:
        if (hit := hits.get((site.unit, site.call.span))) and not hit.targets:
            hit.targets = hosts


def _hosts(context: Context, sites: list[tuple[CallSite, Api]]) -> Iterator[str]:
    evaluator = _WithDefaults(context)
    for site, api in sites:
        addresses = given(site.call, api.argument)
        values = [
            value for each in addresses for value in evaluator.bounded_values(site.unit, each)
        ]
        for value in values or [None]:
            yield from hosts_of(value) if value is not None else [api.default_host or f.HOLE]
        yield from [f.HOLE] * len(_DETOURS.intersection(site.call.keywords))
    # The address of a client can also be set when it is copied, or afterwards.
    for unit in (unit for module in context.program.modules for unit in module.units):
        keywords = [call.keywords for call in unit.calls() if call.keywords]
        others = [named[key] for named in keywords for key in _ADDRESS if key in named]
        others += [s.value for s in unit.scope.stores if _ADDRESS_SETTING.fullmatch(str(s.key))]
        for call in () if _SETTERS.isdisjoint(unit.module.called_names) else unit.calls():
            if f.last_name(call.function) in _SETTERS:
                names = (*call.arguments, *call.keywords)
                names += tuple(
                    k for a in call.arguments if isinstance(a, f.Mapping) for k in a.keys
                )
                texts = (name for name in names if isinstance(name, str))
                yield from (f.HOLE for text in texts if _ADDRESS_SETTING.fullmatch(text))
        for value in (value for each in others for value in evaluator.bounded_values(unit, each)):
            yield from hosts_of(value) if value is not None else ()
