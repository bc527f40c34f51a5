"""The JSON report, which every other format can be made from."""

from collections.abc import Sequence

import msgspec

from envaudit.model.report import Report
from envaudit.render.text import inert_json


def render_json(report: Report) -> str:
    return inert_json(msgspec.to_builtins(report))


def render_json_lines(reports: Sequence[Report]) -> str:
    return "".join(inert_json(msgspec.to_builtins(report), indent=None) for report in reports)
