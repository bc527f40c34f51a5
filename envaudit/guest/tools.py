"""Calling every tool that an environment offers. The host keeps the account."""

from __future__ import annotations

import ast
import re
import time
from itertools import zip_longest
from typing import Any, Iterator

from .adapters.base import Environment, Tool, ToolError
from .answers import PLAIN_TEXT, marker_answers
from .channel import say
from .frames import Origins
from .loaded_source import loaded_source
from .schemas import instance_of

TRIES_WHATEVER_THE_TIME = 4
MOST_CONSTANTS = 40
LONGEST_CONSTANT = 80
# Many tools catch their own exception, and answer with it.
ERROR_TEXT = re.compile(
    r"""\W*(error|exception|failed|traceback)\b(?!["']: (null|None|""|''))""", re.I
)


def call_tools(
    environment: Environment,
    origins: Origins,
    marker: str,
    seconds: float,
) -> bool:
    """Call each tool in turn, for about `seconds`. Gives whether there were any."""
    tools = environment.tools()
    for tool in tools:
        say("offered", name=tool.name)
    deadline = time.monotonic() + seconds
    worked: set[str] = set()
    source = loaded_source(origins) if tools else []
    rounds = zip_longest(*(_arguments(tool, marker, source) for tool in tools))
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


def _arguments(tool: Tool, marker: str, source: list[ast.Module]) -> Iterator[dict[str, Any]]:
    """Distinct arguments for `tool`: the marker, plain values, then the source's constants."""
    bare, *wrapped = marker_answers(marker)
    # Each is the texts for the string arguments, and perhaps a value for the numbers.
    choices: list[tuple[list[str], int | None]] = [([bare], None), ([PLAIN_TEXT], None)]
    choices += [([PLAIN_TEXT], None), ([bare], None)]
    for constant in _constants(tool.name, source):
        if isinstance(constant, str):  # One argument often picks the branch that uses another.
            choices += [([constant, bare], None), ([bare, constant], None)]
        else:
            choices.append(([bare], constant))
    choices += [([answer], None) for answer in wrapped]
    seen = []
    for variant, (texts, number) in enumerate(choices):
        schema = {"type": "object", **tool.schema}
        arguments = instance_of(schema, *texts, variant=variant, number=number)
        if arguments not in seen:
            seen.append(arguments)
            yield arguments


def _constants(tool: str, source: list[ast.Module]) -> list[str | int]:
    """What the code tests for or uses as keys, starting with the function of the tool's name."""
    nodes = [node for tree in source for node in ast.walk(tree)]
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef)
    own = [n for n in nodes if isinstance(n, definitions) and tool.endswith(n.name)]
    in_tool = [node for function in own for node in ast.walk(function)]
    # Only numbers that a tool tests for equality: a bound could make it allocate or wait.
    numbers = [n for n in in_tool if isinstance(n, ast.Compare) and isinstance(n.ops[0], ast.Eq)]
    found: list[str | int] = [v for test in numbers for v in _values(test) if type(v) is int]
    for node in (*in_tool, *nodes):
        is_prefix = getattr(getattr(node, "func", None), "attr", "") in ("startswith", "endswith")
        is_test = is_prefix or type(node).__name__ in ("Compare", "MatchValue")
        parts = [node] if is_test else node.keys if isinstance(node, ast.Dict) else []
        texts = (v for part in parts if part for v in _values(part) if isinstance(v, str))
        found += [text for text in texts if 0 < len(text) <= LONGEST_CONSTANT]
    return list(dict.fromkeys(found))[:MOST_CONSTANTS]


def _values(node: ast.AST) -> list[Any]:
    return [inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant)]


def _check(result: Any) -> None:
    if isinstance(result, dict) and result.get("error"):
        raise ToolError(result["error"])
    if isinstance(result, str) and ERROR_TEXT.match(result):
        raise ToolError(result)
