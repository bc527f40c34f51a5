"""Finds tricks that make source read differently to a person than to Python.

Cheap checks of the text give candidates. Only when there is one does LibCST say whether it lies
in code, a string or a comment, which decides whether it hides anything.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Location, Observations
from envaudit.model.vocabulary import Action
from envaudit.static.caps import Cap, Effect
from envaudit.static.hidden_text.candidates import (
    Candidate,
    SourceText,
    TokenKind,
    character_candidates,
    settings,
    spacing_candidates,
)
from envaudit.static.hidden_text.encoding import decode, misleading_encoding
from envaudit.static.hidden_text.tokens import token_kinds

__all__ = ["examine", "suppressions"]

_RELATED_LINES = Cap(10, Effect.HARMLESS, "Further lines of one kind are only counted.")


def examine(path: str, data: bytes) -> Observations:
    """The findings of one Python file, at most one a rule. They have no phase."""
    text = SourceText(decode(data))
    candidates = [
        *misleading_encoding(data),
        *character_candidates(text),
        *spacing_candidates(text),
    ]
    by_rule: dict[str, list[tuple[Candidate, TokenKind | None]]] = defaultdict(list)
    for candidate, where in _confirmed(text, candidates):
        by_rule[candidate.rule].append((candidate, where))
    return Observations(findings=tuple(_finding(path, text, found) for found in by_rule.values()))


def suppressions(findings: Iterable[Finding], read: Callable[[str], bytes]) -> list[Finding]:
    """A note for each comment that asks scanners to skip the lines of one of these findings."""
    risky: dict[str, dict[int, Finding]] = defaultdict(dict)
    for finding in findings:
        if finding.path and finding.line and finding.action is not Action.NOTE:
            for line in (finding.line, finding.end_line or finding.line):
                risky[finding.path].setdefault(line, finding)

    notes = []
    for path, by_line in risky.items():
        text = SourceText(decode(read(path)))
        candidates = [found for line in by_line if (found := _suppression(text, line))]
        for candidate, _ in _confirmed(text, candidates):
            line, column = text.position(candidate.offset)
            notes.append(
                rule(candidate.rule).finding(
                    candidate.message,
                    identity=(by_line[line].fingerprint,),
                    path=path,
                    line=line,
                    column=column + 1,
                    phase=by_line[line].phase,
                )
            )
    return notes


def _suppression(text: SourceText, line: int) -> Candidate | None:
    content = text.line(line)
    pattern = re.compile(settings().suppression)
    found = "#" in content and pattern.search(content, content.index("#"))
    if not found:
        return None
    may_be_in_string = any(quote in content[found.end() :] for quote in "'\"")
    return Candidate(
        rule="suppression-comment",
        offset=text.line_starts[line - 1] + found.start(),
        message=f"The comment `{found[0]}` asks scanners to skip this line. envaudit does not.",
        only_in=frozenset({TokenKind.COMMENT}) if may_be_in_string else None,
    )


def _confirmed(
    text: SourceText, candidates: list[Candidate]
) -> list[tuple[Candidate, TokenKind | None]]:
    """Those that lie where they do harm. One whose token is unknown is kept."""
    kinds = token_kinds(text, {candidate.offset for candidate in candidates if candidate.only_in})
    placed = [(candidate, kinds.get(candidate.offset)) for candidate in candidates]
    return [
        (candidate, where)
        for candidate, where in sorted(placed, key=lambda pair: pair[0].offset)
        if candidate.only_in is None or where is None or where in candidate.only_in
    ]


def _finding(
    path: str, text: SourceText, found: list[tuple[Candidate, TokenKind | None]]
) -> Finding:
    first, where = found[0]
    line, column = text.position(first.offset)
    messages = {text.position(candidate.offset)[0]: candidate.message for candidate, _ in found}
    others = [number for number in messages if number != line]
    message = first.message
    if where in (TokenKind.STRING, TokenKind.DOCSTRING, TokenKind.COMMENT):
        message += f" It is in a {where}."
    if others:
        message += f" The file has {len(messages)} such lines."
    return rule(first.rule).finding(
        message,
        # Each of these can change how any other line reads, so a waiver is for the whole file.
        identity=(path, text.content.replace("\r\n", "\n")),
        path=path,
        line=line,
        column=column + 1,
        related=tuple(
            Location(path=path, line=number, label=messages[number])
            for number in _RELATED_LINES.first(others)
        ),
    )
