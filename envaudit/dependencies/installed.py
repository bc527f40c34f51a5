"""The dependencies that an interpreter of the operator's already has, for `--python`."""

import hashlib
import zipfile
from collections import deque
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envaudit.dependencies.requirements import (
    Wanted,
    applies,
    applies_elsewhere,
    index_requirement,
    name_of,
)
from envaudit.model.dependencies import Distribution, DistributionFiles, Lock
from envaudit.sandbox.interpreter import chosen_interpreter


class InstalledPackages:
    """Reads the records of what is installed. The interpreter itself is never started here."""

    def __init__(self, python: Path, known: frozenset[str], scratch: Path) -> None:
        found = metadata.distributions(
            path=[str(folder) for folder in chosen_interpreter(python)[1]]
        )
        self._installed = {canonicalize_name(d.name): d for d in reversed(list(found)) if d.name}
        self._known, self._scratch = known, scratch

    def lock(self, wanted: Wanted) -> Lock:
        """No file from an index stands behind these, so they have no URL."""
        roots = [*wanted.requirements, *(text for text, _ in wanted.others)]
        pending = deque(map(Requirement, roots))
        requires: dict[str, set[str]] = {}
        seen = set()
        while pending:
            requirement = pending.popleft()
            name = canonicalize_name(requirement.name)
            if name == wanted.project or name not in self._installed or str(requirement) in seen:
                continue
            seen.add(str(requirement))
            extras = {"", *requirement.extras}
            declared = filter(None, map(index_requirement, self._installed[name].requires or ()))
            # The interpreter may be of another version than ours.
            needed = [
                r for r in declared if any(applies(r, e) or applies_elsewhere(r, e) for e in extras)
            ]
            requires.setdefault(name, set()).update(map(name_of, needed))
            pending += needed
        absent = {name_of(text) for text in wanted.requirements} - requires.keys() - self._known
        return Lock(
            distributions=tuple(
                self._distribution(name, needed & requires.keys())
                for name, needed in sorted(requires.items())
            ),
            direct=tuple(sorted(requires.keys() & set(map(name_of, roots)))),
            missing=tuple(
                f"The dependency {name} was not examined: the interpreter of --python lacks it."
                for name in sorted(absent)
            ),
        )

    def files_of(self, distribution: Distribution) -> DistributionFiles:
        return DistributionFiles(self._scratch / distribution.filename)

    def _distribution(self, name: str, requires: set[str]) -> Distribution:
        installed = self._installed[canonicalize_name(name)]
        filename = f"{name.replace('-', '_')}-0-py3-none-any.whl"
        is_known = name in self._known
        return Distribution(
            name=name,
            version=installed.version or "",
            filename=filename,
            sha256="" if is_known else _pack(installed, self._scratch / filename),
            url="",
            known=is_known,
            requires=tuple(sorted(requires)),
        )


def _pack(installed: metadata.Distribution, wheel: Path) -> str:
    """Put the installed files back into a wheel, which is what the scan reads, and hash it."""
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in sorted({str(file) for file in installed.files or ()}):
            file, parts = Path(str(installed.locate_file(name))), PurePosixPath(name).parts
            is_inside = parts[0] != "/" and ".." not in parts
            if is_inside and "__pycache__" not in parts and file.is_file():
                archive.writestr(zipfile.ZipInfo(name), file.read_bytes())
    with wheel.open("rb") as packed:
        return hashlib.file_digest(packed, "sha256").hexdigest()
