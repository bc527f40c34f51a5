"""The code of a dependency that runs though no line of the submission leads to it."""

import posixpath
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Set
from functools import cached_property

from envaudit.knowledge.dependencies import known_imports, reach_knowledge
from envaudit.knowledge.packaging import packaging
from envaudit.model.dependencies import Lock
from envaudit.model.finding import Location
from envaudit.model.names import leading_name, normal_name
from envaudit.model.snapshot import FileKind, Project
from envaudit.model.vocabulary import Phase
from envaudit.static.dependencies.installation import Archive, Installation, module_name
from envaudit.static.dependencies.reach import SCRIPT_GROUPS, DependencyReach, Route

_STARTUP_MODULES = ("sitecustomize", "usercustomize")
_STRAY = {"benchmarks", "docs", "examples", "scripts", "tools"}
"""Many distributions install a folder of such a name by mistake."""
_NOT_FOR_IMPORT = re.compile(r"(?:^|/)(?:tests?/|conftest\.py$|__main__\.py$|setup\.py$)")


class Starts:
    """Start-up files, plug-ins, builds, and the modules that known libraries may import."""

    def __init__(self, installation: Installation, lock: Lock, loadable: Set[str]) -> None:
        """`loadable` are the submission's own files that can be loaded."""
        self._installation, self._loadable = installation, loadable
        self._locked = {d.name: d for d in (*lock.others, *lock.distributions)}

    def add_to(self, reach: DependencyReach) -> None:
        self._add_plugins(reach, self._installation.submission.project, None)
        for archive in self._installation.archives:
            required = self.required(archive)
            self._add_plugins(reach, archive.snapshot.project, archive)
            if not archive.is_wheel:
                scripts = ("setup.py", *archive.snapshot.project.build_scripts)
                for path in self._installation.paths_of(archive, scripts):
                    reach.run_script(path, required)
            for path in self._startup_files(archive):
                reach.load(path, required.during(Phase.IMPORT))
            for path, why in self._imported_by_unread_code(archive):
                hop = self._installation.locate(Location(path=path, label=why))
                reach.load_for_unread_code(path, required.during(Phase.IMPORT).then(hop))

    def required(self, archive: Archive) -> Route:
        """The shortest chain of requirements from the submission to this distribution."""
        return self._chains.get(archive.distribution.name, Route(Phase.INSTALL))

    @cached_property
    def _chains(self) -> dict[str, Route]:
        chains: dict[str, Route] = {}
        pending: deque[tuple[str | None, Route]] = deque([(None, Route(Phase.INSTALL))])
        while pending:
            package, route = pending.popleft()
            for name, path, line in self._requirements_of(package):
                if name in self._locked and name not in chains:
                    hop = Location(path=path, line=line, label=f"requires {name}", package=package)
                    chains[name] = route.then(hop)
                    pending.append((name, chains[name]))
        return chains

    def _requirements_of(self, package: str | None) -> Iterator[tuple[str, str, int | None]]:
        """Each name with where it is asked for. `None` stands for the submission."""
        archives = [a for a in self._installation.archives if a.distribution.name == package]
        snapshots = [a.snapshot for a in archives] if package else [self._installation.submission]
        locked = self._locked.get(package or "")
        for project in (snapshot.project for snapshot in snapshots):
            for item in (*project.requirements, *project.build_requirements):
                name = leading_name(item.text)
                if item.extra is None or locked is None or name in locked.requires:
                    yield name, item.path, item.line
        if locked:
            yield from ((name, locked.filename, None) for name in locked.requires)

    def _add_plugins(
        self, reach: DependencyReach, project: Project, archive: Archive | None
    ) -> None:
        """Any library may load a group of entry points, so all count but those of commands."""
        route = self.required(archive) if archive else Route(Phase.INSTALL)
        package = archive.distribution.name if archive else None
        if project.build_backend:
            hop = Location(path="pyproject.toml", label="build-backend", package=package)
            reach.name(project.build_backend, route.then(hop))
        if archive and not archive.is_installed:
            return
        for entry in project.entry_points:
            if archive is None or entry.group not in SCRIPT_GROUPS:
                label = f"entry point in {entry.group}"
                hop = Location(path=entry.path, label=label, package=package)
                reach.name(entry.value, route.during(Phase.IMPORT).then(hop))

    def _startup_files(self, archive: Archive) -> Iterator[str]:
        """A build can put a file of the sources anywhere, so there its place does not matter."""
        for path, file in archive.snapshot.files.items():
            installed = archive.installed_path(path)
            if installed is None:
                continue
            name = installed if archive.is_wheel else posixpath.basename(path)
            is_path_file = "/" not in name and name.lower().endswith(".pth")
            modules = (module_name(name), module_name(installed))
            if (is_path_file and (archive.is_wheel or file.kind is FileKind.TEXT)) or any(
                module in _STARTUP_MODULES for module in modules
            ):
                yield from self._installation.paths_of(archive, [path])

    def _imported_by_unread_code(self, archive: Archive) -> Iterator[tuple[str, str]]:
        """Known libraries are not read, so what they call is not known. All but tests counts."""
        name = archive.distribution.name
        users = [d.name for d in self._locked.values() if d.known and name in d.requires]
        for path in archive.snapshot.files:
            installed = archive.installed_path(path) or ""
            top = (module_name(installed) or "").partition(".")[0]
            if not top or _NOT_FOR_IMPORT.search(installed):
                continue
            if top in _STRAY and not archive.is_wheel:
                continue
            if users:
                why = f"{users[0]} may import it"
            elif top in self._names_in_use and not self._is_own_part_of_namespace(installed):
                why = f"other code imports {top}"
                # A package under its own name is used through what its top level offers.
                if normal_name(top) == name and module_name(installed) != top:
                    continue
            else:
                continue
            yield from ((each, why) for each in self._installation.paths_of(archive, [path]))

    def _is_own_part_of_namespace(self, installed: str) -> bool:
        """Many unrelated distributions each add a package of their own to `google`, say."""
        parts = installed.split("/")
        return parts[0] in reach_knowledge().namespaces and (
            ".".join(parts[:2]) not in known_imports() and len(parts) > 2
        )

    @cached_property
    def _names_in_use(self) -> set[str]:
        """The top-level modules whose import may be answered by a file that is not the owner's."""
        names = {*sys.stdlib_module_names, *packaging().standard_modules, *packaging().libraries}
        names |= known_imports()
        names |= {name.replace("-", "_") for name, each in self._locked.items() if each.known}
        # Sources that were not built keep a folder of their own, so imports do not see them merge.
        owners: dict[str, set[str | None]] = defaultdict(set)
        apart = set()
        for installed, paths in self._installation.installed.items():
            top = (module_name(installed) or "").partition(".")[0]
            for archive in (self._installation.members[path].archive for path in paths):
                owners[top].add(archive.distribution.name if archive else None)
                if archive and not archive.is_wheel:
                    apart.add(top)
        names |= {top for top in apart if len(owners[top]) > 1} - _STRAY
        # Nor do they see a file that is dropped into one of the submission's own packages.
        roots = self._installation.snapshot.project.import_roots
        packages = (
            posixpath.split(p[0])
            for p in map(posixpath.split, self._loadable)
            if p[1] == "__init__.py"
        )
        return names | {name for root, name in packages if root in roots and name not in _STRAY}
