"""Output formats, all made from the report alone. Each is imported only when it is asked for."""

import importlib
from collections.abc import Sequence

from envaudit.model.errors import UsageError
from envaudit.model.report import Report
from envaudit.render.display import Display
from envaudit.render.json_report import load_report, load_reports, render_json, render_json_lines
from envaudit.render.text import listing

__all__ = ["FORMATS", "Display", "load_report", "load_reports", "render", "render_many"]

FORMATS = ("terminal", "json", "sarif", "markdown", "html", "github", "gitlab")

# Their modules have `document(reports, display)`. The rest have `document(placed_reports)`.
_FOR_PEOPLE = ("terminal", "markdown", "html")
_PLAIN = Display()


def render(
    report: Report, format_name: str, *, display: Display = _PLAIN, target_path: str | None = None
) -> str:
    """One report. `target_path` is where its target lies in the repository, for annotations."""
    if format_name == "json":
        return render_json(report)
    return render_many([report], format_name, display=display, target_paths=[target_path])


def render_many(
    reports: Sequence[Report],
    format_name: str,
    *,
    display: Display = _PLAIN,
    target_paths: Sequence[str | None] | None = None,
) -> str:
    """The reports of several targets as one document, or in JSON, one report a line."""
    if format_name not in FORMATS:
        raise UsageError(f"There is no format {format_name!r}.", f"There are {listing(FORMATS)}.")
    if format_name == "json":
        return render_json_lines(reports)
    module = importlib.import_module(f"{__name__}.{format_name}")
    if format_name in _FOR_PEOPLE:
        return str(module.document(reports, display))

    from envaudit.render.annotations import annotate

    paths = target_paths or [None] * len(reports)
    return str(module.document([annotate(*pair) for pair in zip(reports, paths, strict=True)]))
