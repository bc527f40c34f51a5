"""Calling every tool that an environment offers. The host keeps the account."""

from __future__ import annotations

import re
import time
from itertools import zip_longest
from typing import Any, Iterable, Iterator, Sequence

from .adapters.base import Environment, Tool, ToolError
from .answers import PLAIN_TEXT, marker_answers
from .channel import say
from .frames import Origins
from .schemas import instance_of

TRIES_WHATEVER_THE_TIME = 4
# Many tools catch their own exception, and answer with it.
ERROR_TEXT = re.compile(
    r"""\W*(error|exception|failed|traceback)\b(?!["']: (null|None|""|''))""", re.I
)


def call_tools(
    environment: Environment,
    origins: Origins,
    marker: str,
    constants: Sequence[str],
    seconds: float,
) -> bool:
    """Call each tool in turn, for about `seconds`. Gives whether there were any."""
    tools = environment.tools()
    for tool in tools:
        say("offered", name=tool.name)
    deadline = time.monotonic() + seconds
    worked: set[str] = set()
    rounds = zip_longest(*(_arguments(tool, marker, constants) for tool in tools))
    for number, calls in enumerate(rounds):
        for tool, arguments in zip(tools, calls):
            is_owed = tool.name not in worked and number < TRIES_WHATEVER_THE_TIME
            if arguments is None or (time.monotonic() > deadline and not is_owed):
                continue
            say("calling", name=tool.name)
            problem = None
            try:
                _check(environment.call_tool(tool.name, arguments))
                worked.add(tool.name)
            except (Exception, SystemExit) as error:
                problem = origins.describe(error)
            say("called", kind="tool", name=tool.name, problem=problem)
    return bool(tools)


def _arguments(tool: Tool, marker: str, constants: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Distinct arguments for `tool`: the marker first, and the source's constants last."""
    bare, *wrapped = marker_answers(marker)
    choices: list[Iterable[str]] = [[bare], [PLAIN_TEXT], [PLAIN_TEXT], [bare]]
    choices += [[answer] for answer in wrapped]
    # One argument often picks the branch in which another is used.
    choices += [pair for text in constants for pair in ([text, bare], [bare, text])]
    seen = []
    for variant, texts in enumerate(choices):
        arguments = instance_of({"type": "object", **tool.schema}, *texts, variant=variant)
        if arguments not in seen:
            seen.append(arguments)
            yield arguments


def _check(result: Any) -> None:
    if isinstance(result, dict) and result.get("error"):
        raise ToolError(result["error"])
    if isinstance(result, str) and ERROR_TEXT.match(result):
        raise ToolError(result)
