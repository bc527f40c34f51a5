"""Turning the packets of gVisor's remote sink into events."""

import ipaddress
import os
import posixpath
import re
import socket
import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from envaudit.guest.channel import PREFIX
from envaudit.knowledge.trial import Role, syscalls
from envaudit.sandbox.trace import events
from envaudit.sandbox.trace.wire import MessageType, message_classes

HEADER = struct.Struct("<HHI")  # Its own size, the message type, the events dropped so far.
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
AT_FDCWD = -100
SOCKET_KIND_MASK = 0xF
LONGEST_PATH = 4096
MOST_ROUTINE_PACKETS = 4096

_HOST_FILE = re.compile(r"host:\[\d+\]")  # Any path that the guest can make starts with `/`.
_MESSAGE_PREFIX = PREFIX.encode()
_FOLLOW_A_RAW_EVENT = (MessageType.OPEN, MessageType.EXECVE)


class Decoder:
    """Decodes the packets of one sandbox, in order.

    A call that opens or executes a file is reported twice: a raw event has its arguments as
    numbers, and a typed event then has the path. If the typed event never comes, the call becomes
    `Unreadable`, so that it cannot pass unseen.
    """

    def __init__(self) -> None:
        self._classes = message_classes()
        self._syscalls = syscalls()
        self._dropped = 0
        self._awaiting_typed: dict[int, events.Unreadable] = {}
        self._routine: set[bytes] = set()

    def is_routine(self, packet: bytes) -> bool:
        """Whether it only repeats a read or write of the session's own pipes, as each call does.

        The same bytes mean the same thread, pipe, result and count of dropped events.
        """
        return packet in self._routine and not self._awaiting_typed

    def decode(self, packet: bytes) -> Iterator[events.Event]:
        try:
            size, kind, dropped = HEADER.unpack_from(packet)
            message = self._classes[kind].FromString(packet[size:])
        except (struct.error, KeyError, DecodeError):
            yield events.Lost(0, 0, 1)
            return
        if dropped > self._dropped:
            yield events.Lost(0, 0, dropped - self._dropped)
            self._dropped = dropped
        pid, tid = message.context.pid, message.context.tid
        # A thread's typed event directly follows its raw one, or never comes.
        awaiting = self._awaiting_typed.pop(tid, None)
        if awaiting and kind not in _FOLLOW_A_RAW_EVENT:
            yield awaiting
        event = self._raw(pid, tid, message) if kind == MessageType.RAW else _typed(kind, message)
        if isinstance(event, events.Transferred) and _HOST_FILE.fullmatch(event.path):
            if len(self._routine) >= MOST_ROUTINE_PACKETS:
                self._routine.clear()
            self._routine.add(packet)
        if event:
            yield event

    def leftovers(self) -> list[events.Unreadable]:
        """Calls whose typed event is still missing. A sandbox that was killed may leave some."""
        return list(self._awaiting_typed.values())

    def _raw(self, pid: int, tid: int, message: Any) -> events.Event | None:
        call = self._syscalls.get(message.number)
        if call is None:
            return events.Lost(pid, tid, 1)
        arguments = tuple(getattr(message, f"arg{position}") for position in range(1, 7))
        if call.role in (Role.OPEN, Role.EXECUTE):
            self._awaiting_typed[tid] = events.Unreadable(pid, tid, call.name, arguments)
            return None
        errno = message.exit.errno if message.HasField("exit") else None
        return events.Called(pid, tid, call.name, arguments, errno)


def _typed(kind: int, message: Any) -> events.Event | None:
    who = message.context.pid, message.context.tid
    match kind:
        case MessageType.CHDIR if message.path.startswith(_MESSAGE_PREFIX):
            return events.Said(*who, message.path[len(_MESSAGE_PREFIX) :])
        case MessageType.OPEN:
            relative_to_cwd = message.fd == AT_FDCWD or not message.fd_path
            folder = message.context.cwd if relative_to_cwd else message.fd_path
            path = posixpath.normpath(_text(posixpath.join(folder, message.path)))
            return events.Opened(*who, _cut("/" + path.lstrip("/")), bool(message.flags & WRITING))
        case MessageType.READ | MessageType.WRITE:
            writing = kind == MessageType.WRITE
            path = _cut(_text(message.fd_path))
            return events.Transferred(*who, path, writing, message.exit.errno)
        case MessageType.EXECVE | MessageType.EXEC:
            argv = tuple(_text(argument) for argument in message.argv)
            return events.Executed(*who, _text(message.path), argv, kind == MessageType.EXEC)
        case MessageType.CLONE:
            return events.Cloned(*who, message.pid, message.tid)
        case MessageType.TASK_EXIT:
            return events.Exited(*who)
        case MessageType.SOCKET:
            kind = message.type & SOCKET_KIND_MASK
            return events.SocketMade(*who, message.exit.result, message.domain, kind)
        case MessageType.CONNECT:
            return events.Connected(*who, message.fd, parse_address(message.address))
        case MessageType.BIND:
            return events.Bound(*who, message.fd, parse_address(message.address))
    return None


def parse_address(raw: bytes) -> events.Address:
    """Read a `struct sockaddr`."""
    family = int.from_bytes(raw[:2], "little")
    port = int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET and len(raw) >= 8:
        return events.Address(family, str(ipaddress.IPv4Address(raw[4:8])), port)
    if family == socket.AF_INET6 and len(raw) >= 24:
        address = ipaddress.IPv6Address(raw[8:24])
        return events.Address(family, str(address.ipv4_mapped or address), port)
    if family == socket.AF_UNIX:
        path = b"@" + raw[3:] if raw[2:3] == b"\0" else raw[2:]  # `@` marks the abstract names.
        return events.Address(family, _text(path.partition(b"\0")[0]))
    return events.Address(family, "")


def _cut(path: str) -> str:
    """Folders can be nested without limit, and the host keeps thousands of paths."""
    half = LONGEST_PATH // 2
    return path if len(path) <= LONGEST_PATH else f"{path[:half]}...{path[-half:]}"


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")
