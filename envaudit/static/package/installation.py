"""What installing the package runs, and what it leaves behind: hooks, entry points and commands."""

import codecs
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from envaudit.knowledge.apis import capability_of
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB
from envaudit.model.names import normal_name
from envaudit.model.snapshot import EntryPoint, FileKind, SnapshotFile
from envaudit.model.vocabulary import Phase, Severity
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.submission import LINE_NUMBERS, TEXT_SIZE, Submission, line_at

_PTH_START = Cap(2 * MIB, Effect.DEFERRED, "A longer .pth file is a gap, if `site` can decode it.")
_IMPORT_LINE = re.compile(r"(?<![^\n\v\f\x1c-\x1e\x85\u2028\u2029])import[ \t]")  # As `splitlines`.
_PATH_LINE = re.compile(r"^[^#\s]", re.MULTILINE)
_HOOK_AS_VALUE = re.compile(r"""=\s*["'][./]{0,2}([\w.-]+\.pth|(?:site|user)customize\.py)["']""")
_COMMAND_GROUPS = ("console_scripts", "gui_scripts")
_WHEEL_SCRIPT = re.compile(r"(?:.*/)?[^/]+\.data/scripts/([^/]+)")
_STARTUP_MODULE = re.compile(
    r"(?:(.*)/)?((?:site|user)customize)(?:/__init__)?(?:\.pyc?|(?:\.[^/]*)?\.(?:so|pyd))", re.I
)
# A wheel's `data` folder is unpacked over the root of the Python installation.
_OVER_INSTALLATION = re.compile(
    r"((?:.*/)?[^/]+\.data/data/)(?:(?:bin|scripts|lib|lib64|etc|\.[^/]+)/|pyvenv\.cfg$|[^/]+\._pth$)",
    re.IGNORECASE,
)


def check(submission: Submission) -> Iterator[Finding]:
    yield from _build_backends(submission)
    yield from _path_files(submission)
    yield from _renamed_hooks(submission)
    yield from _entry_points(submission)
    for file in submission.snapshot.files.values():
        module = _STARTUP_MODULE.fullmatch(file.path)
        if module and _is_top_level(submission, module[1]):
            message = (
                f"Once this is installed, every Python process imports {module[2]} as it starts."
            )
            yield _finding("startup-hook", message, [file.path, file.sha256], file.path)
        elif installed := _OVER_INSTALLATION.match(file.path):
            destination = file.path.removeprefix(installed[1])
            message = f"Installing the wheel writes {destination} in the Python installation."
            yield _finding(
                "installs-outside-package", message, [destination, file.sha256], file.path
            )
        if (script := _WHEEL_SCRIPT.fullmatch(file.path)) and _is_taken(submission, script[1]):
            identity = [script[1], file.sha256]
            yield _finding("shadows-command", _replaces(script[1]), identity, file.path)


def _finding(rule_id: str, message: str, identity: list[str], path: str, **more: Any) -> Finding:
    return rule(rule_id).finding(message, identity=identity, path=path, phase=Phase.INSTALL, **more)


def _is_top_level(submission: Submission, folder: str | None) -> bool:
    is_root = (folder or "") in submission.snapshot.project.import_roots
    return is_root or f"{folder}/__init__.py" not in submission.snapshot.files


def _build_backends(submission: Submission) -> Iterator[Finding]:
    snapshot = submission.snapshot
    if not snapshot.project.backend_path:
        return
    scripts = [snapshot.files[path].sha256 for path in snapshot.project.build_scripts]
    texts = {file.path: submission.text(file) for file in submission.named(r"pyproject\.toml")}
    # A TOML key can be spelled with escapes, and then there is no line to point at.
    for path in [path for path, text in texts.items() if "backend-path" in text] or list(texts)[:1]:
        message = "The package is built by code of its own, which runs when it is installed."
        identity = [*snapshot.project.backend_path, *scripts]
        line = line_at(texts[path], texts[path].find("backend-path"))
        yield _finding("in-tree-build-backend", message, identity, path, line=line)


def _renamed_hooks(submission: Submission) -> Iterator[Finding]:
    """Hatch's `force-include` installs any file under any name."""
    for file in submission.named(r"pyproject\.toml"):
        text = submission.text(file)
        if "force-include" in text and (hook := _HOOK_AS_VALUE.search(text)):
            message = f"The build installs a file as {hook[1]}, which acts whenever Python starts."
            identity = [hook[1], submission.snapshot.subject.sha256]
            yield _finding(
                "startup-hook", message, identity, file.path, line=line_at(text, hook.start())
            )


def _path_files(submission: Submission) -> Iterator[Finding]:
    snapshot = submission.snapshot
    unread = {gap.path for gap in snapshot.observations.gaps}
    for file in submission.named(r".*\.pth"):
        is_installed = posixpath.dirname(file.path) in snapshot.project.import_roots
        # torch's checkpoints have the same suffix.
        if file.path in unread or (file.kind is not FileKind.TEXT and not is_installed):
            continue
        text = submission.text(file, TEXT_SIZE if _starts_as_utf8(submission, file) else _PTH_START)
        if line := _IMPORT_LINE.search(text):
            effect, severity = "runs this line as it starts", Severity.HIGH
        elif is_installed and file.kind is FileKind.TEXT and (line := _PATH_LINE.search(text)):
            effect, severity = "imports from the folders listed here", Severity.MEDIUM
        else:
            continue
        message = f"Once this is installed, every Python process {effect}."
        details = {"line": line_at(text, line.start()), "severity": severity}
        yield _finding("startup-hook", message, [file.path, file.sha256], file.path, **details)


def _starts_as_utf8(submission: Submission, file: SnapshotFile) -> bool:
    """`site` gives up on a file that it cannot decode, such as a checkpoint."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(submission.head(file, _PTH_START))
    except UnicodeDecodeError:
        return False
    return True


def _entry_points(submission: Submission) -> Iterator[Finding]:
    for number, entry in enumerate(submission.snapshot.project.entry_points):
        for rule_id, message, details in _reasons(submission, entry):
            file = submission.snapshot.files[entry.path]
            text = "" if LINE_NUMBERS.exceeded(number) else submission.text(file)
            identity = [entry.group, entry.name, entry.value]
            line = line_at(text, text.find(entry.value))
            yield _finding(rule_id, message, identity, entry.path, line=line, **details)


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
