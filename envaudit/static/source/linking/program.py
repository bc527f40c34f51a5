"""The submission's modules and their scopes, and how an import finds one."""

import builtins
import hashlib
import posixpath
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from itertools import takewhile
from typing import Final, NamedTuple

import msgspec

from envaudit.knowledge.apis import has_derived_apis, is_known_package
from envaudit.knowledge.environments import checkout_folders
from envaudit.model.snapshot import Project
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.work import WorkMeter

BUILTINS = frozenset(dir(builtins)) | {"__builtins__", "get_ipython", "execfile"}
_NEVER = f.AT_THE_END + 1
_COMPILED = re.compile(r"(?:^|/)(?:__pycache__/)?([^/.]+)\.(?:[^/]*\.)?(?:so|pyd|pyc)$", re.I)


_FEWEST_COPIES: Final = 3
_FOLLOWED = Cap(300, Effect.CAUTIOUS, "Past {limit} modules, namesakes are loadable, with a gap.")


class Module:
    """What one name imports: a file, a package, or a folder with no `__init__.py`."""

    def __init__(self, stem: str, path: str | None = None, facts: f.Facts | None = None) -> None:
        self.stem = stem
        """The path without its suffix or `/__init__.py`."""
        self.path = path
        self.facts = facts if facts and facts.scopes else _no_code(facts)
        self.is_package = path is None or _without_suffix(path).rpartition("/")[2] == "__init__"
        self.folder = stem if self.is_package else posixpath.dirname(stem)
        self.compiled: list[str] = []
        """Extensions and bytecode that the same import can load."""
        self.is_dependency = False
        self.units: list[Unit] = []
        for scope in self.facts.scopes:
            self.units.append(Unit(self, scope, self.units[scope.parent] if self.units else None))
        self.top = self.units[0]
        self.has_stars = "*" in self.top.scope.bindings

    @cached_property
    def settled_from(self) -> dict[str, int]:
        """For each name that the module binds, the position from which it has just one meaning."""
        positions = {
            name: bindings[0].at if len(bindings) == 1 and bindings[0].block == 1 else _NEVER
            for name, bindings in self.top.scope.bindings.items()
        }
        for unit in self.units[1:]:
            positions |= dict.fromkeys(unit.scope.bindings, _NEVER)
        return positions

    @cached_property
    def called_names(self) -> set[str | None]:
        """The last name of each callee, so that a search for rare calls can pass a module by."""
        return {last_name(call.function) for call in self.facts.calls}

    @cached_property
    def calls_by_name(self) -> dict[tuple["Unit", str | None], list[f.Call]]:
        """Each unit's calls by the callee's last name, so that a check need not read them all."""
        found = defaultdict(list)
        for call in self.facts.calls:
            found[self.units[call.scope], last_name(call.function)].append(call)
        return dict(found)

    @cached_property
    def bound_from_outside(self) -> set[str]:
        """The names that a scope other than their own assigns to."""
        return {
            name
            for index, scope in enumerate(self.facts.scopes)
            for name, bindings in scope.bindings.items()
            for binding in bindings
            if binding.scope != index
        }

    @cached_property
    def item_stores(self) -> dict[str, list[tuple["Unit", f.Mutation]]]:
        """What is put into containers, by the last part of the container's name."""
        found = defaultdict(list)
        for unit in self.units:
            for store in unit.scope.stores:
                if store.is_item and (name := last_name(container_of(store))):
                    found[name].append((unit, store))
        return dict(found)


class Unit:
    """A body of code: a module, a class, a function or a main guard."""

    __slots__ = ("is_class", "is_function", "module", "owner", "parent", "scope", "takes_self")

    def __init__(self, module: Module, scope: f.Scope, parent: "Unit | None") -> None:
        self.module, self.scope, self.parent = module, scope, parent
        self.is_class = scope.kind is f.ScopeKind.CLASS
        self.is_function = scope.kind is f.ScopeKind.FUNCTION
        self.owner: Unit | None = parent and (parent if parent.is_class else parent.owner)
        """The class that this is written in."""
        is_method = self.is_function and parent is not None and parent.is_class
        self.takes_self: bool = is_method and not self.is_decorated("staticmethod")

    @property
    def name(self) -> str:
        if self.parent is None or self.parent.parent is None:
            return self.scope.name
        return f"{self.parent.name}.{self.scope.name}"

    @property
    def path(self) -> str:
        return self.module.path or self.module.stem

    @property
    def reviewed_with(self) -> "Module | Unit":
        """The code that counts whenever this does. A dependency counts function by function."""
        return self if self.module.is_dependency else self.module

    def is_decorated(self, *names: str) -> bool:
        decorators = self.scope.decorators
        return bool(decorators) and any(last_name(decorator) in names for decorator in decorators)

    def calls(self) -> Iterator[f.Call]:
        return map(self.module.facts.calls.__getitem__, self.scope.calls)


Found = tuple[list[Module], bool]
"""The modules of the submission that an import can be, and whether it can be an outside one."""


class Dependencies(NamedTuple):
    """Which files of a tree are those of dependencies. Few of them ever run."""

    folder: str
    unread: Set[str]
    """These are linked as empty modules, to learn whether anything imports them."""
    running: Set[str]
    """Only these count as changing `sys.path`, as a library's tests and scripts often do."""


class Program:
    """All the modules of a submission, and of any dependencies that are linked with it."""

    def __init__(
        self,
        facts: dict[str, f.Facts],
        paths: Iterable[str],
        project: Project,
        dependencies: Dependencies | None = None,
    ) -> None:
        self.project = project
        self._running = dependencies.running if dependencies else frozenset()
        if dependencies:
            facts = facts | dict.fromkeys(dependencies.unread, f.Facts())
        self.by_path: dict[str, Module] = {}
        self.by_stem: dict[str, Module] = {}
        # As in Python, a package comes before a module of the same name.
        for path in sorted(facts, key=lambda path: (not path.endswith("/__init__.py"), path)):
            stem = _stem(path) if _stem(path) not in self.by_stem else path
            self.by_stem[stem] = self.by_path[path] = Module(stem, path, facts[path])
        for path in paths:
            if compiled := _COMPILED.search(path):
                stem = _stem(posixpath.join(path[: compiled.start()], f"{compiled[1]}.py"))
                self.by_stem.setdefault(stem, Module(stem)).compiled.append(path)
        for stem in list(self.by_stem):
            for folder in _ancestors(stem):
                if folder not in self.by_stem:
                    self.by_stem[folder] = Module(folder)
        if dependencies:
            for module in self.by_stem.values():
                module.is_dependency = module.stem.partition("/")[0] == dependencies.folder
        self.modules = [self.by_path[path] for path in sorted(self.by_path)]
        self.depth = max((stem.count("/") + 1 for stem in self.by_stem), default=1)
        self.restart_meter()
        self.duplicates = DuplicatePackages(self.by_stem)
        self.shadows: dict[Module, dict[Module, None]] = defaultdict(dict)
        """What an import of each module can find first, once `sys.path` has been changed."""
        self._roots = dict.fromkeys(project.import_roots)
        self.checkout_names: dict[str, None] = {}
        """Dotted names by which the submission imports itself, such as `examples.train.sums`."""
        self._in_roots: dict[str, list[Module]] = {}
        self._packages: dict[Module, list[Module]] = {}
        self._found: dict[tuple[str, int, str], Found] = {}

    def restart_meter(self) -> None:
        self.meter = WorkMeter(sum(len(module.facts.calls) for module in self.modules))

    def find(self, imported: f.Import, importer: Module | None) -> Found:
        return self._find_once(importer.folder if importer else "", imported.level, imported.module)

    def _find_once(self, folder: str, level: int, name: str) -> Found:
        found = self._found.get((folder, level, name))
        if found is None:
            found = self._found[folder, level, name] = self._find(folder, level, name)
        return found

    def _find(self, folder: str, level: int, name: str) -> Found:
        parts = name.split(".") if name else []
        depth = len(folder.split("/")) if folder else 0
        own = next((n for n in self.project.checkout_names if f"{name}.".startswith(f"{n}.")), "")
        if level > depth + 1 and "." in (package := self.project.root_package or ""):
            outer = package.split(".")[: depth + 1 - level]
            return self._find_once(folder, 0, ".".join((*outer, *parts)))
        if own and not level and "" in self.by_stem:
            start, parts, outside = [self.by_stem[""]], parts[own.count(".") + 1 :], False
        elif level:
            for _ in range(level - 1):
                folder = posixpath.dirname(folder)
            start, outside = [self.by_stem[folder]] if folder in self.by_stem else [], False
        elif not parts:
            return [], False
        elif parts[0] in checkout_folders() and self._is_from_checkout(parts):
            end = parts.index(self.project.folder_name or "", 1) + 1
            self.checkout_names[".".join(parts[:end])] = None
            start, parts, outside = [self.by_stem[""]], parts[end:], False
        elif len(parts) == 1:
            return self._find_top_level(folder, name)
        else:
            start, outside = self._find_once(folder, 0, parts.pop(0))
        if not start or not parts:
            return start, outside
        stems = ["/".join((module.stem, *parts)).lstrip("/") for module in start]
        found = [self.by_stem[stem] for stem in stems if stem in self.by_stem]
        return found or ([] if outside else self.elsewhere(parts[-1], folder)), outside

    def _is_from_checkout(self, parts: list[str]) -> bool:
        """Whether this names the submission by its place in a framework's repository."""
        is_named = self.project.folder_name in parts[1:]
        return is_named and "" in self.by_stem and parts[0] not in self._by_last_name

    def elsewhere(self, name: str, folder: str) -> list[Module]:
        """Where a submodule that is not in its place can be, if the code moves `__path__`."""
        namesakes = self._by_last_name.get(name, []) if self.path_changers else []
        return self.duplicates.nearest(namesakes, folder)

    def submodule(self, package: Module, name: str) -> Module | None:
        return self.by_stem.get(_inside(package.stem, name)) if package.is_package else None

    def lineage(self, module: Module) -> list[Module]:
        """The module, then each folder that it is in."""
        return [module, *(self.by_stem[folder] for folder in _ancestors(module.stem))]

    def packages_of(self, module: Module) -> list[Module]:
        """Those whose `__init__.py` runs first."""
        if module not in self._packages:
            around = self.lineage(module)[1:]
            self._packages[module] = [p for p in around if p.path and p.is_package]
        return self._packages[module]

    def importable_name(self, module: Module) -> str:
        for folder in _ancestors(module.stem):
            if folder and folder in self._roots:
                return module.stem[len(folder) + 1 :].replace("/", ".")
        parts = (self.project.root_package, module.stem.replace("/", "."))
        return ".".join(part for part in parts if part)

    def top_package(self, module: Module) -> Module:
        packages = self.packages_of(module)
        return packages[-1] if packages else module

    def package_name(self, module: Module) -> str:
        """The first part of its name, wherever in the submission its package lies."""
        return posixpath.basename(self.top_package(module).stem) or self.project.root_package or ""

    def _find_top_level(self, folder: str, name: str) -> Found:
        # Shipping a module named like a library must not hide calls into that library.
        is_library = (
            name in sys.stdlib_module_names or is_known_package(name) or has_derived_apis(name)
        )
        if name == self.project.root_package and "" in self.by_stem:
            return [self.by_stem[""]], is_library
        namesakes = self._by_last_name.get(name)
        if not namesakes:
            return [], True
        nearby = [folder, *_ancestors(folder)]
        roots = [root for root in nearby if not root or not self._is_regular(root)]
        found = list(dict.fromkeys(self._in_import_roots(name) + self._named(name, roots)))
        if regular := [module for module in found if module.path or module.compiled]:
            nearest = self.duplicates.nearest(regular, folder)
            if self.path_changers:
                self.shadows[nearest[0]] |= dict.fromkeys(m for m in namesakes if m not in regular)
            return nearest, is_library
        if is_library and not self.path_changers:
            # A folder with no `__init__.py` is imported if the library is not installed.
            return [] if name in sys.stdlib_module_names else found, True
        # A script finds its neighbours, and code that changes `sys.path` can find anything.
        if not self.path_changers:
            namesakes = [m for m in namesakes if posixpath.dirname(m.stem) in nearby]
        return self.duplicates.nearest(list(dict.fromkeys(found + namesakes)), folder), True

    def _in_import_roots(self, name: str) -> list[Module]:
        if name not in self._in_roots:
            self._in_roots[name] = self._named(name, self._roots)
        return self._in_roots[name]

    def _named(self, name: str, folders: Iterable[str]) -> list[Module]:
        stems = (_inside(folder, name) for folder in folders)
        return [self.by_stem[stem] for stem in stems if stem in self.by_stem]

    def _is_regular(self, stem: str) -> bool:
        return stem in self.by_stem and self.by_stem[stem].path is not None

    @cached_property
    def _by_last_name(self) -> dict[str, list[Module]]:
        found = defaultdict(list)
        for stem, module in self.by_stem.items():
            found[posixpath.basename(stem)].append(module)
        return dict(found)

    @cached_property
    def path_changers(self) -> list[Module]:
        """The modules that may change `sys.path` or a package's `__path__`."""
        running = (m for m in self.modules if not m.is_dependency or m.path in self._running)
        return list(filter(touches_path, running))


def touches_path(module: Module) -> bool:
    if module.top.path.lower().endswith(".pth") or "__path__" in module.top.scope.bindings:
        return True
    scopes = module.facts.scopes
    stores = [store for scope in scopes for store in scope.stores]
    touched = [store.owner for store in stores]
    touched += [f.Attribute(store.owner, "path") for store in stores if store.key == "path"]
    touched += [mention.value for scope in scopes for mention in scope.mentions]
    for value in touched:
        name = last_name(value)
        if name == "__path__":
            return True
        if (
            name == "path"
            and type(value) is f.Attribute
            and "sys" in (last_name(value.owner) or "")
        ):
            return True
    imported = [located.value for scope in scopes for located in scope.imports]
    return f.Import("sys", 0, "path") in imported or "addsitedir" in module.called_names


def container_of(store: f.Mutation) -> f.Expr:
    owner = store.owner
    while type(owner) is f.Item:
        owner = owner.owner
    return owner


def _no_code(facts: f.Facts | None) -> f.Facts:
    scopes = [f.Scope(f.ScopeKind.MODULE, "<module>", -1, 1)]
    return f.Facts(scopes=scopes, gaps=facts.gaps if facts else [])


def _without_suffix(path: str) -> str:
    base, suffix = posixpath.splitext(path)
    return base if suffix.lower() in (".py", ".pyw") else path


def _stem(path: str) -> str:
    folder, name = posixpath.split(_without_suffix(path))
    return folder if name == "__init__" else posixpath.join(folder, name)


def _ancestors(stem: str) -> Iterator[str]:
    while stem:
        stem = stem.rpartition("/")[0]
        yield stem


def _inside(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class DuplicatePackages:
    """Modules of one name in several places, as in a folder with several copies of a project.

    Following every import to every copy would take quadratic time, and would blame each copy's
    environments for what the others do.
    """

    def __init__(self, by_stem: Mapping[str, Module]) -> None:
        self._by_stem = by_stem
        self._digests: dict[Module, bytes] = {}
        self.passed_over: dict[Module, dict[Module, None]] = defaultdict(dict)
        """For each module that an import was followed to, the copies that were passed over."""
        self.unlike: dict[Module, None] = {}
        """Those for which a copy with different code was passed over, which is a gap."""

    def nearest(self, candidates: list[Module], folder: str) -> list[Module]:
        """Without the copies that are farther from the importer's folder than another."""
        if len(candidates) < _FEWEST_COPIES:
            return candidates
        alike: dict[bytes, list[Module]] = defaultdict(list)
        for module in candidates:
            alike[self._digest(module)].append(module)
        kept = {module for group in alike.values() for module in self._narrow(group, folder)}
        candidates = [module for module in candidates if module in kept]
        if not _FOLLOWED.exceeded(sum(len(self._submodules(module)) for module in candidates)):
            return candidates
        near = self._narrow(candidates, folder)
        if len(near) < len(candidates):
            self.unlike |= dict.fromkeys(near)
        return near

    def _narrow(self, group: list[Module], folder: str) -> list[Module]:
        if len(group) < _FEWEST_COPIES:
            return group
        depths = {module: _shared_depth(folder, module.stem) for module in group}
        most = max(depths.values())
        near = [module for module in group if depths[module] == most]
        self.passed_over[near[0]] |= {module: None for module in group if depths[module] < most}
        return near

    def _digest(self, top: Module) -> bytes:
        """Of its code and that of its submodules, without comments."""
        if top not in self._digests:
            digest = hashlib.sha256()
            for module in (top, *(self._by_stem[self._stems[i]] for i in self._submodules(top))):
                digest.update(f"{module.stem.removeprefix(top.stem)!a}".encode() + _code(module))
            self._digests[top] = digest.digest()
        return self._digests[top]

    def _submodules(self, top: Module) -> range:
        """Where its submodules are in `_stems`."""
        after_slash = chr(ord("/") + 1)
        return range(*(bisect_left(self._stems, top.stem + last) for last in ("/", after_slash)))

    @cached_property
    def _stems(self) -> list[str]:
        return sorted(self._by_stem)


def _code(module: Module) -> bytes:
    try:
        return msgspec.msgpack.encode(module.facts)
    except RecursionError:
        return ascii(module.stem).encode()  # Too deep to compare, so it counts as different.


def _shared_depth(folder: str, stem: str) -> int:
    pairs = zip(folder.split("/"), stem.split("/")[:-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
