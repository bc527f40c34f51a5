"""For authors: rewrites risky calls that have a safe equivalent. The code is never run.

`files` finds and replaces the files, `source` picks those worth parsing, and `rewrites` changes
the calls, with `names` to resolve imports. What they return is defined here.
"""

from dataclasses import dataclass

from envaudit.model.errors import EnvauditError


@dataclass(frozen=True)
class CallRemark:
    """What the author is told about one risky call."""

    line: int
    api: str
    rewritten: bool
    text: str
    """Where behaviour may differ, or why the call was left alone."""


@dataclass(frozen=True)
class FixedSource:
    content: bytes
    remarks: tuple[CallRemark, ...] = ()
    encoding: str = "utf-8"


class UnfixableError(EnvauditError):
    """The file cannot be rewritten faithfully."""
