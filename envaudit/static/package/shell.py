"""Matches commands against patterns, which need no grammar and no whole script.

So they also serve for PowerShell, and for the parts of a command line that Python source holds.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final, NamedTuple

from envaudit.knowledge.literals import is_one_of
from envaudit.knowledge.scripts import ScriptBehaviour, script_behaviours
from envaudit.static.caps import Cap, Effect

MENTION = "shell-script"
"""The rule of a behaviour that is only worth a remark, and only if its line shows no other."""

_TOO_LONG = "A command that fetches or decodes is too long to check: over {limit} characters."
_WHOLE_COMMAND = Cap(2000, Effect.GAP, _TOO_LONG, remedy="Read the command.")
_PATTERN_REACH = Cap(400, Effect.GAP, _TOO_LONG, remedy="Read the command.")
"""How far the patterns in `rules/scripts.toml` look from a download for what runs it."""
_WINDOW_STEP: Final = 1000  # Windows of twice this overlap by more than a pattern's reach.

_SOURCE = r"\b(?:curl|wget|iwr|irm|Invoke-(?:Web|Rest)\w+|base(?:32|64)|xxd|openssl)\s"
_RUNNER = r"\beval\b|\|\s*(?:sudo\s+)?[\w/]{0,40}?\b(?:\w{0,2}sh|iex|python[\d.]*|perl)\b"
_SOURCE_OR_RUNNER = re.compile(f"(?P<source>{_SOURCE})|(?P<runner>{_RUNNER})|&&|;", re.IGNORECASE)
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


class BehaviourMatch(NamedTuple):
    behaviour: ScriptBehaviour
    line: int
    command: str


def find_behaviours(
    script: str, path: str | None = None, line: int | None = None, only: tuple[str, ...] = ()
) -> Iterator[BehaviourMatch]:
    """The first line that shows each behaviour, or each of the rules in `only`.

    A gap names `path`, and `line` if given.
    """
    open_behaviours = [item for item in script_behaviours() if not only or item.rule in only]
    downloaded: set[str] = set()
    for number, command in _windows(script, path, line):
        labelled = _PATH.sub(_label, _HOME.sub("~", command))
        shown = [item for item in open_behaviours if item.pattern.search(labelled)]
        downloaded |= _saved_files(command)
        if downloaded and not downloaded.isdisjoint(map(_file_name, _RUN.findall(command))):
            shown += [item for item in open_behaviours if item.rule == "script-runs-download"]
        for behaviour in {item.rule: item for item in reversed(shown)}.values():
            if behaviour.rule != MENTION or len(shown) == 1:
                yield BehaviourMatch(behaviour, number, command)
        open_behaviours = [item for item in open_behaviours if item not in shown]


def download_match(script: str, line: int) -> BehaviourMatch:
    """For a download that is known to run at this line, named as the patterns would name it."""
    behaviour = next(item for item in script_behaviours() if item.rule == "script-runs-download")
    earlier = [command for number, command in _commands(script) if number <= line]
    return BehaviourMatch(behaviour, line, "".join(earlier[-1:])[: 2 * _WINDOW_STEP])


def _windows(script: str, path: str | None, line: int | None) -> Iterator[tuple[int, str]]:
    """Long commands come in overlapping windows, since the patterns are slow on long text."""
    for number, command in _commands(script):
        # Padding can part a download from what runs it, so that no pattern sees both.
        words = list(_SOURCE_OR_RUNNER.finditer(command))
        if any(word["source"] for word in words):
            _WHOLE_COMMAND.exceeded(len(command), path, line or number)
        for first, second in pairwise(words):
            if {first.lastgroup, second.lastgroup} == {"source", "runner"}:
                _PATTERN_REACH.exceeded(second.start() - first.end(), path, line or number)
        for start in range(0, max(1, len(command) - _WINDOW_STEP), _WINDOW_STEP):
            yield number, command[start : start + 2 * _WINDOW_STEP]


def _label(match: re.Match[str]) -> str:
    """The patterns know a sensitive path by the name of its list."""
    path = match[0].replace("\\", "/")
    if path.isalpha():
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
            yield number - len(parts) + 1, command
        parts = []


def _saved_files(command: str) -> set[str]:
    names: set[str] = set()
    for arguments in _DOWNLOAD.findall(command):
        names.update(map(_file_name, [*_SAVED_AS.findall(arguments), *_ADDRESS.findall(arguments)]))
    return names - {"-", "null", ""}


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
