"""The guest's end of a link: a Unix socket that arrives as stdin, and carries descriptors.

The host's first packet holds the real stdin, any further descriptors, and what `relay.start` needs
if the sandbox has openings.
"""

from __future__ import annotations

import array
import json
import os
import socket
import struct
from typing import Any

PACKET_BYTES = 64 * 1024
MOST_DESCRIPTORS = 16


def open_link() -> tuple[socket.socket, dict[str, Any], list[int]]:
    """Put the real stdin in its place. Gives the link, the openings and the further descriptors."""
    link = socket.socket(fileno=os.dup(0))
    data, (stdin, *further) = receive_packet(link)
    os.dup2(stdin, 0)
    os.close(stdin)
    return link, json.loads(data), further


def receive_packet(link: socket.socket) -> tuple[bytes, list[int]]:
    """A packet and its descriptors. `socket.recv_fds` needs Python 3.9."""
    room = socket.CMSG_SPACE(MOST_DESCRIPTORS * struct.calcsize("i"))
    data, extras, _, _ = link.recvmsg(PACKET_BYTES, room, socket.MSG_CMSG_CLOEXEC)
    return data, list(array.array("i", extras[0][2]))
