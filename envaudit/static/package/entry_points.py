"""Entry points that another program loads unasked, or that take the name of a common command."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from envaudit.knowledge.apis import capability_of
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding
from envaudit.model.names import normal_name
from envaudit.model.snapshot import EntryPoint
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import LINE_NUMBERS, Submission, line_at

_COMMAND_GROUPS = ("console_scripts", "gui_scripts")
_WHEEL_SCRIPT = re.compile(r"(?:.*/)?[^/]+\.data/scripts/([^/]+)")


def check(submission: Submission) -> Iterator[Finding]:
    for number, entry in enumerate(submission.snapshot.project.entry_points):
        for rule_id, message, details in _reasons(submission, entry):
            file = submission.snapshot.files[entry.path]
            text = "" if LINE_NUMBERS.exceeded(number) else submission.text(file)
            yield rule(rule_id).finding(
                message,
                identity=[entry.group, entry.name, entry.value],
                path=entry.path,
                line=line_at(text, text.find(entry.value)),
                phase=Phase.INSTALL,
                **details,
            )
    for file in submission.snapshot.files.values():
        if (script := _WHEEL_SCRIPT.fullmatch(file.path)) and _is_taken(submission, script[1]):
            yield rule("shadows-command").finding(
                _replaces(script[1]),
                identity=[script[1], file.sha256],
                path=file.path,
                phase=Phase.INSTALL,
            )


def _reasons(
    submission: Submission, entry: EntryPoint
) -> Iterator[tuple[str, str, dict[str, str]]]:
    module, _, name = (part.strip() for part in entry.value.partition("[")[0].partition(":"))
    known = packaging()
    if entry.group in _COMMAND_GROUPS and _is_taken(submission, entry.name):
        yield "shadows-command", _replaces(entry.name), {}
    is_foreign = not submission.has_module(module)
    if capability := is_foreign and capability_of(callee := f"{module}.{name}"):
        message = f"The entry point {entry.name} in {entry.group} is {callee}."
        yield "automatic-entry-point", message, {"api": callee, "capability": capability}
        return
    host = next(
        (host for group, host in known.automatic_groups.items() if fnmatchcase(entry.group, group)),
        None,
    )
    if is_foreign and any(fnmatchcase(entry.group, group) for group in known.environment_groups):
        host = "the environment framework"
    if host:
        message = f"Once this is installed, {host} loads {entry.value} without being asked to."
        yield "automatic-entry-point", message, {}


def _is_taken(submission: Submission, command: str) -> bool:
    name = re.sub(r"\.(exe|bat|cmd)$", "", command.lower())
    if name in map(normal_name, submission.snapshot.project.names):
        return False
    return "/" in name or any(re.fullmatch(pattern, name) for pattern in packaging().commands)


def _replaces(command: str) -> str:
    return f"Installing this puts a program named {command} on PATH, ahead of the real one."
