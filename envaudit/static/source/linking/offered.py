"""Modules that no environment imports, but that users, a build or a library are invited to."""

import posixpath
import re
import sys
from collections.abc import Iterator

from envaudit.knowledge.apis import is_known_package
from envaudit.knowledge.dependencies import known_imports
from envaudit.knowledge.environments import environment_knowledge
from envaudit.knowledge.literals import is_one_of
from envaudit.model.limits import MIB
from envaudit.model.names import leading_name, normal_name
from envaudit.model.snapshot import FileKind, Snapshot, SubjectKind
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.program import Module, Program, Unit
from envaudit.static.source.linking.reach import is_main_guard

_DOCUMENTS = Cap(8 * MIB, Effect.CAUTIOUS, "Past {limit} bytes of documents, all code is offered.")
_IMPORT = re.compile(
    r"\bfrom[ \t]++([\w.]++)[ \t]++import[ \t]++(\([\w\s,]*+|[\w \t,]*+)|\bimport[ \t]++([\w., ]++)"
)
# After `-m` it is a script, and beside a slash it is part of a path or an address.
_DOTTED = re.compile(r"(?<![\w./-])(?<!-m )\w++(?:(?:\.\w++)++|(?=:\w))(?!/)")


def offered_modules(graph: CallGraph, snapshot: Snapshot, candidates: list[Module]) -> set[Module]:
    """Those of the candidates that count as loadable all the same."""
    program = graph.program
    documents = [f for f in snapshot.of_kind(FileKind.TEXT) if is_one_of("documents", f.path)]
    if not candidates or _DOCUMENTS.exceeded(sum(file.size for file in documents)):
        return set(candidates)
    named = {m for name in program.project.build_imports for m in _imported_by_build(program, name)}
    for file in documents:
        named.update(_documented(program, decode_submitted(snapshot.read(file.path))))
    is_wheel = snapshot.subject.kind is SubjectKind.WHEEL
    return {m for m in candidates if m in named or _is_offered(graph, m, is_wheel)}


def _is_offered(graph: CallGraph, module: Module, is_wheel: bool) -> bool:
    program, path = graph.program, module.top.path
    if is_one_of("scripts", path) or module.stem == path:
        return False
    if _shadows(program, module):
        return True
    packages = program.packages_of(module)
    if not packages and any(map(is_main_guard, module.units)):
        return False
    name = program.importable_name(module)
    exports = packages[0].top.scope if packages else module.top.scope
    return (
        name in program.project.modules
        or (is_wheel and "." not in name)
        or ("__all__" in exports.bindings and posixpath.basename(module.stem) in exports.words)
        or is_one_of("offered_modules", path)
        or any(_is_wrapper_or_environment(graph, unit) for unit in module.units if unit.is_class)
    )


def _shadows(program: Program, module: Module) -> bool:
    """Whether a library that imports another by this name would get this module."""
    name, project = program.importable_name(module).partition(".")[0], program.project
    own = {normal_name(own).partition("-")[0] for own in project.names}
    if name == project.root_package or normal_name(name).partition("-")[0] in own:
        return False
    return not is_one_of("everyday_modules", name) and (
        name in sys.stdlib_module_names
        or name in known_imports()
        or is_known_package(name)
        or any(leading_name(needed.text) == normal_name(name) for needed in project.requirements)
    )


def _is_wrapper_or_environment(graph: CallGraph, unit: Unit) -> bool:
    """Of any framework or of none, so this goes by names."""
    members, phases = graph.members, environment_knowledge().phases
    bases = members.outside_bases(unit)
    if any(is_one_of("environment_bases", base) for base in bases):
        return True
    if any(is_one_of("environment_like", name) for name in (unit.scope.name, *bases)):
        names = (*phases[Phase.STEP], *phases[Phase.RESET], *phases[Phase.RENDER])
        return any(members.inherited(unit, name) for name in names if not name.startswith("__"))
    if any(map(is_main_guard, unit.module.units)):
        return False  # An application, which drives an environment.
    # A learning agent has `step` and `reset` too, but is given the reward.
    given = {p.name for step in graph.methods(unit, "step") for p in step.scope.parameters}
    return bool(given & {"action", "actions"}) and "reward" not in given


def _documented(program: Program, text: str) -> Iterator[Module]:
    imported = set()
    for package, members, plain in _IMPORT.findall(text):
        names = [words[0] for part in (members or plain).split(",") if (words := part.split())]
        imported |= {f"{package}.{name.strip('(')}".strip(".") for name in names or [""]}
        imported |= {f"{package}.{name}" for name in re.findall(r"\w+", members)}
    for name in imported | set(_DOTTED.findall(text)):
        if not name.endswith(".py"):
            found = _innermost(program, name)
            yield from (
                m for m in found if name in imported or not is_one_of("scripts", m.top.path)
            )


def _imported_by_build(program: Program, name: str) -> Iterator[Module]:
    """setuptools reads a literal from the module's text, and imports it for anything else."""
    for module in _innermost(program, name.replace(":", ".")):
        bindings = module.top.scope.bindings.get(name.rpartition(".")[2])
        if not bindings or not all(type(b.value) is str and b.block == 1 for b in bindings):
            yield module


def _innermost(program: Program, name: str) -> list[Module]:
    """The module that a dotted name is, or is an attribute of."""
    parts = name.split(".")[: program.depth + 1]
    while parts and not (found := program.find(f.Import(".".join(parts)), None)[0]):
        parts.pop()
    return found if parts else []
