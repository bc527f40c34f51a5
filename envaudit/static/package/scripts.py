"""Scripts for a shell or another interpreter: whether the code can start them, and what they do."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.static.package.shell import MENTION, BehaviourMatch
from envaudit.static.package.submission import Submission, size_cap, without_nulls

_INSTALLED_COMMAND = re.compile(r"(?:.*/)?[^/]+\.data/scripts/")
ONE_SCRIPT = size_cap(MIB // 8, "Only the first {limit} bytes of this script were searched.")
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_FILE_NAME = re.compile(r"[\w.+-]+")


def findings(
    file: SnapshotFile,
    matches: list[BehaviourMatch],
    phase: Phase,
    *,
    is_started: bool,
    is_in_task: bool,
    is_cut: bool,
) -> Iterator[Finding]:
    excused = []  # What may honestly be done in a container, or by a script that only people run.
    for match in matches:
        is_harmless_inside = match.behaviour.rule != "script-runs-download"
        is_excusable = is_harmless_inside if is_in_task else not is_started
        if match.behaviour.rule == MENTION or (match.behaviour.honest_for_people and is_excusable):
            excused.append(match)
            continue
        yield rule(match.behaviour.rule).finding(
            f"This script {match.behaviour.does}.",
            identity=[match.command],
            path=file.path,
            line=match.line,
            phase=phase,
        )
    if is_started:
        message = "This script can be started, and can run any program."
    elif is_in_task:
        message = "This script runs in the task's container."
        phase = Phase.UNCALLED if is_cut else Phase.UNUSED
    else:
        message = "No loadable code names this script."
    if is_cut:
        message += " It was not searched to its end."
    does = " and ".join(dict.fromkeys(match.behaviour.does for match in excused))
    yield rule("shell-script").finding(
        f"{message} It {does}." if does else message,
        identity=[file.sha256],
        path=file.path,
        line=excused[0].line if excused else 1,
        phase=phase,
    )


def text_of(content: bytes) -> str:
    """A shell ignores null bytes, and goes on after a byte-order mark that is not true.

    Among line feeds, a lone carriage return ends no line, so a `#` after it starts no comment.
    """
    content = without_nulls(content)
    if b"\n" in content:
        content = re.sub(rb"\r++(\n?)", lambda found: found[1] or b"_", content)
    return decode_submitted(content)


def started(submission: Submission, scripts: list[SnapshotFile]) -> dict[str, Phase]:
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
        texts = map(text_of, submission.pieces(submission.snapshot.files[starter]))
        names = {name for text in texts for name in _FILE_NAME.findall(_COMMENT_LINE.sub("", text))}
        for name in waiting.keys() & names:
            if starter in phases or submission.phase_of(*waiting[name]) is Phase.UNCALLED:
                for path in waiting.pop(name):
                    phases[path] = phases.get(starter, Phase.UNCALLED)
                    starters.append(path)
    return phases
