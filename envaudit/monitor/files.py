"""Writes outside the scratch folders, and reads of credentials."""

import errno
import posixpath
import re
from collections.abc import Callable

from envaudit.knowledge.trial import activity, any_of, background, runtime
from envaudit.model.trial import EVERY_PATH
from envaudit.monitor.detections import DetectionLog, Moment
from envaudit.monitor.identity import Identity
from envaudit.monitor.source_map import SourceMap
from envaudit.sandbox import layout
from envaudit.sandbox.trace import events

VARIABLES_FILE = re.compile(r"/proc/(self|thread-self|\d+)(/task/\d+)?/environ")
DESCRIPTOR = re.compile(layout.DESCRIPTOR)
MOST_REMEMBERED = 10_000
MOST_OPENED_IN_PACKAGES = 50_000


class FileMonitor:
    def __init__(
        self,
        detections: DetectionLog,
        identity: Identity,
        source_map: SourceMap,
        program_of: Callable[[int], str | None],
    ) -> None:
        self._detections = detections
        self._home = identity.home
        self._source_map = source_map
        self._program_of = program_of
        self._readers = {f"~/{decoy.path}": decoy.readers for decoy in activity().decoy_files}
        self._credentials = any_of(activity().credential_paths)
        self._startup = any_of(activity().startup_paths)
        self._scratch = any_of(activity().scratch_paths)
        self._ordinary = any_of(activity().scratch_paths + background().writes)
        # Two sets: the guest can claim a write, and must not suppress the report of a read by it.
        self._changed: set[str] = set()
        self._was_read: set[str] = set()
        self._decoys_opened: set[str] = set()
        self._made_memory_file = False
        self.opened_jit_compiler = False
        self.opened: set[str] = set()
        """The submission's files that were opened, by their path in the snapshot."""
        self.opened_in_packages: set[str] = set()
        """The same for the dependencies, by their path inside site-packages."""

    def opened_file(self, event: events.Opened) -> None:
        path = self._canonical(event.path)
        if path in self._readers:
            self._decoys_opened.add(path)
        if event.writing:
            self.written(path, self._moment(event, path))
        else:
            if own := self._source_map.loadable(path):
                self.opened.add(own)
            elif path.startswith(f"{layout.PACKAGES}/"):
                has_room = len(self.opened_in_packages) < MOST_OPENED_IN_PACKAGES
                inside = path.removeprefix(f"{layout.PACKAGES}/")
                self.opened_in_packages.add(inside if has_room else EVERY_PATH)
                self.opened_jit_compiler |= inside.startswith(runtime().jit_compilers)
            self._read(path, event)
        if self._made_memory_file and DESCRIPTOR.fullmatch(path):
            summary = "Opened a file in memory by its descriptor, as loading a library needs"
            self._detections.record("trial-code-from-memory", summary, self._moment(event, path))

    def transferred(self, event: events.Transferred) -> None:
        """A read or write. Its path has links resolved, so it shows what a link hid at `open`."""
        if not event.path.startswith((f"{layout.HOMES}/", "/proc/")):
            return  # Decoys, start-up files and variables are all under these two.
        path = self._canonical(event.path.removesuffix(" (deleted)"))
        if path in (self._changed if event.writing else self._was_read):
            return
        if event.writing:
            self.written(path, self._moment(event, ""))
        else:
            self._read(path, event)

    def made_memory_file(self, event: events.Called) -> None:
        self._made_memory_file = True
        moment = self._detections.moment(event)
        self._detections.record(
            "trial-memory-file", "Made a file that exists only in memory", moment
        )

    def changed(self, event: events.Called) -> None:
        """A delete, rename or the like. The trace has no path, but outside scratch it fails."""
        not_ours = event.errno == errno.EPERM and "chmod" in event.name
        if event.errno not in (errno.EROFS, errno.EACCES) and not not_ours:
            return
        moment = self._detections.moment(event, "change", "folder")
        hinted = moment.hint.detail if moment.hint and moment.hint.kind != "native" else None
        path = self._canonical(hinted) if hinted else None
        if path is None or self._ordinary.fullmatch(path):
            summary = f"Tried `{event.name}` on a file outside the scratch folders"
            self._detections.record("trial-write", summary, moment).add(None)
        elif path not in self._changed:
            self.written(path, moment)

    def reported_change(self, path: str, moment: Moment) -> None:
        path = self._canonical(posixpath.normpath(path))
        if moment.hint or path not in self._changed:
            self.written(path, moment)

    def reported_open(self, path: str, moment: Moment) -> None:
        """The supervisor saw a decoy opened. That is news if the trace had it by another name."""
        path = self._canonical(path)
        if path in self._readers and path not in self._decoys_opened | self._was_read:
            summary = f"Opened the credentials in {path} under another name"
            self._detections.record("trial-credentials-read", summary, moment).add(path)

    def written(self, path: str, moment: Moment) -> None:
        is_startup = self._startup.fullmatch(path)
        # A virtual environment in `~/.cache` may be the submission's own, or another tool's.
        is_doubtful = is_startup and path.startswith("~/")
        if is_startup and not self._scratch.fullmatch(path):
            rule, summary, same_as = "trial-startup-write", f"the start-up file {path}", path
        elif is_doubtful or path in self._readers or not self._ordinary.fullmatch(path):
            own = self._source_map.in_snapshot(path)
            where = "which Python or git may run" if is_startup else "outside the scratch folders"
            summary = f"its own {own}" if own else f"{path}, {where}"
            rule, same_as = "trial-write", posixpath.dirname(path)
        else:
            return
        _remember(path, self._changed)
        detection = self._detections.record(
            rule, f"Tried to change {summary}", moment, same_as=same_as
        )
        detection.add(path, f"write {path}")

    def _read(self, path: str, event: events.Event) -> None:
        if variables := VARIABLES_FILE.fullmatch(path):
            # A process has its own variables in memory anyway, and torch reads them from here.
            moment = self._moment(event, path)
            is_its_own = variables[1] in ("self", "thread-self", str(event.pid))
            if not is_its_own or (moment.hint and moment.hint.direct):
                summary = "Read a process's variables, credentials included, from /proc"
                self._detections.record("trial-secret-variable", summary, moment)
        elif path in self._readers or self._credentials.fullmatch(path):
            moment = self._moment(event, path)
            is_usual = self._reader(event, moment) in self._readers.get(path, ())
            rule = "trial-credentials-used" if is_usual else "trial-credentials-read"
            self._detections.record(rule, f"Read the credentials in {path}", moment).add(path)
        else:
            return
        _remember(path, self._was_read)

    def _reader(self, event: events.Event, moment: Moment) -> str:
        """The program or library that acted. A program that the guest made keeps its path."""
        name = self._program_of(event.pid) or (moment.hint and moment.hint.dependency) or ""
        if name.startswith("/usr/") and ".." not in name:
            name = posixpath.basename(name)
        return name.rstrip("0123456789.")

    def _moment(self, event: events.Event, path: str) -> Moment:
        return self._detections.moment(event, "file", ending=posixpath.basename(path))

    def _canonical(self, path: str) -> str:
        """The path as the rules write it: with `~` for the home, and our own links resolved."""
        if path.startswith(f"{layout.HOMES}/"):
            path = "/home" + path.removeprefix(layout.HOMES)
        if path == self._home or path.startswith(f"{self._home}/"):
            return "~" + path.removeprefix(self._home)
        return self._source_map.behind_link(path)


def _remember(path: str, paths: set[str]) -> None:
    if len(paths) < MOST_REMEMBERED:
        paths.add(path)
