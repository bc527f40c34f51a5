"""The checks that need only one file: hidden text, and bandit.

Linking needs none of this, so it runs on the cores that linking leaves idle.
"""

from contextlib import suppress

from msgspec import Struct, field

from envaudit.model.finding import Observations
from envaudit.static import hidden_text, second_opinion
from envaudit.static.source import facts as f
from envaudit.static.source.reading.notebooks import notebook_code
from envaudit.static.source.reading.parsing import UNREADABLE, Form, decode, parse


class FileChecks(Struct, frozen=True, omit_defaults=True):
    """These have no path, since files with the same bytes share them."""

    hidden_text: Observations = field(default_factory=Observations)
    opinion: second_opinion.Opinion | None = None
    problems: list[f.Problem] = field(default_factory=list)


def check_file(content: bytes, form: Form, *, in_worker: bool) -> FileChecks:
    """A file that does not parse gets what can be said without parsing. Its facts have the gap."""
    if form is Form.MODULE:
        return FileChecks(hidden_text.examine("", content), _opinion(content, in_worker))
    if form is Form.PATH_FILE:
        return FileChecks()
    try:
        pieces, _ = notebook_code(content)
    except UNREADABLE:
        return FileChecks()
    code = "\n".join(text for _, text in pieces)
    return FileChecks(hidden_text.examine("", code.encode("utf-8", "replace")))


def _opinion(content: bytes, in_worker: bool) -> second_opinion.Opinion | None:
    with suppress(*UNREADABLE):
        text = decode(content)
        if second_opinion.can_fire(text):
            tree, text = parse(text, in_worker)
            opinion = second_opinion.examine("", text, tree)
            return opinion if opinion.issues or opinion.failure else None
    return None
