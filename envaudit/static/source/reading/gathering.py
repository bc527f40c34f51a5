"""The facts of every source file: from the cache, from this process or from workers."""

import os
from collections.abc import Iterator
from functools import cache

import msgspec

from envaudit.model.limits import MIB
from envaudit.model.progress import Progress
from envaudit.model.snapshot import FileKind, Snapshot, SnapshotFile
from envaudit.static.cache import Cache
from envaudit.static.source import facts as f
from envaudit.static.source.reading.parsing import Form, NeedsWorker, read_facts, unread
from envaudit.static.source.reading.workers import Job, read_in_workers

LARGEST_SOURCE = 8 * MIB
_LARGEST_NOTEBOOK = 128 * MIB  # Mostly outputs, which are not parsed.
_WORTH_A_WORKER = 300_000
"""Fewer bytes than this are read sooner than a worker starts."""
_MOST_WORKERS = 8


def gather_facts(
    snapshot: Snapshot, store: Cache, jobs: int | None, progress: Progress
) -> dict[str, f.Facts]:
    keys: dict[str, str] = {}
    facts: dict[str, f.Facts] = {}
    missing: dict[str, tuple[int, Job]] = {}
    for file, form in _sources(snapshot):
        key = keys[file.path] = f"facts {form} {file.sha256}"
        limit = _LARGEST_NOTEBOOK if form is Form.NOTEBOOK else LARGEST_SOURCE
        if file.size > limit:
            reason = f"The file is past the limit of {limit // MIB} MiB for source."
            facts[key] = unread("source-too-large", reason)
        elif key not in facts and key not in missing:
            if known := _decode(store.get(key)):
                facts[key] = known
            else:
                missing[key] = file.size, Job(key, snapshot.root / file.path, form)

    size = sum(size for size, _ in missing.values())
    left = [job for _, job in sorted(missing.values(), key=lambda pair: -pair[0])]
    if size < _WORTH_A_WORKER:
        left = [job for job in left if not _read_here(job, facts, store)]
    count = min(jobs or _cores(), size // _WORTH_A_WORKER + 1)
    for done, (job, encoded) in enumerate(read_in_workers(left, count), 1):
        reason = "The process that read this file crashed, was killed or ran out of time."
        facts[job.key] = _decode(encoded) or unread("analysis-failed", reason)
        if encoded and is_lasting(facts[job.key]):
            store.put(job.key, encoded)
        if done % 50 == 0:
            progress(f"Reading source: {done} of {len(left)} files")
    return {path: facts[key] for path, key in keys.items()}


def is_lasting(facts: f.Facts) -> bool:
    """Whether reading the file again would give the same."""
    failed = any(problem.kind == "analysis-failed" for problem in facts.problems)
    return not failed and not (facts.second_opinion and facts.second_opinion.failure)


def _sources(snapshot: Snapshot) -> Iterator[tuple[SnapshotFile, Form]]:
    for file in snapshot.files.values():
        name = file.path.lower()
        if name.endswith(".pth") and file.kind is not FileKind.BINARY:  # Else a torch checkpoint.
            yield file, Form.PATH_FILE
        elif file.kind is FileKind.PYTHON or name.endswith(".py"):
            yield file, Form.MODULE
        elif file.kind is FileKind.NOTEBOOK:
            yield file, Form.NOTEBOOK


def _read_here(job: Job, facts: dict[str, f.Facts], store: Cache) -> bool:
    try:
        found = read_facts(job.file.read_bytes(), job.form, in_worker=False)
        encoded = msgspec.msgpack.encode(found)
    except (NeedsWorker, RecursionError):
        return False
    # Decoded like any other, so that a result never depends on where its facts came from.
    if not (decoded := _decode(encoded)):
        return False
    facts[job.key] = decoded
    if is_lasting(decoded):
        store.put(job.key, encoded)
    return True


def _decode(encoded: bytes | None) -> f.Facts | None:
    try:
        return _decoder().decode(encoded) if encoded else None
    except (msgspec.DecodeError, RecursionError):
        return None


@cache
def _decoder() -> "msgspec.msgpack.Decoder[f.Facts]":
    return msgspec.msgpack.Decoder(f.Facts)


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_WORKERS)
