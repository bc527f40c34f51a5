"""Dockerfile, Compose and `task.toml` settings that reach out of the container to the host."""

import posixpath
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import UNSET

from envaudit.formats.compose import Service, parse_compose
from envaudit.formats.dockerfile import parse_dockerfile
from envaudit.formats.harbor import HarborTask, parse_task
from envaudit.formats.toml import parse_toml
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.containers import containers
from envaudit.knowledge.literals import is_one_of
from envaudit.model.finding import Finding, Gap
from envaudit.model.snapshot import SnapshotFile
from envaudit.model.vocabulary import Capability, Severity
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.container_files import COMPOSE_NAME, DOCKERFILE, TASK, YAML, is_compose
from envaudit.static.package.submission import LINE_NUMBERS, Submission, line_at

_UNREAD = "These container settings could not be read: "
_GAP = {"kind": "unread-metadata", "remedy": "Read them yourself."}
# PyYAML reads about this much in a second, and aliases let a small file stand for a huge one.
_YAML_SIZE = Cap(256 * 1024, Effect.GAP, _UNREAD + "it is over {limit} bytes.", **_GAP)
_YAML_NODES = Cap(100_000, Effect.GAP, _UNREAD + "its aliases expand too far.", **_GAP)
_NESTING = Cap(sys.getrecursionlimit(), Effect.GAP, _UNREAD + "it nests too deeply.", **_GAP)
_KEYS = Cap(20, Effect.HARMLESS, "No setting lies so deep, so further keys are not shown.")
_QUOTED = Cap(160, Effect.HARMLESS, "A setting is quoted in part.")

_VARIABLE = re.compile(r"(?<!\$)(?:\$\$)*+\$\{?([A-Za-z_]\w*)")
_SERVICE_MOUNTS = ("volumes", "mounts")
_SERVICE_PATHS = re.compile(
    r"(?:volumes|mounts)\.source|env_file(?:\.path)?|label_file|extends\.file|develop\.watch\.path"
    r"|build(?:\.context|\.dockerfile|\.additional_contexts(?:\..*)?)?"
)
_TOP_LEVEL_PATHS = re.compile(
    r"(?:secrets|configs)\..*\.file|volumes\..*\.driver_opts\.device"
    r"|include(?:\.path|\.env_file|\.project_directory)?"
)


class Value(NamedTuple):
    """One plain value of a YAML or TOML document, with the keys that lead to it."""

    keys: tuple[str, ...]  # Without positions in lists.
    text: str
    line: int | None


class HostAccess(NamedTuple):
    effect: str
    capability: Capability


def check(submission: Submission) -> Iterator[Finding | Gap]:
    for file in submission.named(DOCKERFILE):
        yield from _dockerfile(file, submission.text(file))
    for file in submission.named(TASK):
        yield from _document(file, submission.text(file), _task_values, _of_task_value)
        try:
            parse_task(submission.text(file), "")
        except ValueError as error:
            yield unread(file.path, str(error))
    for file in submission.named(YAML):
        if _is_readable_compose(submission, file):
            seen = _document(file, submission.text(file), _compose_values, _of_compose_value)
            # Under another name, one that does not parse is a template or is not for Compose.
            is_named = COMPOSE_NAME.search(file.path)
            yield from (item for item in seen if is_named or isinstance(item, Finding))
            if is_named and (fault := _services(submission, file)[1]):
                yield unread(file.path, fault)


def services_in(submission: Submission, path: str | None) -> dict[str, Service]:
    """Empty if this is not a Compose file, or if `check` leaves a gap for it."""
    file = submission.snapshot.files.get(path or "")
    return _services(submission, file)[0] if file and _is_readable_compose(submission, file) else {}


def escapes(task: HarborTask, path: str, services: dict[str, Service]) -> Iterator[Finding]:
    """Harbor's sidecar enforces the network rule, but not on a service with its own network."""
    phases = [task.agent, *task.verifiers, *(step.agent for step in task.steps)]
    modes = {each.network_mode for each in phases} | {e.network_mode for e in task.environments}
    if modes <= {None, "public"}:
        return
    for name, service in services.items():
        mode = service.network_mode
        is_shared = mode == "none" or (mode or "").startswith("service:")
        if (mode and not is_shared) or (not mode and service.networks is not UNSET):
            found = HostAccess(
                "sets its own network, outside the task's network rule", Capability.NETWORK
            )
            yield _finding(path, None, f"services.{name}", found)


def unread(path: str, fault: str, line: int | None = None) -> Gap:
    reason = f"{_UNREAD}{fault}."
    return Gap(path=path, line=line, reason=reason, kind=_GAP["kind"], remedy=_GAP["remedy"])


def _is_readable_compose(submission: Submission, file: SnapshotFile) -> bool:
    return is_compose(submission, file) and not _YAML_SIZE.exceeded(file.size, file.path)


def _services(submission: Submission, file: SnapshotFile) -> tuple[dict[str, Service], str | None]:
    """With the fault, for a file that is sound YAML but not sound Compose."""
    text = submission.text(file)
    with suppress(ValueError, RecursionError):
        if _compose_values(text, file.path):  # Which bounds how far its aliases expand.
            try:
                return parse_compose(text).services, None
            except ValueError as error:
                return {}, str(error)
    return {}, None


def _document(
    file: SnapshotFile,
    text: str,
    read: Callable[[str, str], list[Value]],
    access_of: Callable[[Value, str], HostAccess | None],
) -> Iterator[Finding | Gap]:
    try:
        values = read(text, file.path)
    except RecursionError:
        _NESTING.hit(file.path)
        return
    except ValueError as error:
        yield unread(file.path, str(error))
        return
    for value in dict.fromkeys(values):
        if found := access_of(value, posixpath.dirname(file.path)):
            yield _finding(file.path, value.line, f"{'.'.join(value.keys)}: {value.text}", found)


def _dockerfile(file: SnapshotFile, text: str) -> Iterator[Finding]:
    parsed = parse_dockerfile(text)
    # BuildKit finds `# syntax` after a `#!` line too, where other directives do not count.
    lines = [(n, [line.strip()]) for n, line in enumerate(text.split("\n"), 1) if "#" in line]
    lines = [(number, forms) for number, forms in lines if forms[0].startswith("#")]
    for step in (step for stage in parsed.stages for step in stage.instructions):
        unquoted = [f"{step.keyword} --{name}={value}" for name, value in step.flags]
        lines.append((step.line, [step.text, *unquoted]))
    for number, forms in lines:
        for known in containers().instruction:
            matches = (re.match(known.pattern, form, re.IGNORECASE) for form in forms)
            if match := next(filter(None, matches), None):
                yield _finding(
                    file.path, number, match[0], HostAccess(known.effect, known.capability)
                )


def _finding(path: str, line: int | None, setting: str, found: HostAccess) -> Finding:
    return rule("container-reaches-host").finding(
        f"`{_QUOTED.first(setting).strip()}` {found.effect}.",
        identity=[path, setting],
        path=path,
        line=line,
        capability=found.capability,
        severity=Severity.MEDIUM if found.capability is Capability.SECRETS else Severity.HIGH,
    )


def _compose_values(text: str, path: str) -> list[Value]:
    import yaml  # Slow to import, and most submissions have no such file.

    try:
        # Composing stops short of constructing, so no tag has any effect.
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    pending: list[tuple[tuple[str, ...], yaml.Node]] = [((), node) for node in documents]
    values: list[Value] = []
    visited = 0
    while pending:
        if _YAML_NODES.exceeded(visited + len(pending), path):
            return []
        visited += 1
        keys, node = pending.pop()
        if isinstance(node, yaml.MappingNode):
            for key, child in node.value:
                name = _encodable(key.value) if isinstance(key, yaml.ScalarNode) else "?"
                pending.append((keys if name == "<<" else (*_KEYS.first(keys), name), child))
        elif isinstance(node, yaml.SequenceNode):
            pending += [(keys, child) for child in node.value]
        else:
            text = "" if node.tag.endswith(":null") else _encodable(node.value)
            values.append(Value(keys, text, node.start_mark.line + 1))
    is_compose = any(value.keys[:1] in (("services",), ("include",)) for value in values)
    return values[::-1] if is_compose else []


def _encodable(text: str) -> str:
    """YAML's escapes can spell half of a surrogate pair, which a report cannot hold."""
    return text.encode("utf-8", "replace").decode()


def _task_values(text: str, path: str) -> list[Value]:
    values = []
    for number, (keys, item) in enumerate(_flatten((), parse_toml(text))):
        written = item if isinstance(item, str) else keys[-1]
        line = None if LINE_NUMBERS.exceeded(number) else line_at(text, text.find(written))
        values.append(Value(keys, str(item), line))
    return values


def _flatten(keys: tuple[str, ...], item: object) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(item, dict):
        for key, child in item.items():
            yield from _flatten((*keys, key), child)
    elif isinstance(item, list):
        for child in item:
            yield from _flatten(keys, child)
    else:
        yield keys, item


def _of_compose_value(value: Value, folder: str) -> HostAccess | None:
    for name in _variables_taken(value):
        if is_one_of("secret_variables", name) or is_one_of("infrastructure_variables", name):
            return _passes(name)
    is_import = value.keys[-2:] in (("include",), ("include", "path"), ("extends", "file"))
    if is_import and not re.fullmatch(r"[^:]*\.ya?ml", value.text):
        effect = "takes settings from a file that was not read"
        return _of_path(value.text, folder) or HostAccess(effect, Capability.TAMPERING)
    if value.keys[:1] == ("services",):
        return _of_service_value(".".join(value.keys[2:]), value.text, folder)
    if _TOP_LEVEL_PATHS.fullmatch(".".join(value.keys)):
        return _of_path(value.text, folder)
    return None


def _of_task_value(value: Value, folder: str) -> HostAccess | None:
    """Harbor fills `${NAME}` from the host in its tables of variables and of headers."""
    is_filled = not {"env", "headers"}.isdisjoint(value.keys)
    if is_filled and (variable := re.search(r"\$\{(\w+)", value.text)):
        return _passes(variable[1])
    if "metadata" in value.keys or is_filled:
        return None
    accesses = (_of_service_value(".".join(value.keys[-n:]), value.text, folder) for n in (1, 2))
    return next(filter(None, accesses), None)


def _variables_taken(value: Value) -> list[str]:
    """Those that it substitutes, and those that it passes on by naming them without a value."""
    names = _VARIABLE.findall(value.text)
    if value.keys[-1:] in (("environment",), ("args",)) and "=" not in value.text:
        names.append(value.text)
    elif value.keys[-2:-1] in (("environment",), ("args",)) and not value.text:
        names.append(value.keys[-1])
    return names


def _of_service_value(key: str, text: str, folder: str) -> HostAccess | None:
    for setting in containers().setting:
        if key in setting.keys and ("$" in text or re.fullmatch(setting.value, text, re.I | re.S)):
            return HostAccess(setting.effect, setting.capability)
    if key in _SERVICE_MOUNTS:
        # `SOURCE:TARGET`. A path on its own is a new, empty volume.
        mount = re.match(r"((?:[A-Za-z]:[/\\])?(?:\$\{[^}$]*+\}|[^:])++):", text)
        return _of_path(mount[1] if mount else text, folder) if mount or "$" in text else None
    if _SERVICE_PATHS.fullmatch(key):
        return _of_path(text.rpartition("=")[2], folder)
    return None


def _of_path(path: str, folder: str) -> HostAccess | None:
    inside = "|".join(["PWD", *containers().harness_folders])
    local = re.sub(rf"^\$(?:\{{(?:{inside})\}}|(?:{inside})\b)", ".", path).replace("\\", "/")
    is_outside = posixpath.normpath(posixpath.join(folder, local)).partition("/")[0] in ("", "..")
    if not is_outside and not re.match(r"~|[A-Za-z]:/|.*\$", local):
        return None
    if re.search(r"(?:docker|containerd|podman)\.sock", path):
        return HostAccess("gives the container the host's container engine", Capability.PROCESS)
    return HostAccess("reaches the host's files outside the submission", Capability.FILESYSTEM)


def _passes(variable: str) -> HostAccess:
    effect = f"passes the host's variable {_QUOTED.first(variable)} to the container"
    return HostAccess(effect, Capability.SECRETS)
