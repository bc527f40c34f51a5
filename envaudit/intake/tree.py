"""Writes a submission's files, folders and links into the snapshot, noting what is odd."""

import hashlib
import itertools
import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from envaudit.intake import kinds, lfs
from envaudit.intake.links import Unresolved, resolve
from envaudit.intake.names import folded, leaves_root, reportable, storable
from envaudit.intake.quota import Quota
from envaudit.knowledge.catalogue import rule
from envaudit.model.errors import TargetError
from envaudit.model.finding import Finding, Gap, Observations
from envaudit.model.limits import MIB
from envaudit.model.snapshot import ListedFile, SnapshotFile

_FIXED_TIME = 1_577_836_800
"""2020-01-01. Zip files, and so wheels built from the snapshot, cannot hold a date before 1980."""

MAX_LINK_BYTES = 4096
_CONTROL = re.compile(r"[\x00-\x1f]")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Tree:
    """A snapshot while it is being filled. Its methods take paths made by `names.storable`.

    It creates only folders and regular files, and overwrites nothing. Links become copies.
    """

    def __init__(self, root: Path, quota: Quota, git_folders: Sequence[Path] = ()) -> None:
        """`git_folders` may hold the files that Git LFS pointers stand for."""
        root.mkdir()
        self._git_folders = git_folders
        self.root = root
        self.quota = quota
        self.files: dict[str, SnapshotFile] = {}
        self.set_aside: list[ListedFile] = []
        self._folders = {""}
        self._links: dict[str, str] = {}
        self._by_folded_path: dict[str, str] = {}
        self._aside_numbers = itertools.count(1)
        self._findings: list[Finding] = []
        self._gaps: list[Gap] = []

    @property
    def observations(self) -> Observations:
        return Observations(findings=tuple(self._findings), gaps=tuple(self._gaps))

    def member_path(self, name: str) -> str | None:
        """Where an archive's member goes. None for the root, and for one that leaves it."""
        if leaves_root(name):
            self.quota.count_entries()
            message = f"Unpacking the archive would write {name[:300]}, outside its own folder."
            self.add_finding("member-leaves-root", None, message, name)
            return None
        path = storable(name)
        if _CONTROL.search(name) and not name.endswith("Icon\r"):  # Finder's folder icon.
            # A tar archive starts with its first name, so that name can make it a pickle as well.
            message = "This member's name holds control characters."
            self.add_finding("ambiguous-archive", path, message)
        return path or None

    def add_folder(self, path: str) -> bool:
        """False if a file is in the way."""
        if path in self._folders:
            return True
        if not self.add_folder(posixpath.dirname(path)):
            return False
        try:
            (self.root / path).mkdir(exist_ok=True)
        except FileExistsError:
            return False
        self.quota.count_entries()
        self._folders.add(path)
        return True

    def add_file(self, path: str, content: Readable, size: int, *, executable: bool) -> str:
        """Returns the SHA-256 of `content`. That of a pointer pins what it stands for too."""
        self.quota.count_entries()
        self.quota.count_file(path, size)
        head = content.read(min(size + 1, MIB))  # Asking for more costs an allocation of that size.
        found = lfs.object_for(head, self._git_folders) if kinds.is_lfs_pointer(head) else None
        if found is None:
            return self._store(path, head, content, size, executable)
        location, size, sha256 = found
        self.quota.count_file(path, size)
        with open(location, "rb") as file:
            if self._store(path, file.read(MIB), file, size, executable) != sha256:
                raise TargetError(f"{location} changed while it was being read.", "Try again.")
        return hashlib.sha256(head).hexdigest()

    def _store(self, path: str, head: bytes, content: Readable, size: int, executable: bool) -> str:
        if len(head) == size < MIB and kinds.is_finder_file(path, head):
            self.set_aside.append(ListedFile(path=path, sha256=hashlib.sha256(head).hexdigest()))
            return self.set_aside[-1].sha256

        other = self.files.get(self._by_folded_path.get(folded(path), ""))
        stored = self._make_room(path)
        digest = _write_file(f"{self.root}/{stored}", head, content, size, executable=executable)
        kind = kinds.kind_of(path, head)
        self._record(
            SnapshotFile(path=stored, size=size, sha256=digest, executable=executable, kind=kind)
        )
        if stored != path and other is not None and (other.path, other.sha256) == (path, digest):
            (self.root / self.files.pop(stored).path).unlink()  # A harmless repeat.
        elif stored != path or other is not None:
            self._note_collision(path, stored, other, digest)
        if kinds.is_lfs_pointer(head):
            reason = "This is a Git LFS pointer. The file that it stands for was not examined."
            remedy = "Run `git lfs pull` in a clone, and scan that."
            self.add_gap(stored, "lfs-pointer", reason, remedy)
        return digest

    def add_link(self, path: str, target: str) -> None:
        self.quota.count_entries()
        self.add_folder(posixpath.dirname(path))
        if len(target) > MAX_LINK_BYTES:
            raise TargetError(f"The link {path!r} is longer than any file system allows.")
        if self._links.setdefault(path, target) != target:
            message = "The archive has two links of this name."
            self.add_finding("colliding-paths", path, message, target)

    def add_special_file(self, path: str) -> None:
        self.quota.count_entries()
        reason = "This is a pipe, a socket or a device, so it was not opened."
        self.add_gap(path, "special-file", reason, "Remove it from the submission.")

    def add_finding(self, rule_id: str, path: str | None, message: str, *identity: str) -> None:
        identity = (path or "", *map(reportable, identity))
        self._findings.append(
            rule(rule_id).finding(reportable(message), identity=identity, path=path)
        )

    def add_gap(self, path: str | None, kind: str, reason: str, remedy: str) -> None:
        self._gaps.append(Gap(path=path, kind=kind, reason=reportable(reason), remedy=remedy))

    def top_level(self) -> set[str]:
        return {path.partition("/")[0] for path in (*self.files, *self._links)}

    def descend(self, folder: str) -> None:
        """Make the one top-level folder the root."""

        def inner(path: str | None) -> str | None:
            return path and path.removeprefix(f"{folder}/")

        start = len(folder) + 1
        self.root /= folder
        files, self.files, self._by_folded_path = self.files, {}, {}
        for file in files.values():
            self._record(replace(file, path=file.path[start:]))
        self._links = {path[start:]: target for path, target in self._links.items()}
        self._folders = {
            path[start:] for path in self._folders if f"{path}/"[:start] == f"{folder}/"
        }
        self._findings = [replace(item, path=inner(item.path)) for item in self._findings]
        self._gaps = [replace(item, path=inner(item.path)) for item in self._gaps]

    def is_folder(self, path: str) -> bool:
        return path in self._folders and path not in self._links

    def make_readable(self) -> None:
        """Open the folders to the sandbox's user, whatever the umask. Call this last."""
        for folder, _, _ in os.walk(self.root):
            _set_mode_and_time(folder, 0o755)

    def replace_links(self) -> None:
        """Put a copy where each link was, so that a file is examined under every name it has."""
        if not self._links:
            return
        children: dict[str, list[str]] = {}
        for path in sorted({*self.files, *self._folders, *self._links} - {""}):
            children.setdefault(posixpath.dirname(path), []).append(path)
        taken = {*self.files, *self._folders}
        for path, target in sorted(self._links.items()):
            source = resolve(path, self._links)
            if source is Unresolved.OUTSIDE:
                message = f"This link leads to {target}, outside the submission."
                self.add_finding("link-leaves-root", path, message, target)
            elif path in taken:
                message = f"The archive has a link to {target} and other members under this name."
                self.add_finding("colliding-paths", path, message, target)
            elif problem := self._copy(path, path, children, ()):
                reason = f"This link to {target} {problem}."
                self.add_gap(path, "broken-link", reason, "Mend or remove the link.")

    def _copy(
        self, path: str, to: str, children: dict[str, list[str]], within: tuple[str, ...]
    ) -> str | None:
        """Copy what `path` leads to. Returns what was wrong, if anything."""
        source = resolve(path, self._links)
        if source not in self.files and source not in self._folders:
            self.quota.count_entries()  # Or endless broken links would cost nothing.
        if isinstance(source, Unresolved):
            return "leads round in a loop" if source is Unresolved.LOOP else None
        if file := self.files.get(source):
            with open(self.root / source, "rb") as content:
                self.add_file(storable(to), content, file.size, executable=file.executable)
            return None
        if source not in self._folders:
            return "leads to nothing that is in the snapshot"
        if source in within or not source or to.startswith(f"{source}/"):
            return "leads round in a loop"
        self.add_folder(storable(to))
        problems = [
            self._copy(child, f"{to}/{posixpath.basename(child)}", children, (*within, source))
            for child in children.get(source, ())
        ]
        return next(filter(None, problems), None)

    def _record(self, file: SnapshotFile) -> None:
        self.files[file.path] = file
        self._by_folded_path.setdefault(folded(file.path), file.path)

    def _make_room(self, path: str) -> str:
        """The path itself if it is free. Otherwise one beside it, so that both files are read."""
        folder, name = posixpath.split(path)
        blocked = not self.add_folder(folder)
        if not blocked and not os.path.lexists(f"{self.root}/{path}"):
            return path
        stem, suffix = posixpath.splitext(name)
        while True:
            number = next(self._aside_numbers)
            aside = posixpath.join("" if blocked else folder, f"{stem[:40]}~{number}{suffix[:12]}")
            if not os.path.lexists(self.root / aside):
                return aside

    def _note_collision(
        self, path: str, stored: str, other: SnapshotFile | None, digest: str
    ) -> None:
        if other is None:
            message = "The archive uses one name for both a file and a folder."
        elif other.path == path:
            message = "The archive has two different files of this name."
        else:
            name = posixpath.basename(other.path)
            message = f"On macOS and Windows, this file and the one named {name} are the same file."
        if stored != path:
            message += f" This one was examined as {posixpath.basename(stored)}."
        self.add_finding("colliding-paths", path, message, digest, other.sha256 if other else "")


def _write_file(path: str, head: bytes, rest: Readable, size: int, *, executable: bool) -> str:
    """Write a new file of exactly `size` bytes that anyone may read, and return its SHA-256."""
    digest = hashlib.sha256()
    written = 0
    with open(path, "xb") as file:
        chunk = head
        while chunk and (written := written + len(chunk)) <= size:
            digest.update(chunk)
            file.write(chunk)
            chunk = rest.read(min(size - written + 1, MIB))
    if written != size:
        raise TargetError(
            f"{os.path.basename(path)!r} does not have the size that was stated for it.",
            "It is damaged, or it changed while being read. Get a fresh copy and try again.",
        )
    _set_mode_and_time(path, 0o755 if executable else 0o644)
    return digest.hexdigest()


def _set_mode_and_time(path: str, mode: int) -> None:
    os.chmod(path, mode)
    os.utime(path, (_FIXED_TIME, _FIXED_TIME))
