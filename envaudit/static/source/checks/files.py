"""Calls that read, write or delete files, judged by the path."""

import posixpath

from envaudit.knowledge.apis import Api, Use
from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability
from envaudit.static.source import facts as f
from envaudit.static.source.checks import provenance
from envaudit.static.source.checks.choices import check_path
from envaudit.static.source.checks.context import CallSite, Context, all_known, listed
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.bindings import Site, given
from envaudit.static.source.linking.flow import Kind
from envaudit.static.source.linking.values import External

_WRITING_FLAGS = {"O_WRONLY", "O_RDWR", "O_CREAT", "O_APPEND", "O_TRUNC"}


def note_contents(context: Context, site: CallSite, api: Api) -> None:
    """Tell the flow what is written to a file, before anything asks what that file holds."""
    if (
        api.saves_to
        or api.use is Use.WRITE
        or (api.use is Use.OPEN and _writes(context, site, api))
    ):
        contents = _contents(context, site, api)
        for path in given(site.call, api.saves_to or api.argument) if contents else ():
            context.flow.note_write(site.unit, path, contents)


def check_file(context: Context, site: CallSite, api: Api) -> None:
    paths = context.paths(site, api.argument)
    if api.use is Use.DELETE:
        _delete(context, site, paths)
        hit = context.hits[-1]
        sources = context.flow.sources(context.sites(site, api.argument), as_text=True)
        if provenance.escalate(hit, sources, provenance.AS_ARGUMENT):
            hit.capability = Capability.FILESYSTEM
        elif hit.rule == "file-delete":
            check_path(context, site, api, "deletes", paths)
    elif api.use is Use.WRITE or (api.use is Use.OPEN and _writes(context, site, api)):
        _write(context, site, api, paths)
        if context.hits[-1].rule == "file-write":
            check_path(context, site, api, "writes", paths)
    elif found := _among("credential_files", paths):
        _report(context, site, "credential-read", "reads", found)
    elif found := _among("private_files", paths):
        _report(context, site, "credential-access", "reads", found)
    elif found := _among("sandbox_signs", paths):
        _report(context, site, "sandbox-probe", "reads", found)
    else:
        check_path(context, site, api, "reads", paths)


def _among(kind: str, paths: list[str]) -> list[str]:
    return [path for path in paths if is_one_of(kind, path)]


def _report(context: Context, site: CallSite, rule: str, verb: str, paths: list[str]) -> None:
    what = listed(paths, f"`{paths[0]}`" if paths and paths[0] in ("/", ".", "..") else "a file")
    hit = context.report(site, rule, f"{verb} {what}")
    hit.targets = all_known(paths) if rule.startswith("file-") else ()


def _delete(context: Context, site: CallSite, paths: list[str]) -> None:
    kinds = ("system_paths", "credential_files", "startup_files")
    found = [path for kind in kinds for path in _among(kind, paths)]
    found += [path for path in paths if path in (f"~/{f.HOLE}", f"/{f.HOLE}")]
    rule = "destructive-file-operation" if found else "file-delete"
    _report(context, site, rule, "deletes", found or paths)


def _write(context: Context, site: CallSite, api: Api, paths: list[str]) -> None:
    found = _among("startup_files", paths)
    if not found and any(path.lower().endswith(".pth") for path in paths):
        written = [context.evaluator.values(*part) for part in _contents(context, site, api)]
        is_code = any(str(value).startswith("import ") for group in written for value in group)
        text_modes = [("w",), ("a",)]
        is_text = site.api.endswith("write_text") or context.values(site, api.mode) in text_modes
        found = paths if is_code or is_text else []  # A checkpoint is binary.
    if found:
        _report(context, site, "startup-file-write", "writes to", found)
    elif found := _among("code_files", paths):
        _report(context, site, "code-file-write", "writes code to", found)
        _check_imported(context, site, api, found)
    elif found := _among("credential_files", paths) + [
        path for path in _among("system_paths", paths) if path.strip("./") and path != "/tmp"
    ]:
        _report(context, site, "destructive-file-operation", "changes", found)
    else:
        sets_attributes = site.api.endswith(("chmod", "chown", "touch"))
        _report(context, site, "file-write", "changes" if sets_attributes else "writes", paths)


def _check_imported(context: Context, site: CallSite, api: Api, paths: list[str]) -> None:
    """Writing a module and then importing it is running it."""
    names = {posixpath.basename(path).partition(".")[0] for path in paths}
    units = site.unit.module.units
    imported = {word for unit in units for word in unit.scope.words}
    for located in (located for unit in units for located in unit.scope.imports):
        if isinstance(node := located.value, f.Import):
            imported |= {node.module.rpartition(".")[2], node.name or ""}
    if names & imported:
        hit = context.hits[-1]
        rules = {kind: provenance.AS_CODE[kind] for kind in (Kind.DOWNLOAD, Kind.DECODED)}
        contents = _contents(context, site, api) + context.flow.contents(site.unit, None, paths)
        if provenance.escalate(hit, provenance.sources_of(context, contents), rules):
            hit.capability = Capability.DYNAMIC_CODE


def _writes(context: Context, site: CallSite, api: Api) -> bool:
    for value in given(site.call, api.mode):
        flags = value.operands if isinstance(value, f.Operation) else (value,)
        if _WRITING_FLAGS & {last_name(flag) for flag in flags}:
            return True
    modes = context.values(site, api.mode)
    if any(isinstance(mode, str) and set(mode.partition(":")[0]) & set("wax+") for mode in modes):
        return True
    # An unknown mode counts as writing only for a start-up file, where that is the danger.
    is_unknown = any(not isinstance(mode, str | External | None) for mode in modes)
    return is_unknown and bool(_among("startup_files", context.paths(site, api.argument)))


def _contents(context: Context, site: CallSite, api: Api) -> list[Site]:
    unit, call = site.unit, site.call
    if site.number is None:
        return []
    opened = f.CallResult(site.number)
    if api.saves_to:
        return [Site(unit, opened)]
    if api.use is Use.WRITE:
        return [Site(unit, value) for value in call.arguments[:1] if api.argument == ("self",)]
    return [Site(unit, value) for value in context.written_into(unit).get(site.number, ())]
