"""The host's end of a sandbox's `Network`: a thread that connects streams, and copies their bytes.

The streams are socket pairs, whose other ends go to `guest/relay.py` over the link. gVisor thus
keeps `--network=none`, and needs no `--host-uds`, which would open every socket under every mount.
All that the guest can say on the link is the number of an allowed endpoint.
"""

import asyncio
import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

from envaudit.guest import relay
from envaudit.model.hosts import NOT_PUBLIC, Endpoint, address_of
from envaudit.sandbox.network import Network

log = logging.getLogger(__name__)

Inspector = Callable[[Endpoint], relay.Observer]
"""Gives what is to see the bytes that the guest sends on one new connection."""

MOST_STREAMS = 256  # To allowed hosts. Further ones wait.
CONNECT_SECONDS = 10

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Some or all versions of `ipaddress` call these global: protocol assignments, Azure's platform
# address, Teredo and 6to4. The last two can wrap any IPv4 address.
_SPECIAL = tuple(
    map(ipaddress.ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2001::/32", "2002::/16"))
)


def is_public(host: str) -> bool:
    address = address_of(host)
    if address and address in _NAT64:
        address = ipaddress.IPv4Address(address.packed[-4:])
    if address is None or (address.version == 6 and address not in _GLOBAL_UNICAST):
        return False
    is_special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not is_special


async def resolve(endpoint: Endpoint) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address_of(str(answer[4][0]))) for answer in answers))


@contextmanager
def serve(network: Network, link: socket.socket, inspect: Inspector) -> Iterator[None]:
    link.setblocking(False)
    stop: Future[None] = Future()
    proxy = _Proxy(network, link, inspect)
    thread = threading.Thread(target=lambda: asyncio.run(proxy.run(stop)), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set_result(None)
        thread.join(1)  # Its streams close at once, but it also waits for any look-up.


class _Proxy:
    def __init__(self, network: Network, link: socket.socket, inspect: Inspector) -> None:
        self._network, self._link, self._inspect = network, link, inspect
        self._outward = asyncio.Semaphore(MOST_STREAMS)

    async def run(self, stop: Future[None]) -> None:
        relay.spawn(self._take_requests())
        for listener, port in self._network.published.items():
            relay.spawn(self._take_clients(listener, port))
        await asyncio.wrap_future(stop)

    async def _take_requests(self) -> None:
        """Ends at the first packet that the relay would not have sent."""
        loop, endpoints = asyncio.get_running_loop(), list(self._network.routes.values())
        valid = {relay.PACKET.pack(relay.OUTWARD, n): n for n in range(len(endpoints))}
        with suppress(OSError):
            while (packet := await loop.sock_recv(self._link, relay.PACKET.size + 1)) in valid:
                await self._outward.acquire()
                task = relay.spawn(self._connect(packet, endpoints[valid[packet]]))
                task.add_done_callback(lambda _: self._outward.release())

    async def _take_clients(self, listener: socket.socket, port: int) -> None:
        while True:
            client = await relay.accept(listener)
            stream = await self._stream(relay.PACKET.pack(relay.INWARD, port))
            relay.spawn(relay.splice(stream, client))

    async def _connect(self, packet: bytes, endpoint: Endpoint) -> None:
        count, inspect = self._network.count_bytes, self._inspect(endpoint)

        def sent(data: bytes) -> None:
            inspect(data)
            count(endpoint, sent=len(data))

        with await self._stream(packet) as stream:
            if endpoint not in self._network.shut and (server := await self._reach(endpoint)):
                await relay.splice(stream, server, sent, lambda d: count(endpoint, received=len(d)))

    async def _reach(self, endpoint: Endpoint) -> socket.socket | None:
        """Looks the name up once, and connects only to an address that it has checked."""
        server = address = failure = None
        try:
            found = await resolve(endpoint)
            given = {each.host for each in self._network.allowed if each.port == endpoint.port}
            given.update(found if endpoint in self._network.trusted else ())
            if permitted := [each for each in found if is_public(each) or each in given]:
                server, address = await relay.connect(permitted, endpoint.port, CONNECT_SECONDS)
            else:
                address, failure = found[0], NOT_PUBLIC
        except socket.gaierror:
            failure = "the name was not found"
        except OSError as error:
            failure = os.strerror(error.errno).lower() if error.errno else str(error)
        log.info("Connection to the allowed host %s: %s", endpoint, failure or address)
        self._network.record(endpoint, address, failure)
        return server

    async def _stream(self, packet: bytes) -> socket.socket:
        """A new stream, once its other end is on the way to the guest."""
        while True:
            # Until the guest reads the link again, or descriptors are to be had again.
            with suppress(OSError), ExitStack() as on_failure:
                ours, theirs = socket.socketpair()
                on_failure.enter_context(ours)
                with theirs:
                    socket.send_fds(self._link, [packet], [theirs.fileno()])
                on_failure.pop_all()
                return ours
            await asyncio.sleep(relay.RETRY_SECONDS)
