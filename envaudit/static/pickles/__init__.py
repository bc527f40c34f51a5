"""Finds pickles by their content, reads them without running them, and reports what they would do.

`scanning` takes each file through four stages. None imports or calls an earlier one.

1. Container. `containers` and `compression` unpack archives and compressed streams.
2. Opcodes. `streams` finds each pickle among raw arrays, and `opcodes` interprets it.
3. Object graph. `graph` builds a stand-in from `objects` for each import and call, and checks it
   against what `names` knows. No stage keeps the whole graph, so memory stays small.
4. Findings. `findings` words the result, with evidence from `decompile`.

Bytes that a pickle hands to another unpickler go back to `scanning`, as a member of a container.
"""

import logging

from envaudit.model.finding import Observations
from envaudit.model.inventory import PickleScan
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import FileKind, Snapshot, SnapshotFile
from envaudit.static.caps import Cap, Effect
from envaudit.static.index import SourceIndex
from envaudit.static.pickles.signatures import is_only_source
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

_SOURCE_SIZE = Cap(MIB, Effect.CAUTIOUS, "A large Python file is searched like any other file.")


def scan_pickles(
    snapshot: Snapshot, source: SourceIndex, limits: InputLimits, progress: Progress
) -> PickleScan:
    files = [f for f in snapshot.files.values() if _may_hold_pickle(snapshot, source, f)]
    log.debug("Searching %d files for pickles", len(files))
    scans = []
    if files:
        from envaudit.static.pickles.scanning import scan_files  # Slow to import.

        with timed(log, "The pickle scan"):
            scans = list(scan_files(snapshot, files, source, limits, progress))
    return PickleScan(
        observations=Observations.merge(scan.observations for scan in scans),
        files=tuple(scan.loadable for scan in scans if scan.loadable),
        loaded_paths=frozenset(path for scan in scans for path in scan.loaded_paths),
    )


def _may_hold_pickle(snapshot: Snapshot, source: SourceIndex, file: SnapshotFile) -> bool:
    if file.kind is not FileKind.PYTHON or source.loaders_of(file.path):
        return True
    return _SOURCE_SIZE.exceeded(file.size) or not is_only_source(
        file.path, snapshot.read(file.path)
    )
