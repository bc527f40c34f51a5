"""Dockerfile, Compose and `task.toml` settings that reach out of the container to the host."""

import posixpath
import re
from collections.abc import Callable, Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.containers import containers
from envaudit.model.finding import Finding, Gap
from envaudit.model.snapshot import SnapshotFile
from envaudit.model.vocabulary import Capability, Severity
from envaudit.static.package.containers import reach
from envaudit.static.package.containers.reach import Reach
from envaudit.static.package.containers.values import Unparsed, Value, toml_values, yaml_values
from envaudit.static.package.submission import MAX_TEXT_BYTES, Submission, too_large

_DOCKERFILE = r"(?:.*\.)?(?:Docker|Container)file(?:[.-].*)?"
_COMPOSE_NAME = re.compile(r"compose[^/]*\.ya?ml$", re.IGNORECASE)
_SERVICES = re.compile(r"""^\{?\s{0,8}["']?services["']?\s*:""", re.MULTILINE)
_MAX_YAML_BYTES = 256 * 1024  # PyYAML reads about this much in a second.


def check(submission: Submission) -> Iterator[Finding | Gap]:
    for file in submission.named(_DOCKERFILE):
        if file.size > MAX_TEXT_BYTES:
            yield too_large(file)
        yield from _dockerfile(file, submission.text(file))
    for file in submission.named(r"task\.toml"):
        if file.size > MAX_TEXT_BYTES:
            yield too_large(file)
        yield from _document(file, submission.text(file), toml_values, reach.of_task_value)
    for file in submission.named(r".*\.ya?ml"):
        text = submission.text(file)
        if _COMPOSE_NAME.search(file.path):
            yield from _document(file, text, _compose_values, reach.of_compose_value)
        elif _SERVICES.search(text):
            # One that does not parse is a template, or is not for Compose at all.
            is_unread = len(text) > _MAX_YAML_BYTES
            seen = _document(file, text, _compose_values, reach.of_compose_value)
            yield from (item for item in seen if is_unread or isinstance(item, Finding))


def _compose_values(text: str) -> list[Value]:
    if len(text) > _MAX_YAML_BYTES:
        raise Unparsed(f"it is larger than {_MAX_YAML_BYTES // 1024} KiB")
    values = yaml_values(text)
    return (
        values if any(value.keys[:1] in (("services",), ("include",)) for value in values) else []
    )


def _document(
    file: SnapshotFile,
    text: str,
    read: Callable[[str], list[Value]],
    judge: Callable[[Value, str], Reach | None],
) -> Iterator[Finding | Gap]:
    try:
        values = read(text)
    except Unparsed as error:
        reason = f"These container settings could not be read: {error}."
        yield Gap(
            path=file.path, kind="unread-metadata", reason=reason, remedy="Read them yourself."
        )
        return
    for value in dict.fromkeys(values):
        if found := judge(value, posixpath.dirname(file.path)):
            yield _finding(file, value.line, f"{'.'.join(value.keys)}: {value.text}", found)


def _dockerfile(file: SnapshotFile, text: str) -> Iterator[Finding]:
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        is_comment = line.lstrip().startswith("#")
        parts.append("" if parts and is_comment else line.rstrip().removesuffix("\\"))
        if len(parts) > 1 if is_comment else line.rstrip().endswith("\\"):
            continue
        instruction = re.sub(r"(?i)^ONBUILD\s+", "", "".join(parts).strip())
        for known in containers().instruction:
            if match := re.match(known.pattern, instruction, re.IGNORECASE):
                found = Reach(known.effect, known.capability)
                yield _finding(file, number - len(parts) + 1, match[0], found)
        parts = []


def _finding(file: SnapshotFile, line: int | None, setting: str, found: Reach) -> Finding:
    return rule("container-reaches-host").finding(
        f"`{setting[:160].strip()}` {found.effect}.",
        identity=[file.path, setting],
        path=file.path,
        line=line,
        capability=found.capability,
        severity=Severity.MEDIUM if found.capability is Capability.SECRETS else Severity.HIGH,
    )
