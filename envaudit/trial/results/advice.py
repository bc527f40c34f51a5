"""From an exception in the guest to a reason, and to the options that would get past it."""

import json
import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envaudit.knowledge.trial import runtime
from envaudit.model.snapshot import Project
from envaudit.trial.runtime.requirements import distribution_of, index_requirement, name_of
from envaudit.trial.watch.messages import Problem

LONGEST_REASON = 300
_MISSING_ARGUMENTS = re.compile(r"missing \d+ required [\w-]+ arguments?: (.*)")
_NAMED_EXTRA = re.compile(r"""install\W+([\w.-]+)\[([\w-]+)\]""")


@dataclass(frozen=True)
class Advice:
    remedy: str | None = None
    options: tuple[str, ...] = ()


def describe(problem: Problem) -> str:
    text = " ".join(re.sub(r"\x1b\[[\d;]*m|\*{5,}", " ", problem.text).split())
    text = text if len(text) <= LONGEST_REASON else text[: LONGEST_REASON - 3] + "..."
    return f"{problem.error}: {text}" if text else problem.error


def advise(
    problem: Problem, project: Project, environment: str | None, imports: Collection[str] = ()
) -> Advice:
    if requirement := _missing_requirement(problem, project):
        return _adding(requirement)
    if environment and problem.error == "TypeError":
        missing = _MISSING_ARGUMENTS.search(problem.text)
        if missing and problem.path is None:  # Raised by our call, not inside the submission.
            kwargs = json.dumps(dict.fromkeys(re.findall(r"'(\w+)'", missing[1]), "..."))
            options = shlex.join(["--env", environment, "--env-kwargs", kwargs])
            return Advice(f"It needs constructor arguments. Fill them in and add: {options}")
    for symptom in runtime().symptoms:
        if symptom.when_imported in (None, *imports) and re.search(
            symptom.error, describe(problem)
        ):
            return (
                _adding(*symptom.requirements) if symptom.requirements else Advice(symptom.advice)
            )
    return Advice()


def _adding(*requirements: str) -> Advice:
    options = tuple(word for requirement in requirements for word in ("--with", requirement))
    return Advice(f"Add {shlex.join(options)}", options)


def _missing_requirement(problem: Problem, project: Project) -> str | None:
    if named := _NAMED_EXTRA.search(problem.text):
        return _if_plain(f"{named[1]}[{named[2]}]")
    module = problem.missing_module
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


def _if_plain(text: str) -> str | None:
    return text if index_requirement(text) else None
