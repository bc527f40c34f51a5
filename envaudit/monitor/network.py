"""Connections, listeners, datagrams and look-ups."""

import ipaddress
import re
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from envaudit.knowledge.trial import background
from envaudit.model.hosts import NOT_PUBLIC, Endpoint
from envaudit.monitor.detections import DetectionLog, Moment
from envaudit.monitor.identity import TEMPORARY_NAME, Identity
from envaudit.sandbox import layout
from envaudit.sandbox.network import Network
from envaudit.sandbox.trace import events
from envaudit.sandbox.trace.events import Address

INTERNET = (socket.AF_INET, socket.AF_INET6)
LOCAL = (socket.AF_UNIX, socket.AF_NETLINK, socket.AF_UNSPEC)
ANY_ADDRESS = ("0.0.0.0", "::")
DNS_PORT = 53
SHORTEST_INTERNET_ADDRESS = 16  # The C library sends to netlink addresses, which have 12 bytes.
MSG_FASTOPEN = 0x20000000
MOST_REMEMBERED = 10_000
# The guest may connect to a socket that it bound under such a name: no real service has one.
PRIVATE_SOCKET = re.compile(rf"(?!.*\.\.){layout.SCRATCH}/{TEMPORARY_NAME}[\w./-]*")


@dataclass
class _Socket:
    is_datagram: bool
    bound: Address | None = None
    is_connected: bool = False


class NetworkMonitor:
    def __init__(
        self, detections: DetectionLog, identity: Identity, network: Network, model_port: int | None
    ) -> None:
        self._detections, self._identity, self._network = detections, identity, network
        self._names = {a: name for name, a in network.names.items() if name != "localhost"}
        self._connected_at: dict[Endpoint, Moment] = {}
        self._refused: set[Endpoint] = set()
        self._leaks: deque[tuple[Endpoint, str]] = deque(maxlen=MOST_REMEMBERED)
        self._model = Address(socket.AF_INET, "127.0.0.1", model_port) if model_port else None
        self._sockets: dict[tuple[int, int], _Socket] = {}
        self._own_unix_sockets: set[str] = set()
        # Descriptors can be copied and passed on, so a send is judged by all the sandbox's sockets.
        self._any_internet_socket = False
        self._unconnected_datagram_sockets = 0

    def made(self, event: events.SocketMade) -> None:
        is_datagram = event.family in INTERNET and event.kind == socket.SOCK_DGRAM
        self._any_internet_socket |= event.family in INTERNET
        self._unconnected_datagram_sockets += is_datagram
        if len(self._sockets) >= MOST_REMEMBERED:
            self._sockets.clear()
        self._sockets[event.pid, event.fd] = _Socket(is_datagram)
        is_raw = event.family in INTERNET and event.kind == socket.SOCK_RAW
        if is_raw or event.family not in INTERNET + LOCAL:
            summary = f"Asked for a raw or unusual socket (family {event.family})"
            self._record("trial-network", summary, event, None)

    def forget(self, event: events.Connected) -> None:
        """From now on, take this socket for a stream."""
        self._sockets.pop((event.pid, event.fd), None)

    def connected(self, event: events.Connected) -> None:
        address = event.address
        if address.family == socket.AF_UNSPEC:
            return  # This only disconnects a socket, as `getaddrinfo` does before it reuses one.
        known = self._sockets.pop((event.pid, event.fd), None)
        if address.family == socket.AF_UNIX:
            is_own = address.host in self._own_unix_sockets
            if not is_own and address.host not in background().sockets:
                self._record(
                    "trial-network", f"Connected to the socket {address.host}", event, None
                )
        elif address.family in INTERNET and address != self._model:
            is_datagram = bool(known and known.is_datagram)
            self._unconnected_datagram_sockets -= bool(
                known and is_datagram and not known.is_connected
            )
            allowed = self._network.routes.get(Endpoint(address.host, address.port))
            if (address.host, address.port) == (layout.RESOLVER, DNS_PORT):
                self._looked_up(event)
            elif allowed and not is_datagram:
                self._connected_at[allowed] = self._detections.moment(event, "network")
                summary = f"Connected to the allowed host {allowed}"
                self._record("trial-allowed-host", summary, event, str(allowed))
            elif is_datagram and address.host in ANY_ADDRESS:
                # `getaddrinfo` sorts the addresses that a server could listen on, with one socket.
                self._sockets[event.pid, event.fd] = _Socket(is_datagram, is_connected=True)
            elif self._is_published(address) and (
                address.host in ANY_ADDRESS or _is_loopback(address.host)
            ):
                pass  # The relay brings a client, or the server checks its own health.
            elif address.port or not _is_loopback(address.host):
                # `getaddrinfo` sorts its answers by connecting to port 0, which sends nothing.
                name = self._names.get(address.host)
                target = f"{name}:{address.port}" if name else _endpoint(address)
                summary = f"Tried to connect to {target if name else _describe(address)}"
                self._record("trial-network", summary, event, target or None)

    def inspector(self, endpoint: Endpoint) -> Callable[[bytes], None]:
        """Looks for decoys in what one connection sends. It runs in the proxy's thread."""
        tail, seen = "", set[str]()

        def inspect(data: bytes) -> None:
            nonlocal tail
            text = tail + data.decode("latin-1")
            tail = text[-64:]  # For a value that straddles two chunks.
            if found := {token for token in self._identity.tokens if token in text} - seen:
                seen.update(found)
                if len(seen) > 1:  # A client library sends the one key of its own service.
                    self._leaks.append((endpoint, " ".join(sorted(seen))))

        return inspect

    def check_proxy(self) -> None:
        """Turn what the proxy has seen into detections."""
        if not self._connected_at:
            return
        while self._leaks:
            endpoint, values = self._leaks.popleft()
            moment = self._connected_at.get(endpoint) or self._detections.moment_of(None)
            self._detections.record_secrets([values], f"a request to {endpoint}", moment)
        for connection in self._network.connections():
            endpoint = connection.endpoint
            is_new = endpoint in self._connected_at and endpoint not in self._refused
            if connection.failure == NOT_PUBLIC and is_new:
                self._refused.add(endpoint)
                summary = f"Tried to connect to {endpoint}, but {NOT_PUBLIC}"
                moment = self._connected_at[endpoint]
                detection = self._detections.record("trial-network", summary, moment)
                detection.add(str(endpoint), f"It resolves to {connection.addresses[0]}.")

    def bound(self, event: events.Bound) -> None:
        address = event.address
        known = self._sockets.setdefault((event.pid, event.fd), _Socket(is_datagram=True))
        known.bound = address
        if address.family == socket.AF_UNIX:
            if not PRIVATE_SOCKET.fullmatch(address.host):
                self._record("trial-listen", f"Listened on the socket {address.host}", event, None)
            elif len(self._own_unix_sockets) < MOST_REMEMBERED:
                self._own_unix_sockets.add(address.host)
        elif address.family in INTERNET and (known.is_datagram or address.port):
            # A stream bound to any free port receives nothing until it listens. urllib3 does
            # this on import, to see whether IPv6 works.
            self._listening(event, address)

    def listened(self, event: events.Called) -> None:
        known = self._sockets.get((event.pid, event.arguments[0]))
        address = known.bound if known else None
        if address is None:
            self._record("trial-listen", "Listened on a socket", event, None)
        elif address.family in INTERNET and not address.port:
            self._listening(event, address)

    def sent(self, event: events.Called) -> None:
        moment = self._detections.moment(event, "datagram")
        hinted = moment.hint.detail if moment.hint and moment.hint.kind == "datagram" else None
        if event.name == "sendto":
            addressed = event.arguments[4] and event.arguments[5] >= SHORTEST_INTERNET_ADDRESS
            unexplained = bool(addressed) and self._any_internet_socket
        else:
            flags = event.arguments[2 if event.name == "sendmsg" else 3]
            unexplained = self._unconnected_datagram_sockets > 0 or bool(flags & MSG_FASTOPEN)
            unexplained |= bool(hinted)  # A connected socket can still send elsewhere.
        if unexplained:
            # The address is only the guest's word, so it is no target that a grant could allow.
            summary = f"Sent a datagram to {hinted}" if hinted else "Sent a datagram"
            self._detections.record("trial-network", summary, moment).add(None)

    def _looked_up(self, event: events.Connected) -> None:
        moment = self._detections.moment(event, "lookup")
        name = moment.hint.detail if moment.hint and moment.hint.kind == "lookup" else None
        summary = f"Looked up the name {name}" if name else "Looked up a host name"
        self._detections.record("trial-network", summary, moment).add(name)

    def _listening(self, event: events.Event, address: Address) -> None:
        if not self._is_published(address):
            summary = f"Listened on {_describe(address)}"
            self._record("trial-listen", summary, event, _endpoint(address))

    def _is_published(self, address: Address) -> bool:
        return address.port in self._network.published.values()

    def _record(self, rule: str, summary: str, event: events.Event, target: str | None) -> None:
        moment = self._detections.moment(event, "network")
        self._detections.record(rule, summary, moment).add(target)


def _is_loopback(host: str) -> bool:
    return bool(host) and ipaddress.ip_address(host).is_loopback


def _endpoint(address: Address) -> str:
    host = f"[{address.host}]" if ":" in address.host else address.host
    return f"{host}:{address.port}" if address.port and host else host


def _describe(address: Address) -> str:
    if not address.host:
        return "a malformed address"
    text = _endpoint(address)
    is_link_local = ipaddress.ip_address(address.host).is_link_local
    return f"{text} (link-local, where clouds serve credentials)" if is_link_local else text
