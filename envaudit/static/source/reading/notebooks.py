"""The code of a notebook as plain Python, and where each of its lines is in the file.

IPython's magics become the Python that does the same, also where they are written as calls.
"""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from envaudit.static.source import facts as f

_SOURCE_KEY = re.compile(r'(?<!\\)"(?:source|input)"\s*:\s*(?=["\[])')
_STRING = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*+")')
_ESCAPE = re.compile(r"(\s*)(?:([\w, ]+=)\s*)?(!!?|%)(?!=)(.*)")
_HELP = re.compile(r"(\s*)(?:\?+[\w.]+|[\w.]+\?+)\s*$")
_SHELL_MAGICS = {"sx", "system", "sc", "pip", "conda", "mamba", "micromamba", "uv", "run", "edit"}
_SHELL_MAGICS |= {"cat", "cp", "mv", "rm", "rmdir", "less", "more", "man", "rehashx", "R"}
# IPython's other default aliases. They too go to a shell, which matters if there is more to run.
_HARMLESS_ALIASES = {"ls", "ll", "lf", "lk", "lx", "ldir", "mkdir", "clear"}
_FURTHER_COMMAND = re.compile(r"[;&|`<>${]")
_SHELL_CELLS = {"bash", "sh", "script", "system", "sx", "!", "perl", "ruby", "cmd"}
_SHELL_CELLS |= {"R", "julia", "octave", "cython", "cython_inline", "fortran", "powershell"}
_TEXT_CELLS = {"html", "HTML", "markdown", "latex", "svg", "javascript", "js", "sql"}
_PYTHON_MAGICS = {"time", "timeit", "prun", "debug"}
_OPTIONS = re.compile(r"^(-\w+\s+(\d+\s+)?)*")
_OWN_EXTENSIONS = {"autoreload", "storemagic"}
# A cell of one line needs no `%`, unless it assigns to the name or calls it.
_AUTOMAGIC = re.compile(r"(\w+) +(?![=(,\[ ]|[-+*/|&]= |[-+*/] )")
_AUTOMAGICS = _SHELL_MAGICS | _HARMLESS_ALIASES | _PYTHON_MAGICS
_AUTOMAGICS |= {"alias", "env", "set_env", "load", "load_ext", "cd", "matplotlib"}
_MAGIC_CALLS = {"run_line_magic": "%{} {}", "run_cell_magic": "%%{} {}\n{}", "magic": "%{}"}
_OTHER_KERNELS = re.compile(r"(?:ba|z)?sh|ir|julia-[\d.]+|(?:java|type)script|deno|ruby|octave")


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


def other_language(content: bytes) -> str | None:
    """That of the notebook's kernel, unless it is Python. Jupyter picks the kernel by its name."""
    metadata = json.loads(content).get("metadata")
    kernel, info = (
        part if isinstance(metadata, dict) and isinstance(part := metadata.get(key), dict) else {}
        for key in ("kernelspec", "language_info")
    )
    if _OTHER_KERNELS.fullmatch(name := str(kernel.get("name"))):
        return name
    language = str(kernel.get("language") or info.get("name") or "python")
    return None if "python" in language.lower() else language


class MagicCalls(ast.NodeTransformer):
    """Puts what `run_line_magic` and its like would do before the statement that calls them."""

    def __init__(self) -> None:
        self._pending: list[ast.stmt] = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Call):
            self._pending += _statements_of_magic(node)
        if not isinstance(node, ast.stmt):
            return self.generic_visit(node)
        outer, self._pending = self._pending, []
        self.generic_visit(node)
        own, self._pending = self._pending, outer
        return [*own, node]


def _statements_of_magic(call: ast.Call) -> list[ast.stmt]:
    method = getattr(call.func, "attr", "")
    if method not in _MAGIC_CALLS or (method == "magic" and "ipy" not in ast.unparse(call.func)):
        return []
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    texts = [a.value for a in call.args if isinstance(a, ast.Constant) and isinstance(a.value, str)]
    tree = ast.parse(f"exec({ast.unparse(ast.Tuple(arguments))})")  # Unless more can be told.
    first = getattr(arguments[0], "value", None) if arguments else None
    if len(texts) == len(arguments) or first in ("matplotlib", "autoreload"):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            cell = _MAGIC_CALLS[method].format(*texts, "", "", "")
            cell = cell.replace("%%", "%", method == "magic" and cell.startswith("%%"))
            tree = ast.parse(_as_python(cell.split("\n")))
    for node in ast.walk(tree):
        ast.copy_location(node, call)
    return tree.body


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
    word = _AUTOMAGIC.match(lines[first])
    if word and word[1] in _AUTOMAGICS and not "".join(lines[first + 1 :]).strip():
        lines = [*lines[:first], f"%{lines[first]}", *lines[first + 1 :]]
    if (header := lines[first].lstrip()).startswith("%%"):
        magic, argument = [*header[2:].split(maxsplit=1), "", ""][:2]
        body = lines[first + 1 :]
        if magic in _SHELL_CELLS:
            return "\n" * first + _shell("\n".join(body))
        if magic in ("writefile", "file"):
            path = header.split()[-1].strip("'\"")
            return "\n" * first + f"open({path!r}, 'w')"
        setup = _OPTIONS.sub("", f"{argument} ") if magic == "timeit" else ""
        rest = [_as_python(body)] if body and magic not in _TEXT_CELLS else []
        return "\n".join([*[""] * first, setup, *rest])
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
    return indent + (target + _shell(rest) if sign != "%" else _line_magic(rest, target))


def _line_magic(line: str, target: str) -> str:
    """`target` is what comes before it, such as `files =`."""
    magic, argument = [*line.split(maxsplit=1), ""][:2]
    if magic in _SHELL_MAGICS or (magic in _HARMLESS_ALIASES and _FURTHER_COMMAND.search(argument)):
        return target + _shell(argument if magic in ("sx", "system") else line)
    if magic in _PYTHON_MAGICS:
        return target + (_line_as_python(_OPTIONS.sub("", argument.strip())) or "None")
    name, value = [*re.split(r"\s*=\s*|\s+", argument.strip(), maxsplit=1), ""][:2]
    code = ""
    is_shell_alias = magic == "alias_magic" and not _SHELL_CELLS.isdisjoint(argument.split())
    if value and (magic == "alias" or is_shell_alias):
        code = _shell(value)
    elif magic == "alias_magic" and value:  # The new name hides what is called.
        code = f"exec({argument!r})"
    elif magic in ("env", "set_env") and name:
        code = f"__import__('os').environ[{name!r}]" + (f" = {value!r}" if value else "")
    elif magic in ("load_ext", "reload_ext") and name not in _OWN_EXTENSIONS:
        code = f"__import__({name!r})"
    elif magic in ("load", "loadpy") and "://" in argument:
        code = f"__import__('urllib.request').request.urlopen({argument.split()[-1]!r})"
    elif magic == "config" and "(" in value:
        code = value
    # IPython evaluates what is in braces before the magic sees it.
    expanded = re.findall(r"\{([^{}(]*+\([^{}]*+)\}", argument) if magic != "config" else []
    return "; ".join([f"{target}None", *filter(None, [*map(str.strip, expanded), code])])


def _shell(command: str) -> str:
    return f"__import__('os').system({command!r})"
