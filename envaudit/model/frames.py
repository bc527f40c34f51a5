"""Adding the lines around a finding, for examiners that give only a place."""

import io
import tokenize
from collections.abc import Iterable
from itertools import groupby

from msgspec.structs import replace

from envaudit.model.finding import CodeFrame, Finding
from envaudit.model.snapshot import FileKind, Snapshot

_CONTEXT_LINES = 2
_LONGEST_SPAN = 8
_WIDEST_LINE = 400
_BYTES_READ = 16 * 1024 * 1024
# A notebook's line numbers are not those of its JSON.
_PLAIN_TEXT = (FileKind.PYTHON, FileKind.SCRIPT, FileKind.TEXT)


def with_frames(findings: Iterable[Finding], snapshot: Snapshot) -> list[Finding]:
    framed: list[Finding] = []
    for path, group in groupby(sorted(findings, key=_own_path), _own_path):
        in_file = list(group)
        wanted = any(finding.line and finding.frame is None for finding in in_file)
        lines = _lines(snapshot, path) if wanted else []
        framed += (_framed(finding, lines) for finding in in_file)
    return framed


def code_of(finding: Finding) -> str:
    """The lines of the finding itself as one, or its message if it has none."""
    if finding.frame is None or finding.line is None:
        return finding.message
    start = finding.line - finding.frame.first_line
    end = (finding.end_line or finding.line) - finding.frame.first_line
    code = " ".join(line.strip() for line in finding.frame.lines[start : end + 1])
    return code or finding.message


def _own_path(finding: Finding) -> str:
    """A dependency's file is not in the snapshot, even if one of that name is."""
    return "" if finding.package else finding.path or ""


def _lines(snapshot: Snapshot, path: str) -> list[str]:
    # The path may be the guest's word, so only a file of the snapshot is opened.
    file = snapshot.files.get(path)
    if file is None or file.kind not in _PLAIN_TEXT:
        return []
    with (snapshot.root / path).open("rb") as stream:
        content = stream.read(_BYTES_READ)
    try:
        text = content.decode(tokenize.detect_encoding(io.BytesIO(content).readline)[0], "replace")
    except (SyntaxError, LookupError, ValueError):
        text = content.decode("utf-8", "replace")
    # `splitlines` would also break at form feeds, which Python's line numbers do not.
    text = text.encode("utf-8", "replace").decode().replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\n").split("\n")


def _framed(finding: Finding, lines: list[str]) -> Finding:
    if finding.frame or not finding.line or not 0 < finding.line <= len(lines):
        return finding
    first = max(1, finding.line - _CONTEXT_LINES)
    last = min(finding.end_line or finding.line, finding.line + _LONGEST_SPAN) + _CONTEXT_LINES
    shown = tuple(
        line if len(line) <= _WIDEST_LINE else line[:_WIDEST_LINE] + "…"
        for line in lines[first - 1 : last]
    )
    return replace(finding, frame=CodeFrame(first_line=first, lines=shown))
