"""What every check of the package scan is given."""

import posixpath
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass

from envaudit.model.finding import Gap
from envaudit.model.limits import MIB
from envaudit.model.snapshot import Snapshot, SnapshotFile
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.static.index import SourceIndex

MAX_TEXT_BYTES = 2 * MIB


@dataclass(frozen=True)
class Submission:
    snapshot: Snapshot
    source: SourceIndex
    also_loaded: Set[str]

    def phase_of(self, *paths: str) -> Phase:
        """The earliest phase in which one of these files is used."""
        present = [path for path in paths if path in self.snapshot.files]
        phases = (self.source.phase_of(path, self.also_loaded) for path in present)
        return min(phases, key=lambda phase: phase.rank, default=Phase.UNUSED)

    def named(self, pattern: str) -> Iterator[SnapshotFile]:
        """The files whose name, in any case, matches this regular expression."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return (f for f in self.snapshot.files.values() if matches(f.path.rpartition("/")[2]))

    def head(self, file: SnapshotFile, size: int) -> bytes:
        with open(self.snapshot.root / file.path, "rb") as content:
            return content.read(size)

    def text(self, file: SnapshotFile) -> str:
        """At most `MAX_TEXT_BYTES` of it. Report `too_large` for a file that is longer."""
        return decode_submitted(self.head(file, MAX_TEXT_BYTES))

    def has_module(self, module: str) -> bool:
        """Unlike `source.module_path`, this does not make a cached analysis link the program."""
        project, path = self.snapshot.project, module.replace(".", "/")
        return path.partition("/")[0] == project.root_package or any(
            posixpath.join(root, path) + ending in self.snapshot.files
            for root in project.import_roots
            for ending in (".py", "/__init__.py")
        )


def narrowed(content: bytes) -> bytes:
    """For searching: the ASCII in UTF-16, UTF-32 or UTF-8, whichever a byte-order mark claims."""
    return content.replace(b"\0", b"").lstrip(b"\xff\xfe")


def too_large(file: SnapshotFile) -> Gap:
    return Gap(
        path=file.path,
        kind="oversized-file",
        reason=f"Only the first {MAX_TEXT_BYTES // MIB} MiB of this file were examined.",
        remedy="Read the rest yourself.",
    )


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
