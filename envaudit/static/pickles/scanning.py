"""Walking through each file that may hold a pickle, and summing up."""

from collections.abc import Iterable

from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.inventory import PickleFile, PickleLoader
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot, SnapshotFile
from envaudit.static.index import SourceIndex
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.buffers import view_file
from envaudit.static.pickles.decompile import Decompiler
from envaudit.static.pickles.errors import Unreadable
from envaudit.static.pickles.findings import findings_of, gaps_of
from envaudit.static.pickles.names import Names
from envaudit.static.pickles.result import PickleScan
from envaudit.static.pickles.walk import Problem, Walk


def scan_files(
    snapshot: Snapshot,
    paths: Iterable[str],
    source: SourceIndex,
    limits: InputLimits,
    progress: Progress,
) -> PickleScan:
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
    return PickleScan(
        observations=Observations(findings=tuple(findings), gaps=tuple(gaps)),
        files=tuple(files),
        loaded_paths=frozenset(loaded_paths),
        with_pickles=tuple(with_pickles),
    )


def _examine(snapshot: Snapshot, file: SnapshotFile, walk: Walk) -> PickleLoader | None:
    route = (file.path,)
    try:
        return walk.visit(view_file(snapshot.root / file.path, file.size), route, file.path)
    except Exception as error:  # A full disk, say. What was found so far stands.
        cause = Unreadable(f"envaudit failed on it ({type(error).__name__}: {error})")
        walk.contents.problems.append(Problem(route, cause))
        return None
