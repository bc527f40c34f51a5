"""The code of a notebook as plain Python, and where each of its lines is in the file."""

import json
import re
from typing import Any

from envaudit.static.source import facts as f

_SOURCE_KEY = re.compile(r'(?<!\\)"(?:source|input)"\s*:\s*(?=["\[])')
_STRING = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*+")')
_ESCAPE = re.compile(r"(\s*)(?:([\w, ]+=)\s*)?(!!?|%)(?!=)(.*)")
_HELP = re.compile(r"(\s*)(?:\?+[\w.]+|[\w.]+\?+)\s*$")
_SHELL_MAGICS = {"sx", "system", "sc", "pip", "conda", "mamba", "uv", "run"}
_SHELL_CELLS = {"bash", "sh", "script", "system", "sx", "!", "perl", "ruby", "cmd"}
_TEXT_CELLS = {"html", "HTML", "markdown", "latex", "svg", "javascript", "js", "sql"}
_PYTHON_MAGICS = {"time", "timeit", "prun", "debug"}


def notebook_code(content: bytes) -> tuple[list[tuple[int, str]], list[f.NotebookLine]]:
    """Each code cell with its first line, counted through the code of all cells."""
    text = content.decode(json.detect_encoding(content)).replace("\r\n", "\n")
    pieces: list[tuple[int, str]] = []
    places: list[f.NotebookLine] = []
    located = _lines_of_sources(text)
    for number, cell in enumerate(_cells(json.loads(text)), 1):
        source = cell.get("source", cell.get("input", ""))
        source = "".join(map(str, source)) if isinstance(source, list) else str(source)
        file_lines = located[source].pop(0) if located.get(source) else [1]
        if cell.get("cell_type") != "code":
            continue
        lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        pieces.append((len(places) + 1, _as_python(lines)))
        for index in range(len(lines)):
            places.append(
                f.NotebookLine(file_lines[min(index, len(file_lines) - 1)], number, index + 1)
            )
    return pieces, places


def _cells(document: Any) -> list[dict[str, Any]]:
    try:
        sheets = [document] if "cells" in document else document["worksheets"]
        return [dict(cell) for sheet in sheets for cell in sheet["cells"]]
    except (KeyError, TypeError) as error:
        raise ValueError("it has no list of cells") from error


def _lines_of_sources(text: str) -> dict[str, list[list[int]]]:
    """For each cell's source, the line of the file that holds each of its lines."""
    found: dict[str, list[list[int]]] = {}
    line, counted = 1, 0
    for key in _SOURCE_KEY.finditer(text):
        is_list = text[key.end()] == "["
        position, source = key.end() + is_list, ""
        lines: list[int] = []
        while (string := _STRING.match(text, position)) and (is_list or not lines):
            line += text.count("\n", counted, string.start(1))
            counted, position = string.start(1), string.end()
            part = json.loads(string[1])
            source += part
            lines += [line] * max(part.count("\n") + (not part.endswith("\n")), 1)
        found.setdefault(source, []).append(lines or [line])
    return found


def _as_python(lines: list[str]) -> str:
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines[first].startswith("%%"):
        magic = (lines[first][2:].split() or [""])[0]
        body = lines[first + 1 :]
        if magic in _SHELL_CELLS:
            return "\n" * first + _shell("\n".join(body))
        if magic in ("writefile", "file"):
            return "\n" * first + f"open({lines[first].split()[-1]!r}, 'w')"
        lines = [""] * (first + 1) + ([] if magic in _TEXT_CELLS else body)
    converted: list[str] = []
    pending = iter(lines)
    for line in pending:
        continued = 0
        while _ESCAPE.match(line) and line.endswith("\\"):
            line, continued = line[:-1] + next(pending, ""), continued + 1
        converted += [_line_as_python(line), *[""] * continued]
    return "\n".join(converted)


def _line_as_python(line: str) -> str:
    if asked := _HELP.match(line):
        return f"{asked[1]}pass"
    escape = _ESCAPE.match(line)
    # `% name` on a line of its own is the operator, inside brackets.
    if not escape or (escape[3] == "%" and not escape[4][:1].isalpha()):
        return line
    indent, target, sign, rest = escape[1], escape[2] or "", escape[3], escape[4]
    magic, _, argument = rest.partition(" ")
    if sign != "%" or magic in _SHELL_MAGICS:
        return f"{indent}{target}{_shell(argument if magic in ('sx', 'system') else rest)}"
    if magic in _PYTHON_MAGICS:
        return indent + target + re.sub(r"^(-\w+\s+(\d+\s+)?)*", "", argument.strip())
    return f"{indent}{target}None"


def _shell(command: str) -> str:
    return f"__import__('os').system({command!r})"
