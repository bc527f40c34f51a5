"""From a file's bytes to its facts. Nothing here runs the file."""

import ast
import codecs
import io
import tokenize
import warnings
from contextlib import suppress
from enum import StrEnum

from envaudit.model.finding import Gap
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.reading.extraction import extract_facts
from envaudit.static.source.reading.notebooks import MagicCalls, notebook_code, other_language
from envaudit.static.source.reading.tables import Tables

UNREADABLE = (SyntaxError, ValueError, LookupError)
_WHOLE = Cap(500_000, Effect.HARMLESS, "Past {limit} bytes, tables are parsed in pieces.")
_DETAIL = Cap(200, Effect.HARMLESS, "A parser's message is cut at {limit} characters.")


class Form(StrEnum):
    MODULE = "module"
    NOTEBOOK = "notebook"
    PATH_FILE = "pth"


class NeedsWorker(Exception):
    """The file nests deeply, or needs LibCST, whose parser can crash its process."""


def read_facts(content: bytes, form: Form, *, in_worker: bool) -> f.Facts:
    try:
        places: list[f.NotebookLine] = []
        if form is Form.MODULE:
            return _facts_of(_parse_lazily(decode(content), 1, len(content), in_worker))
        if form is Form.NOTEBOOK:
            pieces, places = notebook_code(content)
        else:
            pieces = _path_file_code(content)
        facts = _facts_of_pieces(pieces, places, in_worker)
        if form is Form.NOTEBOOK and (language := other_language(content)):
            reason = f"The notebook's kernel runs {_DETAIL.first(language)!a}, not Python."
            remedy = "Remove the notebook, or read it and record a waiver."
            facts.gaps.insert(
                0, Gap(path=None, kind="unparsed-source", reason=reason, remedy=remedy)
            )
        return facts
    except UNREADABLE as error:
        return f.Facts(gaps=[_gap(error)])


def _facts_of(body: list[ast.stmt]) -> f.Facts:
    with warnings.catch_warnings(action="ignore"):  # Tables are still to be parsed.
        return extract_facts(ast.Module(body, []))


def _parse_lazily(text: str, first_line: int, file_size: int, in_worker: bool) -> list[ast.stmt]:
    if _WHOLE.exceeded(file_size):
        tables = Tables(text, first_line)
        with suppress(SyntaxError):  # Then a run may have been no part of a literal.
            body = _parse_lazily(tables.outline, first_line, 0, in_worker)
            if tables.restore(ast.Module(body, [])):
                return body
    tree, _ = parse(text, in_worker)
    if "run_line_magic" in text or "run_cell_magic" in text or ".magic(" in text:
        tree = MagicCalls().visit(tree)
    return (ast.increment_lineno(tree, first_line - 1) if first_line > 1 else tree).body


def parse_outline(text: str, in_worker: bool) -> tuple[ast.Module, str]:
    """As `parse`, without the contents of large tables, in which bandit would find nothing."""
    if _WHOLE.exceeded(len(text)):
        with suppress(SyntaxError):
            return parse(Tables(text, 1).outline, in_worker)
    return parse(text, in_worker)


def decode(content: bytes) -> str:
    """The text that Python would compile: by its coding line, with every line ending as `\\n`."""
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    return content.decode(encoding)


def _facts_of_pieces(
    pieces: list[tuple[int, str]], places: list[f.NotebookLine], in_worker: bool
) -> f.Facts:
    """Each cell or line stands alone, so one that does not parse hides no other."""
    gaps: list[Gap] = []
    size = sum(len(text) for _, text in pieces)
    body: list[ast.stmt] = []
    for first_line, text in pieces:
        try:
            body += _parse_lazily(text, first_line, size, in_worker)
        except UNREADABLE as error:
            gaps.append(_gap(error, first_line))
    facts = _facts_of(body)
    facts.places, facts.gaps = places, gaps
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


def _gap(error: Exception, first_line: int | None = None) -> Gap:
    line, detail = first_line, str(error)
    if isinstance(error, SyntaxError):
        detail = error.msg
        line = error.lineno + (first_line or 1) - 1 if error.lineno else first_line
    detail = _DETAIL.first(detail.encode("utf-8", "replace").decode()).rstrip(".")
    reason = f"The code cannot be parsed: {detail}."
    remedy = "Mend or remove the file, or read it and record a waiver."
    return Gap(path=None, kind="unparsed-source", reason=reason, line=line, remedy=remedy)
