"""From positions in parsed code to positions in the file that a reader opens."""

from msgspec.structs import replace

from envaudit.model.finding import Finding, Location
from envaudit.model.snapshot import Snapshot
from envaudit.static.columns import Columns
from envaudit.static.source import facts as f
from envaudit.static.source.linking.program import Program
from envaudit.static.source.reading.parsing import decode


class Places:
    def __init__(self, snapshot: Snapshot, program: Program) -> None:
        self._snapshot, self._program = snapshot, program
        self._last_read = "", Columns([])

    def line(self, path: str, line: int) -> int:
        place = self._in_notebook(path, line)
        return place.file_line if place else line

    def location(self, location: Location) -> Location:
        return replace(location, line=location.line and self.line(location.path, location.line))

    def finding(self, finding: Finding) -> Finding:
        path = finding.path or ""
        place = self._in_notebook(path, finding.line or 0)
        if place is None:
            return finding
        return replace(
            finding,
            message=f"{finding.message} It is in cell {place.cell}, line {place.cell_line}.",
            line=place.file_line,
            end_line=finding.end_line and self.line(path, finding.end_line),
            column=None,
        )

    def column(self, path: str, span: f.Span) -> int | None:
        if self._last_read[0] != path:
            try:
                text = decode(self._snapshot.read(path))
            except (SyntaxError, ValueError, LookupError):
                return None
            self._last_read = path, Columns(text.encode("utf-8", "replace").split(b"\n"))
        return self._last_read[1].at(span.line, span.offset)

    def _in_notebook(self, path: str, line: int) -> f.Place | None:
        module = self._program.by_path.get(path)
        places = module.facts.places if module else []
        return places[min(line, len(places)) - 1] if places and line else None
