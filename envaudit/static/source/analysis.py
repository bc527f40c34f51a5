"""The result of analysing a submission's source, and the questions that it answers."""

import atexit
import gc
import sys
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from functools import cached_property

import msgspec
from msgspec.structs import replace

from envaudit.model.finding import Finding, Location, Observations, fingerprint
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Phase
from envaudit.static import hidden_text, second_opinion
from envaudit.static.cache import Cache, snapshot_key
from envaudit.static.source.conclusions import conclude, meaning_of
from envaudit.static.source.linking.evaluation import FRAMES_NEEDED, Evaluator
from envaudit.static.source.linking.program import Program
from envaudit.static.source.linking.uses import closure
from envaudit.static.source.reading.gathering import Gathering
from envaudit.static.source.summary import Draft, Meaning, Summary

_MOST_CACHED_MEANINGS = 500

# Collecting a large program's facts on the way out takes a second, and frees nothing of use.
atexit.register(gc.freeze)


def analyse_source(
    snapshot: Snapshot, *, jobs: int | None, use_cache: bool, progress: Progress
) -> "SourceAnalysis":
    return SourceAnalysis(snapshot, Cache(enabled=use_cache), jobs, progress)


class SourceAnalysis:
    """Meets `SourceIndex`."""

    def __init__(
        self, snapshot: Snapshot, cache: Cache, jobs: int | None, progress: Progress
    ) -> None:
        self._snapshot, self._cache, self._jobs, self._progress = snapshot, cache, jobs, progress
        self._key = snapshot_key(snapshot)
        self._meanings: dict[str, Meaning] = {}
        self._program: Program | None = None
        """Not needed when the summary is cached."""
        self._is_lasting = True
        self._summary = self._summarise()
        self._loaded: dict[frozenset[str], set[str]] = {}
        self.environments = self._summary.environments
        self.external_imports = tuple(
            name for name in self._summary.external_imports if name not in sys.stdlib_module_names
        )

    def observations(self, also_loaded: Set[str] = frozenset()) -> Observations:
        summary = self._summary
        own = [self._finish(draft, also_loaded) for draft in summary.drafts]

        def phase_at(path: str, line: int) -> Phase:
            is_idle = any(start <= line <= end for start, end in summary.main_guards.get(path, ()))
            return Phase.UNUSED if is_idle else self.phase_of(path, also_loaded)

        merged = second_opinion.merge(own, summary.opinions, phase_at)
        in_modules = [found for found in merged.findings if (found.path or "").endswith(".py")]
        notes = hidden_text.suppressions(in_modules, self._snapshot.read)
        return Observations(findings=(*merged.findings, *notes), gaps=summary.gaps + merged.gaps)

    def module_path(self, module: str) -> str | None:
        return self._meaning(module, "").module_path

    def definition(self, module: str, qualified_name: str) -> Location | None:
        return self._meaning(module, qualified_name).definition

    def resolve(self, module: str, qualified_name: str) -> frozenset[str]:
        return frozenset(self._meaning(module, qualified_name).outside)

    def loaders_of(self, path: str) -> tuple[Location, ...]:
        return self._summary.loaders.get(path, ())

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
        key = f"{self._key} summary"
        if encoded := self._cache.get(key):
            return msgspec.msgpack.decode(encoded, type=Summary)
        with self._gathering() as gathering:
            program = self._program = self._program_from(gathering)
            self._progress("Following names and calls")
            summary = conclude(self._snapshot, program, gathering.start_checks())
        self._keep(key, summary, program)
        self._cache.trim()
        return summary

    @contextmanager
    def _gathering(self) -> Iterator[Gathering]:
        gathering = Gathering(self._snapshot, self._cache, self._jobs, self._progress)
        with _room_to_work(), closing(gathering):
            yield gathering
        self._is_lasting = gathering.is_lasting

    def _program_from(self, gathering: Gathering) -> Program:
        return Program(gathering.facts(), self._snapshot.files, self._snapshot.project)

    @cached_property
    def _evaluator(self) -> Evaluator:
        if self._program is None:
            with self._gathering() as gathering:
                self._program = self._program_from(gathering)
        # Questions come after other scans, whose time must not count against them.
        self._program.renew_budget()
        return Evaluator(self._program)

    def _meaning(self, module: str, qualified_name: str) -> Meaning:
        """Cached too, or a pickle's questions would make a repeat scan read all the facts."""
        key = f"{self._key} meaning {(module, qualified_name)!a}"
        if key not in self._meanings:
            if encoded := self._cache.get(key):
                self._meanings[key] = msgspec.msgpack.decode(encoded, type=Meaning)
            else:
                with _room_to_work():
                    self._meanings[key] = meaning_of(self._evaluator, module, qualified_name)
                if len(self._meanings) <= _MOST_CACHED_MEANINGS:
                    self._keep(key, self._meanings[key], self._evaluator.program)
        return self._meanings[key]

    def _keep(self, key: str, result: Summary | Meaning, program: Program) -> None:
        """Cache a result, unless another run could give another."""
        if self._cache.enabled and self._is_lasting and not program.budget.is_spent:
            self._cache.put(key, msgspec.msgpack.encode(result))


@contextmanager
def _room_to_work() -> Iterator[None]:
    """Evaluation recurses, and makes many lasting objects, which collecting would only revisit."""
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
