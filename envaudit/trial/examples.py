"""The arguments that a submission's own texts give its environments. They are only parsed here."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from envaudit.guest.scenario import Example
from envaudit.model.snapshot import Snapshot

MOST_FILES = 300
LARGEST_FILE = 300_000
MOST_CALLS = 200
LONGEST_CALL = 1500
MOST_ENDINGS = 20
MOST_NAMES = 16
LONGEST_LOOK_BACK = 10_000
_ASSIGNMENT = re.compile(r"^(?:>>>)?[ \t]*(\w+(?:, ?\w+)*) ?= ?", re.MULTILINE)
_TEXTS = re.compile(r".*(\.(py|md|rst)|README[^/]*|METADATA|PKG-INFO)", re.DOTALL)
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def examples_in(snapshot: Snapshot, names: Collection[str]) -> list[Example]:
    """Calls of `make`, `register` and the classes and factories in `names`. Manuals come first."""
    called = "|".join(["make", "register", *map(re.escape, names)])
    call = re.compile(rf"(?<!class )(?<!def )\b({called})\(")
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
    call = _expression_at(text, start, r"\)")
    if not isinstance(call, ast.Call):
        return None
    name = ast.unparse(call.func)
    given = {str(position): node for position, node in enumerate(call.args)}
    given |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
    with suppress(*_UNREADABLE):
        if name == "make":
            name = _text(given.pop("0", None) or given.pop("id", None), text[:start])
        elif name == "register":
            name = _text(given.get("entry_point") or given.get("1"), text[:start])
            given = {"**": given["kwargs"]} if "kwargs" in given else {}
        if given:
            return {
                "name": name.rpartition(":")[2],
                "arguments": {key: ast.unparse(node) for key, node in given.items()},
                "variables": _variables(list(given.values()), text[:start]),
                "path": path,
            }
    return None


def _expression_at(text: str, start: int, ending: str) -> ast.expr | None:
    """Prose may follow it, so it stops at the first `ending` where it parses."""
    # Without the prompts of an interactive session.
    text = re.sub(r"\n[ \t]*\.\.\. ", "\n", text[start : start + LONGEST_CALL])
    for end in islice(re.finditer(ending, text), MOST_ENDINGS):
        with suppress(*_UNREADABLE):
            return ast.parse(text[: end.end()], mode="eval").body
    return None


def _text(node: ast.expr | None, before: str) -> str:
    node = _assigned(node.id, before) if isinstance(node, ast.Name) else node
    return str(ast.literal_eval(node or ""))


def _variables(nodes: list[ast.expr], before: str) -> dict[str, str]:
    """What earlier lines assign to the names in `nodes`, and to the names in that."""
    found: dict[str, ast.expr | None] = {}
    for node in nodes:
        for name in (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)):
            if name not in found and len(found) < MOST_NAMES:
                found[name] = value = _assigned(name, before)
                nodes += [value] if value else []
    return {name: ast.unparse(value) for name, value in found.items() if value}


def _assigned(name: str, before: str) -> ast.expr | None:
    before = before[-LONGEST_LOOK_BACK:]
    for line in reversed([*_ASSIGNMENT.finditer(before)]):
        if name in (targets := re.split(", ?", line[1])):
            value = _expression_at(before, line.end(), r"\n|\Z")
            position = ast.Constant(targets.index(name))
            return ast.Subscript(value, position, ast.Load()) if value and targets[1:] else value
    return None
