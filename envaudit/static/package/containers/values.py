"""Flattens a YAML or TOML document into its plain values, each with the keys that lead to it."""

from collections.abc import Iterator
from typing import NamedTuple

from envaudit.formats.toml import parse_toml
from envaudit.static.package.submission import line_at

_MAX_NODES = 100_000  # YAML's aliases let a small file stand for a huge one.
_MAX_PLACED = 1000


class Value(NamedTuple):
    keys: tuple[str, ...]
    """Positions in lists are left out."""
    text: str
    line: int | None


class Unparsed(Exception):
    pass


def yaml_values(text: str) -> list[Value]:
    import yaml  # Slow to import, and most submissions have no such file.

    try:
        # Composing stops short of constructing, so no tag has any effect.
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise Unparsed(str(error).splitlines()[0]) from error
    pending: list[tuple[tuple[str, ...], yaml.Node]] = [((), node) for node in documents]
    values: list[Value] = []
    for _ in range(_MAX_NODES):
        if not pending:
            return values[::-1]
        keys, node = pending.pop()
        if isinstance(node, yaml.MappingNode):
            for key, child in node.value:
                name = _encodable(key.value) if isinstance(key, yaml.ScalarNode) else "?"
                pending.append((keys if name == "<<" else (*keys[:20], name), child))
        elif isinstance(node, yaml.SequenceNode):
            pending += [(keys, child) for child in node.value]
        else:
            text = "" if node.tag.endswith(":null") else _encodable(node.value)
            values.append(Value(keys, text, node.start_mark.line + 1))
        if len(pending) > _MAX_NODES:
            break
    raise Unparsed("its aliases expand too far")


def _encodable(text: str) -> str:
    """YAML's escapes can spell half of a surrogate pair, which a report cannot hold."""
    return text.encode("utf-8", "replace").decode()


def toml_values(text: str) -> list[Value]:
    try:
        flat = list(_flatten((), parse_toml(text)))
    except (ValueError, RecursionError) as error:
        raise Unparsed(str(error)) from error
    values = []
    for number, (keys, item) in enumerate(flat):
        position = (
            text.find(item if isinstance(item, str) else keys[-1]) if number < _MAX_PLACED else -1
        )
        values.append(Value(keys, str(item), line_at(text, position) if position >= 0 else None))
    return values


def _flatten(keys: tuple[str, ...], item: object) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(item, dict):
        for key, child in item.items():
            yield from _flatten((*keys, key), child)
    elif isinstance(item, list):
        for child in item:
            yield from _flatten(keys, child)
    else:
        yield keys, item
