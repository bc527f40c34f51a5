"""Reads a script as lines of commands. It does not interpret: a script is always shown as well."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envaudit.knowledge.literals import is_one_of
from envaudit.knowledge.scripts import Behaviour, script_behaviours

_MAX_LINE = 2000
_MESSAGE = re.compile(
    r"""(?:echo|printf|Write-Host)\s(?:[^"'|&;>`$\\]|\$(?!\()|\\.|'[^']*+'|"(?:[^"`$\\]|\$(?!\()|\\.)*+")*+(?:>&2)?""",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"#|::|@?rem\s", re.IGNORECASE)
_EMPTY_QUOTES = re.compile(r"""(?<=\w)(?:''|""|\\)(?=\w)""")  # `cu''rl` is `curl`.
_HOME = re.compile(r"""\$\{?HOME\b\}?(?:"(?=/))?|%USERPROFILE%|\$env:USERPROFILE""", re.IGNORECASE)
_PATH = re.compile(r"[\w.~/\\*-]+")
_DOWNLOAD = re.compile(r"\b(?:curl|wget)\s([^;|&]*)")
_SAVED_AS = re.compile(r"""(?:(?<!\S)-\w*[oO]\s*|--output(?:-document)?[= ]|>\s*)["']?([^\s"']+)""")
_ADDRESS = re.compile(r"""://[^\s"']+/([^\s"'/?]+)""")
_RUN = re.compile(
    r"""(?:^|[;&|(]|\bthen\s|\bsudo\s)\s*(?:(?:(?:ba|z|da)?sh|source|\.|python[\d.]*|perl)\s+(?:-\w+\s+)*)?["']?([^\s"';&|]+)"""
)


class Deed(NamedTuple):
    behaviour: Behaviour
    line: int
    command: str


def deeds(script: str) -> Iterator[Deed]:
    """The first line that shows each behaviour."""
    open_behaviours = list(script_behaviours())
    downloaded: set[str] = set()
    for number, command in _commands(script):
        labelled = _PATH.sub(_label, _HOME.sub("~", command))
        shown = [item for item in open_behaviours if item.pattern.search(labelled)]
        downloaded |= _saved_files(command)
        if downloaded and not downloaded.isdisjoint(map(_file_name, _RUN.findall(command))):
            shown += [item for item in open_behaviours if item.rule == "script-runs-download"]
        for behaviour in {item.rule: item for item in reversed(shown)}.values():
            yield Deed(behaviour, number, command)
        open_behaviours = [item for item in open_behaviours if item not in shown]


def _label(match: re.Match[str]) -> str:
    path = match[0].replace("\\", "/")
    if len(path) > 300 or path.isalpha():
        return match[0]
    kinds = ("startup_files", "credential_files")
    return next((kind for kind in kinds if is_one_of(kind, path)), match[0])


def _commands(script: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, raw in enumerate([*script.split("\n"), ""], 1):
        line = raw.strip()
        if not parts and _COMMENT.match(line):
            continue
        parts.append(line.removesuffix("\\"))
        if line.endswith(("\\", "|", "&&")):
            continue
        command = _EMPTY_QUOTES.sub("", " ".join(" ".join(parts).split()))
        if command and not _MESSAGE.fullmatch(command):
            # In overlapping pieces, so that no pattern meets a line that takes it long.
            for start in range(0, max(1, len(command) - _MAX_LINE // 2), _MAX_LINE // 2):
                yield number - len(parts) + 1, command[start : start + _MAX_LINE]
        parts = []


def _saved_files(command: str) -> set[str]:
    names: set[str] = set()
    for arguments in _DOWNLOAD.findall(command):
        names.update(map(_file_name, [*_SAVED_AS.findall(arguments), *_ADDRESS.findall(arguments)]))
    return names - {"-", "null", ""}


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
