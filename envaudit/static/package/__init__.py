"""The rest of the package: all that can act without being Python source or a pickle."""

from collections.abc import Set

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Observations
from envaudit.model.snapshot import FileKind, Snapshot
from envaudit.static.index import SourceIndex


def scan_package(snapshot: Snapshot, source: SourceIndex, also_loaded: Set[str]) -> Observations:
    findings = [
        rule("native-code").finding(
            "This file is machine code, which cannot be examined.",
            identity=[file.sha256],
            path=file.path,
            phase=source.phase_of(file.path, also_loaded),
        )
        for file in snapshot.of_kind(FileKind.NATIVE)
    ]
    return Observations(findings=tuple(findings))
