"""The guest's end of the TCP streams that `sandbox/proxy.py` carries.

Each packet that the host sends on the link names a route and holds one end of a new stream.
The guest asks for a stream to an allowed host by sending that route's number.
"""

from __future__ import annotations

import asyncio
import ipaddress
import os
import socket
import struct
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any, Callable, Coroutine

from .link import receive_packet

PACKET = struct.Struct("<BH")  # OUTWARD and a route's number, or INWARD and a port.
OUTWARD, INWARD = 0, 1
CHUNK_BYTES = 64 * 1024
RETRY_SECONDS = 0.05
# A client of a published port waits for the server to listen. One at a time keeps trying.
SERVER_START_SECONDS, KNOCK_SECONDS = 180, 0.2

RTM_NEWADDR, IFA_LOCAL = 20, 2
NLM_CREATE_AND_ACKNOWLEDGE = 0x405
PR_SET_DUMPABLE = 4

Observer = Callable[[bytes], None]


def start(link: socket.socket, routes: list[tuple[str, int]], user: int) -> None:
    """Leave a process behind that relays."""
    for address in {host for host, _ in routes if not ipaddress.ip_address(host).is_loopback}:
        _add_to_loopback(address)
    listeners = [
        socket.create_server((host, port), family=family_of(host), backlog=socket.SOMAXCONN)
        for host, port in routes
    ]
    if routes:
        _become(user)
    if os.fork() == 0:
        try:
            asyncio.run(_relay(link, listeners))
        finally:
            os._exit(1)
    for listener in listeners:
        listener.close()


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def connect(
    addresses: list[str], port: int, timeout: float | None = None
) -> tuple[socket.socket, str]:
    """To the first of `addresses` that answers. No name is looked up."""
    failure = OSError("no address")
    for address in addresses:
        try:
            return await asyncio.wait_for(_connect(address, port), timeout), address
        except asyncio.TimeoutError:
            failure = OSError("timed out")
        except OSError as error:
            failure = error
    raise failure


async def _connect(address: str, port: int) -> socket.socket:
    stream = socket.socket(family_of(address))
    try:
        stream.setblocking(False)
        await asyncio.get_running_loop().sock_connect(stream, (address, port))
    except BaseException:
        stream.close()
        raise
    return stream


async def accept(listener: socket.socket) -> socket.socket:
    listener.setblocking(False)
    while True:
        try:
            return (await asyncio.get_running_loop().sock_accept(listener))[0]
        except OSError:  # The client gave up, or descriptors have run out for now.
            await asyncio.sleep(RETRY_SECONDS)


async def splice(
    stream: socket.socket,
    tcp: socket.socket,
    from_stream: Observer | None = None,
    from_tcp: Observer | None = None,
) -> None:
    """Copy both ways until both have ended, then close."""
    with stream, tcp, suppress(OSError):
        stream.setblocking(False)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(_copy(stream, tcp, from_stream), _copy(tcp, stream, from_tcp))


async def _copy(source: socket.socket, sink: socket.socket, observe: Observer | None) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, CHUNK_BYTES):
            if observe:
                observe(data)
            await loop.sock_sendall(sink, data)
            await asyncio.sleep(0)  # Neither call above yields while data flows freely.
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


_tasks: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task that is kept until it is done. An event loop holds its tasks only weakly."""
    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def _relay(link: socket.socket, listeners: list[socket.socket]) -> None:
    loop = asyncio.get_running_loop()
    waiting: dict[int, deque[socket.socket]] = defaultdict(deque)
    asking = asyncio.Lock()  # The loop allows one waiting writer for each socket.
    knocking: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ask_for_streams(number: int) -> None:
        while True:
            waiting[number].append(await accept(listeners[number]))
            async with asking:
                await loop.sock_sendall(link, PACKET.pack(OUTWARD, number))

    async def reach_server(port: int) -> socket.socket:
        async with knocking[port]:
            while True:
                with suppress(OSError):
                    return (await connect(["127.0.0.1", "::1"], port))[0]
                await asyncio.sleep(KNOCK_SECONDS)

    async def deliver(stream: socket.socket, port: int) -> None:
        with stream, suppress(asyncio.TimeoutError):
            await splice(stream, await asyncio.wait_for(reach_server(port), SERVER_START_SECONDS))

    def take_stream() -> None:
        with suppress(BlockingIOError):
            data, [descriptor] = receive_packet(link)
            direction, number = PACKET.unpack(data)
            stream = socket.socket(fileno=descriptor)
            if direction == INWARD:
                spawn(deliver(stream, number))
            else:
                spawn(splice(stream, waiting[number].popleft()))

    link.setblocking(False)
    loop.add_reader(link, take_stream)
    await asyncio.gather(loop.create_future(), *map(ask_for_streams, range(len(listeners))))


def _add_to_loopback(address: str) -> None:
    """What `ip address add ADDRESS dev lo` does."""
    family = family_of(address)
    packed = socket.inet_pton(family, address)
    body = struct.pack("BBBBI", family, len(packed) * 8, 0, 0, socket.if_nametoindex("lo"))
    body += struct.pack("HH", 4 + len(packed), IFA_LOCAL) + packed
    header = struct.pack("IHHII", 16 + len(body), RTM_NEWADDR, NLM_CREATE_AND_ACKNOWLEDGE, 1, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(header + body)
        if error := -struct.unpack_from("i", netlink.recv(4096), len(header))[0]:
            raise OSError(error, f"cannot add the address {address}")


def _become(user: int) -> None:
    """A sandbox with allowed hosts starts as root. Leaving root drops every capability."""
    import ctypes

    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)  # Or its files in /proc would stay root's.
