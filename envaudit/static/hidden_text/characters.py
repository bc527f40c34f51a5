"""Cheap checks for characters that reorder text, cannot be seen, or imitate others."""

import builtins
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from envaudit.static.caps import Cap, Effect
from envaudit.static.hidden_text.candidates import (
    ANYWHERE,
    IN_CODE,
    QUOTED,
    Candidate,
    Text,
    TokenKind,
    settings,
)

_INVISIBLE = "invisible-characters"
_RIGHT_TO_LEFT = re.compile("[\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_DIRECTION_CONTROL = re.compile("[\u202a-\u202e\u2066-\u2069]")
# An embedding or an isolate that closes before the string or the comment can end.
_INSIDE = "[^'\"#\r\n\u202a-\u202e\u2066-\u2069]*"
_CLOSED_RUN = re.compile(f"[\u202a\u202b]{_INSIDE}\u202c|[\u2066-\u2068]{_INSIDE}\u2069")
_SUBDIVISION_FLAG = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f")
# Backspace, and every escape sequence but a colour. Attribute 8 conceals.
_TERMINAL_CONTROL = re.compile(r"\x08|\x1b(?:\[(?:\d+;)?0?8m|(?!\[[\d;]{0,40}m))")
_LONE_RETURN = re.compile(r"\r(?<![\r\n]\r)(?=[ \t]*[^\s])")
_WORD_OR_PATH = re.compile(r"[\w./:@-]+", re.ASCII)
_NEARBY = Cap(80, Effect.CAUTIOUS, "Text that is far from a character does not excuse it.")


def candidates(text: Text) -> Iterator[Candidate]:
    yield from _terminal_controls(text)
    if not text.content.isascii():
        yield from _direction_controls(text)
        yield from _invisible(text)
        yield from _look_alikes(text)


def _describe(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


def _terminal_controls(text: Text) -> Iterator[Candidate]:
    content = text.content
    if "\x08" in content or "\x1b" in content:
        for found in _TERMINAL_CONTROL.finditer(content):
            name = _describe(found[0][0])
            message = f"The control character {name} can erase text on a terminal."
            yield Candidate(_INVISIBLE, found.start(), message, ANYWHERE)
    if "\r" in content and "\n" in content:  # With no line feed, it is how the file ends lines.
        for found in _LONE_RETURN.finditer(content):
            message = "A lone carriage return starts a line for Python, but not in a diff."
            yield Candidate(_INVISIBLE, found.end(), message, IN_CODE)


def _direction_controls(text: Text) -> Iterator[Candidate]:
    if not _DIRECTION_CONTROL.search(text.content):
        return

    def blank_if_honest(run: re.Match[str]) -> str:
        reverses_latin = run[0][0] in "\u202b\u2067" and not _RIGHT_TO_LEFT.search(run[0])
        return run[0] if reverses_latin else " " * len(run[0])

    content = _CLOSED_RUN.sub(blank_if_honest, text.content)
    # A closing control alone, which copying from a web page often leaves, reorders nothing.
    for found in re.finditer("[\u202a\u202b\u202d\u202e\u2066-\u2068]", content):
        message = f"{_describe(found[0])} changes the order in which this line is shown."
        yield Candidate("bidirectional-text", found.start(), message, ANYWHERE)


def _invisible(text: Text) -> Iterator[Candidate]:
    limits = settings()
    content = _SUBDIVISION_FLAG.sub(lambda flag: "\U0001f3f4" * len(flag[0]), text.content)
    invisible = re.compile(f"[{limits.invisible}]+")
    unexplained: dict[int, list[int]] = defaultdict(list)
    for run in invisible.finditer(content):
        if _belongs_to_script(run):
            continue
        start, name = run.start(), _describe(run[0][0])
        unexplained[text.position(start)[0]] += range(*run.span())
        if f"a{run[0]}".isidentifier():
            yield Candidate(_INVISIBLE, start, f"{name} is an unseen part of a name.", IN_CODE)
        if _in_one_word_literal(run, invisible):
            message = f"{name} makes this text differ from what it looks like."
            yield Candidate(_INVISIBLE, start, message, frozenset({TokenKind.STRING}))

    crowded = sum(map(len, unexplained.values())) >= limits.invisible_per_file
    for offsets in unexplained.values():
        if crowded or len(offsets) >= limits.invisible_per_line:
            name = _describe(content[offsets[0]])
            message = f"Invisible characters such as {name} can carry data: {len(offsets)} here."
            yield Candidate(_INVISIBLE, offsets[0], message, ANYWHERE)


def _belongs_to_script(run: re.Match[str]) -> bool:
    """Emoji, Persian, Indic and Thai text need a joiner, a selector or a mark here and there."""
    if len(run[0]) > 2 or any(character in "\u115f\u1160\u3164\uffa0" for character in run[0]):
        return False
    if any("\U000e0000" <= character <= "\U000e007f" for character in run[0]):
        return False
    before, after = _surroundings(run)
    if not (before[-1:] + after[:1]).isascii():
        return True
    return run[0] in "\u200e\u200f\u061c" and bool(_RIGHT_TO_LEFT.search(before + after))


def _in_one_word_literal(run: re.Match[str], invisible: re.Pattern[str]) -> bool:
    """Whether only one word lies between it and the quotes, as in a string that code compares."""
    before, after = (re.split("['\"]", side) for side in _surroundings(run))
    return bool(_WORD_OR_PATH.fullmatch(invisible.sub("", before[-1] + after[0])))


def _surroundings(run: re.Match[str]) -> tuple[str, str]:
    before = len(_NEARBY.first(range(run.start())))
    after = len(_NEARBY.first(range(run.end(), len(run.string))))
    return run.string[run.start() - before : run.start()], run.string[run.end() : run.end() + after]


def _look_alikes(text: Text) -> Iterator[Candidate]:
    to_latin = str.maketrans(settings().look_alikes, settings().look_like)
    in_use: set[str] = set()
    for line in re.finditer(r"[^\x00-\x7f][^\r\n]*", text.content):
        start = line.start() - text.position(line.start())[1]
        for found in re.compile(r"\w{3,}").finditer(text.content, start, line.end()):
            word = found[0]
            if word.isascii():
                continue
            plain = unicodedata.normalize("NFKC", word)
            if plain.isascii() and _is_restyled(word):
                message = (
                    f"Python reads this name as `{QUOTED.first(plain)}`, which a search would miss."
                )
            elif (latin := word.translate(to_latin)).isascii() and re.search("[A-Za-z]", word):
                in_use = in_use or {*re.findall(r"\w+", text.content), *vars(builtins)}
                if latin not in in_use:
                    continue
                message = f"This name looks like `{QUOTED.first(latin)}`, but is another."
            else:
                continue
            yield Candidate("look-alike-name", found.start(), message, IN_CODE)


def _is_restyled(word: str) -> bool:
    """Subscripts, as in a formula's names, and the ligatures of pasted prose do not count."""
    styles = ("<font>", "<wide>")
    return any(unicodedata.decomposition(letter).startswith(styles) for letter in word)
