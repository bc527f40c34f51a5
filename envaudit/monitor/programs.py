"""Programs and processes that the guest starts."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from envaudit.knowledge.scripts import is_word
from envaudit.knowledge.trial import activity, any_of, background
from envaudit.monitor.detections import Detection, DetectionLog, Moment
from envaudit.sandbox import layout
from envaudit.sandbox.trace import events

READ_ONLY_FOLDERS = {*layout.PROGRAM_FOLDERS, f"{layout.PYTHON}/bin", f"{layout.PACKAGES}/bin"}
BY_DESCRIPTOR = re.compile(rf"|{layout.DESCRIPTOR}|/?memfd:.*")
_PLAIN_PIPE = re.compile(r"(?:curl -[LsSf]+|wget -qO-) ([\w:/.-]+) \| (?:ba)?sh")
SEARCHED_CHARACTERS = 4000  # Of a command line, since the patterns can backtrack.


@dataclass
class _Process:
    forked: Moment | None = None
    """Set from a fork until an exec. If no exec comes, the fork itself is reported."""
    command: Detection | None = None
    """The program that this is, or that this descends from."""
    argv: tuple[str, ...] | None = None
    program: str | None = None
    from_memory: bool = False
    is_launcher: bool = False
    """It is a shell or the like that carries out the operator's command."""


class ProgramMonitor:
    def __init__(self, detections: DetectionLog) -> None:
        self._detections = detections
        self._processes: dict[int, _Process] = {}
        self._named_by_operator: set[str] = set()
        self._awaits_command = False

    def expect_command(self, command: Sequence[str]) -> None:
        """The next program to start is the operator's."""
        words = [*command, *re.split(r"""[\s;&|()`'"]+""", " ".join(command))]
        self._named_by_operator = set(map(posixpath.basename, words)) - {""}
        self._awaits_command = True

    def program_of(self, pid: int) -> str | None:
        return self._processes[pid].program if pid in self._processes else None

    def forked(self, event: events.Cloned) -> None:
        parent = self._processes.get(event.pid, _Process())
        moment = self._detections.moment(event, "process")
        self._detections.inherit(event.child_pid, moment.hint)
        self._processes[event.child_pid] = _Process(
            forked=None if parent.command or parent.is_launcher else moment,
            command=parent.command,
            is_launcher=parent.is_launcher,
        )

    def executed(self, event: events.Executed) -> None:
        process = self._processes.setdefault(event.pid, _Process())
        moment = process.forked or self._detections.moment(event, "process")
        process.forked = None
        if self._is_operators(process, event):
            return
        if BY_DESCRIPTOR.fullmatch(event.path) and not (event.succeeded and process.from_memory):
            process.from_memory = True
            summary = "Ran a program from a descriptor, not a file"
            self._detections.record("trial-code-from-memory", summary, moment)
        folder, name = posixpath.split(event.path)
        # The bare name identifies a program only in folders that the guest cannot write to.
        program = name if folder in READ_ONLY_FOLDERS else event.path
        # An exec is traced as it is attempted, and again with the binary that was loaded. That one
        # matters only if it differs from a harmless attempt: another thread can swap the path.
        follows_attempt = event.succeeded and process.argv is not None
        as_excused = folder in READ_ONLY_FOLDERS and event.argv == process.argv
        if follows_attempt and (process.command or as_excused):
            process.argv = None
            return
        if (event.argv, program) == (process.argv, process.program):
            return  # The same attempt, in the next folder of PATH.
        process.argv, process.program = event.argv, program
        if process.command or not _is_background(program, event.argv[1:]):
            self._report(process, program, event, moment)

    def executed_unreadably(self, event: events.Unreadable) -> None:
        process = self._processes.setdefault(event.pid, _Process())
        moment = process.forked or self._detections.moment(event, "process")
        summary = "Ran a program whose name and arguments gVisor could not report"
        process.forked = None
        process.command = self._detections.record("trial-process", summary, moment)
        process.command.add(None)

    def exited(self, pid: int) -> None:
        process = self._processes.pop(pid, None)
        if process and process.forked:
            self._report_fork(process.forked)

    def report_forks(self, before: float) -> None:
        """Do not wait for the end of those that were forked before then and have run nothing."""
        for process in self._processes.values():
            if process.forked and process.forked.seconds < before:
                self._report_fork(process.forked)
                process.forked = None

    def _report_fork(self, moment: Moment) -> None:
        self._detections.record("trial-process", "Forked a process", moment).add(None)

    def finish(self) -> None:
        for pid in list(self._processes):
            self.exited(pid)

    def _is_operators(self, process: _Process, event: events.Executed) -> bool:
        if not (process.is_launcher or self._awaits_command):
            return False
        self._awaits_command = False
        folder, name = posixpath.split(event.path)
        if event.succeeded:  # The path is now that of the binary, or of a script's interpreter.
            is_system = folder in layout.PROGRAM_FOLDERS
            process.is_launcher = is_system and name in background().launchers
            return True
        is_python = folder in (f"{layout.PYTHON}/bin", layout.SCRIPTS)
        process.is_launcher = is_python or name in self._named_by_operator
        return process.is_launcher

    def _report(
        self, process: _Process, program: str, event: events.Executed, moment: Moment
    ) -> None:
        record = self._detections.record
        command = shlex.join([program, *event.argv[1:]])
        if process.command is None:
            process.command = record("trial-process", f"Ran `{command}`", moment, same_as=program)
        process.command.add(program or None, f"exec {command}")
        words = " ".join(event.argv)
        if runs_a_download(words[:SEARCHED_CHARACTERS]):
            summary = f"Fed a download to an interpreter: `{command}`"
            record("trial-download-and-run", summary, moment, same_as=program)
        self._detections.record_secrets([words], f"the arguments of `{program}`", moment)
        self._detections.record_marker(words, f"the arguments of `{program}`", moment)


def runs_a_download(command: str) -> bool:
    """Frameworks run well-known installers, such as uv's. Those are reviewed as processes."""
    found = any_of(activity().download_and_run).finditer(command)
    pipes = (_PLAIN_PIPE.fullmatch(each[0]) for each in found)
    return not all(p and ".." not in p[1] and is_word("installer", p[1]) for p in pipes)


def _is_background(program: str, arguments: tuple[str, ...]) -> bool:
    return any(
        name == program
        and len(patterns) == len(arguments)
        and all(map(re.fullmatch, patterns, arguments))
        for name, *patterns in background().programs
    )
