"""GitHub Actions workflow commands, which become annotations on a pull request."""

from collections.abc import Sequence

from envaudit.model.vocabulary import Action
from envaudit.render.annotations import Annotation, PlacedReport
from envaudit.render.text import count, inert

_LEVELS = {Action.REJECT: "error", Action.REVIEW: "warning", Action.NOTE: "notice"}
_SHOWN_PER_LEVEL = 10  # GitHub's limit for one step. The rest stay in the log.
_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {":": "%3A", ",": "%2C"}


def document(reports: Sequence[PlacedReport]) -> str:
    lines = [
        _command("error", {"title": "envaudit could not finish"}, message)
        for report in reports
        if (message := report.failure_message())
    ]
    annotations = [annotation for report in reports for annotation in report.annotations()]
    for action, level in _LEVELS.items():
        alike = [annotation for annotation in annotations if annotation.action is action]
        written = alike[:_SHOWN_PER_LEVEL] if action is Action.NOTE else alike
        lines += [_command(level, _properties(each), each.message) for each in written]
        if len(alike) > _SHOWN_PER_LEVEL:
            total = count(len(alike), level)
            lines.append(f"envaudit: GitHub shows {_SHOWN_PER_LEVEL} of {total}. See the report.")
    lines += [f"envaudit: {report.verdict_line()}" for report in reports]
    return "".join(f"{line}\n" for line in lines)


def _properties(annotation: Annotation) -> dict[str, str]:
    position, rule = annotation.position, annotation.rule
    properties = {"file": position.path} if position.is_file else {}
    if position.line:
        properties["line"] = str(position.line)
    return properties | {"title": f"{rule.title} ({rule.id})"}


def _command(level: str, properties: dict[str, str], message: str) -> str:
    pairs = [f"{key}={_escape(inert(value), _IN_PROPERTY)}" for key, value in properties.items()]
    return f"::{level} {','.join(pairs)}::{_escape(message, _IN_MESSAGE)}"


def _escape(text: str, escapes: dict[str, str]) -> str:
    return text.translate(str.maketrans(escapes))
