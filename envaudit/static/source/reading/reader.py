"""The facts and checks of every source file: from the cache, from this process or from workers."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace

from envaudit.model.finding import Gap
from envaudit.model.limits import MIB
from envaudit.model.progress import Progress
from envaudit.model.snapshot import FileKind, Snapshot, SnapshotFile
from envaudit.static.cache import Cache
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.source import facts as f
from envaudit.static.source.reading.parsing import Form, NeedsWorker
from envaudit.static.source.reading.tasks import FileChecks, FileTask, Stage, perform, too_large
from envaudit.static.source.reading.workers import Reply, Workers

T = TypeVar("T")

log = logging.getLogger(__name__)

_MODULE = too_large(8 * MIB, reason="The file is past the limit of 8 MiB for source.")
# A notebook is mostly outputs, which are not parsed as code.
_NOTEBOOK = too_large(128 * MIB, reason="The file is past the limit of 128 MiB for source.")
_WORTH_A_WORKER: Final = 300_000
"""Fewer bytes than this are read sooner than a worker starts."""
_WORKERS = Cap(8, Effect.HARMLESS, "At most {limit} workers are started.")
_FAILED = Gap(
    path=None,
    kind="analysis-failed",
    reason="The process that read this file crashed, was killed or ran out of time.",
    remedy="Scan again. If it fails again, read the file and record a waiver.",
)


class SourceReader:
    """Call `facts`, then `start_checks`. Files with the same bytes share a key, and the work."""

    def __init__(
        self, snapshot: Snapshot, cache: Cache, jobs: int | None, progress: Progress
    ) -> None:
        self._snapshot, self._cache, self._progress = snapshot, cache, progress
        self._cores = jobs or _cores()
        self._workers = Workers()
        self._keys: dict[str, str] = {}
        self._facts: dict[str, f.Facts] = {}
        self._checks: dict[str, FileChecks] = {}
        self._unchecked: list[FileTask] = []
        self._uncached: dict[str, bytes] = {}
        self.is_repeatable = True
        """Whether reading the files again would give the same."""

    def close(self) -> None:
        self._workers.close()

    def facts(self) -> dict[str, f.Facts]:
        tasks = self._missing()
        log.debug("%d of %d source files are not in the cache", len(tasks), len(self._keys))
        size = sum(task.size for task in tasks)
        if size < _WORTH_A_WORKER:
            tasks = [task for task in tasks if not self._read_here(task)]
        self._cores = min(self._cores, size // _WORTH_A_WORKER + 1)
        for done, (task, encoded) in enumerate(self._workers.start(tasks, self._cores), 1):
            if self._take_facts(task, encoded):
                self._unchecked.append(replace(task, stage=Stage.CHECKS))
            if done % 50 == 0:
                self._progress(f"Reading source: {done} of {len(tasks)} files")
        return {path: self._facts[key] for path, key in self._keys.items()}

    def start_checks(self) -> Callable[[], dict[str, FileChecks]]:
        """They run beside the caller. What is returned waits for them."""
        replies = self._workers.start(self._unchecked, self._cores)
        return partial(self._finish_checks, replies)

    def _finish_checks(self, replies: Iterator[Reply]) -> dict[str, FileChecks]:
        for task, encoded in replies:
            self._take_checks(task, encoded)
        return {path: self._checks[key] for path, key in self._keys.items() if key in self._checks}

    def _missing(self) -> list[FileTask]:
        missing: dict[str, FileTask] = {}
        for file, form in _sources(self._snapshot):
            key = self._keys[file.path] = f"facts {form} {file.sha256}"
            with recording() as recorder:
                (_NOTEBOOK if form is Form.NOTEBOOK else _MODULE).exceeded(file.size)
            if recorder.gaps:
                self._facts[key] = f.Facts(gaps=list(recorder.gaps))
            elif key in self._facts or key in missing:
                continue
            elif known := _decode(self._cache.get(key), tuple[f.Facts, FileChecks]):
                self._facts[key], self._checks[key] = known
            else:
                location = os.fsencode(f"{self._snapshot.root}/{file.path}")
                missing[key] = FileTask(Stage.FACTS, key, location, form, file.size)
        return list(missing.values())

    def _read_here(self, task: FileTask) -> bool:
        """The results are encoded even so, so that they never depend on where they came from."""
        try:
            if self._take_facts(task, perform(task, in_worker=False)):
                self._take_checks(task, perform(replace(task, stage=Stage.CHECKS), in_worker=False))
        except NeedsWorker:
            return False
        return True

    def _take_facts(self, task: FileTask, encoded: bytes | None) -> bool:
        """Whether the file is safe to give to the checks."""
        facts = _decode(encoded, f.Facts)
        self._facts[task.key] = facts or f.Facts(gaps=[_FAILED])
        if not (encoded and facts):
            self.is_repeatable = False
            return False
        if self._cache.enabled:
            self._uncached[task.key] = encoded
        return not any(gap.kind == "source-too-deep" for gap in facts.gaps)

    def _take_checks(self, task: FileTask, encoded: bytes | None) -> None:
        checks = _decode(encoded, FileChecks)
        self._checks[task.key] = checks or FileChecks(gaps=[_FAILED])
        facts = self._uncached.pop(task.key, None)
        if not checks or (checks.opinion and checks.opinion.failure):
            self.is_repeatable = False
        elif facts:
            self._cache.put(task.key, msgspec.msgpack.encode((msgspec.Raw(facts), checks)))


def _sources(snapshot: Snapshot) -> Iterator[tuple[SnapshotFile, Form]]:
    for file in snapshot.files.values():
        name = file.path.lower()
        if name.endswith(".pth") and file.kind is not FileKind.BINARY:  # Else a torch checkpoint.
            yield file, Form.PATH_FILE
        elif file.kind is FileKind.PYTHON or name.endswith(".py"):
            yield file, Form.MODULE
        elif file.kind is FileKind.NOTEBOOK:
            yield file, Form.NOTEBOOK


def _decode(encoded: bytes | None, shape: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(encoded, type=shape) if encoded else None
    except (msgspec.DecodeError, RecursionError):
        return None


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return len(_WORKERS.first(range(usable or 1)))
