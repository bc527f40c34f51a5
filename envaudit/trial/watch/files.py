"""Writes outside the scratch folders, and reads of credentials."""

import errno
import posixpath
import re
from collections.abc import Callable

from envaudit.knowledge.trial import activity, any_of, background
from envaudit.trial.sandbox import layout
from envaudit.trial.sandbox.identity import Identity
from envaudit.trial.trace import events
from envaudit.trial.watch.places import Places
from envaudit.trial.watch.sightings import Moment, Sightings

VARIABLES_FILE = re.compile(r"/proc/(self|thread-self|\d+)(/task/\d+)?/environ")
DESCRIPTOR = re.compile(r"/(proc/(self|\d+)|dev)/fd/\d+")


class FileWatch:
    def __init__(
        self,
        sightings: Sightings,
        identity: Identity,
        places: Places,
        program_of: Callable[[int], str | None],
    ) -> None:
        self._sightings = sightings
        self._home = identity.home
        self._places = places
        self._program_of = program_of
        self._readers = {f"~/{decoy.path}": decoy.readers for decoy in activity().decoy_files}
        self._credentials = any_of(activity().credential_paths)
        self._startup = any_of(activity().startup_paths)
        self._ordinary = any_of(activity().scratch_paths + background().writes)
        self._reported: set[str] = set()
        self._made_memory_file = False
        self.opened: set[str] = set()
        """The submission's files that were opened, by their path in the snapshot."""

    def opened_file(self, event: events.Opened) -> None:
        path = self._named(event.path)
        if event.writing:
            self.written(path, self._moment(event, path))
        else:
            if own := self._places.loadable(path):
                self.opened.add(own)
            self._read(path, event)
        if self._made_memory_file and DESCRIPTOR.fullmatch(path):
            summary = "Opened a file in memory by its descriptor, as loading a library needs"
            self._sightings.see("trial-code-from-memory", summary, self._moment(event, path))

    def transferred(self, event: events.Transferred) -> None:
        """Here links are resolved, so this catches what a harmless-looking name hid."""
        if not event.path.startswith((f"{layout.HOMES}/", "/proc/")):
            return  # Nothing else is both within reach and of interest.
        path = self._named(event.path.removesuffix(" (deleted)"))
        if path in self._reported:
            return
        if event.writing:
            self.written(path, self._moment(event, ""))
        else:
            self._read(path, event)

    def made_memory_file(self, event: events.Called) -> None:
        self._made_memory_file = True
        moment = self._sightings.moment(event)
        self._sightings.see("trial-memory-file", "Made a file that exists only in memory", moment)

    def changed(self, event: events.Called) -> None:
        """A delete, rename or the like. Only its failure tells that it aimed outside scratch."""
        not_ours = event.errno == errno.EPERM and "chmod" in event.name
        if event.errno not in (errno.EROFS, errno.EACCES) and not not_ours:
            return
        moment = self._sightings.moment(event, "change", "folder")
        said = moment.hint.detail if moment.hint and moment.hint.kind != "native" else None
        path = self._named(said) if said else None
        if path is None or self._ordinary.fullmatch(path):
            summary = f"Tried `{event.name}` on a file outside the scratch folders"
            self._sightings.see("trial-write", summary, moment).add(None)
        elif path not in self._reported:
            self.written(path, moment)

    def said_changed(self, path: str, moment: Moment) -> None:
        path = self._named(posixpath.normpath(path))
        if moment.hint or path not in self._reported:
            self.written(path, moment)

    def written(self, path: str, moment: Moment) -> None:
        if self._startup.fullmatch(path) and not path.startswith(f"{layout.SCRATCH}/"):
            rule, summary, same_as = "trial-startup-write", f"the start-up file {path}", path
        elif path in self._readers or not self._ordinary.fullmatch(path):
            own = self._places.in_snapshot(path)
            summary = f"its own {own}" if own else f"{path}, outside the scratch folders"
            rule, same_as = "trial-write", posixpath.dirname(path)
        else:
            return
        self._remember(path)
        sighting = self._sightings.see(rule, f"Tried to change {summary}", moment, same_as=same_as)
        sighting.add(path, f"write {path}")

    def _read(self, path: str, event: events.Event) -> None:
        if variables := VARIABLES_FILE.fullmatch(path):
            # A process has its own variables in memory anyway, and torch reads them from here.
            moment = self._moment(event, path)
            is_its_own = variables[1] in ("self", "thread-self", str(event.pid))
            if not is_its_own or (moment.hint and moment.hint.direct):
                summary = "Read a process's variables, credentials included, from /proc"
                self._sightings.see("trial-secret-variable", summary, moment)
        elif path in self._readers or self._credentials.fullmatch(path):
            moment = self._moment(event, path)
            reader = self._program_of(event.pid) or (moment.hint and moment.hint.dependency)
            is_usual = posixpath.basename(reader or "").rstrip("0123456789.") in self._readers.get(
                path, ()
            )
            rule = "trial-credentials-used" if is_usual else "trial-credentials-read"
            self._sightings.see(rule, f"Read the credentials in {path}", moment).add(path)
        else:
            return
        self._remember(path)

    def _remember(self, path: str) -> None:
        if len(self._reported) < 10_000:
            self._reported.add(path)

    def _moment(self, event: events.Event, path: str) -> Moment:
        return self._sightings.moment(event, "file", ending=posixpath.basename(path))

    def _named(self, path: str) -> str:
        """The one name that the tables know a path by."""
        if path.startswith(f"{layout.HOMES}/"):
            path = "/home" + path.removeprefix(layout.HOMES)
        if path == self._home or path.startswith(f"{self._home}/"):
            return "~" + path.removeprefix(self._home)
        return self._places.behind_link(path)
