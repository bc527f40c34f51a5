"""The result of analysing a submission's source, and the questions that it answers."""

import atexit
import dataclasses
import gc
import logging
import sys
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from functools import cached_property

import msgspec
from msgspec.structs import replace

from envaudit.model.finding import Finding, Gap, Location, Observations, fingerprint
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.static import hidden_text, second_opinion
from envaudit.static.cache import Cache, snapshot_key
from envaudit.static.caps import recording
from envaudit.static.source.conclusions import Linked, conclude, resolve_name
from envaudit.static.source.linking.evaluation import FRAMES_NEEDED, Evaluator
from envaudit.static.source.linking.program import Dependencies, Program
from envaudit.static.source.linking.uses import closure
from envaudit.static.source.reading.reader import SourceReader
from envaudit.static.source.summary import Draft, Resolution, Summary
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

# Collecting a large program's facts on the way out takes a second, and frees nothing of use.
atexit.register(gc.freeze)


def analyse_source(
    snapshot: Snapshot, *, jobs: int | None, use_cache: bool, progress: Progress
) -> "SourceAnalysis":
    return SourceAnalysis(snapshot, Cache(enabled=use_cache), jobs, progress)


class SourceAnalysis:
    """The findings in the source, and the `SourceIndex` that the other scans ask."""

    def __init__(
        self, snapshot: Snapshot, cache: Cache, jobs: int | None, progress: Progress
    ) -> None:
        self._snapshot, self._cache, self._jobs, self._progress = snapshot, cache, jobs, progress
        self._resolutions: dict[tuple[str, str], Resolution] = {}
        self._program: Program | None = None
        """Not needed when the summary is cached."""
        self._is_repeatable = True
        self._later_gaps: dict[Gap, None] = {}
        """Those that come from answering the questions of other scans."""
        self._summary = self._summarise()
        self._loaded: dict[frozenset[str], set[str]] = {}
        self.environments = self._summary.environments
        self.checkout_names = self._summary.checkout_names
        self.external_imports = tuple(
            name for name in self._summary.external_imports if name not in sys.stdlib_module_names
        )

    @property
    def is_repeatable(self) -> bool:
        """Whether neither a crash nor the clock can have had a part in the answers so far."""
        is_spent = self._program is not None and self._program.meter.is_spent
        return self._is_repeatable and not is_spent and not self._later_gaps

    def observations(self, also_loaded: Set[str] = frozenset()) -> Observations:
        summary = self._summary
        own = [self._finish(draft, also_loaded) for draft in summary.drafts]

        def phase_at(path: str, line: int) -> Phase:
            is_idle = any(start <= line <= end for start, end in summary.main_guards.get(path, ()))
            return Phase.UNUSED if is_idle else self.phase_of(path, also_loaded)

        merged = second_opinion.merge(own, summary.opinions, phase_at)
        in_modules = [found for found in merged.findings if (found.path or "").endswith(".py")]
        with recording() as recorder:
            notes = hidden_text.suppressions(in_modules, self._snapshot.read)
        later = [gap for gap in self._later_gaps if gap not in summary.gaps]
        gaps = (*summary.gaps, *merged.gaps, *later, *recorder.gaps)
        return Observations(
            findings=(*merged.findings, *notes), gaps=gaps, external=summary.external
        )

    def module_path(self, module: str) -> str | None:
        return self._resolution(module, "").module_path

    def definition(self, module: str, qualified_name: str) -> Location | None:
        return self._resolution(module, qualified_name).definition

    def resolve(self, module: str, qualified_name: str) -> frozenset[str]:
        return frozenset(self._resolution(module, qualified_name).outside)

    def loaders_of(self, path: str) -> tuple[Location, ...]:
        return self._summary.loaders.get(path, ())

    def is_named(self, path: str) -> bool:
        """Whether loadable code imports, names or deserializes this file."""
        return path in self._summary.phases or path in self._summary.loaders

    def phase_of(self, path: str, also_loaded: Set[str]) -> Phase:
        if path in self._summary.phases:
            return self._summary.phases[path]
        if not self.environments:
            return Phase.UNCALLED
        return Phase.IMPORT if path in self._loaded_with(also_loaded) else Phase.UNUSED

    def _loaded_with(self, also_loaded: Set[str]) -> set[str]:
        key = frozenset(also_loaded)
        if key not in self._loaded:
            self._loaded[key] = closure(key, self._summary.uses, self._summary.modules)
        return self._loaded[key]

    def _finish(self, draft: Draft, also_loaded: Set[str]) -> Finding:
        finding, phase = draft.finding, draft.finding.phase
        if phase is Phase.UNUSED and finding.path in self._loaded_with(also_loaded):
            phase = draft.phase_if_loaded
        return replace(
            finding, phase=phase, fingerprint=fingerprint(finding.fingerprint, str(phase))
        )

    def _summarise(self) -> Summary:
        key = f"{snapshot_key(self._snapshot)} summary"
        if encoded := self._cache.get(key):
            log.debug("The source's summary is in the cache")
            return msgspec.msgpack.decode(encoded, type=Summary)
        with self._reading() as reader:
            program = self._program = self._program_from(reader)
            self._progress("Following names and calls")
            summary, _ = conclude(self._snapshot, program, reader.start_checks())
        self._is_repeatable &= not program.meter.is_spent
        if self._cache.enabled and self._is_repeatable:
            self._cache.put(key, msgspec.msgpack.encode(summary))
        self._cache.trim()
        return summary

    @contextmanager
    def _reading(self) -> Iterator[SourceReader]:
        reader = SourceReader(self._snapshot, self._cache, self._jobs, self._progress)
        with tuned_interpreter(), closing(reader):
            yield reader
        self._is_repeatable &= reader.is_repeatable

    def _program_from(self, reader: SourceReader) -> Program:
        with timed(log, "Reading the source"):
            return Program(reader.facts(), self._snapshot.files, self._snapshot.project)

    @cached_property
    def _evaluator(self) -> Evaluator:
        if self._program is None:
            with self._reading() as reader:
                self._program = self._program_from(reader)
            for module in () if self._is_repeatable else self._program.modules:
                self._later_gaps |= {replace(g, path=module.path): None for g in module.facts.gaps}
        # Questions come after other scans, whose time must not count against them.
        self._program.restart_meter()
        return Evaluator(self._program)

    def _resolution(self, module: str, qualified_name: str) -> Resolution:
        key = module, qualified_name
        if key not in self._resolutions:
            with tuned_interpreter(), recording() as recorder:
                self._resolutions[key] = resolve_name(self._evaluator, module, qualified_name)
            self._later_gaps |= dict.fromkeys(recorder.gaps)
        return self._resolutions[key]


class LinkedAnalysis(SourceAnalysis):
    """The analysis of a submission together with dependencies, which keeps the linked program."""

    linked: Linked

    def __init__(
        self,
        snapshot: Snapshot,
        dependencies: Dependencies,
        cache: Cache,
        jobs: int | None,
        progress: Progress,
    ) -> None:
        self._tree, self._dependencies = snapshot, dependencies
        read = {p: file for p, file in snapshot.files.items() if p not in dependencies.unread}
        super().__init__(dataclasses.replace(snapshot, files=read), cache, jobs, progress)

    def _summarise(self) -> Summary:
        """Only each file's facts are cached, since the rest depends on which files were read."""
        tree = self._tree
        with self._reading() as reader:
            program = Program(reader.facts(), tree.files, tree.project, self._dependencies)
            self._progress("Following names and calls into the dependencies")
            summary, self.linked = conclude(tree, program, reader.start_checks())
        self._program = program
        self._is_repeatable &= not program.meter.is_spent
        return summary


@contextmanager
def tuned_interpreter() -> Iterator[None]:
    """Raise the recursion limit, and pause the collector: linking frees almost nothing."""
    was_collecting, frames = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(frames, FRAMES_NEEDED))
    try:
        yield
    finally:
        sys.setrecursionlimit(frames)
        if was_collecting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # Together these make all objects old, without visiting any.
        if was_collecting:
            gc.enable()
