"""The schema of the guest's messages. A message can add detail or a finding, never remove one."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from envaudit.knowledge.environments import frameworks

Framework = Annotated[str, Meta(pattern=rf"\A({'|'.join(map(re.escape, frameworks()))})\Z")]
Line = Annotated[int, Meta(ge=0, le=100_000_000)]


class GuestException(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An exception in the guest."""

    error: str
    text: str
    path: str | None = None
    line: Line | None = None
    missing_module: str | None = None
    out_of_memory: bool = False


class _Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Ready(_Message, frozen=True, tag="armed"):
    """The supervisor is ready. No foreign code has run before this."""

    python: str


class Begin(_Message, frozen=True, tag="begin"):
    phase: Literal["install", "import", "load", "construct", "reset", "step", "render", "close"]


class Found(_Message, frozen=True, tag="found"):
    id: str
    framework: Framework | None
    entry_point: str


class AttemptStarted(_Message, frozen=True, tag="attempt"):
    subject: Literal["build", "environment", "pickle"]
    id: str


class Guided(_Message, frozen=True, tag="guided"):
    """A further run of an environment begins, or goes on, with inputs that the guest chose."""

    id: str
    inputs: str


class NoOwnCode(_Message, frozen=True, tag="no-own-code"):
    """None of the submission's code ran in any step."""

    unused: str | None
    """A step or reward function of its own that the environment has."""


class Forking(_Message, frozen=True, tag="forking"):
    """The next new process is the attempt's own."""


class Loaded(_Message, frozen=True, tag="loaded"):
    detail: str
    framework: Framework | None


class Guessed(_Message, frozen=True, tag="guessed"):
    """The environment was built with arguments that the operator did not give."""

    arguments: Annotated[str, Meta(max_length=300)]
    origin: str


class AttemptEnded(_Message, frozen=True, tag="result"):
    problem: GuestException | None


class Reaped(_Message, frozen=True, tag="reaped"):
    status: Annotated[int, Meta(ge=0, le=0xFFFF)]


class Failed(_Message, frozen=True, tag="failed"):
    """Something went wrong, and the work goes on."""

    subject: Literal["build", "import", "load", "action", "render", "close"]
    problem: GuestException
    name: str = ""


class Hint(_Message, frozen=True, tag="hint"):
    """From an audit hook: what this thread is about to do, and from which line."""

    kind: Literal[
        "process",
        "network",
        "datagram",
        "lookup",
        "file",
        "folder",
        "change",
        "native",
        "code",
        "unpickle",
        "marker",
        "variable",
        "secret",
    ]
    detail: str
    path: str | None = None
    line: Line | None = None
    dependency: str | None = None
    direct: bool = False
    """The submission's own line did it, with no library in between."""


class Ran(_Message, frozen=True, tag="ran"):
    path: str
    lines: tuple[Line, ...]


class Offered(_Message, frozen=True, tag="offered"):
    """The environment has this tool."""

    name: str


class Calling(_Message, frozen=True, tag="calling"):
    """A call of a tool begins. It has a step's deadline."""

    name: str


class Called(_Message, frozen=True, tag="called"):
    kind: Literal["tool", "reward"]
    name: str
    problem: GuestException | None


class StoodIn(_Message, frozen=True, tag="stood-in"):
    """A stand-in, or the operator's copy, took the place of something outside."""

    kind: Literal["dataset", "tokenizer", "model", "endpoint", "row", "words"]
    name: str
    revision: str = ""


class Requires(_Message, frozen=True, tag="requires"):
    text: str


class Produced(_Message, frozen=True, tag="produced"):
    """The task has sent all of its result."""

    name: str


class Done(_Message, frozen=True, tag="done"):
    pass


class Disk(_Message, frozen=True, tag="disk"):
    bytes: Annotated[int, Meta(ge=0, le=1 << 60)]


class HomeChanged(_Message, frozen=True, tag="home-changed"):
    path: str


class DecoyOpened(_Message, frozen=True, tag="decoy-opened"):
    path: str


class Finished(_Message, frozen=True, tag="finished"):
    status: Annotated[int, Meta(ge=0, le=0xFFFF)]


Message = (
    Ready
    | Begin
    | Found
    | AttemptStarted
    | Guided
    | NoOwnCode
    | Forking
    | Loaded
    | Guessed
    | AttemptEnded
    | Reaped
    | Failed
    | Hint
    | Ran
    | Offered
    | Calling
    | Called
    | StoodIn
    | Requires
    | Produced
    | Done
    | Disk
    | HomeChanged
    | DecoyOpened
    | Finished
)
_DECODER = msgspec.json.Decoder(Message)


def parse(payload: bytes) -> Message | None:
    try:
        message: Message = _DECODER.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return message
