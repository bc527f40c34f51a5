"""From an exception in the guest to a reason, and to the options that would get past it."""

import platform
import re
import shlex
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envaudit.dependencies.requirements import (
    distribution_of,
    index_requirement,
    name_of,
    parse_declared,
)
from envaudit.knowledge.environments import frameworks
from envaudit.knowledge.trial import runtime
from envaudit.model.snapshot import Project
from envaudit.monitor.messages import GuestException
from envaudit.sandbox.interpreter import installed_interpreters

LONGEST_REASON = 300
MINOR_VERSIONS = range(8, 20)
_MISSING_ARGUMENTS = re.compile(r"missing \d+ required [\w-]+ arguments?: (.*)")
_NOISE = re.compile(r"\x1b\[[\d;]*m|\*{5,}| was raised from the environment creator for .*")
_QUOTED_IMPORT_ERROR = re.compile(r"No module named '([\w.]+)'")
_NAMED_EXTRA = re.compile(r"""install\W+([\w.-]+)\[([\w-]+)\]""")


@dataclass(frozen=True)
class Advice:
    remedy: str | None = None
    options: tuple[str, ...] = ()


def describe(problem: GuestException) -> str:
    text = " ".join(_NOISE.sub(" ", problem.text).split())
    if problem.error == "NotImplementedError" and not text:
        text = "a method that the trial needs is not implemented"
    text = text if len(text) <= LONGEST_REASON else text[: LONGEST_REASON - 3] + "..."
    return f"{problem.error}: {text}" if text else problem.error


def advise(
    problem: GuestException,
    project: Project,
    imports: Collection[str] = (),
    python: str | None = None,
    *,
    installed: bool = True,
    constructing: bool = False,
) -> Advice:
    """`python` is the trial's version. `installed` is false with the operator's own packages."""
    in_import = problem.error in ("ImportError", "ModuleNotFoundError")
    named = re.findall(r"'(\w+)[.']", problem.text) if in_import and installed else ()
    if python and (needed := later_python(named, python)):
        return Advice(
            f"Its framework's latest release needs Python {needed} or later, and the trial had"
            f" {python}. Run `uv python install {needed}`, and the next trial will use that."
        )
    requirement = _missing_requirement(problem, project)
    if requirement and not (installed and _was_asked_for(requirement, project)):
        return _adding(requirement)
    if constructing and problem.error == "TypeError":
        missing = _MISSING_ARGUMENTS.search(problem.text)
        if missing and problem.path is None:  # Raised by our call, not inside the submission.
            names = ", ".join(re.findall(r"'(\w+)'", missing[1]))
            return Advice(
                f"Its constructor needs values for {names}: choose it with `--env` and give them"
                " with `--env-kwargs`, or build it in an `--adapter`."
            )
    matching = (
        symptom
        for symptom in runtime().symptoms
        if symptom.when_imported in (None, *imports) and re.search(symptom.error, describe(problem))
    )
    symptom = next(matching, None)
    if symptom and symptom.requirements:
        return _adding(*symptom.requirements)
    return Advice(symptom.advice if symptom else _other_python(project, problem.error, python))


def later_python(modules: Collection[str], version: str) -> Version | None:
    """The Python that the framework of one of `modules` needs, if `version` is too old for it."""
    needed = [
        Version(framework.python)
        for framework in frameworks().values()
        if framework.python and not set(framework.packages).isdisjoint(modules)
    ]
    with suppress(InvalidVersion):
        return next((each for each in needed if each > Version(version)), None)
    return None


def pythons_wanted(project: Project, error: str, version: str | None = None) -> list[str]:
    """The minor versions that may suit it better than the trial's, the nearest first."""
    version = version or platform.python_version()
    try:
        supported, ours = SpecifierSet(project.requires_python or ""), Version(version).minor
    except (InvalidSpecifier, InvalidVersion):
        return []
    if not supported.contains(version, prereleases=True):
        minors = sorted(set(MINOR_VERSIONS) - {ours}, key=lambda minor: abs(minor - ours))
    elif "SyntaxError" in error:
        minors = [minor for minor in MINOR_VERSIONS if minor > ours]
    else:
        return []
    return [f"3.{m}" for m in minors if any(f"3.{m}.{patch}" in supported for patch in (0, 99))]


def _other_python(project: Project, error: str, version: str | None) -> str | None:
    """The likeliest cause of an unknown error, on a Python that the submission disowns."""
    if not version:
        return None
    wanted = pythons_wanted(project, error, version)
    if set(wanted) & installed_interpreters().keys():
        return None  # One that is installed has been tried.
    how = "The trial can use no such Python."
    if wanted:
        how = f"Run `uv python install {wanted[0]}`, and the next trial will use that."
    with suppress(InvalidSpecifier, InvalidVersion):
        supported = SpecifierSet(project.requires_python or "")
        if not supported.contains(version, prereleases=True):
            return f"It asks for Python {supported}, and the trial had {version}. {how}"
    return f"It may need a newer Python than {version}. {how}" if wanted else None


def _adding(*requirements: str) -> Advice:
    options = tuple(word for requirement in requirements for word in ("--with", requirement))
    return Advice(f"Add {shlex.join(options)}", options)


def _missing_requirement(problem: GuestException, project: Project) -> str | None:
    if named := _NAMED_EXTRA.search(problem.text):
        return _if_plain(f"{named[1]}[{named[2]}]")
    quoted = _QUOTED_IMPORT_ERROR.search(problem.text)
    module = problem.missing_module or (quoted[1] if quoted else None)
    if not module or module in sys.stdlib_module_names:
        return None
    if "." in module and module.partition(".")[0] not in runtime().distributions:
        return None  # The package is there, in a version without this part.
    requirement = _if_plain(distribution_of(module))
    if requirement is None or name_of(requirement) == canonicalize_name(project.name or ""):
        return None
    # The author's own words are better: they may hold a version, or name another distribution.
    for declared in project.requirements:
        parsed = index_requirement(declared.text)
        if parsed and declared.extra and name_of(parsed) == name_of(requirement):
            return f"{parsed.name}{parsed.specifier}"
    return requirement


def _was_asked_for(requirement: str, project: Project) -> bool:
    """Then it could not be had, and asking again would change nothing."""
    always = parse_declared(entry for entry in project.requirements if entry.extra is None)
    return requirement in map(name_of, always.requirements)


def _if_plain(text: str) -> str | None:
    return text if index_requirement(text) else None
