"""What must hold for any bytes. The fuzzers and the tests share these."""

import io
import pickle
import resource
from collections import Counter
from contextlib import contextmanager, suppress

import msgspec
import psutil

from envaudit.model.limits import InputLimits
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.static.caps import recording
from envaudit.static.pickles.decompile import Decompiler
from envaudit.static.pickles.findings import observations_of
from envaudit.static.pickles.graph import ObjectGraph
from envaudit.static.pickles.limits import Ambiguous, LimitReached, ReadQuota, Unreadable
from envaudit.static.pickles.names import NameResolver
from envaudit.static.pickles.objects import CallResult, Global
from envaudit.static.pickles.opcodes import CUT_SHORT, Fetches, Machine, Memo
from envaudit.static.pickles.scanning import FileScanner

COMPUTED = ("", "(computed)")
_LIMITS = InputLimits(file_mib=4, total_mib=8, files=200)


class NoSource:
    """The index of a submission that has no source."""

    def module_path(self, module):
        return None

    def loaders_of(self, path):
        return ()


def check_walk(data, name="sample.pkl"):
    """Reading raises nothing, and gives a report that can be written as JSON."""
    quota = ReadQuota(_LIMITS)
    quota.start_file(len(data))
    names = NameResolver(NoSource(), {}.__getitem__, name)
    scanner = FileScanner(names, quota, Decompiler(), lambda key: [])
    with scanner.recording_at((name,)):
        scanner.visit(memoryview(data), (name,), name)
    file = SnapshotFile(
        path=name, size=len(data), sha256="", executable=False, kind=FileKind.BINARY
    )
    observations = observations_of(file, scanner.pickles, scanner.gaps(), ())
    msgspec.json.encode(observations)
    return observations.findings, observations.gaps


def check_against_cpython(data):
    """We see every import and call that CPython's unpicklers make, or say that we did not."""
    ours, admitted = our_events(data)
    for unpickler in (pickle.Unpickler, pickle._Unpickler):
        missed = cpython_events(unpickler, data) - ours
        assert admitted or not missed, (unpickler, missed, data)


class _CountingGraph(ObjectGraph):
    """Counts imports and calls, and like the stand-ins given to CPython follows none of them."""

    def __init__(self):
        super().__init__(NameResolver(NoSource(), {}.__getitem__, "sample.pkl"))
        self.events = Counter()
        self.lost_track = False

    def import_name(self, module, name, offset):
        found = super().import_name(module, name, offset)
        if type(found) is Global:
            self.events["import", found.module[:200], found.name[:200]] += 1
        return found

    def import_unknown(self, what, offset):
        self.lost_track = True
        return CallResult()

    def call(self, callee, arguments, offset, *, new=False):
        label = (callee.module[:200], callee.name[:200]) if type(callee) is Global else COMPUTED
        self.events["call", *label] += 1
        return CallResult()

    def load_persistent(self, identifier):
        return CallResult()


def our_events(data):
    """The events, and whether the scan would report a gap or a name that it cannot resolve."""
    view, graph = memoryview(data), _CountingGraph()
    machine = Machine(view, graph, Memo(Fetches(view)), ReadQuota(_LIMITS))
    try:
        with recording():
            machine.run(0)
    except LimitReached:
        return graph.events, True
    except Unreadable as error:
        # Any other error is a gap only in a file known as a pickle, so CPython must stop there too.
        graph.lost_track |= error.reason == CUT_SHORT
    return graph.events, graph.lost_track or isinstance(machine.anomaly, Ambiguous)


def cpython_events(unpickler, data):
    """Load `data` with nothing importable: every name gives a class that only records."""
    events = Counter()

    def accept(*arguments):
        pass

    def stand_in(label):
        def new(cls, *arguments, **keywords):
            events["call", *label] += 1
            return stand_in(COMPUTED)

        methods = ("append", "extend", "add", "__setstate__")
        members = dict.fromkeys(methods, staticmethod(accept)) | {"__new__": new}
        return _StandInType("StandIn", (), members)

    class Recording(unpickler):
        def find_class(self, module, name):
            events["import", module[:200], name[:200]] += 1
            return stand_in((module[:200], name[:200]))

        def persistent_load(self, identifier):
            return stand_in(COMPUTED)

    with memory_cap(), suppress(Exception):
        Recording(io.BytesIO(data), encoding="latin-1", buffers=[b""] * 8).load()
    return events


class _StandInType(type):
    def __setitem__(cls, key, value):
        pass


@contextmanager
def memory_cap(more_bytes=32 << 20):
    """CPython sizes its memo and buffers by what a pickle claims, which can be gigabytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + more_bytes, before[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
