"""Finding the environments that a change touches, and auditing what git tracks of each."""

import dataclasses
import os
import shutil
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from envaudit.audit import AuditOptions, audit_snapshot
from envaudit.intake import open_snapshot
from envaudit.intake.checkout.git_index import git_folders
from envaudit.intake.local import Surroundings
from envaudit.intake.shared import WorkingTree
from envaudit.model.errors import TargetError
from envaudit.model.names import is_remote
from envaudit.model.report import Report
from envaudit.model.snapshot import SHARED
from envaudit.model.vocabulary import Verdict
from envaudit.premerge.novelty import mark_preexisting
from envaudit.premerge.repository import LINK, SUBMODULE, Repository
from envaudit.system.temporary import temporary_folder

ROOT = "."


def environments_of(path: str, patterns: Iterable[str], tracked: dict[str, str]) -> set[str]:
    """The files or folders that a pattern names and that hold `path`. `a/*/` is folders only."""
    parts = path.split("/")
    found = set()
    for pattern in patterns:
        wanted = [] if pattern == ROOT else pattern.rstrip("/").split("/")
        depth = len(wanted) + pattern.endswith("/")
        # A link or submodule in place of a folder brings whole environments with it.
        deep_enough = len(parts) >= depth or tracked.get(path) in (LINK, SUBMODULE)
        if deep_enough and all(map(fnmatchcase, parts, wanted)):
            found.add("/".join(parts[: len(wanted)]) or ROOT)
    return found


def target_for(repository: Repository, environment: str) -> str:
    target = Path(os.path.relpath(repository.root / environment)).as_posix()
    # A folder's name must not read as a remote target, or as an option in a suggested command.
    return f"./{target}" if is_remote(target) or target.startswith("-") else target


def audit_tracked(
    repository: Repository,
    tracked: dict[str, str],
    base: str | None,
    target: str,
    options: AuditOptions,
) -> Report:
    """Audit all that git tracks of a target, and none of what other jobs or tools left there.

    With a `base` commit, what is open there too is marked.
    """
    location = Path(os.path.abspath(target))
    environment = location.relative_to(repository.root).as_posix()
    if tracked.get(environment) == LINK:
        raise TargetError(f"{environment} is a symbolic link.", "Commit the files themselves.")
    prefix = "" if environment == ROOT else f"{environment}/"

    def is_member(path: str) -> bool:
        return f"{path}/".startswith(prefix)

    def audit_copy(copy: Path, around: WorkingTree) -> Report:
        stores = git_folders(repository.root)
        with open_snapshot(
            str(copy / environment),
            options.policy.input,
            everything=True,
            surroundings=Surroundings(around, prefix.rstrip("/"), stores),
            progress=options.progress,
        ) as snapshot:
            subject = replace(snapshot.subject, target=target)
            return audit_snapshot(dataclasses.replace(snapshot, subject=subject), options)

    with temporary_folder("tracked") as folder:
        copy = folder / repository.root.name
        _copy({path: tracked[path] for path in filter(is_member, tracked)}, repository.root, copy)
        report = audit_copy(copy, WorkingTree(repository.root, tracked))
    if base is None or report.failure or report.verdict is Verdict.APPROVE:
        return report

    shared = set(report.subject.shared)
    with temporary_folder("base") as folder:
        copy = folder / repository.root.name
        try:
            paths = repository.export(base, lambda path: is_member(path) or path in shared, copy)
            if environment in paths and (copy / environment).is_symlink():
                return report
            before = (
                audit_copy(copy, WorkingTree(copy, paths)) if any(map(is_member, paths)) else None
            )
        except TargetError:  # Then the base vouches for nothing.
            return report
    if before is None or before.failure:
        return report
    changed = repository.differing_from(base)
    own = {path.removeprefix(prefix) for path in changed if is_member(path)}
    return mark_preexisting(report, before, own | {f"{SHARED}/{path}" for path in changed & shared})


def _copy(members: dict[str, str], source: Path, destination: Path) -> None:
    # With every folder made first, no link can stand where a later member's folder should.
    for path in members:
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
    for path, mode in members.items():
        original, copy = source / path, destination / path
        if os.path.lexists(copy):
            raise TargetError(f"This file system takes {path} for another tracked path.")
        if mode == SUBMODULE and original.is_dir() and set(os.listdir(original)) - {".git"}:
            shutil.copytree(original, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        elif mode == SUBMODULE:
            raise TargetError(
                f"The submodule {path} is not checked out, so it cannot be examined.",
                "Run `git submodule update --init --recursive` first.",
            )
        elif original.is_symlink() or original.is_file():
            shutil.copy(original, copy, follow_symlinks=False)
        else:
            raise TargetError(
                f"git tracks {path}, but it is not in the working tree.",
                "Check out every file, or stage the deletion.",
            )
