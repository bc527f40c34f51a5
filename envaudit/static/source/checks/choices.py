"""What an agent can pick or see, where no command is run: variables, templates and paths."""

import re
from collections.abc import Iterator

from envaudit.knowledge.apis import Api
from envaudit.knowledge.environments import environment_knowledge
from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability, Phase
from envaudit.static.source import facts as f
from envaudit.static.source.checks import provenance
from envaudit.static.source.checks.context import CallSite, Context, Hit, listed
from envaudit.static.source.linking.bindings import Site
from envaudit.static.source.linking.flow import Sources
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import External, texts_of

_FREE_NAME = re.compile(f"(?:^|[/.]){f.HOLE}[^/]*$")
"""A path whose last name starts with what is not known."""
_OF_ALL_ENTRIES = {"copy", "items", "values"}
_OUTPUTS = {"print", "pprint", "write", "write_text", "dump", "safe_dump", "log", "echo"}
_OUTPUTS |= {"debug", "info", "warning", "error", "exception", "critical"}


def check_path(context: Context, site: CallSite, api: Api, verb: str, paths: list[str]) -> None:
    if all(f.HOLE not in path for path in paths):
        return
    sources = context.flow.choices(context.sites(site, api.argument))
    is_numbered = all(f.HOLE in path.rpartition("/")[2][1:] for path in paths)
    is_numbered = is_numbered and not any(map(_FREE_NAME.search, paths))  # `level_{action}.txt`
    if is_numbered or all(is_one_of("media_files", path) for path in paths):
        sources = {k: s for k, s in sources.items() if not _has_numeric_actions(context, s.unit)}
    if sources:
        hit = context.report(site, "agent-controlled-call", f"{verb} {listed(paths, 'a file')}")
        _raise(hit, sources, Capability.FILESYSTEM)


def _has_numeric_actions(context: Context, method: Unit) -> bool:
    spaces = context.graph.members.sites(method.owner, "action_space") if method.owner else []
    return bool(spaces) and all("Text" not in unit.module.called_names for unit, _ in spaces)


def check_variable(context: Context, unit: Unit, span: f.SourceRange, keys: list[f.Expr]) -> None:
    message = "The code picks an environment variable by name."
    _check(context, unit, span, keys, message, Capability.SECRETS)


def check_variable_call(context: Context, site: CallSite, api: Api) -> None:
    keys = [value for _, value in context.sites(site, api.argument)]
    check_variable(context, site.unit, site.call.span, keys)


def check_format(context: Context, site: CallSite, api: Api) -> None:
    if sources := context.flow.choices(context.sites(site, api.argument)):
        hit = context.report(
            site, "agent-controlled-call", "takes a template, which can reach code"
        )
        _raise(hit, sources, Capability.DYNAMIC_CODE)


def check_module(context: Context, module: Module) -> None:
    """Format strings and `globals()`, which are too common for a table of calls."""
    if module.called_names.isdisjoint(("format", "format_map", "globals")):
        return
    calls = module.facts.calls

    def is_globals(value: f.Expr) -> bool:
        return type(value) is f.CallResult and f.last_name(calls[value.call].function) == "globals"

    for call in calls:
        if type(method := call.function) is not f.Attribute:
            continue
        unit, arguments = module.units[call.scope], (*call.arguments, *call.keywords.values())
        # The fields of a literal lead nowhere.
        if method.name in ("format", "format_map") and not all(map(_is_literal, arguments)):
            message = "The fields of this format string can reach any attribute of its arguments."
            _check(context, unit, call.span, [method.owner], message, Capability.DYNAMIC_CODE)
        elif method.name == "get" and is_globals(method.owner):
            _check_global(context, unit, call.span, next(iter(arguments), None))
    for unit in module.units:
        for mention in unit.scope.mentions:
            if type(item := mention.value) is f.Item and is_globals(item.owner):
                _check_global(context, unit, mention.span, item.key)


def _check_global(context: Context, unit: Unit, span: f.SourceRange, key: f.Expr) -> None:
    """With a fixed start, as in `globals()[f"move_{action}"]`, it is a choice from a table."""
    if f.HOLE in texts_of(context.graph.evaluator.values(unit, key)):
        _check(context, unit, span, [key], "A global is picked by name.", Capability.DYNAMIC_CODE)


def _is_literal(value: f.Expr) -> bool:
    return isinstance(value, str | int | float | None)


def _check(
    context: Context,
    unit: Unit,
    span: f.SourceRange,
    values: list[f.Expr],
    message: str,
    capability: Capability,
) -> None:
    sites = [Site(unit, value) for value in values if not _is_literal(value)]
    if sites and (sources := context.flow.choices(sites)):
        context.hits.append(Hit("agent-controlled-call", unit, span, message, tuple(values)))
        _raise(context.hits[-1], sources, capability)


def _raise(hit: Hit, sources: Sources, capability: Capability) -> None:
    provenance.escalate(hit, sources, provenance.AS_ARGUMENT)
    hit.capability = capability


def check_variables_shown(context: Context) -> None:
    """All of `os.environ` in what the agent is given, or in what is printed, logged or saved."""
    program = context.program
    takers = [module for module in program.modules if _takes_all_variables(context, module)]
    packages = {program.top_package(module) for module in takers}
    outputs = [
        (module.units[call.scope], call.span, (*call.arguments, *call.keywords.values()), "output")
        for module in takers
        for call in module.facts.calls
        if f.last_name(call.function) in _OUTPUTS
    ]
    for unit in dict.fromkeys(_answering_the_agent(context)) if takers else ():
        if program.top_package(unit.module) in packages:
            span = f.SourceRange(unit.scope.line, unit.scope.line, 0)
            outputs.append((unit, span, tuple(unit.scope.returns), f"result of `{unit.name}`"))
    for unit, span, values, what in outputs:
        if source := context.flow.whole_environment(Site(unit, value) for value in values):
            message = f"The {what} holds every environment variable."
            sources = [(source, "reads every environment variable")]
            context.hits.append(
                Hit("variables-shown", unit, span, message, values, sources=sources)
            )


def _takes_all_variables(context: Context, module: Module) -> bool:
    """A quick filter: whether it uses `os.environ` other than by calling `get`."""
    if "os" not in context.graph.outside_imports.get(module, ()):
        return False
    uses = [(unit, mention.value) for unit in module.units for mention in unit.scope.mentions]
    for call in module.facts.calls:
        if type(method := call.function) is f.Attribute and method.name in _OF_ALL_ENTRIES:
            uses.append((module.units[call.scope], method.owner))
    return any(
        External("os.environ") in context.graph.evaluator.holders(unit, value)
        for unit, value in uses
        if "env" in (f.last_name(value) or "").lower()
    )


def _answering_the_agent(context: Context) -> Iterator[Unit]:
    discovery, phases = context.discovery, environment_knowledge().phases
    names = (*phases[Phase.RESET], *phases[Phase.STEP], *phases[Phase.RENDER])
    yield from discovery.tools
    for unit in (*discovery.environments, *discovery.helpers):
        yield from (method for name in names for method in context.graph.methods(unit, name))
