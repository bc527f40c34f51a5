"""Importing the submission and finding its environments."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, NamedTuple

from .adapters import Adapters
from .adapters.base import awaited, parameters_of
from .channel import begin, say
from .frames import Origins
from .importing import import_source, load_object, reference_to, resolved
from .scenario import DeclaredCallable, Scenario

OPERATOR_MODULE = "_operator_adapter"


class Candidate(NamedTuple):
    """An environment that was found, and is yet to be built."""

    id: str
    framework: str | None
    entry_point: str
    build: Callable[[], Any]
    preload: Callable[[], object]
    """Imports what `build` needs, before the fork, so that it is imported only once."""


class Discovery:
    """Looks in the registries, then for factories, then for classes."""

    def __init__(self, scenario: Scenario, origins: Origins, adapters: Adapters) -> None:
        self._scenario = scenario
        self._origins = origins
        self._adapters = adapters
        self._own_packages = set(scenario["own_packages"])
        self._failed_packages: list[str] = []
        self.failures: list[str] = []
        """The traceback of each import that failed."""

    def find(self, operator_adapter: str | None = None) -> list[Candidate]:
        built_in = self._built_in()
        for source in self._scenario["modules"]:
            self._guarded(source["id"], partial(import_source, source["module"], source["path"]))
        for reference in self._scenario["plugins"]:
            self._guarded(reference, partial(_load_plugin, reference))
        offered: list[Candidate] = []
        if operator_adapter is not None:
            self._guarded("your adapter", lambda: offered.extend(self._offered(operator_adapter)))
        registered = self._registered()
        if self._scenario["chosen"]:
            return [self._chosen(name, offered + registered) for name in self._scenario["chosen"]]
        found = [candidate for candidate in registered if self._is_own(candidate, built_in)]
        found += offered
        found += self._factories(found)
        found += self._classes(found)
        return list({candidate.id: candidate for candidate in found}.values())

    def _offered(self, source: str) -> list[Candidate]:
        """What the operator's adapter gives. docs/frameworks.md promises this interface."""
        module: Any = sys.modules.setdefault(OPERATOR_MODULE, ModuleType(OPERATOR_MODULE))
        exec(compile(source.encode(), "<adapter>", "exec", dont_inherit=True), vars(module))
        builders = module.environments(Path(self._scenario["root"]))
        kwargs = self._scenario["env_kwargs"]
        return [
            Candidate(str(id), None, str(id), partial(_build, build, kwargs), lambda: None)
            for id, build in dict(builders).items()
        ]

    def _built_in(self) -> set[tuple[str, str]]:
        """What the frameworks register before the submission is imported."""
        for name in self._scenario["import_first"]:
            if name.partition(".")[0] not in self._own_packages:
                begin("import")
                with suppress(Exception):  # The submission's import will give the same error.
                    importlib.import_module(name)
        return {(candidate.id, candidate.entry_point) for candidate in self._registered()}

    def _registered(self) -> list[Candidate]:
        found: list[Candidate] = []
        for framework, adapter in self._adapters.by_framework.items():
            try:
                found += [
                    Candidate(id, framework, reference_to(target), build, partial(resolved, target))
                    for id, target, build in adapter.registered()
                ]
            except Exception as error:
                problem = self._origins.describe(error)
                say("failed", subject="import", name="the registry", problem=problem)
        return found

    def _is_own(self, candidate: Candidate, built_in: set[tuple[str, str]]) -> bool:
        package = candidate.entry_point.partition(":")[0].partition(".")[0]
        filename = getattr(sys.modules.get(package), "__file__", None) or ""
        if package in self._own_packages or self._origins.is_submission(filename):
            return True
        if (candidate.id, candidate.entry_point) in built_in:
            return False
        # An entry point in a dependency was probably registered by that dependency. The exception
        # is a framework that was imported first: all of its own are in `built_in`.
        imported_first = {name.partition(".")[0] for name in self._scenario["import_first"]}
        is_framework = package == candidate.framework and package in imported_first
        by_dependency = self._origins.dependency_of(filename) and not is_framework
        return candidate.id in self._scenario["declared_ids"] or not by_dependency

    def _chosen(self, name: str, registered: list[Candidate]) -> Candidate:
        module, colon, rest = name.partition(":")
        if colon and "-" in rest and all(candidate.id != name for candidate in registered):
            self._guarded(module, partial(importlib.import_module, module))  # `module:Name-v0`
            registered = self._registered()
        if not colon and all(candidate.id != name for candidate in registered):
            for framework in ("gymnasium", "gym"):  # It may be a built-in id of a dependency.
                with suppress(Exception):
                    importlib.import_module(framework)
            registered = self._registered()
        for candidate in registered:
            if candidate.id in (name, rest):
                return candidate

        def find() -> Any:
            if colon:
                return load_object(name)
            import difflib

            similar = difflib.get_close_matches(name, [candidate.id for candidate in registered])
            advice = f" Similar ids: {', '.join(similar)}." if similar else ""
            raise LookupError(f"No environment is registered as {name}.{advice}")

        return Candidate(name, None, name, lambda: self._adapters.construct(find()), find)

    def _factories(self, found: list[Candidate]) -> list[Candidate]:
        """The factories, unless the submission uses their framework's registry."""
        registries = {candidate.framework for candidate in found}
        distinct: dict[int, Candidate] = {}
        for declared in self._scenario["factories"]:
            if declared["framework"] not in registries:
                # A package often exports its module's factory as well.
                names = getattr(sys.modules.get(declared["module"]), "__dict__", {})
                factory = names.get(_name_of(declared), declared)
                distinct.setdefault(id(factory), self._declared(declared))
        return list(distinct.values())

    def _classes(self, found: list[Candidate]) -> list[Candidate]:
        """If nothing else was found: the environment classes that are not mere base classes."""
        if found:
            return []
        classes: dict[type, DeclaredCallable] = {}
        for declared in self._scenario["classes"]:
            self._guarded(declared["id"], partial(self._note_class, declared, classes))
        bases = {base for loaded in classes for base in loaded.__mro__[1:]}
        concrete = [
            loaded
            for loaded in classes
            if not inspect.isabstract(loaded) and (loaded not in bases or _has_a_step(loaded))
        ]
        standalone = [loaded for loaded in concrete if not _is_wrapper(loaded)]
        return [self._declared(classes[loaded]) for loaded in standalone or concrete]

    def _note_class(
        self, declared: DeclaredCallable, classes: dict[type, DeclaredCallable]
    ) -> None:
        loaded = self._load(declared)
        if isinstance(loaded, type):
            classes[loaded] = declared

    def _declared(self, declared: DeclaredCallable) -> Candidate:
        find = partial(self._load, declared)
        name = declared["entry_point"]
        return Candidate(
            name, declared["framework"], name, lambda: self._adapters.construct(find()), find
        )

    def _load(self, declared: DeclaredCallable) -> Any:
        module = import_source(declared["module"], declared["path"])
        adapter = self._adapters.by_framework[declared["framework"]]
        application = adapter.application_in(module) if declared["is_served"] else None
        found = application or getattr(module, _name_of(declared), None)
        return found or load_object(declared["entry_point"])

    def _guarded(self, name: str, action: Callable[[], object]) -> None:
        """Do an import. If it fails, tell the host and go on."""
        if any(name.startswith(folder) for folder in self._failed_packages):
            return  # It would fail again, and with a misleading error.
        begin("import")
        try:
            action()
        except BaseException as error:
            self.failures.append(traceback.format_exc())
            if name.endswith("__init__.py"):
                self._failed_packages.append(name[: -len("__init__.py")])
            say("failed", subject="import", name=name, problem=self._origins.describe(error))


def _build(builder: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    return awaited(builder(**kwargs))


def _has_a_step(cls: type) -> bool:
    """Whether it defines one that does more than to ask for an override."""
    step = vars(cls).get("step")
    names = getattr(getattr(step, "__code__", None), "co_names", None)
    return step is not None and names != ("NotImplementedError",)


def _is_wrapper(cls: type) -> bool:
    """Whether it takes another environment as its argument, which no option can supply."""
    return any(
        p.default is p.empty and p.name.rpartition("_")[2] in ("env", "environment")
        for p in parameters_of(cls)[:1]
    )


def _name_of(declared: DeclaredCallable) -> str:
    return declared["entry_point"].rpartition(":")[2]


def _load_plugin(reference: str) -> None:
    """Do what Gymnasium 0.29 does with an entry point. Later versions no longer do it."""
    plugin = load_object(reference)
    if callable(plugin):
        plugin()
