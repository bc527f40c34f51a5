"""What the guest is to install, import and try, worked out from the static scan."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from envaudit.dependencies.build_system import build_settings, build_tool_choices
from envaudit.dependencies.requirements import Wanted, wanted_for
from envaudit.guest.scenario import DeclaredCallable, Example, Pickle, Scenario, SourceFile
from envaudit.knowledge.environments import frameworks
from envaudit.knowledge.trial import any_of, runtime
from envaudit.model.finding import Finding, Gap
from envaudit.model.hosts import Endpoint, endpoints
from envaudit.model.inventory import Declaration, DeclaredEnvironment, Inventory, PickleFile
from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.snapshot import SHARED, FileKind, Snapshot, SubjectKind
from envaudit.model.trial import Remedies, TrialRequest
from envaudit.monitor.source_map import SourceMap
from envaudit.sandbox import layout
from envaudit.trial.examples import examples_in

LONG_RUN_FACTOR = 250  # A guided run may take this many times `[trial] steps`.
COPIES_IN_A_BUILD = 4  # The source, the build's own copy, the wheel, and the wheel unpacked.
MOST_KEY_VARIABLES = 50
_KEY = re.compile(rb"""["']([A-Z][A-Z0-9_]{0,40}_API_KEY)["']""")


@dataclass(frozen=True)
class Plan:
    """Derives the scenario for the guest, and what the host needs to set it up."""

    snapshot: Snapshot
    inventory: Inventory
    request: TrialRequest
    limits: TrialLimits
    prebuilt: bool = False
    """The build ran in an earlier sandbox. Its wheel, if it gave one, is at `BUILT_WHEEL`."""
    remedies: Remedies = field(default_factory=Remedies)
    flagged: tuple[Finding, ...] = ()
    """The static findings. The trial tries first to reach their lines."""

    @cached_property
    def root(self) -> str:
        return f"{layout.SOURCE}/{self.snapshot.project.root_package or 'submission'}"

    @property
    def mounts(self) -> dict[str, Path]:
        return {layout.ORIGINAL if self.remedies.writable else self.root: self.snapshot.root}

    @property
    def writable(self) -> tuple[str, ...]:
        return (self.root,) if self.remedies.writable else ()

    @cached_property
    def source_map(self) -> SourceMap:
        is_checkout = self.snapshot.subject.kind is not SubjectKind.WHEEL
        linked = {path.partition("/")[0] for path in self.snapshot.files} if is_checkout else set()
        roots = self.snapshot.project.import_roots
        return SourceMap(
            root=self.root, files=self.snapshot.files, import_roots=roots, linked=linked
        )

    @cached_property
    def allowed(self) -> tuple[Endpoint, ...]:
        return endpoints((*self.limits.allowed_hosts, *self.request.allowed_hosts))

    @cached_property
    def builds(self) -> bool:
        fits = self.snapshot.subject.bytes * COPIES_IN_A_BUILD < self.limits.disk_mib * MIB
        return self.snapshot.project.buildable and fits and self.request.python is None

    @cached_property
    def declared(self) -> list[DeclaredEnvironment]:
        """The declarations that the guest acts on."""
        usable = [
            environment
            for environment in self.inventory.environments
            if not _is_container_task(environment)
            and self.snapshot.files[environment.path].kind is FileKind.PYTHON
        ]
        return [e for e in usable if not _is_peripheral(e.path)] or usable

    @cached_property
    def tasks(self) -> list[str]:
        """The `task.toml` of each container task to try."""
        found = [e.path for e in self.inventory.environments if _is_container_task(e)]
        return [path for path in found if path in (self.request.environments or found)]

    @cached_property
    def imports(self) -> set[str]:
        """The outside modules that the source and the pickles import."""
        in_pickles = (m.partition(".")[0] for p in self.inventory.pickles for m in p.modules)
        loaders = (file.loader.value for file in self.inventory.pickles)
        return {*self.inventory.imports, *in_pickles, *loaders} - set(self._top_level)

    @cached_property
    def factories(self) -> set[str]:
        """The frameworks for which the submission has a factory function."""
        return {e.framework for e in self.declared if e.declaration is Declaration.FACTORY}

    def wanted(self) -> tuple[Wanted, list[Gap]]:
        """The packages to install, and the gaps for requirements that are not on the index."""
        project = self.snapshot.project
        wanted, gaps = wanted_for(project, self.imports, self.request.requirements)
        wanted = replace(
            wanted,
            requirements=tuple(dict.fromkeys(wanted.requirements + self.remedies.requirements)),
            factories=tuple(sorted(self.factories)),
            prefer_as_of=self.remedies.as_of,
        )
        return wanted, gaps + build_tool_choices(project)[1]

    @cached_property
    def serves_model(self) -> bool:
        return bool(self.imports & set(runtime().model_clients)) or any(
            name in self.factories or set(framework.packages) & set(self.inventory.imports)
            for name, framework in frameworks().items()
            if framework.calls_a_model
        )

    @cached_property
    def data_mounts(self) -> dict[str, tuple[str, Path]]:
        """For each `--data`: its place in the sandbox, with the same extension, and its path."""
        return {
            name: (f"{layout.DATA}/{number}{source.suffix}", source)
            for number, (name, source) in enumerate(self.request.data.items())
        }

    def _key_variables(self) -> list[str]:
        files = self.snapshot.of_kind(FileKind.PYTHON) if self.serves_model else ()
        names = {name for file in files for name in _KEY.findall(self.snapshot.read(file.path))}
        return sorted(name.decode() for name in names)[:MOST_KEY_VARIABLES]

    def holds_no_environment(self, path: str) -> bool:
        """Whether `path` starts a top-level package in which no environment is declared."""
        folder = path.removesuffix("__init__.py")
        is_top_level = path in self._top_level.values()
        return is_top_level and not any(e.path.startswith(folder) for e in self.declared)

    def scenario(self, packages: list[str]) -> Scenario:
        project, limits = self.snapshot.project, self.limits
        import_roots = [f"{self.root}/{folder}".rstrip("/") for folder in project.import_roots]
        known = frameworks().values()
        first = [module for framework in known for module in framework.import_first]
        groups = tuple(group for framework in known for group in framework.plugin_groups)
        adapter = self.request.adapter_under(limits)
        by_precedence = sorted(known, key=lambda framework: -framework.precedence)
        return {
            "root": self.root,
            "copy_from": layout.ORIGINAL if self.remedies.writable else None,
            "linked": sorted(self.source_map.linked),
            "import_roots": [layout.SOURCE] * bool(project.root_package) + import_roots,
            "packages": packages,
            "own_folders": [self.root, layout.BUILD, layout.INSTALLED],
            "dependency_folders": [*packages, layout.BUILD_TOOLS],
            "own_packages": [*self._top_level, *filter(None, [project.root_package])],
            "checkout_names": self.inventory.checkout_names,
            "build": build_settings(self.snapshot, self.root) if self.builds else None,
            "built_wheel": layout.BUILT_WHEEL if self.prebuilt else None,
            "adapters": {f.name: f.adapter for f in by_precedence if f.adapter},
            "operator_adapter": adapter.source if adapter else None,
            "import_first": [m for m in first if m.partition(".")[0] in self.imports],
            "modules": [self._source(module, path) for path, module in self._modules().items()],
            "plugins": [e.value for e in project.entry_points if e.group.startswith(groups)],
            "declared_ids": [e.id for e in self.declared if e.id],
            "factories": self._callables(Declaration.FACTORY),
            "classes": self._callables(Declaration.CLASS),
            "pickles": [self._pickle(file) for file in self.inventory.pickles],
            "chosen": tuple(e for e in self.request.environments if e not in self.tasks),
            "env_kwargs": self.request.env_kwargs or {},
            "data": {name: place for name, (place, _) in self.data_mounts.items()},
            "key_variables": self._key_variables(),
            "examples": self._examples,
            "tried": [],
            "seconds_used": 0,
            "steps": limits.steps,
            "step_budget_seconds": limits.step_budget_seconds,
            "further_ids_seconds": limits.further_ids_seconds,
            # Stop starting environments early, so that none is blamed for using up the total time.
            "last_start_seconds": limits.total_seconds * 0.8,
            "flagged": sorted({(f"/{f.path}", f.line) for f in self.flagged if f.line}),
            "fixed_variables": [*runtime().variables, *runtime().fixed_variables],
            "most_steps": limits.steps * LONG_RUN_FACTOR,
            "guided_seconds": limits.step_budget_seconds * 2,
            "guided_run_seconds": min(limits.step_budget_seconds * 1.5, limits.call_seconds * 0.8),
            "room_to_grow_mib": min(limits.memory_mib, limits.disk_mib) / 4,
        }

    @cached_property
    def _examples(self) -> list[Example]:
        references = [e.entry_point or "" for e in self.declared] + [*self.request.environments]
        return examples_in(self.snapshot, {r.rpartition(":")[2] for r in references} - {""})

    def _modules(self) -> dict[str, str | None]:
        """The modules to import before looking for environments, by path."""
        top_level = self._top_level
        is_installed = self.snapshot.subject.kind in (SubjectKind.WHEEL, SubjectKind.FILE)
        packages = {
            path: name
            for name, path in top_level.items()
            if path.endswith("/__init__.py") or is_installed or name.endswith("customize")
            if not _is_peripheral(path)
        }
        if self.snapshot.project.root_package:
            packages = {"__init__.py": self.snapshot.project.root_package}
        registering = {
            e.path: e.module for e in self.declared if e.declaration is Declaration.REGISTRATION
        }
        return packages | registering

    @cached_property
    def _top_level(self) -> dict[str, str]:
        """The file of each module and package that the submission puts on the path."""
        found: dict[str, str] = {}
        for folder in self.snapshot.project.import_roots:
            prefix = re.escape(f"{folder}/") if folder else ""
            pattern = re.compile(rf"{prefix}(\w+)(/__init__)?\.py")
            found |= {m[1]: path for path in self.snapshot.files if (m := pattern.fullmatch(path))}
        return found

    def _callables(self, declaration: Declaration) -> list[DeclaredCallable]:
        is_factory = declaration is Declaration.FACTORY
        return [
            {
                **self._source(e.module, e.path),
                "framework": e.framework,
                "entry_point": e.entry_point,
                "is_served": is_factory and bool(frameworks()[e.framework].apps),
            }
            for e in self.declared
            if e.declaration is declaration and e.entry_point
        ]

    def _pickle(self, file: PickleFile) -> Pickle:
        packages = {module.partition(".")[0] for module in file.modules} - sys.stdlib_module_names
        return {
            "id": file.path,
            "path": f"{self.root}/{file.path}",
            "loader": file.loader,
            "packages": sorted(packages & self.imports),
        }

    def _source(self, module: str | None, path: str) -> SourceFile:
        module = module or PurePosixPath(path).stem
        return {"id": path, "module": module, "path": f"{self.root}/{path}"}


def _is_container_task(environment: DeclaredEnvironment) -> bool:
    return frameworks()[environment.framework].adapter is None


def _is_peripheral(path: str) -> bool:
    """Whether this is a test, an example or the like."""
    return path.startswith(f"{SHARED}/") or bool(any_of(runtime().peripheral_paths).fullmatch(path))
