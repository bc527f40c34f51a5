"""Pickles in every wrapping: found by content, read without running them, and judged."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.inventory import PickleFile, PickleLoader
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot, SnapshotFile
from envaudit.static.cache import Cache, snapshot_key
from envaudit.static.index import SourceIndex
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.buffers import view_file
from envaudit.static.pickles.decompile import Decompiler
from envaudit.static.pickles.errors import Unreadable
from envaudit.static.pickles.findings import findings_of, gaps_of
from envaudit.static.pickles.names import Names
from envaudit.static.pickles.walk import Problem, Walk


@dataclass(frozen=True, kw_only=True)
class PickleScan:
    observations: Observations
    files: tuple[PickleFile, ...]
    """Those that a loader reads as they are. A torch file inside a tar, say, has none."""
    loaded_paths: frozenset[str]
    """The submission's modules that its pickles import."""


def scan_pickles(
    snapshot: Snapshot,
    source: SourceIndex,
    limits: InputLimits,
    progress: Progress,
    *,
    use_cache: bool = False,
) -> PickleScan:
    """A repeat scan reads only the files that held a pickle."""
    cache = Cache(enabled=use_cache)
    key = f"{snapshot_key(snapshot)} {limits} files with pickles"
    if known := cache.get(key):
        paths = msgspec.msgpack.decode(known, type=list[str])
        return _scan(snapshot, paths, source, limits, progress)[0]
    scan, paths = _scan(snapshot, snapshot.files, source, limits, progress)
    # A gap may be due to what other files spent of the budget, so then all are read every time.
    if not scan.observations.gaps:
        cache.put(key, msgspec.msgpack.encode(paths))
        cache.trim()
    return scan


def _scan(
    snapshot: Snapshot,
    paths: Iterable[str],
    source: SourceIndex,
    limits: InputLimits,
    progress: Progress,
) -> tuple[PickleScan, list[str]]:
    """The scan of these files, and those of them that hold a pickle."""
    budget, decompiler = Budget(limits), Decompiler()
    findings: list[Finding] = []
    gaps: list[Gap] = []
    files: list[PickleFile] = []
    loaded_paths: set[str] = set()
    with_pickles = []
    for file in (snapshot.files[path] for path in paths):
        if file.size > MIB:
            progress(f"Looking for pickles in {file.path}")
        budget.start_file(file.size)
        walk = Walk(Names(source, snapshot.read, file.path), budget, decompiler)
        loader = _examine(snapshot, file, walk)
        gaps += gaps_of(file.path, walk.contents.problems)
        if not walk.contents.pickles:
            continue
        with_pickles.append(file.path)
        findings += findings_of(file, walk.contents, source.loaders_of(file.path))
        judgements = [found.judgement for found in walk.contents.pickles]
        loaded_paths.update(*(judgement.own_paths for judgement in judgements))
        if loader:
            modules = set[str]().union(*(judgement.modules for judgement in judgements))
            if any("(lz4)" in found.route for found in walk.contents.pickles):
                modules.add("lz4")
            files.append(PickleFile(path=file.path, loader=loader, modules=tuple(sorted(modules))))
    scan = PickleScan(
        observations=Observations(findings=tuple(findings), gaps=tuple(gaps)),
        files=tuple(files),
        loaded_paths=frozenset(loaded_paths),
    )
    return scan, with_pickles


def _examine(snapshot: Snapshot, file: SnapshotFile, walk: Walk) -> PickleLoader | None:
    route = (file.path,)
    try:
        return walk.visit(view_file(snapshot.root / file.path, file.size), route, file.path)
    except Exception as error:  # A full disk, say. What was found so far stands.
        cause = Unreadable(f"envaudit failed on it ({type(error).__name__}: {error})")
        walk.contents.problems.append(Problem(route, cause))
        return None
