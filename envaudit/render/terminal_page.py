"""Lines of styled text, wrapped to a width. What is added is made inert, and is never markup."""

import io
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from envaudit.render.display import Display
from envaudit.render.text import ascii_only, inert, without_log_commands

Styled = str | tuple[str, str]
"""Text, or text and its rich style."""

COLORS = {
    "approve": "green",
    "review": "yellow",
    "reject": "red",
    "incomplete": "magenta",
    "gap": "yellow",
    "waived": "green",
    "note": "blue",
    "new": "yellow",
    "changed": "yellow",
    "gone": "green",
}
PLACE = "cyan"
FAINT = "dim"

_LONGEST_SPAN = 1200
_NARROWEST_TEXT = 16


class Page:
    def __init__(self, display: Display) -> None:
        self.display = display
        self._console = Console(file=io.StringIO(), width=display.width)
        self._lines: list[Text] = []

    @property
    def height(self) -> int:
        return len(self._lines)

    def glyph(self, fancy: str, plain: str) -> str:
        return fancy if self.display.unicode else plain

    def blank(self) -> None:
        if self._lines and self._lines[-1].plain:
            self._lines.append(Text())

    def heading(self, title: str) -> None:
        self.blank()
        text = self._text([(title, "bold"), " "])
        text.append(self.glyph("─", "-") * (self.display.width - text.cell_len), FAINT)
        self._add(Text(), text.wrap(self._console, self.display.width))

    def wrap(self, *spans: Styled, lead: Styled | list[Styled] = "  ", hang: int = 0) -> None:
        """Prose after `lead`. Further lines start under its first word, or `hang` cells further."""
        margin = self._text(lead if isinstance(lead, list) else [lead])
        text, room = self._text(spans), self._room(margin)
        lines = [text] if text.cell_len <= room else list(text.wrap(self._console, room - hang))
        self._add(margin, [*lines[:1], *(Text(" " * hang) + line for line in lines[1:])])

    def fold(
        self, content: str, style: str, lead: Sequence[Styled], hang: Sequence[Styled]
    ) -> None:
        """Code, of which every character is kept, with `hang` before each further line."""
        margin = self._text(lead)
        for piece in _pieces(self._clean(content), self._room(margin)):
            self._add(margin, [Text(piece, style)])
            margin = self._text(hang)

    def cut(self, *spans: Styled) -> None:
        """One line, less whatever does not fit."""
        text = self._text(spans)
        if text.cell_len > self.display.width:
            ellipsis = self.glyph("…", "...")
            text.truncate(self.display.width - len(ellipsis), overflow="crop")
            text.append(ellipsis, FAINT)
        self._add(Text(), [text])

    def whole(self, line: str, style: str) -> None:
        """One line that is never broken or shortened, so that it can be copied."""
        self._add(Text(), [Text(self._clean(line, None), style)])

    def fits(self, *spans: Styled) -> bool:
        return self._text(spans).cell_len <= self.display.width

    def finish(self) -> str:
        return without_log_commands("".join(f"{self._paint(line)}\n" for line in self._lines))

    def _add(self, margin: Text, lines: Iterable[Text]) -> None:
        for line in lines:
            joined = Text.assemble(margin, line)
            joined.rstrip()
            self._lines.append(joined)
            margin = Text(" " * margin.cell_len)

    def _room(self, margin: Text) -> int:
        return max(self.display.width - cell_len(margin.plain), _NARROWEST_TEXT)

    def _text(self, spans: Sequence[Styled]) -> Text:
        pairs = [(span, "") if isinstance(span, str) else span for span in spans]
        return Text.assemble(*[(self._clean(content), style) for content, style in pairs])

    def _clean(self, content: str, limit: int | None = _LONGEST_SPAN) -> str:
        content = inert(content, None if self.display.verbose else limit)
        return content if self.display.unicode else ascii_only(content)

    def _paint(self, line: Text) -> str:
        if not self.display.color:
            return line.plain
        return "".join(
            (segment.style or Style.null()).render(segment.text, color_system=ColorSystem.STANDARD)
            for segment in line.render(self._console)
        )


def _pieces(code: str, width: int) -> Iterator[str]:
    """Broken after a space or a bracket, if there is one in the second half of the line."""
    while cell_len(code) > width:
        full = chop_cells(code, width)[0]
        end = max(full.rfind(mark, len(full) // 2) for mark in " (") + 1 or len(full)
        yield code[:end]
        code = code[end:]
    yield code
