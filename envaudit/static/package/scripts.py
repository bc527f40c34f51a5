"""Scripts for a shell or another interpreter: whether the code can start them, and what they do."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.static.package import shell
from envaudit.static.package.submission import MAX_TEXT_BYTES, Submission, narrowed

_INSTALLED_COMMAND = re.compile(r"(?:.*/)?[^/]+\.data/scripts/")
_TASK_FOLDERS = ("environment", "solution", "steps", "tests")
_SEARCH_BUDGET = MIB  # For all scripts together.
_MOST_OF_ONE = _SEARCH_BUDGET // 8
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_FILE_NAME = re.compile(r"[\w.+-]+")


def check(submission: Submission) -> Iterator[Finding | Gap]:
    scripts = submission.snapshot.of_kind(FileKind.SCRIPT)
    if not scripts:
        return
    started = _started(submission, scripts)
    unspent = _SEARCH_BUDGET
    for file in sorted(scripts, key=lambda file: (file.path not in started, file.size)):
        searched = min(file.size, unspent, _MOST_OF_ONE)
        unspent -= searched
        text, is_cut = _text(submission, file, searched), searched < file.size
        if is_cut:
            yield Gap(
                path=file.path,
                kind="oversized-file",
                reason=f"Only the first {searched:,} bytes of this script were searched.",
                remedy="Read the rest yourself.",
            )
        phase = started.get(file.path) or submission.phase_of(file.path)
        is_in_task = _is_in_task(submission, file.path)
        excused = []
        for deed in shell.deeds(text):
            if deed.behaviour.honest_for_people and (is_in_task or file.path not in started):
                excused.append(deed)
                continue
            yield rule(deed.behaviour.rule).finding(
                f"This script {deed.behaviour.does}.",
                identity=[deed.command],
                path=file.path,
                line=deed.line,
                phase=phase,
            )
        if file.path in started:
            message = "This script can be started, and can run any program."
        elif is_in_task:
            message = "This script runs in the task's container."
            phase = Phase.UNCALLED if excused or is_cut else Phase.UNUSED
        else:
            message = "No loadable code names this script."
        if is_cut:
            message += " It was not searched to its end."
        does = " and ".join(dict.fromkeys(deed.behaviour.does for deed in excused))
        yield rule("shell-script").finding(
            f"{message} It {does}." if does else message,
            identity=[file.sha256],
            path=file.path,
            line=excused[0].line if excused else 1,
            phase=phase,
        )


def _text(submission: Submission, file: SnapshotFile, size: int) -> str:
    """A shell ignores null bytes, and goes on after a byte-order mark that is not true."""
    return decode_submitted(narrowed(submission.head(file, size)))


def _is_in_task(submission: Submission, path: str) -> bool:
    """Whether it belongs to a Harbor task, whose scripts run in the task's container."""
    files, folder = submission.snapshot.files, path
    while folder := posixpath.dirname(folder):
        if f"{folder}/task.toml" in files and f"{folder}/__init__.py" not in files:
            return True
    return "task.toml" in files and path.partition("/")[0] in _TASK_FOLDERS


def _started(submission: Submission, scripts: list[SnapshotFile]) -> dict[str, Phase]:
    """The scripts that something names or installs, each with the phase in which it can run."""
    phases: dict[str, Phase] = {}
    waiting: dict[str, list[str]] = {}
    is_target = submission.snapshot.subject.kind is SubjectKind.FILE
    for file in scripts:
        phase = submission.phase_of(file.path)
        if phase not in (Phase.UNCALLED, Phase.UNUSED):
            phases[file.path] = phase
        elif is_target or _INSTALLED_COMMAND.match(file.path):
            phases[file.path] = Phase.UNCALLED
        else:
            waiting.setdefault(posixpath.basename(file.path), []).append(file.path)

    # Where no environment is found, every file is `uncalled`, whether or not anything names it.
    starters = list(phases)
    if any(submission.phase_of(*paths) is Phase.UNCALLED for paths in waiting.values()):
        starters += [file.path for file in submission.snapshot.of_kind(FileKind.PYTHON)]
    while starters and waiting:
        starter = starters.pop()
        text = _text(submission, submission.snapshot.files[starter], MAX_TEXT_BYTES)
        for name in waiting.keys() & set(_FILE_NAME.findall(_COMMENT_LINE.sub("", text))):
            if starter in phases or submission.phase_of(*waiting[name]) is Phase.UNCALLED:
                for path in waiting.pop(name):
                    phases[path] = phases.get(starter, Phase.UNCALLED)
                    starters.append(path)
    return phases
