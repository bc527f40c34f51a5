"""Once `os` has been used as a value, any `thing.system(...)` may be its function."""

from collections import defaultdict
from collections.abc import Iterator

from envaudit.knowledge.apis import Use, member
from envaudit.static.source import facts as f
from envaudit.static.source.checks import lookups
from envaudit.static.source.checks.context import CallSite, Context, Hit
from envaudit.static.source.linking.graph import CONTAINER_METHODS
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import External, texts_of

_MOST_DOUBTFUL_CALLS = 5


class Escapes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._places: dict[Module, dict[str, list[tuple[Unit, f.Span, f.Expr | f.Call]]]] = {}
        """For each package, where it uses each sensitive module as a value."""
        self.hits: list[Hit] = []

    def note(self, module: str, unit: Unit, span: f.Span, code: f.Expr | f.Call) -> None:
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
                api = lookups.riskiest(callee.name)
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
            if len(sites) <= _MOST_DOUBTFUL_CALLS:
                yield from sites
            else:
                self._report_escape(package, module, name, sites)

    def _has_address(self, site: CallSite) -> bool:
        values = self._context.graph.evaluator.values(site.unit, site.call.arguments[0])
        return any("://" in text for text in texts_of(values))

    def _report_escape(self, top: Module, module: str, name: str, sites: list[CallSite]) -> None:
        how = f"can be any of {len(sites)} calls, since `{module}` is used as a value here"
        for place in self._places[top][module]:
            if hit := lookups.handed_on(*place, External(name), how):
                # A further call changes the fingerprint, so that no waiver covers it unseen.
                hit.code += tuple(sorted(site.unit.name for site in sites))
                self.hits.append(hit)
