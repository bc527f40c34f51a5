"""The arguments that a submission's own texts give its environments. Only literals are read."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from envaudit.guest.scenario import Example
from envaudit.model.snapshot import Snapshot

MOST_FILES = 300
LARGEST_FILE = 300_000
MOST_CALLS = 200
LONGEST_CALL = 1500
MOST_BRACKETS = 20
_TEXTS = re.compile(r".*(\.(py|md|rst)|README[^/]*|METADATA|PKG-INFO)", re.DOTALL)
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def examples_in(snapshot: Snapshot, names: Collection[str]) -> list[Example]:
    """Calls of `make`, `register` and the classes and factories in `names`. Manuals come first."""
    call = re.compile(rf"\b({'|'.join(['make', 'register', *map(re.escape, names)])})\(")
    paths = [p for p, f in snapshot.files.items() if _TEXTS.fullmatch(p) and f.size < LARGEST_FILE]
    paths.sort(key=lambda path: path.endswith(".py"))

    def calls() -> Iterator[tuple[str, str, int]]:
        for path in paths[:MOST_FILES]:
            with suppress(OSError):  # A link may lead nowhere.
                text = snapshot.read(path).decode("utf-8", "replace")
                yield from ((path, text, found.start()) for found in call.finditer(text))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of odd escapes in the submission's strings.
        return list(filter(None, (_example(*each) for each in islice(calls(), MOST_CALLS))))


def _example(path: str, text: str, start: int) -> Example | None:
    call = _call_at(text[start : start + LONGEST_CALL])
    if call is None:
        return None
    name = ast.unparse(call.func)
    given: dict[str, Any] = {}  # By keyword, or by position in digits.
    for key, node in (*enumerate(call.args), *((k.arg, k.value) for k in call.keywords if k.arg)):
        with suppress(*_UNREADABLE):
            given[str(key)] = _value(node, text[:start])
    if name == "make":
        name = given.pop("0", None) or given.pop("id", "")
    elif name == "register":
        name = str(given.get("entry_point") or given.get("1")).rpartition(":")[2]
        given = given.get("kwargs", {})
    if not (given and isinstance(given, dict) and isinstance(name, str)):
        return None
    given.pop("render_mode", None)  # Examples ask for a window.
    return {"name": name.rpartition(":")[2], "arguments": repr(given), "path": path}


def _call_at(text: str) -> ast.Call | None:
    """Prose may follow the call, so it ends at the first bracket where it parses."""
    text = re.sub(r"\n[ \t]*\.\.\. ", "\n", text)  # The prompt of an interactive session.
    for bracket in islice(re.finditer(r"\)", text), MOST_BRACKETS):
        with suppress(*_UNREADABLE):
            node = ast.parse(text[: bracket.end()], mode="eval").body
            return node if isinstance(node, ast.Call) else None
    return None


def _value(node: ast.expr, before: str) -> object:
    """A literal, or a name that an earlier line sets to one."""
    if isinstance(node, ast.Name):
        assigned = re.findall(rf"^(?:>>>)?[ \t]*{node.id} ?= ?(.+)", before, re.MULTILINE)
        return ast.literal_eval(assigned[-1][:LONGEST_CALL] if assigned else node)
    return ast.literal_eval(node)
