"""Reads inline script metadata (PEP 723): the `# /// script` block of a Python file."""

import ast
from collections.abc import Iterator, Mapping
from mmap import ACCESS_READ, mmap
from pathlib import Path

from envaudit.formats.toml import parse_toml
from envaudit.intake import syntax
from envaudit.intake.metadata.builder import MetadataError, ProjectBuilder, lines_of, table
from envaudit.intake.metadata.pyproject import read_uv_settings
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile

_START, _END = "# /// script", "# ///"


def scripts_with_metadata(root: Path, files: Mapping[str, SnapshotFile]) -> Iterator[str]:
    for path, file in files.items():
        if file.kind in (FileKind.PYTHON, FileKind.SCRIPT):
            with open(f"{root}/{path}", "rb", buffering=0) as opened:
                is_small = file.size < MIB  # Then reading is quicker than mapping.
                content = (
                    opened.read() if is_small else mmap(opened.fileno(), 0, access=ACCESS_READ)
                )
            if content.find(_START.encode()) >= 0:
                yield path


def read_script(builder: ProjectBuilder, path: str) -> None:
    """The search is textual, as uv's is, so a block inside a string counts too."""
    blocks = list(_blocks(builder.text(path).split("\n")))
    errors = []
    for line, content in blocks:
        try:
            _read_block(builder, content, path)
        except ValueError as error:
            errors.append((line, f"its script block is malformed ({str(error)[:200]})"))
    errors += [(line, "it has more than one script block") for line, _ in blocks[1:]]
    # An example in a docstring or a template is not meant to be valid, and no runner accepts it.
    quoted = _quoted_lines(builder.text(path)) if errors else set()
    for line, cause in errors:
        if line not in quoted:
            raise MetadataError(cause, line)


def _blocks(lines: list[str]) -> Iterator[tuple[int, str]]:
    """A block ends at the last `# ///` in its run of comments. Without one, it is ignored."""
    start = end = None
    for number, line in enumerate([*lines, ""]):
        if line != "#" and not line.startswith("# "):
            if start is not None and end is not None:
                yield start + 1, "".join(f"{each[2:]}\n" for each in lines[start + 1 : end])
            start = end = None
        elif start is None:
            start = number if line == _START else None
        elif line == _END:
            end = number


def _read_block(builder: ProjectBuilder, content: str, path: str) -> None:
    from packaging.requirements import Requirement  # Slow to import, and few scripts need it.
    from packaging.specifiers import SpecifierSet

    document = parse_toml(content)
    dependencies, python = document.get("dependencies", []), document.get("requires-python", "")
    builder.require(lines_of(dependencies), path)
    read_uv_settings(builder, table(document, "tool", "uv"), path)
    if not isinstance(dependencies, list) or not all(isinstance(d, str) for d in dependencies):
        raise ValueError("`dependencies` is not a list of strings")
    if not isinstance(python, str):
        raise ValueError("`requires-python` is not a string")
    SpecifierSet(python)
    builder.describe(None, None, python)
    for text in dependencies:
        try:
            Requirement(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{text[:80]!r} is not a requirement") from error


def _quoted_lines(text: str) -> set[int]:
    module = syntax.parse(text.encode())
    strings = (
        n for n in ast.walk(module or ast.Pass()) if isinstance(n, ast.Constant | ast.JoinedStr)
    )
    return {line for node in strings for line in range(node.lineno + 1, node.end_lineno or 0)}
