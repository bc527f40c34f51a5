"""The approval report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from envaudit.model.report import Report
from envaudit.model.vocabulary import Capability
from envaudit.render import text
from envaudit.render.display import Display
from envaudit.render.html import charts
from envaudit.render.outline import (
    causes,
    changes,
    code,
    commands,
    dependencies,
    external,
    findings,
    trial,
    verdict,
)

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_TEXT = 4000


def document(reports: Sequence[Report], display: Display) -> str:
    page = _template().render(reports=reports, display=display)
    # In ASCII, the page says the same whatever encoding a pipe or a server claims for it.
    return text.without_log_commands(page).encode("ascii", "xmlcharrefreplace").decode("ascii")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_inert_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {
        "all_capabilities": list(Capability),
        "causes": causes,
        "changes": changes,
        "charts": charts,
        "code": code,
        "commands": commands,
        "dependencies": dependencies,
        "external": external,
        "findings": findings,
        "text": text,
        "trial": trial,
        "verdict": verdict,
    }
    return environment.get_template("report.html")


def _inert_value(value: object) -> object:
    """Applied to every `{{ value }}` before it is escaped. Only our own macros give `Markup`."""
    if value is None:
        return ""
    return value if isinstance(value, Markup) else text.inert(str(value), _LONGEST_TEXT)
