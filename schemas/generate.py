"""Write the JSON Schemas from the types that envaudit itself reads and writes.

Run: python schemas/generate.py
"""

import ast
import inspect
import itertools
import json
from pathlib import Path

import msgspec

from envaudit.model.record import Record
from envaudit.model.report import SCHEMA_VERSION, Report
from envaudit.policy import Policy, WaiverFile

FOLDER = Path(__file__).parent


def schemas() -> dict[str, str]:
    """Each file's name and text."""
    report = _schema(Report, "envaudit report")
    # The type has a default for it, but a saved report must state its version.
    report["properties"]["schema_version"] = {"const": SCHEMA_VERSION}
    report["required"].insert(0, "schema_version")
    made = {
        "report": report,
        "policy": _schema(Policy, "envaudit policy file"),
        "waivers": _schema(WaiverFile, "envaudit waiver file"),
    }
    return {f"{name}.schema.json": json.dumps(each, indent=2) + "\n" for name, each in made.items()}


def _schema(root: type[Record], title: str) -> dict:
    definitions = msgspec.json.schema(root)["$defs"]
    for record in _records(msgspec.inspect.type_info(root)):
        properties = definitions[record.__name__]["properties"]
        stored_names = {field.name: field.encode_name for field in msgspec.structs.fields(record)}
        for name, description in _field_docstrings(record).items():
            properties[stored_names[name]]["description"] = description
    top = definitions.pop(root.__name__) | {"title": title}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}


def _records(node: object) -> set[type[Record]]:
    """The record types in a tree of msgspec's type descriptions."""
    if isinstance(node, msgspec.inspect.StructType):
        return {node.cls} | _records(tuple(field.type for field in node.fields))
    if isinstance(node, msgspec.inspect.Type):
        return _records(msgspec.structs.astuple(node))
    return set().union(*map(_records, node)) if isinstance(node, tuple) else set()


def _field_docstrings(record: type[Record]) -> dict[str, str]:
    """Python drops the string under a field, so it is read from the source."""
    docstrings = {}
    for pair in itertools.pairwise(ast.parse(inspect.getsource(record)).body[0].body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings


if __name__ == "__main__":
    for file_name, content in schemas().items():
        (FOLDER / file_name).write_text(content, encoding="utf-8", newline="\n")
