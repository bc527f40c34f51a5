"""Making values that fit a JSON Schema."""

from __future__ import annotations

from itertools import cycle
from typing import Any

DEEPEST_SCHEMA = 8
FORMATS = {"date": "2024-01-02", "date-time": "2024-01-02T03:04:05Z", "time": "03:04:05"}


def instance_of(
    schema: dict[str, Any], *texts: str, variant: int = 0, number: int | None = None
) -> Any:
    """A small valid value, whose free strings take the `texts` in turn.

    Each `variant` picks other members of enums, booleans and numbers. Odd ones fill in
    the optional fields too. `number` is taken wherever it is within bounds.
    """
    supply = cycle(texts)

    def example(part: Any, depth: int) -> Any:
        if depth > DEEPEST_SCHEMA or not isinstance(part, dict):
            return None
        if "$ref" in part:
            definitions = schema.get("$defs") or schema.get("definitions", {})
            return example(definitions.get(part["$ref"].rpartition("/")[2]), depth + 1)
        if "const" in part or part.get("enum"):
            return part["const"] if "const" in part else part["enum"][variant % len(part["enum"])]
        choices = part.get("anyOf") or part.get("oneOf") or part.get("allOf")
        if choices:
            return example(choices[0], depth + 1)
        kind = part.get("type", "object" if "properties" in part else None)
        kind = kind[0] if isinstance(kind, list) else kind
        if kind == "object":
            return {
                name: example(field, depth + 1)
                for name, field in part.get("properties", {}).items()
                if name in part.get("required", ()) or variant % 2 or _is_blank_text(field)
            }
        if kind == "array":
            items = part.get("prefixItems") or [part.get("items", {})] * part.get("minItems", 1)
            return [example(item, depth + 1) for item in items]
        if kind in ("integer", "number"):
            lowest = part.get("minimum", part.get("exclusiveMinimum", -1) + 1)
            chosen = lowest + variant % 3 if number is None else max(lowest, number)
            return min(chosen, part.get("maximum", chosen))
        if kind == "boolean":
            return variant % 4 in (1, 2)
        return FORMATS.get(part.get("format", "")) or next(supply)[: part.get("maxLength")]

    return example(schema, 0)


def _is_blank_text(field: Any) -> bool:
    if not isinstance(field, dict):
        return False
    kinds = [choice.get("type") for choice in field.get("anyOf", [field])]
    return kinds[0] == "string" and not field.get("default")
