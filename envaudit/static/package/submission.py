"""What every check of the package scan is given."""

import posixpath
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Final

from envaudit.model.limits import MIB
from envaudit.model.snapshot import Snapshot, SnapshotFile
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.static.caps import Cap, Effect
from envaudit.static.index import SourceIndex

LINE_NUMBERS = Cap(1000, Effect.HARMLESS, "Further findings in one file get no line number.")
_PIECE: Final = 16 * MIB
_OVERLAP: Final = MIB


def size_cap(limit: int, reason: str) -> Cap:
    return Cap(limit, Effect.GAP, reason, kind="oversized-file", remedy="Read the rest yourself.")


TEXT_SIZE = size_cap(2 * MIB, "Only the first {limit} bytes of this file were examined.")


@dataclass(frozen=True)
class Submission:
    """The submission's files, and what the source analysis knows of them."""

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

    def head(self, file: SnapshotFile, cap: Cap) -> bytes:
        """As much of the file as the cap allows."""
        with open(self.snapshot.root / file.path, "rb") as content:
            return content.read(len(cap.first(range(file.size), file.path)))

    def text(self, file: SnapshotFile, cap: Cap = TEXT_SIZE) -> str:
        return decode_submitted(self.head(file, cap))

    def pieces(self, file: SnapshotFile) -> Iterator[bytes]:
        """The whole file in overlapping pieces, to search one of any size in little memory."""
        with open(self.snapshot.root / file.path, "rb") as content:
            for offset in range(0, file.size, _PIECE):
                content.seek(offset)
                yield content.read(_PIECE + _OVERLAP)

    def aliased(self, module: str, name: str) -> list[str]:
        """The outside callables that a name in one of the submission's modules stands for."""
        return (
            sorted(self.source.resolve(module, name)) if module and self.has_module(module) else []
        )

    def has_module(self, module: str) -> bool:
        """Cheaper than `source.module_path`, which makes even a cached analysis link the code."""
        project, path = self.snapshot.project, module.replace(".", "/")
        return path.partition("/")[0] == project.root_package or any(
            posixpath.join(root, path) + ending in self.snapshot.files
            for root in project.import_roots
            for ending in (".py", "/__init__.py")
        )


def without_nulls(content: bytes) -> bytes:
    """For searching: the ASCII in UTF-16, UTF-32 or UTF-8, whichever a byte-order mark claims."""
    return content.replace(b"\0", b"").lstrip(b"\xff\xfe")


def line_at(text: str, position: int) -> int | None:
    """None for the -1 that `find` gives."""
    return text.count("\n", 0, position) + 1 if position >= 0 else None
