"""Takes each file through the stages: into every container, by content, and on to each pickle."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from envaudit.model.finding import Gap, Observations
from envaudit.model.inventory import PickleFile, PickleLoader
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot, SnapshotFile
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.data.documents import OtherFiles
from envaudit.static.data.files import items_in_file
from envaudit.static.data.findings import DataJudge
from envaudit.static.data.hazards import Hazard, Part, Unread
from envaudit.static.index import SourceIndex
from envaudit.static.package.submission import Submission
from envaudit.static.pickles import containers, findings, signatures, torchscript
from envaudit.static.pickles.compression import Codec, Unpacker, codec_of
from envaudit.static.pickles.containers import Member, view_file
from envaudit.static.pickles.decompile import Decompiler
from envaudit.static.pickles.findings import FoundPickle, Route, RuleId
from envaudit.static.pickles.limits import Ambiguous, LimitReached, ReadError, ReadQuota, Unreadable
from envaudit.static.pickles.names import NameResolver
from envaudit.static.pickles.objects import shorten
from envaudit.static.pickles.streams import Stream

log = logging.getLogger(__name__)

_QUIET_SIZE = Cap(MIB, Effect.HARMLESS, "A large file is named in the progress line.")
_PADDING = re.compile(rb"[\s\0]*\Z")


class FileScan(NamedTuple):
    path: str
    observations: Observations
    loadable: PickleFile | None
    loaded_paths: set[str]


def scan_files(
    snapshot: Snapshot,
    files: Iterable[SnapshotFile],
    source: SourceIndex,
    limits: InputLimits,
    progress: Progress,
) -> Iterator[FileScan]:
    """A result for each file that holds a pickle or a hazard, or has a gap."""
    quota, decompiler = ReadQuota(limits), Decompiler()
    judge = DataJudge(Submission(snapshot, source, frozenset()))
    for file in files:
        if _QUIET_SIZE.exceeded(file.size):
            progress(f"Looking for pickles in {file.path}")
        quota.start_file(file.size)
        names = NameResolver(source, snapshot.read, file.path)
        scanner = FileScanner(names, quota, decompiler, judge.values_elsewhere)
        route, loader = (file.path,), None
        with scanner.recording_at(route):
            try:
                data = view_file(snapshot.root / file.path, file.size)
                loader = scanner.visit(data, route, file.path)
            except Exception as error:  # A full disk, say. What was found so far stands.
                log.debug("Reading %s failed", file.path, exc_info=True)
                reason = f"envaudit failed on it ({type(error).__name__}: {error})"
                scanner.fail(route, Unreadable(reason))
            in_data = judge.findings(file, list(scanner.hazards))
        pickles, gaps = scanner.pickles, scanner.gaps()
        if not (pickles or gaps or scanner.hazards):
            continue
        log.debug("%s: %d pickles, %d gaps, loader %s", file.path, len(pickles), len(gaps), loader)
        modules = {module for found in pickles for module in found.summary.modules}
        modules = {"torch" if module.startswith("__torch__") else module for module in modules}
        modules |= {"lz4" for found in pickles if "(lz4)" in found.route}
        modules |= {"zstandard" for found in pickles if "(zstd)" in found.route}
        loadable = None
        if loader and pickles:
            loadable = PickleFile(path=file.path, loader=loader, modules=tuple(sorted(modules)))
        observations = findings.observations_of(file, pickles, gaps, source.loaders_of(file.path))
        own_paths = {path for found in pickles for path in found.summary.own_paths}
        own_paths |= judge.loaded_paths(file, [hazard for _, hazard in scanner.hazards])
        observations = Observations.merge([observations, Observations(findings=tuple(in_data))])
        yield FileScan(file.path, observations, loadable, own_paths)


class FileScanner:
    """Collects the pickles in one file, and the parts of it that could not be examined."""

    def __init__(
        self, names: NameResolver, quota: ReadQuota, decompiler: Decompiler, other_files: OtherFiles
    ) -> None:
        self.hazards: dict[tuple[Route, Hazard], None] = {}
        self._other_files = other_files
        self.pickles: list[FoundPickle] = []
        self._names = names
        self._quota = quota
        self._decompiler = decompiler
        self._certain_gaps: list[Gap] = []
        self._format_gaps: list[Gap] = []  # Withdrawn if the bytes were not of that format.

    def gaps(self) -> list[Gap]:
        return self._certain_gaps + self._format_gaps

    @contextmanager
    def recording_at(self, route: Route) -> Iterator[None]:
        """The caps that are hit inside this block leave gaps that name `route`."""
        with recording() as recorder:
            try:
                yield
            finally:
                self._certain_gaps += [findings.gap_at(route, gap) for gap in recorder.gaps]

    def fail(self, route: Route, error: ReadError | None) -> None:
        """Leave a gap for damage. A limit has left its own."""
        if isinstance(error, Unreadable):
            gaps = self._certain_gaps if isinstance(error, Ambiguous) else self._format_gaps
            gaps.append(findings.unread_gap(route, error))

    def visit(
        self, data: memoryview, route: Route, name: str, *, expected: bool = False
    ) -> PickleLoader | None:
        """Examine `data` as everything that it could be, since one file can be several things.

        `expected` means that something will unpickle it. Returns the loader that reads it.
        """
        if len(route) > 1 and torchscript.is_code(name):
            if doubt := torchscript.first_doubt(data):
                kind_of_code = f"TorchScript that uses {shorten(doubt)}"
                self._format_gaps.append(findings.nested_code_gap(route, kind_of_code))
        elif len(route) > 1 and (kind := signatures.code_kind(name, data)):
            self._format_gaps.append(findings.nested_code_gap(route, kind))
        loader, is_container = self._as_container(data, route, name)
        expected = expected or signatures.is_named_as_pickle(name, data)
        if is_container and signatures.may_start_stream(data):
            with self._as_polyglot() as other:
                other._as_stream(data, route, expected=False)
                for found in other.pickles if containers.starts_as_zip(data) else ():
                    # "PK" reads as a line, which can swallow the class of a member's first call.
                    found.summary.drafts.pop((RuleId.UNCHECKED_CALL, ""), None)
        elif not is_container and (expected or signatures.may_start_stream(data)):
            loader = self._as_stream(data, route, expected) or loader
        self._as_data(data, route, name)
        return loader

    def _as_data(self, data: memoryview, route: Route, name: str) -> None:
        """As a template, configuration or a model file, which may hold pickles too."""
        for item in items_in_file(data, name, self._other_files):
            if isinstance(item, Part):
                member = Member(item.name, memoryview(item.content))
                self._members([member], route, expected=item.is_unpickled)
            elif isinstance(item, Unread):
                self.fail(route, Unreadable(item.reason))
            else:
                self.hazards[route, item] = None

    def _as_container(
        self, data: memoryview, route: Route, name: str
    ) -> tuple[PickleLoader | None, bool]:
        loader, recognised = None, containers.starts_as_zip(data)
        if containers.is_tar(data):
            loader = _plain_loader(self._members(containers.tar_entries(data), route))
            recognised = True
        elif codec := codec_of(data):
            loader, recognised = self._as_compressed(data, route, name, codec)
        elif kind := signatures.unsupported_container(data):
            self.fail(route, Unreadable(f"envaudit cannot unpack {kind}"))
            recognised = True
        if recognised and not containers.starts_as_zip(data):
            with self._as_polyglot() as other:
                other._members(containers.zip_entries(data), route)
        else:
            loader = _zip_loader(self._members(containers.zip_entries(data), route))
        if self._members(containers.serialized_entries(data), route, expected=True):
            return (PickleLoader.STABLE_BASELINES3 if len(route) > 1 else None), True
        return loader, recognised

    @contextmanager
    def _as_polyglot(self) -> Iterator["FileScanner"]:
        """For reading a container as a second format, which is how another file is hidden in it.

        In an honest file this meets pieces of its members, garbled. So only new findings count.
        """
        other = FileScanner(self._names, self._quota, self._decompiler, self._other_files)
        yield other
        mine = self.pickles if other.pickles else []
        known = {key for found in mine for key in found.summary.drafts}
        for found in other.pickles:
            for key in [key for key in found.summary.drafts if _is_cut_name(key, mine)]:
                del found.summary.drafts[key]
            new = found.summary.drafts.keys() - known
            if any(re.fullmatch(r"[\w. ']*", subject) for _, subject in new):
                self.pickles.append(found)
        self._certain_gaps += other._certain_gaps
        known_hazards = {hazard for _, hazard in self.hazards} if other.hazards else set()
        self.hazards |= {key: None for key in other.hazards if key[1] not in known_hazards}

    def _as_compressed(
        self, data: memoryview, route: Route, name: str, codec: Codec
    ) -> tuple[PickleLoader | None, bool]:
        unpacker, inner = Unpacker(data, codec), (*route, f"({codec.name})")
        try:
            self._quota.enter(len(route))
        except LimitReached:
            return None, True
        content, error = containers.collect(unpacker, self._quota)
        pickles_before, gaps_before = len(self.pickles), len(self._format_gaps)
        name = re.sub(r"(?i)\.(?:gz|bz2|xz|lzma|lz4|z|zlib|zstd?)\Z", "", name)
        with self.recording_at(inner):
            loader = self.visit(content, inner, name) if content else None
        holds_pickle = len(self.pickles) > pickles_before
        if isinstance(error, Unreadable) and not (codec.certain or holds_pickle):
            del self._format_gaps[gaps_before:]  # It was not compressed after all.
            return None, False
        self.fail(route, error)
        if not error and not _PADDING.match(data, unpacker.end):
            self._rest(data, unpacker.end, route)
        if loader and codec.header:  # Only joblib knows that header.
            loader = PickleLoader.JOBLIB
        return loader, bool(content)

    def _as_stream(self, data: memoryview, route: Route, expected: bool) -> PickleLoader | None:
        stream = Stream(data, self._names, self._quota)
        for callee, content in stream.read():
            self._members([Member(f"{callee}()", content)], route, expected=True)
        reading = stream.reading
        for error in reading.errors:
            if expected or reading.is_pickle or reading.is_npy or isinstance(error, Ambiguous):
                self.fail(route, error)
        if expected and _PADDING.match(data):
            self.fail(route, Unreadable("it is empty"))
        if reading.stopped_at and _is_container(data[reading.stopped_at :]):
            self._rest(data, reading.stopped_at, route)
        if not (reading.is_pickle or (expected and reading.pickles)):
            return None
        reading.summary.conclude()
        drafts = reading.summary.drafts.values()
        starts = sorted(
            {draft.pickle_start for draft in drafts if draft.rule is not RuleId.OWN_CODE}
        )
        decompiled = {start: self._decompiler.describe(data[start:]) for start in starts}
        self.pickles.append(FoundPickle(route, reading.summary, decompiled))
        return reading.loader

    def _rest(self, data: memoryview, start: int, route: Route) -> None:
        """Examine what follows the part that a loader reads."""
        self._members([Member(f"(from byte {start})", data[start:])], route)

    def _members(
        self, entries: Iterable[containers.Entry], route: Route, *, expected: bool = False
    ) -> dict[str, PickleLoader]:
        """Visit each member, until a limit is reached. Returns the loaders of those with one."""
        loaders = {}
        with suppress(LimitReached):
            for entry in entries:
                if not isinstance(entry, Member):
                    self.fail(route, entry)
                    self._quota.enter(0)  # A damaged member counts too, which bounds the gaps.
                    continue
                inner = (*route, shorten(entry.name, findings.ROUTE_STEP))
                with self.recording_at(inner):
                    self._quota.enter(len(route))
                    content, error = entry.read(self._quota)
                    loader = content and self.visit(content, inner, entry.name, expected=expected)
                if isinstance(loader, PickleLoader):
                    loaders[entry.name] = loader
                self.fail(inner, error)
                if isinstance(error, LimitReached):
                    break
        return loaders


def _is_cut_name(key: tuple[RuleId, str], pickles: list[FoundPickle]) -> bool:
    """Whether an unknown name is the end of one that was read: `ctorch.x` also holds `ch.x`."""
    module, _, name = key[1].rpartition(".")
    return key[0] is RuleId.UNKNOWN_GLOBAL and any(
        name in found.summary.last_names and whole != module and whole.endswith(module)
        for found in pickles
        for whole in found.summary.modules
    )


def _is_container(data: memoryview) -> bool:
    """A whole zip is left out, since it is found from its end."""
    if containers.starts_as_zip(data):
        return not containers.ends_as_zip(data)
    return containers.is_tar(data) or codec_of(data) is not None


def _zip_loader(members: dict[str, PickleLoader]) -> PickleLoader | None:
    if members.get("data") is PickleLoader.STABLE_BASELINES3:
        return PickleLoader.STABLE_BASELINES3
    if any(re.fullmatch(r"[^/]*/data\.pkl", name) for name in members):
        return PickleLoader.TORCH
    if set(members.values()) == {PickleLoader.NUMPY}:
        return PickleLoader.NUMPY
    return _plain_loader(members)


def _plain_loader(members: dict[str, PickleLoader]) -> PickleLoader | None:
    return PickleLoader.PICKLE if PickleLoader.PICKLE in members.values() else None
