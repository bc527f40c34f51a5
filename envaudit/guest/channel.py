"""Messages to the host about what the guest is doing. `monitor/messages.py` has the schema.

A message is the argument of a `chdir` that cannot succeed. It therefore reaches the host inside
gVisor's trace, in order with the events that it explains and stamped with its sender.
"""

from __future__ import annotations

from json import dumps
from os import chdir
from typing import Any

PREFIX = "/dev/null/"
PATH_MAX = 4095


def say(kind: str, /, **fields: Any) -> None:
    longest = 1000
    while True:
        path = PREFIX + dumps({"type": kind, **_shortened(fields, longest)})
        if len(path) <= PATH_MAX or not longest:
            break
        longest //= 2
    try:  # noqa: SIM105 - this runs at every step
        chdir(path)
    except OSError:
        pass


def begin(phase: str) -> None:
    """Start a call, and with it the host's deadline."""
    say("begin", phase=phase)


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, str):
        return value[:longest].encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _shortened(item, longest) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_shortened(item, longest) for item in value]
    return value
