"""Making up a value that fits a JSON Schema."""

from __future__ import annotations

from typing import Any

DEEPEST = 8


def example_of(schema: dict[str, Any], text: str) -> Any:
    """A small valid value, with `text` in each free string."""

    def example(part: dict[str, Any], depth: int) -> Any:
        if depth > DEEPEST:
            return None
        if "$ref" in part:
            return example(schema["$defs"][part["$ref"].rpartition("/")[2]], depth + 1)
        if "const" in part or "enum" in part:
            return part["const"] if "const" in part else part["enum"][0]
        choices = part.get("anyOf") or part.get("oneOf") or part.get("allOf")
        if choices:
            return example(choices[0], depth + 1)
        kind = part.get("type")
        if kind == "object":
            return {
                name: example(field, depth + 1)
                for name, field in part.get("properties", {}).items()
                if name in part.get("required", ()) or _is_blank_text(field)
            }
        if kind == "array":
            return [example(part.get("items", {}), depth + 1)] * part.get("minItems", 1)
        if kind in ("integer", "number"):
            lowest = part.get("minimum", part.get("exclusiveMinimum", -1) + 1)
            return min(lowest, part.get("maximum", lowest))
        return False if kind == "boolean" else text[: part.get("maxLength")]

    return example(schema, 0)


def _is_blank_text(field: dict[str, Any]) -> bool:
    kinds = [choice.get("type") for choice in field.get("anyOf", [field])]
    return kinds[0] == "string" and not field.get("default")
