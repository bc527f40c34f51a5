"""What hides source from a reader.

Cheap checks of the text name suspects. Only when there is one does LibCST say whether it lies in
code, a name, a string or a comment, which decides whether it hides anything.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Location, Observations
from envaudit.model.vocabulary import Action
from envaudit.static.hidden_text import characters, spacing
from envaudit.static.hidden_text.encoding import decode, misleading_encoding
from envaudit.static.hidden_text.placement import place
from envaudit.static.hidden_text.suspect import Place, Suspect, Text, settings

__all__ = ["examine", "suppressions"]

_MOST_RELATED = 10


def examine(path: str, data: bytes) -> Observations:
    """The findings of one Python file, at most one a rule. They have no phase."""
    text = Text(decode(data))
    suspects = [*misleading_encoding(data), *characters.suspects(text), *spacing.suspects(text)]
    by_rule: dict[str, list[tuple[Suspect, Place | None]]] = defaultdict(list)
    for suspect, where in _confirmed(text, suspects):
        by_rule[suspect.rule].append((suspect, where))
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
        text = Text(decode(read(path)))
        suspects = [found for line in by_line if (found := _suppression(text, line))]
        for suspect, _ in _confirmed(text, suspects):
            line, column = text.position(suspect.offset)
            notes.append(
                rule(suspect.rule).finding(
                    suspect.message,
                    identity=(by_line[line].fingerprint,),
                    path=path,
                    line=line,
                    column=column + 1,
                    phase=by_line[line].phase,
                )
            )
    return notes


def _suppression(text: Text, line: int) -> Suspect | None:
    content = text.line(line)
    found = "#" in content and settings().suppression_pattern.search(content, content.index("#"))
    if not found:
        return None
    may_be_in_string = any(quote in content[found.end() :] for quote in "'\"")
    return Suspect(
        rule="suppression-comment",
        offset=text.line_starts[line - 1] + found.start(),
        message=f"The comment `{found[0]}` asks scanners to skip this line. envaudit does not.",
        only_in=frozenset({Place.COMMENT}) if may_be_in_string else None,
    )


def _confirmed(text: Text, suspects: list[Suspect]) -> list[tuple[Suspect, Place | None]]:
    """Those that lie where they do harm. One that cannot be placed is kept."""
    places = place(text, {suspect.offset for suspect in suspects if suspect.only_in})
    placed = [(suspect, places.get(suspect.offset)) for suspect in suspects]
    return [
        (suspect, where)
        for suspect, where in sorted(placed, key=lambda pair: pair[0].offset)
        if suspect.only_in is None or where is None or where in suspect.only_in
    ]


def _finding(path: str, text: Text, found: list[tuple[Suspect, Place | None]]) -> Finding:
    first, where = found[0]
    line, column = text.position(first.offset)
    messages = {text.position(suspect.offset)[0]: suspect.message for suspect, _ in found}
    others = [number for number in messages if number != line]
    message = first.message
    if where in (Place.STRING, Place.DOCSTRING, Place.COMMENT):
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
            for number in others[:_MOST_RELATED]
        ),
    )
