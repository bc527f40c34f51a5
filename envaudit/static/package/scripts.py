"""Scripts for a shell or another interpreter: whether the code can start them, and what they do."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.vocabulary import Phase
from envaudit.static.package import shell
from envaudit.static.package.submission import MAX_TEXT_BYTES, Submission, too_large

_INSTALLED_COMMAND = re.compile(r"(?:.*/)?[^/]+\.data/scripts/")
_FILE_NAME = re.compile(r"[\w.+-]+")


def check(submission: Submission) -> Iterator[Finding | Gap]:
    scripts = submission.snapshot.of_kind(FileKind.SCRIPT)
    phases = _phases(submission, scripts)
    tasks = (
        tuple(file.path.removesuffix("task.toml") for file in submission.named(r"task\.toml"))
        if scripts
        else ()
    )
    for file in scripts:
        if file.size > MAX_TEXT_BYTES:
            yield too_large(file)
        yield from _findings(
            file, submission.text(file), phases[file.path], file.path.startswith(tasks)
        )


def _findings(file: SnapshotFile, text: str, phase: Phase, is_in_task: bool) -> Iterator[Finding]:
    is_started = phase is not Phase.UNUSED
    excused = []
    for deed in shell.deeds(text):
        if deed.behaviour.honest_for_people and not is_started:
            excused.append(deed)
            continue
        yield rule(deed.behaviour.rule).finding(
            f"This script {deed.behaviour.does}.",
            identity=[deed.command],
            path=file.path,
            line=deed.line,
            phase=phase,
        )
    does = " and ".join(dict.fromkeys(deed.behaviour.does for deed in excused))
    if is_started:
        message = "This script can be started, and can run any program."
    elif is_in_task:
        message = "This script runs in the task's container." + (f" It {does}." if does else "")
    else:
        message = "Nothing loadable names this script." + (f" It {does}." if does else "")
    yield rule("shell-script").finding(
        message,
        identity=[file.sha256],
        path=file.path,
        line=excused[0].line if excused else 1,
        phase=Phase.UNCALLED if is_in_task and excused else phase,
    )


def _phases(submission: Submission, scripts: list[SnapshotFile]) -> dict[str, Phase]:
    """A script that a started script names is started too."""
    phases = {file.path: submission.phase_of(file.path) for file in scripts}
    waiting: dict[str, list[SnapshotFile]] = {}
    for file in scripts:
        is_target = submission.snapshot.subject.kind is SubjectKind.FILE
        if phases[file.path] is Phase.UNUSED and (is_target or _INSTALLED_COMMAND.match(file.path)):
            phases[file.path] = Phase.UNCALLED
        if phases[file.path] is Phase.UNUSED:
            waiting.setdefault(posixpath.basename(file.path), []).append(file)
    started = [file for file in scripts if phases[file.path] is not Phase.UNUSED]
    while started and waiting:
        starter = started.pop()
        for name in _FILE_NAME.findall(submission.text(starter)):
            for file in waiting.pop(name, ()):
                phases[file.path] = phases[starter.path]
                started.append(file)
    return phases
