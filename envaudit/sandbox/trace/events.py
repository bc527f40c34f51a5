"""What gVisor's kernel saw. Most events are sent as a call begins, so the call may have failed."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Event:
    pid: int
    tid: int


@dataclass(frozen=True, slots=True)
class Said(Event):
    """A message from the guest, not yet checked."""

    payload: bytes


@dataclass(frozen=True, slots=True)
class Cloned(Event):
    """A thread or a process was made."""

    child_pid: int
    child_tid: int


@dataclass(frozen=True, slots=True)
class Exited(Event):
    pass


@dataclass(frozen=True, slots=True)
class Executed(Event):
    path: str
    """As typed. For a program named by a descriptor alone, empty."""
    argv: tuple[str, ...]
    succeeded: bool


@dataclass(frozen=True, slots=True)
class Opened(Event):
    path: str
    """Absolute, but with links unresolved."""
    writing: bool


@dataclass(frozen=True, slots=True)
class Transferred(Event):
    """A read or a write on an open file."""

    path: str
    """With links resolved."""
    writing: bool
    errno: int


@dataclass(frozen=True, slots=True)
class SocketMade(Event):
    fd: int
    family: int
    kind: int


@dataclass(frozen=True, slots=True)
class Address:
    family: int
    host: str
    """An IP address, or the path of a Unix socket."""
    port: int = 0


@dataclass(frozen=True, slots=True)
class Connected(Event):
    fd: int
    address: Address


@dataclass(frozen=True, slots=True)
class Bound(Event):
    fd: int
    address: Address


@dataclass(frozen=True, slots=True)
class Called(Event):
    """A system call whose arguments are known only as numbers."""

    name: str
    arguments: tuple[int, ...]
    errno: int | None
    """None on entry."""


@dataclass(frozen=True, slots=True)
class Unreadable(Event):
    """A call that opened or executed something, whose path gVisor did not report.

    gVisor silently drops a typed event whose text is not UTF-8, and has none for `openat2`.
    """

    name: str
    arguments: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Lost(Event):
    """Events that gVisor dropped, or that could not be decoded."""

    count: int
