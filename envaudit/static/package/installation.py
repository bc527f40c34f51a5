"""What installing the package runs, and what it leaves behind outside the package's own folder."""

import codecs
import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.model.vocabulary import Phase, Severity
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.submission import TEXT_SIZE, Submission, line_at

_PTH_START = Cap(2 * MIB, Effect.CAUTIOUS, "A longer .pth file is a gap, if `site` can decode it.")
_IMPORT_LINE = re.compile(r"(?<![^\n\v\f\x1c-\x1e\x85\u2028\u2029])import[ \t]")  # As `splitlines`.
_PATH_LINE = re.compile(r"^[^#\s]", re.MULTILINE)
_HOOK_AS_VALUE = re.compile(r"""=\s*["'][./]{0,2}([\w.-]+\.pth|(?:site|user)customize\.py)["']""")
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
    for file in submission.snapshot.files.values():
        if (module := _STARTUP_MODULE.fullmatch(file.path)) and _is_top_level(
            submission, module[1]
        ):
            yield rule("startup-hook").finding(
                f"Once this is installed, every Python process imports {module[2]} as it starts.",
                identity=[file.path, file.sha256],
                path=file.path,
                phase=Phase.INSTALL,
            )
        elif installed := _OVER_INSTALLATION.match(file.path):
            destination = file.path.removeprefix(installed[1])
            yield rule("installs-outside-package").finding(
                f"Installing the wheel writes {destination} in the Python installation.",
                identity=[destination, file.sha256],
                path=file.path,
                phase=Phase.INSTALL,
            )


def _is_top_level(submission: Submission, folder: str | None) -> bool:
    snapshot = submission.snapshot
    return (
        folder or ""
    ) in snapshot.project.import_roots or f"{folder}/__init__.py" not in snapshot.files


def _build_backends(submission: Submission) -> Iterator[Finding]:
    snapshot = submission.snapshot
    if not snapshot.project.backend_path:
        return
    scripts = [snapshot.files[path].sha256 for path in snapshot.project.build_scripts]
    texts = {file.path: submission.text(file) for file in submission.named(r"pyproject\.toml")}
    # A TOML key can be spelled with escapes, and then there is no line to point at.
    for path in [path for path, text in texts.items() if "backend-path" in text] or list(texts)[:1]:
        yield rule("in-tree-build-backend").finding(
            "The package is built by code of its own, which runs when it is installed.",
            identity=[*snapshot.project.backend_path, *scripts],
            path=path,
            line=line_at(texts[path], texts[path].find("backend-path")),
            phase=Phase.INSTALL,
        )


def _renamed_hooks(submission: Submission) -> Iterator[Finding]:
    """Hatch's `force-include` installs any file under any name."""
    for file in submission.named(r"pyproject\.toml"):
        text = submission.text(file)
        if "force-include" in text and (hook := _HOOK_AS_VALUE.search(text)):
            yield rule("startup-hook").finding(
                f"The build installs a file as {hook[1]}, which acts whenever Python starts.",
                identity=[hook[1], submission.snapshot.subject.sha256],
                path=file.path,
                line=line_at(text, hook.start()),
                phase=Phase.INSTALL,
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
        yield rule("startup-hook").finding(
            f"Once this is installed, every Python process {effect}.",
            identity=[file.path, file.sha256],
            path=file.path,
            line=line_at(text, line.start()),
            phase=Phase.INSTALL,
            severity=severity,
        )


def _starts_as_utf8(submission: Submission, file: SnapshotFile) -> bool:
    """`site` gives up on a file that it cannot decode, such as a checkpoint."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(submission.head(file, _PTH_START))
    except UnicodeDecodeError:
        return False
    return True
