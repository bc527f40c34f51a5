"""The openings in a sandbox that has no network of its own: allowed hosts and published ports.

Each allowed host has an address on the guest's loopback, where `guest/relay.py` listens. A name
gets one through /etc/hosts, and an address is itself. So clients need no proxy settings, and no
byte that the guest sends has a say in where a stream goes.
"""

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from envaudit.model.errors import UsageError
from envaudit.model.hosts import Connection, Endpoint, address_of
from envaudit.sandbox import layout

NAMED_HOSTS = ipaddress.ip_network("127.77.0.0/16")
MOST_ADDRESSES = 8  # Kept of each name.
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def listen_on_loopback(host_port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", host_port), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise UsageError(
            f"Cannot publish on 127.0.0.1:{host_port}: {os.strerror(error.errno or 0).lower()}.",
            "Choose another port of this machine, with --publish HOSTPORT:PORT.",
        ) from error


class Network:
    """What is open, and the record of its use. It is false when nothing is open.

    It can serve several sandboxes. Their proxies write the record, and any thread may read it.
    """

    def __init__(
        self,
        allowed: Iterable[Endpoint] = (),
        published: Mapping[socket.socket, int] | None = None,
        *,
        trusted: Iterable[Endpoint] = (),
    ) -> None:
        """`published` maps each of the host's listeners to its port in the sandbox. The allowed
        names that are `trusted` may lead to any address."""
        self.trusted = frozenset(trusted)
        self.shut: frozenset[Endpoint] = frozenset()
        """The allowed endpoints that are closed for now."""
        self.allowed, self.published = tuple(allowed), published or {}
        given = {endpoint.host for endpoint in self.allowed if address_of(endpoint.host)}
        free = (str(address) for address in NAMED_HOSTS.hosts() if str(address) not in given)
        names = dict.fromkeys(e.host for e in self.allowed if e.host not in given)
        self.names = {name: "127.0.0.1" if name == "localhost" else next(free) for name in names}
        """The address of each allowed name in the sandbox."""
        self.routes = {Endpoint(self.names.get(e.host, e.host), e.port): e for e in self.allowed}
        """Each allowed endpoint, by where it appears in the sandbox."""
        for endpoint in self.allowed:
            if endpoint.port in self.published.values():
                raise UsageError(
                    f"Port {endpoint.port} in the sandbox is taken by the allowed host {endpoint}.",
                    "Have the server listen on another, and use --publish HOSTPORT:PORT.",
                )
        self._lock = threading.Lock()
        self._record: dict[tuple[Endpoint, str | None], Connection] = {}

    def __bool__(self) -> bool:
        return bool(self.allowed or self.published)

    def connections(self) -> tuple[Connection, ...]:
        with self._lock:
            return tuple(self._record.values())

    def record(self, endpoint: Endpoint, address: str | None, failure: str | None) -> None:
        first = Connection(host=endpoint.host, port=endpoint.port, failure=failure)
        with self._lock:
            kept = self._record.get((endpoint, failure), first)
            addresses = tuple(dict.fromkeys(filter(None, (*kept.addresses, address))))
            self._record[endpoint, failure] = replace(
                kept, count=kept.count + 1, addresses=addresses[:MOST_ADDRESSES]
            )

    def count_bytes(self, endpoint: Endpoint, *, sent: int = 0, received: int = 0) -> None:
        with self._lock:
            kept = self._record[endpoint, None]
            self._record[endpoint, None] = replace(
                kept,
                sent_bytes=kept.sent_bytes + sent,
                received_bytes=kept.received_bytes + received,
            )


def trusted_certificates() -> str:
    """The host's certificate authorities, without any key that shares their file."""
    import ssl  # Slow, and most sandboxes do without.

    for file in filter(None, (ssl.get_default_verify_paths().cafile, layout.CERTIFICATES)):
        if os.path.isfile(file):
            return "\n".join([*_CERTIFICATE.findall(Path(file).read_text("latin-1")), ""])
    return ""
