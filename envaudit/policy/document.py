"""Reading a TOML file that a person wrote, with errors that say where and what to write."""

import codecs
import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from envaudit.model.errors import UsageError

T = TypeVar("T")

Place = tuple[str | int, ...]
"""The keys and array positions that lead to a value."""

MAX_BYTES = 16 * 1024 * 1024
FORMAT_VERSION = 1

_MAX_LINES_SEARCHED = 100_000
_TYPOGRAPHIC = "\u2018\u2019\u201c\u201d\u201e\u00a0"


@dataclass(frozen=True)
class Document:
    name: str
    """How errors name the file."""
    text: str
    data: dict[str, Any]

    def error(self, place: Place, problem: str, remedy: str | None) -> UsageError:
        line = _line_of(self.text, place)
        where = f"{self.name}, line {line}" if line else self.name
        return UsageError(f"{where}: {problem}", remedy)

    def convert(self, shape: type[T]) -> T:
        version = self.data.get("version", FORMAT_VERSION)
        if type(version) is int and version > FORMAT_VERSION:
            raise self.error(
                ("version",),
                f"this envaudit reads version {FORMAT_VERSION}, and the file is version {version}.",
                "Upgrade envaudit.",
            )
        for place, problem, remedy in _faults(self.data, inspect.type_info(shape), ()):
            raise self.error(place, problem, remedy)
        try:
            return msgspec.convert(self.data, shape)
        except msgspec.ValidationError as error:
            raise self.error((), f"{error}.", None) from error


def read_document(path: Path, what: str) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    return parse_document(content, str(path), what)


def parse_document(content: bytes, name: str, what: str) -> Document:
    if len(content) > MAX_BYTES:
        raise UsageError(f"The {what} {name} is larger than {MAX_BYTES >> 20} MiB.")
    text = _decode(content, name)
    try:
        return Document(name, text, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        problem = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
        raise UsageError(
            f"The {what} {name} is not valid TOML: {problem}.", _syntax_hint(text, problem)
        ) from error


def suggest(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean `{close[0]}`?"
    return otherwise or f"The choices are {', '.join(f'`{choice}`' for choice in choices)}."


def _decode(content: bytes, name: str) -> str:
    """Notepad and PowerShell save with a byte-order mark, as UTF-16, or in a Windows code page."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        # The code page cannot be told from the bytes, and a wrong guess would garble a name.
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{name}, line {line}: this is not UTF-8 or UTF-16 text.", "Save the file as UTF-8."
        ) from error
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")


def _syntax_hint(text: str, problem: str) -> str | None:
    number = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if any(character in line for character in _TYPOGRAPHIC):
        return "That line has curly quotes or a no-break space. Type plain ones."
    if line.startswith("```"):
        return "Remove the Markdown fence around the text."
    if "\\" in line:
        return "Put text that holds a backslash in single quotes."
    if "Invalid value" in problem:
        return 'Text needs double quotes, as in `network = "reject"`.'
    if re.match(r"\s*[\w-]+:", line):
        return "Write `key = value`."
    return None


def _faults(
    value: Any, kind: inspect.Type, place: Place
) -> Iterator[tuple[Place, str, str | None]]:
    """msgspec finds the same faults, but names neither a table's key nor what would be right."""
    if isinstance(kind, inspect.AnyType):
        return
    if isinstance(kind, inspect.UnionType):  # Always `X | None`, and TOML has no null.
        yield from _faults(value, kind.types[0], place)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        yield from _table_faults(value, kind, place)
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        keys = _choices(kind.key_type)
        for key, item in value.items():
            if keys and key not in keys:
                yield (*place, key), f"unknown key `{_spell((*place, key))}`.", suggest(key, keys)
            yield from _faults(item, kind.value_type, (*place, key))
    elif isinstance(kind, inspect.VarTupleType) and isinstance(value, list):
        if kind.min_length and not value:
            yield place, f"`{_spell(place)}` is empty.", "List at least one."
        for position, item in enumerate(value):
            yield from _faults(item, kind.item_type, (*place, position))
    elif remedy := _misfit(value, kind, place):
        shown = {"dict": "a table", "list": "a list"}.get(type(value).__name__) or repr(value)[:80]
        yield place, f"`{_spell(place)}` cannot be {shown}.", remedy


def _table_faults(
    table: dict[str, Any], kind: inspect.StructType, place: Place
) -> Iterator[tuple[Place, str, str | None]]:
    fields = {field.encode_name: field for field in kind.fields}
    for key, item in table.items():
        if key in fields:
            yield from _faults(item, fields[key].type, (*place, key))
        else:
            yield (*place, key), f"unknown key `{_spell((*place, key))}`.", _key_hint(key, kind)
    for name, field in fields.items():
        if field.required and name not in table:
            yield place, f"`{_spell((*place, name))}` is missing.", f"Add `{name} = ...` to it."


def _key_hint(key: str, kind: inspect.StructType) -> str:
    for field in kind.fields:
        inner = field.type
        if isinstance(inner, inspect.StructType):
            if any(key == child.encode_name for child in inner.fields):
                return f"It belongs under `[{field.encode_name}]`."
        elif isinstance(inner, inspect.DictType) and key in _choices(inner.key_type):
            return f"It belongs in the table `{field.encode_name}` under this one."
    return suggest(key, (field.encode_name for field in kind.fields))


def _misfit(value: Any, kind: inspect.Type, place: Place) -> str | None:
    """What to write instead, or None if `value` is right."""
    if choices := _choices(kind):
        fits = value in choices and not isinstance(value, bool | float)
        if not fits and str(value) in map(str, choices):
            return "Write it without quotes."
        return None if fits else suggest(str(value), map(str, choices))
    match kind:
        case inspect.IntType() | inspect.FloatType():
            return _number_misfit(value, kind)
        case inspect.BoolType():
            return None if isinstance(value, bool) else "Write `true` or `false`, without quotes."
        case inspect.StrType(min_length=least):
            fits = isinstance(value, str) and len(value.strip()) >= (least or 0)
            return None if fits else "Write some text in double quotes."
        case inspect.DateType():
            fits = bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)))
            return None if fits else "Write a date as year-month-day, such as 2030-01-31."
        case inspect.VarTupleType(item_type=inspect.StructType()):
            return f"Start each entry with `[[{_spell(place)}]]`, in double brackets."
        case inspect.VarTupleType():
            return 'Write a list, such as `["one", "another"]`.'
    return f"Write a table that starts with `[{_spell(place)}]`."


def _number_misfit(value: Any, kind: inspect.IntType | inspect.FloatType) -> str | None:
    whole = isinstance(kind, inspect.IntType)
    highest = kind.le or 10**9  # Beyond this, timers and the kernel's counters overflow.
    lowest = -math.inf if kind.gt is None else kind.gt
    if type(value) in ((int,) if whole else (int, float)) and lowest < value <= highest:
        return None
    number = "a whole number" if whole else "a number"
    return f"Write {number} above {lowest} and up to {highest}, without quotes or a unit."


def _choices(kind: inspect.Type) -> tuple[Any, ...]:
    if isinstance(kind, inspect.EnumType):
        return tuple(member.value for member in kind.cls)
    return kind.values if isinstance(kind, inspect.LiteralType) else ()


def _spell(place: Place) -> str:
    return ".".join(key for key in place if isinstance(key, str))


def _line_of(text: str, place: Place) -> int | None:
    """The line that ends the value at `place`. tomllib keeps no positions, so this bisects."""
    lines = text.split("\n")
    if not place or len(lines) > _MAX_LINES_SEARCHED:
        return None
    absent, present = 0, len(lines)
    while present - absent > 1:
        middle = (absent + present) // 2
        if _holds(_parse_start(lines, middle), place):
            present = middle
        else:
            absent = middle
    return present


def _parse_start(lines: list[str], count: int) -> dict[str, Any]:
    """Parse the first `count` lines, and as many more as it takes to end their last value."""
    for end in range(count, min(count + 50, len(lines))):
        start = "\n".join(lines[:end])
        for closer in ("", "\n]"):
            try:
                return tomllib.loads(start + closer)
            except tomllib.TOMLDecodeError:
                continue
    return tomllib.loads("\n".join(lines))


def _holds(data: Any, place: Place) -> bool:
    try:
        for key in place:
            data = data[key]
    except LookupError:
        return False
    return True
