"""Importing the submission and finding its environments."""

from __future__ import annotations

import importlib
import inspect
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from .channel import begin, say
from .drivers import DRIVERS, construct
from .drivers.base import Candidate, Settings, inherits, parameters_of
from .frames import Origins
from .importing import import_source, load_object


class Discovery:
    def __init__(self, job: dict[str, Any], origins: Origins, settings: Settings) -> None:
        self._job = job
        self._origins = origins
        self._settings = settings
        self._own_packages = set(job["own_packages"])
        self._failed_packages: list[str] = []

    def find(self) -> list[Candidate]:
        built_in = self._built_in()
        for source in self._job["sources"]:
            self._guarded(source["id"], partial(import_source, source["module"], source["path"]))
        for reference in self._job["plugins"]:
            self._guarded(reference, partial(_load_plugin, reference))
        registered = self._registered()
        if self._job["chosen"]:
            return [self._chosen(name, registered) for name in self._job["chosen"]]
        found = [candidate for candidate in registered if self._is_own(candidate, built_in)]
        found += self._factories(found)
        found += self._classes(found)
        return list({candidate.id: candidate for candidate in found}.values())

    def _built_in(self) -> set[tuple[str, str]]:
        """What the frameworks register before the submission is imported."""
        for name in self._job["frameworks"]:
            if name.partition(".")[0] not in self._own_packages:
                begin("import")
                with suppress(Exception):  # The submission's import will give the same error.
                    importlib.import_module(name)
        return {(candidate.id, candidate.entry_point) for candidate in self._registered()}

    def _registered(self) -> list[Candidate]:
        found: list[Candidate] = []
        for driver in DRIVERS:
            try:
                found += driver.registered(self._settings)
            except Exception as error:
                problem = self._origins.problem(error)
                say("failed", subject="import", name="the registry", problem=problem)
        return found

    def _is_own(self, candidate: Candidate, built_in: set[tuple[str, str]]) -> bool:
        package = candidate.entry_point.partition(":")[0].partition(".")[0]
        filename = getattr(sys.modules.get(package), "__file__", None) or ""
        if package in self._own_packages or self._origins.is_submission(filename):
            return True
        if (candidate.id, candidate.entry_point) in built_in:
            return False
        # A dependency that was imported has probably registered its own environments.
        # Those of a framework are known apart only if it was imported ahead of the submission.
        known_apart = any(name.partition(".")[0] == package for name in self._job["frameworks"])
        by_dependency = self._origins.dependency_of(filename) and not (
            package == candidate.framework and known_apart
        )
        return candidate.id in self._job["declared_ids"] or not by_dependency

    def _chosen(self, name: str, registered: list[Candidate]) -> Candidate:
        module, colon, rest = name.partition(":")
        if colon and "-" in rest and all(candidate.id != name for candidate in registered):
            self._guarded(module, partial(importlib.import_module, module))  # `module:Name-v0`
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

        return Candidate(name, None, name, lambda: construct(find(), self._settings), find)

    def _factories(self, found: list[Candidate]) -> list[Candidate]:
        """Factories count unless their framework has a registry that the submission uses."""
        registries = {candidate.framework for candidate in found}
        distinct: dict[int, Candidate] = {}
        for declared in self._job["factories"]:
            if declared["framework"] not in registries:
                # A package often exports its module's factory as well.
                names = getattr(sys.modules.get(declared["module"]), "__dict__", {})
                factory = names.get(declared["name"], declared)
                distinct.setdefault(id(factory), self._declared(declared))
        return list(distinct.values())

    def _classes(self, found: list[Candidate]) -> list[Candidate]:
        """With nothing else to go by, the environment classes that nothing else extends."""
        if found:
            return []
        classes: dict[type, dict[str, Any]] = {}
        for declared in self._job["classes"]:
            self._guarded(declared["id"], partial(self._note_class, declared, classes))
        bases = {base for loaded in classes for base in loaded.__mro__[1:]}
        concrete = [
            loaded
            for loaded in classes
            if not inspect.isabstract(loaded) and (loaded not in bases or "step" in vars(loaded))
        ]
        standalone = [loaded for loaded in concrete if not _is_wrapper(loaded)]
        return [self._declared(classes[loaded]) for loaded in standalone or concrete]

    def _note_class(self, declared: dict[str, Any], classes: dict[type, dict[str, Any]]) -> None:
        loaded = _declared_object(declared)
        if isinstance(loaded, type):
            classes[loaded] = declared

    def _declared(self, declared: dict[str, Any]) -> Candidate:
        find = partial(_declared_object, declared)
        name = declared["entry_point"]
        return Candidate(
            name, declared["framework"], name, lambda: construct(find(), self._settings), find
        )

    def _guarded(self, name: str, action: Callable[[], object]) -> None:
        if any(name.startswith(folder) for folder in self._failed_packages):
            return  # It would fail again, and with a misleading error.
        begin("import")
        try:
            action()
        except BaseException as error:
            if name.endswith("__init__.py"):
                self._failed_packages.append(name[: -len("__init__.py")])
            say("failed", subject="import", name=name, problem=self._origins.problem(error))


def _is_wrapper(cls: type) -> bool:
    """It needs another environment, which no option can supply."""
    return any(
        p.default is p.empty and p.name.rpartition("_")[2] in ("env", "environment")
        for p in parameters_of(cls)[:1]
    )


def _declared_object(declared: dict[str, Any]) -> Any:
    module = import_source(declared["module"], declared["path"])
    if declared["application"]:
        # It holds the action's class, and the factory with the author's own arguments.
        for value in vars(module).values():
            if inherits(value, "starlette", "Starlette"):
                return value
    return getattr(module, declared["name"], None) or load_object(declared["entry_point"])


def _load_plugin(reference: str) -> None:
    """Do what Gymnasium 0.29 does with an entry point. Later versions no longer do it."""
    plugin = load_object(reference)
    if callable(plugin):
        plugin()
