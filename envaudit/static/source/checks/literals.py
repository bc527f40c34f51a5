"""Code that the source holds as data: templates, configuration and string annotations."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from envaudit.knowledge.apis import capability_of
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.documents import UNKNOWN, items_in, items_in_text
from envaudit.static.data.findings import capability_in_data, described
from envaudit.static.data.hazards import EmbeddedCode, Item, NamedCallable
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import Context, Hit, quoted
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import DictValue, External, ListValue, Values

_ANNOTATION = Cap(2000, Effect.CAUTIOUS, "An annotation of over {limit} characters counts as code.")
_PLAIN_CALLEE = re.compile(r"(?!.*__)[\w.]+")


def check_unit(context: Context, unit: Unit) -> None:
    for literal in unit.scope.documents:
        hits = {}
        for item in _items(context.evaluator.values(unit, literal.value)):
            if hit := _hit(context, unit, literal.span, item):
                hits[hit.message] = hit
        context.hits += hits.values()
    for literal in unit.scope.annotations:
        for text in _strings(_plain(context.evaluator.values(unit, literal.value), {})):
            if _runs_code(text):
                message = f"The annotation {quoted(text)} runs as Python when it is evaluated."
                context.hits.append(Hit("code-execution", unit, literal.span, message, (text,)))


def _items(values: Values) -> Iterator[Item]:
    for value in _plain(values, {}):
        yield from items_in_text(value) if isinstance(value, str) else items_in(value)


def _hit(context: Context, unit: Unit, span: f.SourceRange, item: Item) -> Hit | None:
    if isinstance(item, EmbeddedCode):
        return Hit(item.rule, unit, span, f"A literal {item.action}.", (item.action,))
    # A name that the code computes is left to the check of the call that imports it.
    if not isinstance(item, NamedCallable) or UNKNOWN in item.name or "." not in item.name:
        return None
    found = context.evaluator.object_named(":".join(item.name.rsplit(".", 1)), unit.module)
    for name in (item.name, *(value.name for value in found if isinstance(value, External))):
        if capability := capability_in_data(item._replace(name=name)):
            message = f"Configuration in the code has its loader call `{described(name)}`."
            return Hit("data-names-callable", unit, span, message, (name,), name, capability)
    return None


def _plain(values: Values, made: dict[int, Any]) -> list[Any]:
    """The strings and containers among these, as a reader of JSON would give them."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode("utf-8", "replace")
            found.append(text.replace(f.HOLE, "unknown"))
        elif id(value) in made:
            found.append(made[id(value)])
        elif isinstance(value, ListValue):
            found.append(made.setdefault(id(value), []))
            found[-1] += [x for cell in (*value.cells, value.rest) for x in _plain(cell, made)]
        elif isinstance(value, DictValue):
            found.append(copies := made.setdefault(id(value), []))
            entries = {key: _plain(options, made) for key, options in value.entries.items()}
            first = {key: options[0] for key, options in entries.items() if options}
            # A key can have several values, and each must be seen under it.
            copies += [first, *({k: x} for k, options in entries.items() for x in options[1:])]
            copies += _plain(value.rest, made)
    return found


def _strings(document: list[Any]) -> Iterator[str]:
    pending, seen = [document], set()
    while pending:
        if isinstance(node := pending.pop(), str):
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            pending += node.values() if isinstance(node, dict) else node


def _runs_code(annotation: str) -> bool:
    """Whether it calls anything but a harmless name, such as the `Field` in an `Annotated`."""
    if "(" not in annotation or _ANNOTATION.exceeded(len(annotation)):
        return "(" in annotation
    with suppress(SyntaxError, ValueError, MemoryError), warnings.catch_warnings(action="ignore"):
        nodes = ast.walk(ast.parse(annotation.strip(), mode="eval"))
        return any(
            not _PLAIN_CALLEE.fullmatch(name)
            or capability_of(name if "." in name else f"builtins.{name}")
            for name in (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
        )
    return False
