"""Linking a submission with its dependencies, until all that can run has been read."""

import dataclasses
import logging
import mmap
import posixpath
import re
from collections.abc import Set
from itertools import count

from envaudit.knowledge.dependencies import reach_knowledge
from envaudit.model.dependencies import Lock
from envaudit.model.finding import Location, Observations
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import FileKind
from envaudit.model.vocabulary import Phase
from envaudit.static import StaticScan
from envaudit.static.cache import Cache
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.dependencies.installation import Installation
from envaudit.static.dependencies.reach import DependencyReach, Route
from envaudit.static.dependencies.selection import Selection
from envaudit.static.dependencies.starts import Starts
from envaudit.static.package import paths_named_by_data
from envaudit.static.source.analysis import LinkedAnalysis, tuned_interpreter
from envaudit.static.source.linking.program import Dependencies, touches_path

log = logging.getLogger(__name__)

_ROUNDS = Cap(3, Effect.CAUTIOUS, "After {limit} rounds of linking, every file is read.")
_DOTTED = re.compile(rb"(?<![\w./])\w++(?:[.:]\w++)++")


class Examination:
    """The linked program, what of it is reached, and what the data files that it loads hold."""

    def __init__(
        self,
        installation: Installation,
        lock: Lock,
        limits: InputLimits,
        *,
        also_loaded: Set[str],
        loaded_in_trial: Set[str],
        jobs: int | None,
        use_cache: bool,
        progress: Progress,
    ) -> None:
        self.installation, self.also_loaded = installation, also_loaded
        self._limits, self._progress = limits, progress
        self.plain = StaticScan(
            installation.submission, limits, jobs=jobs, use_cache=use_cache, progress=progress
        )
        """The scan of the submission alone."""
        self._loadable = installation.paths_of(None, self.plain.loadable(also_loaded))
        self._opened = [p for name in sorted(loaded_in_trial) for p in installation.installed[name]]
        self.starts = Starts(installation, lock, set(self._loadable))
        selection = Selection(installation, [*self._loadable, *self._opened])
        running: set[str] = set()
        for rounds in count(1):
            dependencies = Dependencies(installation.folder, selection.unread, running)
            self.source = LinkedAnalysis(
                installation.snapshot, dependencies, Cache(enabled=use_cache), jobs, progress
            )
            self._explore()
            missed = selection.unread & self.reach.files.keys()
            log.debug("Of %d unread files, %d are reached", len(selection.unread), len(missed))
            program = self.source.linked.context.program
            modules = (unit.module for unit in self.reach.units if unit.parent is None)
            changers = {m.top.path for m in modules if m.is_dependency and touches_path(m)}
            if not missed and (program.path_changers or not changers):
                break
            running |= changers
            selection.add(list(selection.unread) if _ROUNDS.exceeded(rounds) else missed)

    def _explore(self) -> None:
        installation = self.installation
        self.others: list[Observations] = []
        """What was seen other than by the source analysis, with paths in the tree."""
        with tuned_interpreter(), recording() as recorder:
            self.source.linked.context.program.restart_meter()
            reach = self.reach = DependencyReach(self.source.linked, installation)
            reach.start_from_submission(self._loadable)
            self.starts.add_to(reach)
            reach.explore()
            for path in self._opened:
                self._add_opened_in_trial(path)
            # Data files name further code, which may load further data files.
            own = installation.paths_of(None, installation.submission.files)
            read: set[str] = set()
            while True:
                reach.explore()
                fresh = [path for path in dict.fromkeys((*own, *reach.files)) if path not in read]
                if not fresh:
                    break
                read.update(fresh)
                self._follow_data(fresh)
        self.others.append(Observations(gaps=recorder.gaps))

    def _add_opened_in_trial(self, path: str) -> None:
        """If no import that was followed leads here, the calls that come after are unseen too."""
        archive = self.installation.members[path].archive
        if archive and path not in self.reach.files:
            hop = self.installation.locate(Location(path=path, label="loaded in the trial"))
            route = self.starts.required(archive).during(Phase.IMPORT).then(hop)
            self.reach.load_for_unread_code(path, route)

    def _follow_data(self, paths: list[str]) -> None:
        from envaudit.static.pickles.scanning import scan_files  # Slow to import.

        tree, source = self.installation.snapshot, self.source
        files = [tree.files[path] for path in paths]
        files = [f for f in files if f.kind is not FileKind.PYTHON or source.loaders_of(f.path)]
        named = {}
        for scan in scan_files(tree, files, source, self._limits, self._progress):
            self.others.append(scan.observations)
            named[scan.path] = scan.loaded_paths
        for file in files:
            hop = self.installation.locate(Location(path=file.path))
            route = self.reach.files.get(file.path, Route(Phase.LOAD)).during(Phase.LOAD).then(hop)
            in_specs = paths_named_by_data(
                dataclasses.replace(tree, files={file.path: file}), source
            )
            for module in sorted({*named.get(file.path, ()), *in_specs}):
                self.reach.load_for_unread_code(module, route)
            for name in self._modules_named_in(file.path):
                self.reach.name(name, route)

    def _modules_named_in(self, path: str) -> list[str]:
        """The dotted names in a configuration file that start with a module of a dependency."""
        tree, knowledge = self.installation.snapshot, reach_knowledge()
        name = posixpath.basename(path).lower()
        is_configuration = name.endswith(knowledge.configuration_suffixes)
        if not is_configuration or name in knowledge.tool_settings or not tree.files[path].size:
            return []
        with (
            (tree.root / path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            words = dict.fromkeys(match[0].decode() for match in _DOTTED.finditer(content))
        tops = self.installation.top_level_modules
        return [word for word in words if re.split("[.:]", word)[0] in tops]
