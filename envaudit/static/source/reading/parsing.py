"""From a file's bytes to its facts. Nothing here runs the file."""

import ast
import codecs
import io
import tokenize
import warnings
from enum import StrEnum

from envaudit.static.source import facts as f
from envaudit.static.source.reading.extraction import extract_facts
from envaudit.static.source.reading.notebooks import notebook_code

UNREADABLE = (SyntaxError, ValueError, LookupError)


class Form(StrEnum):
    MODULE = "module"
    NOTEBOOK = "notebook"
    PATH_FILE = "pth"


class NeedsWorker(Exception):
    """The file nests deeply, or needs LibCST, whose parser can crash its process."""


def read_facts(content: bytes, form: Form, *, in_worker: bool) -> f.Facts:
    try:
        if form is Form.MODULE:
            return extract_facts(parse(decode(content), in_worker)[0])
        if form is Form.NOTEBOOK:
            return _facts_of_pieces(*notebook_code(content), in_worker)
        return _facts_of_pieces(_path_file_code(content), [], in_worker)
    except UNREADABLE as error:
        return f.Facts(problems=[_problem(error)])


def decode(content: bytes) -> str:
    """The text that Python would compile: by its coding line, with every line ending as `\\n`."""
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    return content.decode(encoding)


def _facts_of_pieces(
    pieces: list[tuple[int, str]], places: list[f.NotebookLine], in_worker: bool
) -> f.Facts:
    """Each cell or line stands alone, so one that does not parse hides no other."""
    problems: list[f.Problem] = []
    body: list[ast.stmt] = []
    for first_line, text in pieces:
        try:
            body += ast.increment_lineno(parse(text, in_worker)[0], first_line - 1).body
        except UNREADABLE as error:
            problems.append(_problem(error, first_line))
    facts = extract_facts(ast.Module(body, []))
    facts.places, facts.problems = places, problems
    return facts


def parse(text: str, in_worker: bool) -> tuple[ast.Module, str]:
    """The tree, and the text that it is the tree of."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text), text
        except SyntaxError as error:
            if not in_worker:
                raise NeedsWorker from error
            from envaudit.static.source.reading.newer_syntax import lower

            lowered = lower(text)
            if lowered is None:
                raise
            return ast.parse(lowered), lowered


def _path_file_code(content: bytes) -> list[tuple[int, str]]:
    """The lines that `site` runs. Newer versions split on more characters than older ones."""
    text = content.removeprefix(codecs.BOM_UTF8).decode("utf-8", "replace")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [
        (number, code)
        for number, line in enumerate(lines, 1)
        for code in dict.fromkeys([line, *line.splitlines()])
        if code.startswith(("import ", "import\t"))
    ]


def _problem(error: Exception, first_line: int | None = None) -> f.Problem:
    line, detail = first_line, str(error)
    if isinstance(error, SyntaxError):
        detail = error.msg
        line = error.lineno + (first_line or 1) - 1 if error.lineno else first_line
    detail = detail.encode("utf-8", "replace").decode()[:200].rstrip(".")
    return f.Problem("unparsed-source", f"The code cannot be parsed: {detail}.", line)
