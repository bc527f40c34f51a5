"""Which packages to ask the index for. Nothing but a name, extras and versions gets through."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envaudit.dependencies.target import target_minor, target_version
from envaudit.knowledge.environments import frameworks
from envaudit.knowledge.trial import runtime
from envaudit.model import snapshot
from envaudit.model.errors import UsageError
from envaudit.model.finding import Gap
from envaudit.model.record import Record

BUILD = "build"
CONDITION = "a condition in setup.py"

# Installers take such a name for a file, and `===` compares with any text at all.
_FILE_NAME = re.compile(r".*\.(whl|zip|egg|tar|tgz|tbz|txz|tlz|tar\.\w+)", re.IGNORECASE)
_PLAIN_VERSIONS = re.compile(r"[\w.*+!<>=~,-]*", re.ASCII)
# One comparison of a marker, as `packaging` prints it.
_OPERAND = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_COMPARISON = re.compile(rf"({_OPERAND}) (?:[<>=!~]+|not in|in) ({_OPERAND})")
_PATH_UPWARDS = re.compile(r"(?:-e\s*)?([\w-]+)(?:\[[\w, -]*\])?\s*@\s*\.\.(?:/\.\.)*/?")
_PYTHONS = [(f"3.{minor}", f"3.{minor}.{patch}") for minor in range(8, 30) for patch in (0, 99)]


class Wanted(Record, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    """The operator's choices, which beat any package's own pins."""
    others: tuple[tuple[str, str], ...] = ()
    """Requirements that are examined but not installed, each with what needs it."""
    project: str | None = None
    """The submission's name. It meets a requirement on that name itself."""
    factories: tuple[str, ...] = ()
    """The frameworks that it has a factory for, which some constraints depend on."""
    for_build: bool = False
    prefer_as_of: date | None = None
    """Later releases are taken only where those up to this day will not do."""


@dataclass(frozen=True)
class Declared:
    requirements: list[Requirement]
    gaps: list[Gap]
    elsewhere: list[Requirement]
    """Those for other platforms or Pythons, or that `setup.py` asks for only in some cases."""


def index_requirement(text: str) -> Requirement | None:
    """`text`, if it names a package on the index and not a path, a URL or an option."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    is_plain = _PLAIN_VERSIONS.fullmatch(str(requirement.specifier))
    if requirement.url or _FILE_NAME.fullmatch(requirement.name) or not is_plain:
        return None
    return requirement


def name_of(requirement: Requirement | str) -> str:
    parsed = Requirement(requirement) if isinstance(requirement, str) else requirement
    return canonicalize_name(parsed.name)


def spelled(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{name_of(requirement)}{extras}{requirement.specifier}"


def distribution_of(module: str) -> str:
    top = module.partition(".")[0]
    return runtime().distributions.get(top, canonicalize_name(top))


def parse_declared(declared: Iterable[snapshot.Requirement]) -> Declared:
    result = Declared([], [], [])
    for entry in declared:
        requirement = index_requirement(entry.text) or _framework_above(entry.text)
        if requirement is None:
            result.gaps.append(_refused(entry))
        elif applies(requirement) and not entry.conditional:
            result.requirements.append(requirement)
        elif applies(requirement) or applies_elsewhere(requirement):
            result.elsewhere.append(requirement)
    return result


def _framework_above(text: str) -> Requirement | None:
    """The release of a framework that is named by the path up to the top of its repository."""
    match = _PATH_UPWARDS.fullmatch(text.strip())
    names = {distribution_of(module) for f in frameworks().values() for module in f.implied}
    return Requirement(match[1]) if match and canonicalize_name(match[1]) in names else None


def applies(requirement: Requirement, extra: str = "") -> bool:
    return requirement.marker is None or _holds(requirement.marker, extra=extra)


def applies_elsewhere(requirement: Requirement, extra: str = "") -> bool:
    """Whether it does not apply here, but could on some platform with Python 3.8 or later."""
    if applies(requirement, extra):
        return False

    def loosened(comparison: re.Match[str]) -> str:
        operands = comparison.groups()
        is_kept = "extra" in operands or "python_version" in operands
        is_kept |= "python_full_version" in operands and "<" in comparison[0]
        return comparison[0] if is_kept else 'os_name != ""'

    # A marker has no `not`, so it holds somewhere only if it does with those parts made true.
    marker = Marker(_COMPARISON.sub(loosened, str(requirement.marker)))
    return any(
        _holds(marker, extra=extra, python_version=version, python_full_version=full)
        for version, full in (_PYTHONS if "python" in str(marker) else _PYTHONS[:1])
    )


def _holds(marker: Marker, **environment: str) -> bool:
    python = {"python_version": target_minor(), "python_full_version": target_version()}
    try:
        return marker.evaluate(python | environment)
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return False


def wanted_for(
    project: snapshot.Project, imports: Iterable[str], added: Iterable[str]
) -> tuple[Wanted, list[Gap]]:
    """What the submission declares, what its imports imply, and what the operator added."""
    own = canonicalize_name(project.name or "")
    chosen = [_parse_option(text) for text in added]
    extras: set[str] = {canonicalize_name(e) for r in chosen if name_of(r) == own for e in r.extras}
    declared = _with_extras(project, extras)
    chosen = [requirement for requirement in chosen if name_of(requirement) != own]
    named = [r for r in declared.requirements if name_of(r) != own] + chosen
    providers = {name_of(requirement) for requirement in named} | {own}
    for module in sorted(set(imports) & set(runtime().implied)):
        implied = Requirement(distribution_of(module))
        # `openenv-core` provides `openenv`.
        if not providers & {name_of(implied), f"{name_of(implied)}-core"}:
            named.append(implied)
    tools = parse_declared(project.build_requirements)
    others = [
        (spelled(r), str(r.marker or CONDITION)) for r in declared.elsewhere if name_of(r) != own
    ]
    wanted = Wanted(
        # In their own order, since an installer lets the earlier one choose first.
        requirements=tuple(dict.fromkeys(map(spelled, named))),
        overrides=_overrides(chosen),
        others=(*others, *((spelled(r), BUILD) for r in tools.requirements + tools.elsewhere)),
        project=own or None,
    )
    return wanted, declared.gaps + [_refused(source) for source in project.package_sources]


def _overrides(chosen: list[Requirement]) -> tuple[str, ...]:
    """One for each package: a remedy may narrow the versions that an earlier one chose."""
    merged: dict[str, Requirement] = {}
    for requirement in chosen:
        both = merged.setdefault(name_of(requirement), Requirement(requirement.name))
        both.specifier &= requirement.specifier
        both.extras |= requirement.extras
    return tuple(sorted(spelled(r) for r in merged.values() if r.specifier))


def undeclared_build_tool(module: str | None, wanted: Wanted) -> str | None:
    """What a `setup.py` imports without asking for it, if that may be installed."""
    if module is None or not index_requirement(requirement := distribution_of(module)):
        return None
    is_known = module in (*runtime().implied, *runtime().implied_in_builds)
    is_wanted = name_of(requirement) in map(name_of, wanted.requirements)
    return requirement if is_known or is_wanted else None


def _with_extras(project: snapshot.Project, extras: set[str]) -> Declared:
    """An extra can ask for further extras of the same project."""
    while True:
        declared = parse_declared(
            entry
            for entry in project.requirements
            if entry.extra is None or canonicalize_name(entry.extra) in extras
        )
        own = (
            r for r in declared.requirements if name_of(r) == canonicalize_name(project.name or "")
        )
        further = {canonicalize_name(extra) for r in own for extra in r.extras} - extras
        if not further:
            return declared
        extras = extras | further


def _refused(entry: snapshot.Requirement) -> Gap:
    return Gap(
        path=entry.path,
        line=entry.line,
        kind="dependency-refused",
        reason=f"`{entry.text[:200]}` was ignored: only releases from the index are examined.",
        remedy="Name a release from the index with `--with`, or use `--python`.",
    )


def _parse_option(text: str) -> Requirement:
    requirement = index_requirement(text)
    if requirement is None:
        raise UsageError(f"--with {text!r} is not an index requirement, such as 'numpy<2'.")
    return requirement
