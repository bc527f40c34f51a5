"""The record of a container's sandbox, one command at a time.

A container's files, programs and loopback are its own. What matters is what tries to leave it.
"""

import errno
import posixpath
import re
import shlex
import socket
import threading
from contextlib import suppress

import msgspec

from envaudit.knowledge.trial import Role
from envaudit.model.hosts import Endpoint, address_of
from envaudit.model.limits import MIB, TrialLimits
from envaudit.model.record import Record
from envaudit.monitor.detections import DetectionLog
from envaudit.monitor.guest_state import SUPERVISOR
from envaudit.monitor.monitor import Monitor
from envaudit.monitor.network import ANY_ADDRESS, DNS_PORT, INTERNET, NetworkMonitor
from envaudit.sandbox import layout
from envaudit.sandbox.limits import LimitExceeded
from envaudit.sandbox.network import Network
from envaudit.sandbox.session import KEPT_OUTPUT_BYTES
from envaudit.sandbox.trace import events

_ENGINE_SOCKET = re.compile(r"(?:docker|containerd|podman|crio)\.sock")
_SERVICE_PREFIX = re.compile(r"\A_\w+\._(?:tcp|udp)\.")  # apt asks for a host's SRV record first.
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENONET)


class _Message(Record, frozen=True):
    type: str
    name: str = ""


class ContainerMonitor(Monitor):
    def __init__(self, limits: TrialLimits, network: Network) -> None:
        super().__init__(limits, network=network)
        self.is_armed = False
        self.room: tuple[str, int, int] = "image_mib", limits.image_mib, 0
        """The limit on the files: its key, its MiB, and the bytes that do not count."""
        self._helpers: set[int] = set()
        self._asked_resolver = self._heard_name = self._was_refused = False
        self._lock = threading.RLock()  # Between commands, events come in the watchdog's thread.

    @property
    def was_refused(self) -> bool:
        """Whether it has ever tried to reach the network in vain."""
        with self._lock:
            return self._was_refused or any(
                d.rule == "trial-network" for d in self.detections.all()
            )

    def take(self) -> DetectionLog:
        """All that was seen since the last call, also between two commands."""
        with self._lock:
            self._network.check_proxy()
            if self._asked_resolver and not self._heard_name:
                self._attempt("Looked up a host name", None)
            self._was_refused, taken = self.was_refused, self.detections
            self.detections = DetectionLog(self.guest, self.identity)
            self._network = NetworkMonitor(self.detections, self.identity, self.network, None)
            self._asked_resolver = self._heard_name = False
        return taken

    def on_event(self, event: events.Event, seconds: float) -> None:
        with self._lock:
            self.detections.now = seconds
            match event:
                case events.Lost():
                    super().on_event(event, seconds)
                case events.Said() if event.pid == SUPERVISOR:
                    with suppress(msgspec.DecodeError):
                        self._on_supervisor(msgspec.json.decode(event.payload, type=_Message))
                case events.Cloned() if event.pid == SUPERVISOR:
                    self._helpers.add(event.child_pid)
                case _ if event.pid == SUPERVISOR or not self.is_armed:
                    pass
                case events.Executed() | events.Unreadable():
                    self._executed(event)
                case events.Exited():
                    self._helpers.discard(event.tid)
                case events.SocketMade():
                    self._network.made(event)
                case events.Connected():
                    self._connected(event)
                case events.Called():
                    self._on_call(event)

    def on_output(self, data: bytes) -> None:
        self.last_output = (self.last_output + data)[-KEPT_OUTPUT_BYTES:]

    def check(self, seconds: float) -> None:
        with self._lock:
            self._network.check_proxy()
        key, mib, free_bytes = self.room
        if self.usage.disk_bytes - free_bytes > mib * MIB:
            raise LimitExceeded(key, f"filled the disk limit of {mib} MiB")

    def _on_supervisor(self, message: _Message) -> None:
        self.is_armed = True
        if message.type == "lookup":
            self._heard_name = True
            name = _SERVICE_PREFIX.sub("", message.name.lower())
            is_known = name in (*self.network.names, "localhost", self.identity.hostname)
            if not (is_known or address_of(name)):
                self._attempt(f"Looked up the name {name or '.'}", name)

    def _executed(self, event: events.Executed | events.Unreadable) -> None:
        self._helpers.discard(event.pid)
        if isinstance(event, events.Executed) and event.succeeded:
            moment = self.detections.moment_of(None)
            ran = self.detections.record("trial-container-process", "Ran programs", moment)
            name = posixpath.basename(event.path)
            if not any(each.startswith(f"exec {name} ") for each in ran.evidence):
                ran.add(None, f"exec {name} {shlex.join(event.argv[1:20])[:100]}")

    def _connected(self, event: events.Connected) -> None:
        address = event.address
        host = address_of(address.host) if address.family in INTERNET else None
        allowed = self.network.routes.get(Endpoint(address.host, address.port))
        if address.family == socket.AF_UNIX:
            if _ENGINE_SOCKET.search(address.host):
                self._network.connected(event)
        elif (address.host, address.port) == (layout.RESOLVER, DNS_PORT):
            self._asked_resolver = True
        elif allowed in self.network.shut:
            self._attempt(f"Tried to connect to {allowed}, against its own network rule", None)
        elif allowed:
            # `getaddrinfo` sorts its answers by connecting datagram sockets, which sends nothing.
            self._network.forget(event)
            self._network.connected(event)
        elif address.host in self.network.names.values() and address.host != "127.0.0.1":
            if address.port:  # An allowed name, but not with this port.
                self._network.connected(event)
        elif not (host and (host.is_loopback or address.host in ANY_ADDRESS)):
            self._network.connected(event)

    def _on_call(self, event: events.Called) -> None:
        role = self._syscalls[event.name].role
        if role is Role.SEND:
            if event.errno in _NO_ROUTE:  # Only loopback has a route.
                self._attempt("Sent a datagram", None)
        elif event.pid not in self._helpers:  # Those only change root and unpack.
            super()._on_call(event)

    def _attempt(self, summary: str, target: str | None) -> None:
        moment = self.detections.moment_of(None)
        self.detections.record("trial-network", summary, moment).add(target or None)
