"""The `only_if` tests of `rules/apis/`. An unknown value meets a test if code could then run."""

import re
from typing import Any, Final

from envaudit.knowledge.apis import Api, Argument, Condition, capability_of
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import CallSite, Context
from envaudit.static.source.checks.provenance import AS_FILE
from envaudit.static.source.linking.values import (
    ROOT,
    External,
    PathValue,
    Unknown,
    items_of,
    text_of,
    texts_of,
)

_URL = re.compile(r"(https?|ftps?|s3|gs|gcs|hf|az|rtsp)://", re.IGNORECASE)
_DATABASE_URL = re.compile(r"(?!sqlite|duckdb)[\w+]+://")
_PROT_EXEC: Final = 4
_LOCAL_BUILDERS = {"json", "csv", "parquet", "text", "arrow", "imagefolder"}


def applies(context: Context, site: CallSite, api: Api) -> bool:
    if api.only_if is None:
        return True
    library = api.only_if.imports
    if library and library not in context.imports_of(context.program.top_package(site.unit.module)):
        return False
    if api.only_if.test == "is-chosen":
        return _is_chosen(context, site, api.only_if.argument)
    if api.only_if.test == "is-untrusted":
        argument = api.only_if.argument
        return _is_untrusted_text(context, site, argument) or _is_chosen(context, site, argument)
    return _values_meet(context, site, api.only_if)


def _values_meet(context: Context, site: CallSite, condition: Condition) -> bool:
    values, test = context.values(site, condition.argument), condition.test
    written = [way for way in condition.argument if way in site.call.keywords or type(way) is int]
    if not written:  # Passing `**options` along is not asking for an option.
        values = tuple(value for value in values if value is not Unknown.ANYTHING)
    if test == "may-be-true":
        return any(value not in (False, None) for value in values)
    if test == "may-be-false":
        return values != (True,)
    if test == "has-execute-bit":
        return any(isinstance(value, int) and value & _PROT_EXEC for value in values)
    if test in ("is-url", "is-database-url"):
        texts = texts_of(context.constants(site, condition.argument))
        is_open = texts == [f.HOLE] and _is_chosen(context, site, condition.argument)
        return is_open or any(map((_URL if test == "is-url" else _DATABASE_URL).match, texts))
    if test == "names-dangerous-call":
        return any(map(capability_of, texts_of((*values, *items_of(values)))))
    if test == "says-unsafe":
        return any(text in ("unsafe", f.HOLE) for text in texts_of(values))
    if test == "is-not-sqlite":
        return not all(text_of(value).startswith("sqlite") for value in values)
    if test == "enables-external-entities":
        is_entities = any("external" in getattr(v, "name", text_of(v)) for v in values)
        return is_entities and any(context.values(site, (1, "state")))
    if test == "is-unsafe-yaml":
        return not values or not all(_is_safe_loader(context, value) for value in values)
    if context.values(site, ("local_files_only",)) == (True,):
        return False
    has_url = any(_URL.match(text_of(value)) for value in context.values(site, ("data_files",)))
    return has_url or not values or not all(map(_is_local, values))


def _is_chosen(context: Context, site: CallSite, argument: Argument) -> bool:
    return bool(context.flow.choices(context.sites(site, argument)))


def _is_untrusted_text(context: Context, site: CallSite, argument: Argument) -> bool:
    """These take objects as well as text, and what a library made from text is not text."""
    values = context.values(site, argument)
    may_be_text = any(isinstance(value, str) or value is Unknown.ANYTHING for value in values)
    sources = (
        context.flow.sources(context.sites(site, argument), as_text=True) if may_be_text else {}
    )
    return any(sources[kind].certain for kind in sources.keys() & AS_FILE.keys())


def _is_safe_loader(context: Context, value: Any) -> bool:
    if isinstance(value, External):
        names = [value.name]
    elif getattr(value, "is_class", False):
        names = context.graph.members.outside_bases(value)
    else:
        return value is None
    return bool(names) and all(name.endswith(("SafeLoader", "BaseLoader")) for name in names)


def _is_local(value: Any) -> bool:
    text = text_of(value)
    is_path = isinstance(value, PathValue) or text.startswith((ROOT, "/", "./", "../", "~"))
    return text in _LOCAL_BUILDERS or (is_path and not text.startswith(f.HOLE))
