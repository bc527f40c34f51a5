"""Pickles in every wrapping: found by content, read without running them, and judged."""

import msgspec

from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import FileKind, Snapshot, SnapshotFile
from envaudit.static.cache import Cache, snapshot_key
from envaudit.static.index import SourceIndex
from envaudit.static.pickles.result import PickleScan
from envaudit.static.pickles.sniff import is_only_source

__all__ = ["PickleScan", "scan_pickles"]


def scan_pickles(
    snapshot: Snapshot,
    source: SourceIndex,
    limits: InputLimits,
    progress: Progress,
    *,
    use_cache: bool = False,
) -> PickleScan:
    """A repeat scan reads only the files that held a pickle, or that the source loads."""
    cache = Cache(enabled=use_cache)
    key = f"{snapshot_key(snapshot)} {limits} files with pickles"
    if known := cache.get(key):
        # The scan that made the list may have lost a source file, and with it a loader.
        held = msgspec.msgpack.decode(known, type=set[str])
        paths = [path for path in snapshot.files if path in held or source.loaders_of(path)]
    else:
        paths = [p for p, file in snapshot.files.items() if _may_hold_one(snapshot, source, file)]
    scan = PickleScan()
    if paths:
        from envaudit.static.pickles.scanning import scan_files  # Slow to import.

        scan = scan_files(snapshot, paths, source, limits, progress)
    # A gap may be due to what other files spent of the budget, so then all are read every time.
    if not known and not scan.observations.gaps:
        cache.put(key, msgspec.msgpack.encode(scan.with_pickles))
        cache.trim()
    return scan


def _may_hold_one(snapshot: Snapshot, source: SourceIndex, file: SnapshotFile) -> bool:
    if file.kind is not FileKind.PYTHON or file.size > MIB or source.loaders_of(file.path):
        return True
    return not is_only_source(file.path, snapshot.read(file.path))
