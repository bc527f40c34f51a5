"""Writes the JSON report, which every other format can be made from, and reads it back."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from envaudit.model.errors import UsageError
from envaudit.model.limits import MIB
from envaudit.model.report import SCHEMA_VERSION, Report
from envaudit.render.text import inert_json

LARGEST_MIB = 256

_REMEDY = "Save one with `envaudit vet TARGET --format json --output report.json`."
_NEXT_VALUE = re.compile(r"\S")


def render_json(report: Report) -> str:
    return inert_json(msgspec.to_builtins(report))


def render_json_lines(reports: Sequence[Report]) -> str:
    return "".join(inert_json(msgspec.to_builtins(report), indent=None) for report in reports)


def load_report(path: str | os.PathLike[str]) -> Report:
    first, *others = load_reports(path)
    if others:
        raise UsageError(
            f"{path} holds {len(others) + 1} reports, and one is needed.",
            "Each line is a whole report: save the one that you want in a file of its own.",
        )
    return first


def load_reports(path: str | os.PathLike[str]) -> list[Report]:
    """The one or more reports in a file."""
    try:
        with Path(path).open("rb") as file:
            return read_reports(file, str(path))
    except OSError as error:
        raise UsageError(f"Cannot read the report {path}: {error.strerror}.", _REMEDY) from error


def read_reports(stream: BinaryIO, name: str) -> list[Report]:
    content = stream.read(LARGEST_MIB * MIB + 1)
    if len(content) > LARGEST_MIB * MIB:
        raise UsageError(f"{name} is over {LARGEST_MIB} MiB, the limit for a report.", _REMEDY)
    try:
        # PowerShell's `>` writes UTF-16, and Notepad may add a byte-order mark.
        values = list(_json_values(content.decode(json.detect_encoding(content))))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a JSON report: {error}.", _REMEDY) from error
    if not values:
        raise UsageError(f"{name} is empty.", _REMEDY)
    return [_to_report(value, name) for value in values]


def _json_values(text: str) -> Iterator[object]:
    decoder = json.JSONDecoder(parse_constant=_refuse_constant)
    position = 0
    while start := _NEXT_VALUE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _to_report(value: object, name: str) -> Report:
    version = value.get("schema_version") if isinstance(value, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UsageError(f"{name} is not an envaudit report: it has no schema_version.", _REMEDY)
    if version > SCHEMA_VERSION:
        raise UsageError(
            f"{name} has schema_version {version}, and this envaudit reads up to {SCHEMA_VERSION}.",
            "Upgrade envaudit, or make the report again with this version.",
        )
    try:
        return msgspec.convert(value, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{name} is a damaged report: {error}.", _REMEDY) from error
