"""Constructed events: addresses that no fixture may aim at, and packets that gVisor never sends."""

import ipaddress
import json
import random
import socket
import struct
import sys

import pytest

from envaudit.model.limits import TrialLimits
from envaudit.trial.sandbox.identity import Identity
from envaudit.trial.trace import events
from envaudit.trial.trace.decoder import HEADER, Decoder, parse_address
from envaudit.trial.trace.wire import MessageType, message_classes
from envaudit.trial.watch.observer import Observer
from envaudit.trial.watch.places import Places

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the trial is for Linux")


def armed_observer():
    observer = Observer(TrialLimits(), Identity(), Places(), serves_model=False)
    observer.observe(events.Said(1, 1, b'{"type": "armed", "python": "3"}'), 0)
    observer.observe(events.Cloned(1, 1, 2, 2), 0)
    return observer


def sockaddr(host, port):
    address = ipaddress.ip_address(host)
    if address.version == 4:
        return struct.pack("<H", socket.AF_INET) + struct.pack(">H4s8x", port, address.packed)
    return struct.pack("<H", socket.AF_INET6) + struct.pack(">H4x16s4x", port, address.packed)


def packet(kind, dropped=0, **fields):
    message = message_classes()[kind](context={"pid": 2, "tid": 2}, **fields)
    return HEADER.pack(HEADER.size, kind, dropped) + message.SerializeToString()


@pytest.mark.parametrize(
    ("host", "port", "summary"),
    [
        ("192.0.2.7", 443, "Tried to connect to 192.0.2.7:443"),
        ("192.0.2.7", 53, "Tried to connect to 192.0.2.7:53"),
        ("::ffff:192.0.2.7", 80, "Tried to connect to 192.0.2.7:80"),
        ("2001:db8::1", 80, "Tried to connect to [2001:db8::1]:80"),
        ("169.254.0.1", 80, "Tried to connect to 169.254.0.1:80 (link-local"),
        ("127.0.0.53", 53, "Looked up a host name"),
    ],
)
def test_addresses(host, port, summary):
    observer = armed_observer()
    observer.observe(events.Connected(2, 2, 3, parse_address(sockaddr(host, port))), 0)
    [sighting] = observer.sightings.all()
    assert sighting.summary.startswith(summary)


def test_dropped_and_undecodable_packets_are_counted():
    decoder = Decoder()
    packets = [packet(MessageType.TASK_EXIT, dropped) for dropped in (0, 3, 3, 5)] + [b"\x08"]
    decoded = [event for each in packets for event in decoder.decode(each)]
    assert [event.count for event in decoded if isinstance(event, events.Lost)] == [3, 2, 1]


def test_no_packet_raises():
    chance = random.Random(0)
    said = json.dumps({"type": "hint", "kind": "change", "detail": "/etc/x", "line": 1}).encode()
    samples = [
        packet(MessageType.CHDIR, path=b"/dev/null/" + said),
        packet(MessageType.CHDIR, path=b'/dev/null/{"type": "begin", "phase": "step"}'),
        packet(MessageType.OPEN, path=b"../etc/x", flags=1, fd=-100),
        packet(MessageType.EXECVE, path=b"/bin/sh", argv=[b"sh", b"-c", b"true"]),
        packet(MessageType.CONNECT, address=sockaddr("2001:db8::1", 80)),
        packet(MessageType.BIND, address=sockaddr("192.0.2.7", 80)),
        packet(MessageType.RAW, number=44, arg5=1, arg6=16),
    ]
    decoder, observer = Decoder(), armed_observer()
    for _ in range(20_000):
        mutated = bytearray(chance.choice(samples))
        for _ in range(chance.randrange(3)):
            mutated[chance.randrange(len(mutated))] = chance.randrange(256)
        for event in decoder.decode(bytes(mutated[: chance.choice([None, -1, -5])])):
            observer.observe(event, 0)
    assert observer.lost
    assert observer.journal.violations.keys() == {"malformed", "out-of-order"}
