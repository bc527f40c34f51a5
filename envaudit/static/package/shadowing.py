"""Modules that take the name of one in the standard library or in a framework."""

import re
import sys
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding
from envaudit.model.names import normal_name
from envaudit.model.snapshot import Snapshot, SnapshotFile, SubjectKind
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import Submission

_MODULE = re.compile(r"(\w+)(?:/__init__)?(?:\.pyc?|(?:\.[^/]*)?\.(?:so|pyd))")


def check(submission: Submission) -> Iterator[Finding]:
    snapshot, known = submission.snapshot, packaging()
    standard = (sys.stdlib_module_names | known.standard_modules) - known.idle_modules
    own_names = set(map(normal_name, snapshot.project.names))
    for (root, name), files in _top_level(snapshot).items():
        if name in standard:
            owner = "the standard library"
        elif name in known.libraries and own_names.isdisjoint(known.libraries[name]):
            owner = known.libraries[name][0]
        else:
            continue
        # In a root that is a package, `types.py` is that package's own `types`.
        is_submodule = root == "" and snapshot.project.root_package is not None
        yield rule("shadows-module").finding(
            f"This takes the place of the module {name} of {owner}.",
            identity=[name, *(file.sha256 for file in files)],
            path=files[0].path,
            phase=Phase.UNUSED if is_submodule else Phase.IMPORT,
        )


def _top_level(snapshot: Snapshot) -> dict[tuple[str, str], list[SnapshotFile]]:
    """The files that stand for each top-level name, by import root and name."""
    roots = set(snapshot.project.import_roots)
    is_wheel = snapshot.subject.kind is SubjectKind.WHEEL
    found: dict[tuple[str, str], list[SnapshotFile]] = {}
    for file in snapshot.files.values():
        parts = file.path.split("/")
        for depth in range(len(parts)):
            if (root := "/".join(parts[:depth])) not in roots:
                continue
            if module := _MODULE.fullmatch("/".join(parts[depth:])):
                found.setdefault((root, module[1]), []).append(file)
            elif is_wheel and parts[depth] in packaging().libraries:
                # With no `__init__.py` it shadows nothing, but installing writes into the library.
                found.setdefault((root, parts[depth]), []).append(file)
    return found
