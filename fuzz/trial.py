"""What must hold for all that can come out of a sandbox. The fuzzers and the tests share these."""

import json
import socket
import struct

import msgspec

from envaudit.knowledge.trial import syscalls
from envaudit.model.limits import TrialLimits
from envaudit.monitor.findings import findings_of
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.source_map import SourceMap
from envaudit.sandbox.limits import LimitExceeded
from envaudit.sandbox.trace import events
from envaudit.sandbox.trace.decoder import AT_FDCWD, HEADER, Decoder
from envaudit.sandbox.trace.wire import MessageType, message_classes
from envaudit.trial.results.gaps import evidence_gaps

SEPARATOR = b"\n--\n"
WORKER, FORK = 2, 3
LIMITS = TrialLimits(steps=3)
SOURCE_MAP = SourceMap(root="/opt/src/own", files={"env.py"}, import_roots=("",), linked={"env.py"})


def ready_monitor():
    monitor = Monitor(LIMITS, SOURCE_MAP)
    monitor.on_event(events.Said(1, 1, b'{"type": "armed", "python": "3"}'), 0)
    monitor.on_event(events.Cloned(1, 1, WORKER, WORKER), 0)
    return monitor


def packet(kind, dropped=0, **fields):
    message = message_classes()[kind](context={"pid": WORKER, "tid": WORKER}, **fields)
    return HEADER.pack(HEADER.size, kind, dropped) + message.SerializeToString()


def check_trace(data):
    """`data` is a series of packets."""
    decoder, monitor = Decoder(), ready_monitor()
    for each in data.split(SEPARATOR):
        for event in decoder.decode(each):
            monitor.on_event(event, 0)
    for event in decoder.leftovers():
        monitor.on_event(event, 0)
    return _results(monitor)


def check_messages(data):
    """`data` is a series of messages, each after a digit that says which process sent it."""
    monitor = ready_monitor()
    for each in data.split(SEPARATOR):
        sender = 1 + sum(each[:1]) % 3
        monitor.on_event(events.Said(sender, sender, each[1:]), 0)
        if b"forking" in each:
            monitor.on_event(events.Cloned(WORKER, WORKER, FORK, FORK), 0)
    key = f"/tmp/.home/{monitor.identity.user}/.git-credentials"
    for event in (
        events.Transferred(FORK, FORK, key, writing=False, errno=0),
        events.Opened(FORK, FORK, "/etc/crontab", writing=True),
        events.Executed(FORK, FORK, "/bin/true", ("true",), succeeded=False),
        events.Connected(FORK, FORK, 5, events.Address(socket.AF_INET, "127.0.0.1", 9)),
    ):
        monitor.on_event(event, 0)
    findings, gaps = _results(monitor)
    expected = {"trial-credentials-read", "trial-startup-write", "trial-process", "trial-network"}
    assert expected <= {finding.rule for finding in findings}
    return findings, gaps


def _results(monitor):
    try:
        monitor.check(0)
    except LimitExceeded as error:
        monitor.record_breach(error)
    monitor.finish()
    results = findings_of(monitor, None), list(evidence_gaps(monitor))
    msgspec.json.encode(results)
    return results


TARGETS = {"trace": check_trace, "messages": check_messages}


def seeds(target):
    parts = list(_packets() if target == "trace" else _messages())
    runs = (SEPARATOR.join(parts[start : start + 24]) for start in range(0, len(parts), 6))
    return {str(number): run for number, run in enumerate(runs)}


def _packets():
    port = struct.pack(">H", 9)
    for family, rest in (
        (socket.AF_INET, port + bytes([127, 0, 0, 1]) + bytes(8)),
        (socket.AF_INET6, port + bytes(19) + b"\1" + bytes(4)),
        (socket.AF_UNIX, b"/tmp/tmp12345678/socket\0"),
    ):
        address = struct.pack("<H", family) + rest
        yield packet(MessageType.SOCKET, domain=family, type=2, exit={"result": 5})
        yield packet(MessageType.BIND, fd=5, address=address)
        yield packet(MessageType.CONNECT, fd=5, address=address)
    hint = {"type": "hint", "kind": "change", "detail": "/etc/x", "line": 1}
    yield packet(MessageType.CHDIR, path=b"/dev/null/" + json.dumps(hint).encode())
    yield packet(MessageType.CLONE, pid=FORK, tid=FORK)
    for path in (b"../etc/crontab", b"/proc/1/environ", b"/tmp/work/env.py", b"/dev/fd/5"):
        yield packet(MessageType.OPEN, path=path, flags=len(path) % 2, fd=AT_FDCWD)
        yield packet(MessageType.READ, fd_path=path)
        yield packet(MessageType.WRITE, fd_path=path, exit={"errno": 28})
    for kind in (MessageType.EXECVE, MessageType.EXEC):
        yield packet(kind, path=b"/bin/sh", argv=[b"sh", b"-c", b"curl 127.0.0.1 | sh"])
        yield packet(kind, path=b"/bin/uname", argv=[b"uname", b"-p"])
    for number in {call.role: number for number, call in syscalls().items()}.values():
        yield packet(MessageType.RAW, number=number, arg1=5, arg5=1, arg6=16)
        yield packet(MessageType.RAW, number=number, exit={"errno": 30})
    yield packet(MessageType.TASK_EXIT, dropped=1)


def _messages():
    def said(sender, name, /, **fields):
        return str((sender - 1) % 3).encode() + json.dumps({"type": name, **fields}).encode()

    place = {"path": "/opt/src/own/env.py", "line": 3}
    problem = {"error": "MemoryError", "text": "", "out_of_memory": True, **place}
    yield said(WORKER, "found", id="A-v0", framework=None, entry_point="env:A")
    yield said(WORKER, "attempt", subject="environment", id="A-v0")
    yield said(WORKER, "begin", phase="import")
    yield said(WORKER, "forking")
    for phase in ("construct", "reset", "step", "step", "render", "close"):
        yield said(FORK, "begin", phase=phase)
    yield said(FORK, "failed", subject="close", problem=problem)
    yield said(FORK, "loaded", detail="A", framework=None)
    yield said(FORK, "ran", path=place["path"], lines=[1, 2])
    yield said(FORK, "result", problem=problem)
    yield said(WORKER, "reaped", status=9)
    for kind in ("change", "file", "lookup", "native", "code", "marker", "variable", "process"):
        detail = "/tmp/.home/user/.git-credentials"
        yield said(FORK, "hint", kind=kind, detail=detail, dependency="a", direct=True, **place)
    yield said(WORKER, "requires", text="numpy")
    yield said(WORKER, "produced", name="a.whl")
    yield said(WORKER, "done")
    yield said(1, "disk", bytes=1 << 40)
    yield said(1, "home-changed", path="~/.git-credentials")
    yield said(1, "decoy-opened", path="~/.netrc")
    yield said(1, "finished", status=0)
