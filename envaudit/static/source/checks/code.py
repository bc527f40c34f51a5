"""Calls that run code chosen at run time, deserialize, or load machine code."""

import posixpath

from envaudit.knowledge.apis import Api, Use
from envaudit.model.vocabulary import Severity
from envaudit.static.source import facts as f
from envaudit.static.source.checks import provenance
from envaudit.static.source.checks.commands import check_python_text
from envaudit.static.source.checks.context import CallSite, Context, all_known, listed
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import Site, bindings_of, given, sites_of
from envaudit.static.source.linking.flow import INPUTS, Sources
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import (
    ROOT,
    External,
    Instance,
    Method,
    Values,
    is_known_text,
    texts_of,
    union,
)

_RUN_WHOLE_SOURCE = ("run_path", "spec_from_file_location", "SourceFileLoader", "load_source")
_OPENERS = {"open", "GzipFile", "BZ2File", "LZMAFile", "BytesIO"}
_OPENERS |= {"decompress", "read", "read_bytes"}


def check_code(context: Context, site: CallSite, api: Api) -> None:
    # A cap leaves no gap here: running text that is not known is what the finding says.
    values = union(context.evaluator.values(*text) for text in context.sites(site, api.argument))
    if (
        site.api.startswith("timeit")
        and values
        and all(isinstance(v, Unit | Method | Instance) for v in values)
    ):
        return
    if site.callee.name.startswith("builtins.") and not (values or site.call.deferred):
        return  # `model.eval()`, on something that could have been any module.
    texts = texts_of(values)
    message = "runs text as Python"
    if api.use is Use.EXPRESSION:
        message = "evaluates text with `eval`"
        if values and all(isinstance(value, int | float) for value in values):
            return
    hit = context.report(site, "code-execution", message)
    hit.capability = api.capability
    if check_python_text(hit, texts):
        return
    sources = provenance.sources_of(context, context.sites(site, api.argument))
    rules = provenance.AS_FORMULA if api.use is Use.EXPRESSION else provenance.AS_CODE
    if not provenance.escalate(hit, sources, rules) and values and _is_fixed(sources, values):
        hit.message += " The text is built from the source's own literals."
        hit.severity = Severity.LOW


def _is_fixed(sources: Sources, values: Values) -> bool:
    return not INPUTS & sources.keys() and all(map(is_known_text, values))


def check_loaded_file(context: Context, site: CallSite, api: Api) -> None:
    """A file that is run as Python, a native library, or a hub repository with its code."""
    paths = texts_of(context.values(site, api.argument))
    if api.use is Use.NATIVE:
        message = (
            f"loads {listed(paths, 'a native library')}" if api.argument else "uses machine code"
        )
        hit = context.report(site, "native-call", message)
    elif api.use is Use.REMOTE_CODE:
        what = listed(paths, "a repository")
        hit = context.report(site, "remote-code", f"may download and run the code of {what}")
    else:
        hit = context.report(site, "code-execution", f"runs {listed(paths, 'a file')} as Python")
    hit.capability, hit.targets = api.capability, all_known(paths)
    context.started += [(site.unit, site.call.span.line, path) for path in paths]
    sites = context.sites(site, api.argument) + context.flow.contents(site.unit, None, paths)
    if api.use is Use.REMOTE_CODE:
        return
    is_raised = provenance.escalate(hit, provenance.sources_of(context, sites), provenance.AS_FILE)
    is_own = bool(paths) and all(_is_own_module(context, site.unit, path) for path in paths)
    if site.api.endswith(_RUN_WHOLE_SOURCE) and is_own and not is_raised:
        hit.rule = "dynamic-import"  # The file is analysed, and counts as loadable.


def _is_own_module(context: Context, unit: Unit, path: str) -> bool:
    """A relative path is known only in a build script, which runs in its own folder."""
    is_anchored = path.startswith(ROOT) or unit.path == "setup.py"
    inside = posixpath.normpath(path.removeprefix(f"{ROOT}/"))
    return is_anchored and inside.endswith(".py") and inside in context.program.by_path


def check_loader(context: Context, site: CallSite, api: Api) -> None:
    subject = context.sites(site, api.argument)
    if subject and all(_is_dumped_here(context, found) for found in subject):
        context.report(site, "copy-by-pickling", "loads what was dumped on the spot")
        return
    paths = list(dict.fromkeys(path for found in subject for path in _paths(context, found)))
    what = listed(sorted(paths, key=lambda path: not path.startswith(ROOT)), "data")
    hit = context.report(
        site, "unsafe-deserialization", f"loads {what} in a format that can run code"
    )
    hit.capability, hit.targets = api.capability, all_known(paths)
    context.loads.append((site.unit, site.call.span.line, paths))
    sites = subject + context.flow.contents(site.unit, None, paths)
    provenance.escalate(hit, provenance.sources_of(context, sites), provenance.AS_PICKLE)


def _is_dumped_here(context: Context, subject: Site) -> bool:
    """`pickle.loads(pickle.dumps(state))` is a quick deep copy."""
    unit, value = subject
    if isinstance(value, f.Name):
        sites = sites_of(unit.module, bindings_of(unit, value)[0])
        value = sites[0].value if len(sites) == 1 and sites[0].unit is unit else None
    if not isinstance(value, f.CallResult):
        return False
    callees = context.evaluator.values(unit, unit.module.facts.calls[value.call].function)
    return callees in [(External(f"{name}.dumps"),) for name in ("pickle", "cloudpickle", "dill")]


def _paths(context: Context, subject: Site) -> list[str]:
    """The files behind a path, an open file, or what was read from one."""
    paths, pending, seen = [], [subject], set()
    while pending:
        unit, value = site = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if inner := _made_from(context, site):
            pending += reversed(inner)
        else:
            values = context.evaluator.needed(unit, [value], unit.scope.line)
            values = context.with_data(unit, [value], unit.scope.line, values)
            paths += [f.HOLE] if any(isinstance(v, bytes) for v in values) else texts_of(values)
    return paths


def _made_from(context: Context, site: Site) -> list[Site]:
    """The calls that a variable is bound to, or what a call opens or reads."""
    unit, value = site
    if isinstance(value, f.Name):
        sites = sites_of(unit.module, bindings_of(unit, value)[0])
        return sites if all(isinstance(found.value, f.CallResult) for found in sites) else []
    call = unit.module.facts.calls[value.call] if isinstance(value, f.CallResult) else None
    if call is None or last_name(call.function) not in _OPENERS:
        return []
    owners = context.evaluator.values(unit, call.function)
    is_method = any(getattr(owner, "receiver", None) for owner in owners) or not call.arguments
    return [Site(unit, part) for part in given(call, ("self",) if is_method else (0, "file"))]
