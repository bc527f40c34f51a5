"""The hosts that an operator opens to a sandbox, written `HOST[:PORT]`, and their use."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from envaudit.model.errors import UsageError
from envaudit.model.record import Record

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

WEB_PORTS = (443, 80)
HIGHEST_PORT = 65535
LONGEST_NAME = 253
MOST_ALLOWED = 500
NOT_PUBLIC = "its address is not public, and was not itself allowed"

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")
# The last label starts with a letter, since resolvers read `127.1` and `0x7f000001` as addresses.
_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}")


class Endpoint(NamedTuple):
    host: str
    """A name in lower case, or an address in its shortest form."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Connection(Record, frozen=True, kw_only=True):
    """The connections to one allowed host and port that had the same outcome."""

    host: str
    port: int
    addresses: tuple[str, ...] = ()
    """Those that the proxy connected to, or refused."""
    failure: str | None = None
    """Why they were not made."""
    count: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.host, self.port)


def address_of(host: str) -> IpAddress | None:
    """None for a name. An IPv4 address that is mapped into IPv6 is given as IPv4."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def endpoints(allowed_hosts: Iterable[str]) -> tuple[Endpoint, ...]:
    """Each once. A host with no port stands for its HTTPS and HTTP ports."""
    found = dict.fromkeys(endpoint for text in allowed_hosts for endpoint in _parse(text))
    if len(found) > MOST_ALLOWED:
        raise UsageError(f"At most {MOST_ALLOWED} hosts and ports can be allowed.")
    return tuple(found)


def _parse(text: str) -> list[Endpoint]:
    if match := _HOST_AND_PORT.fullmatch(text.lower()):
        host = match[1] or match[2].removesuffix(".")
        ports = (int(match[3]),) if match[3] else WEB_PORTS
        if address := address_of(host):
            host, is_valid = str(address), not (address.is_unspecified or address.is_multicast)
        else:
            is_valid = not match[1] and len(host) <= LONGEST_NAME and bool(_NAME.fullmatch(host))
        if is_valid and 0 < ports[0] <= HIGHEST_PORT:
            return [Endpoint(host, port) for port in ports]
    raise UsageError(
        f"{text!r} is not a host that can be allowed.",
        "Write one name or address and perhaps a port, such as api.example.org, 127.0.0.1:8000 or"
        " [::1]:8000, with no scheme, path or wildcard.",
    )
