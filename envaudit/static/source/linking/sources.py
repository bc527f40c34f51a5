"""The kinds of place that a value can come from."""

from enum import Enum, auto
from typing import NamedTuple

from envaudit.static.source.linking.program import Unit


class Kind(Enum):
    ACTION = auto()
    DOWNLOAD = auto()
    DATASET = auto()
    ANSWER = auto()
    DECODED = auto()
    BUNDLED = auto()
    SECRET = auto()
    INFRASTRUCTURE_SECRET = auto()
    WHOLE_ENVIRONMENT = auto()
    INPUT = auto()  # Anything else that the source does not fix.
    LITERAL = auto()
    SCRAMBLED = auto()
    XOR = auto()


INPUTS = frozenset(Kind) - {Kind.DECODED, Kind.LITERAL, Kind.SCRAMBLED, Kind.XOR}


class Source(NamedTuple):
    unit: Unit
    line: int
    name: str
    certain: bool
    """False when the way from it is long or guessed, as false ways through large programs are."""


Sources = dict[Kind, Source]
