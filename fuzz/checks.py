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
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.decompile import Decompiler
from envaudit.static.pickles.errors import Ambiguous, LimitReached, Unreadable
from envaudit.static.pickles.findings import findings_of, gaps_of
from envaudit.static.pickles.machine import CUT_SHORT, Machine
from envaudit.static.pickles.memo import Fetches, Memo
from envaudit.static.pickles.names import Names
from envaudit.static.pickles.opcodes import HANDLERS
from envaudit.static.pickles.values import Global, Result
from envaudit.static.pickles.walk import Walk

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
    budget = Budget(_LIMITS)
    budget.start_file(len(data))
    walk = Walk(Names(NoSource(), {}.__getitem__, name), budget, Decompiler())
    walk.visit(memoryview(data), (name,), name)
    file = SnapshotFile(
        path=name, size=len(data), sha256="", executable=False, kind=FileKind.BINARY
    )
    findings = list(findings_of(file, walk.contents, ()))
    gaps = gaps_of(name, walk.contents.problems)
    msgspec.json.encode([findings, gaps])
    return findings, gaps


def check_against_cpython(data):
    """We see every import and call that CPython's unpicklers make, or say that we did not."""
    ours, admitted = our_events(data)
    for unpickler in (pickle.Unpickler, pickle._Unpickler):
        missed = cpython_events(unpickler, data) - ours
        assert admitted or not missed, (unpickler, missed, data)


class _Recorder:
    def __init__(self):
        self.events = Counter()
        self.lost_track = False

    def imported(self, name):
        self.events["import", name.module, name.name] += 1

    def unresolved(self, what, offset):
        self.lost_track = True

    def called(self, callee, arguments, offset, *, new):
        self.events[
            "call", *((callee.module, callee.name) if type(callee) is Global else COMPUTED)
        ] += 1
        return Result()

    def changed(self, target, offset):
        pass

    def built(self, target, state, offset):
        return offset + 1

    def persistent(self, identifier):
        return Result()


def our_events(data):
    """The events, and whether the scan would report a gap or a name that it cannot resolve."""
    view, recorder = memoryview(data), _Recorder()
    machine = Machine(view, recorder, Memo(Fetches(view)), lambda count: None)
    try:
        machine.run(0, HANDLERS)
    except LimitReached:
        return recorder.events, True
    except Unreadable as error:
        # Any other error is a gap only in a file known as a pickle, so CPython must stop there too.
        recorder.lost_track |= error.reason == CUT_SHORT
    return recorder.events, recorder.lost_track or isinstance(machine.oddity, Ambiguous)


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
            events["import", module[:999], name[:999]] += 1
            return stand_in((module[:999], name[:999]))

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
