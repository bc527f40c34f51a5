"""Plain tables for the registry's listings."""

from collections.abc import Sequence

from rich.cells import cell_len

from envaudit.render.text import inert

_WIDEST_CELL = 72  # A digest with a record's number is never cut.
_WIDEST_LAST_CELL = 400


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """One line a row, so that it can be searched. The last column holds any long text."""
    cells = [
        [*(inert(cell, _WIDEST_CELL) for cell in row[:-1]), inert(row[-1], _WIDEST_LAST_CELL)]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "".join(f"{line.rstrip()}\n" for line in lines)
