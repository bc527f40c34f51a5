"""Makes the snapshot of a folder or a file on this machine."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from envaudit.intake.finish import finish
from envaudit.intake.folder import copy_folder, open_regular
from envaudit.intake.names import reportable, storable
from envaudit.intake.quota import Quota
from envaudit.intake.tree import Tree
from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.snapshot import FileKind, Snapshot, Subject, SubjectKind

if TYPE_CHECKING:
    from envaudit.intake.shared import WorkingTree

_WHEEL_MARKER = re.compile(r"[^/]+\.dist-info/WHEEL")


class Surroundings(NamedTuple):
    """The repository that a target is a part of."""

    repository: "WorkingTree"
    place: str
    """The target's path from the root."""
    git_folders: Sequence[Path] = ()


def surroundings_of(target: str) -> Surroundings | None:
    """Only a repository that tracks the target counts, and not one that merely lies around it."""
    location = Path(os.path.realpath(target))
    root = next((up for up in location.parents if os.path.lexists(up / ".git")), None)
    if root is None:
        return None
    from envaudit.intake.checkout.git_index import tracked_names
    from envaudit.intake.shared import WorkingTree

    repository = WorkingTree(root, tracked_names(root) or ())
    place = location.relative_to(root).as_posix()
    return Surroundings(repository, place) if repository.below(place) else None


def take_local(
    target: str,
    workspace: Path,
    limits: InputLimits,
    *,
    everything: bool,
    surroundings: Surroundings | None = None,
) -> Snapshot:
    from envaudit.intake.checkout.git_index import git_folders

    try:
        mode = os.stat(target).st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise UsageError(
            f"There is no file or folder {target!r}.",
            "A target is a path, pypi:NAME[==VERSION] or git+URL[@REF].",
        ) from error
    name = storable(os.path.basename(os.path.abspath(target))) or "root"
    location = Path(target).resolve()
    left_out: tuple[str, ...] = ()
    stores = [*git_folders(location), *(surroundings.git_folders if surroundings else ())]
    if stat.S_ISDIR(mode):
        from envaudit.intake.checkout import Checkout, references  # An archive needs neither.

        tree, kind = Tree(workspace / "root", Quota(limits), stores), SubjectKind.FOLDER
        checkout = Checkout(location)
        digest = copy_folder(
            location, tree, lambda item: not everything and checkout.leaves_out(item)
        )
        references.note_references(tree, checkout.hidden)
        left_out = checkout.left_out
    elif stat.S_ISREG(mode):
        tree, kind, digest = _take_file(location, name, workspace, limits, stores)
    else:
        raise TargetError(
            f"{target!r} is a pipe, a socket or a device.", "Save it as a file first."
        )
    shown = reportable(target)
    subject = Subject(name=name, sha256=digest, kind=kind, target=shown, left_out=left_out)
    if surroundings is None or kind not in (SubjectKind.FOLDER, SubjectKind.FILE):
        return finish(tree, subject)
    from envaudit.intake.shared import add_shared

    repository, place, _ = surroundings
    own = (f"{place}/{path}" for path in tree.files if kind is SubjectKind.FOLDER)
    shared = repository.shared_by(place, own)
    if shared.files:
        digest = add_shared(tree, repository, shared.files, digest)
        subject = replace(subject, sha256=digest, shared=tuple(sorted(map(storable, shared.files))))
    return finish(tree, subject, shared)


def _take_file(
    location: Path, name: str, workspace: Path, limits: InputLimits, stores: list[Path]
) -> tuple[Tree, SubjectKind, str]:
    from envaudit.intake.archive import unpack  # Its libraries are slow to import.

    size = location.stat().st_size
    if size == 0:
        raise TargetError(f"{name!r} is empty.", "Check the path, or get a fresh copy.")
    # Unpack a private copy, so that the bytes that are hashed are the bytes that are read.
    single = Tree(workspace / "file", Quota(limits), stores)
    with open_regular(location) as content:
        digest = single.add_file(name, content, size, executable=False)
    packed = sum(file.size for file in single.files.values()) or size
    tree = Tree(workspace / "root", Quota(limits, packed))
    if not single.files or not unpack(single.root / name, name, tree):
        return single, SubjectKind.FILE, digest
    (single.root / name).unlink()
    if any(map(_WHEEL_MARKER.fullmatch, tree.files)):
        return tree, SubjectKind.WHEEL, digest
    _drop_wrapper(tree)
    return tree, SubjectKind.SDIST if "PKG-INFO" in tree.files else SubjectKind.ARCHIVE, digest


def _drop_wrapper(tree: Tree) -> None:
    """Start inside an archive's one folder, unless that folder is the package to import."""
    top = tree.top_level()
    if len(top) != 1 or not tree.is_folder(folder := top.pop()):
        return
    is_project = any(f"{folder}/{name}" in tree.files for name in ("setup.py", "pyproject.toml"))
    if is_project or not _is_package(tree, folder):
        tree.descend(folder)


def _is_package(tree: Tree, folder: str) -> bool:
    """It has an `__init__.py`, or its code imports it by a name that nothing inside it has."""
    if not folder.isidentifier():
        return False
    if f"{folder}/__init__.py" in tree.files:
        return True
    if any(
        path.removesuffix(".py").endswith(f"/{folder}") or f"/{folder}/" in path
        for path in tree.files
    ):
        return False
    imports = re.compile(rb"\b(?:from|import) +%b\b" % folder.encode())
    sources = (
        file for file in tree.files.values() if file.kind is FileKind.PYTHON and file.size < MIB
    )
    return any(imports.search((tree.root / file.path).read_bytes()) for file in sources)
