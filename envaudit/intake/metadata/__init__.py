"""Reads a submission's packaging metadata without running any of it."""

import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from envaudit.intake.metadata.core import (
    read_core_metadata,
    read_egg_requirements,
    read_entry_points,
)
from envaudit.intake.metadata.draft import Draft, Unreadable
from envaudit.intake.metadata.pyproject import read_pyproject
from envaudit.intake.metadata.requirements import read_requirements
from envaudit.intake.metadata.roots import import_roots, project_folders
from envaudit.intake.metadata.setuptools import read_setup_cfg, read_setup_py
from envaudit.intake.metadata.sources import read_uv_toml
from envaudit.model.finding import Gap
from envaudit.model.snapshot import Project, Requirement, SnapshotFile

_REQUIREMENTS_FILE = re.compile(r"(?:^|/)[\w.-]{0,40}requirements[\w./-]{0,40}\.txt$", re.I)
_INFO_FOLDER = re.compile(r"(?:(.*)/)?[^/]+\.(?:dist|egg)-info(?=/[^/]+$)", re.IGNORECASE)


def read_project(
    root: Path, files: Mapping[str, SnapshotFile], root_name: str
) -> tuple[Project, tuple[Gap, ...]]:
    """In a folder of several projects, the lists cover them all and the rest is the root's."""
    info_folders: dict[str, list[str]] = {}
    for info, parent in {(m[0], m[1] or "") for path in files if (m := _INFO_FOLDER.match(path))}:
        info_folders.setdefault(parent, []).append(info)
    spellings = {path.lower(): path for path in files}
    folders = project_folders(files)
    drafts = [Draft(root, files, folder) for folder in folders]
    for draft in drafts:
        _read(draft, sorted(info_folders.get(draft.folder, ())), spellings)

    top = drafts[0]
    # Projects inside a project are its examples and tools, and are not installed with it.
    installed = [top] if top.name or top.buildable else drafts
    sources = [item for draft in installed for item in draft.package_sources]
    sources += _other_requirements(root, files, installed)
    root_package = top.root_package
    if root_package is None and "__init__.py" in files:
        root_package = re.sub(r"\W|^(?=\d)", "_", top.name or root_name)
    project = Project(
        name=top.name,
        version=top.version,
        requires_python=top.requires_python,
        requirements=_distinct([item for draft in installed for item in draft.requirements]),
        build_requirements=_distinct(
            [item for draft in installed for item in draft.build_requirements]
        ),
        buildable=top.buildable,
        build_backend=top.build_backend,
        backend_path=tuple(path for draft in drafts for path in draft.backend_path),
        build_scripts=tuple(
            dict.fromkeys(path for draft in drafts for path in draft.build_scripts)
        ),
        package_sources=_distinct(sources),
        names=tuple(draft.name for draft in installed if draft.name),
        entry_points=tuple(
            {(e.group, e.name, e.value): e for draft in drafts for e in draft.entry_points}.values()
        ),
        import_roots=import_roots(files, folders, (r for d in drafts for r in d.import_roots)),
        root_package=root_package,
    )
    return project, tuple(gap for draft in installed for gap in draft.gaps)


def _read(draft: Draft, info_folders: list[str], spellings: Mapping[str, str]) -> None:
    def attempt(reader: Callable[[Draft, str], None], path: str) -> None:
        try:
            if path in draft.files:
                reader(draft, path)
        except Unreadable as error:
            draft.gaps.append(_unread(path, error))

    def here(name: str) -> str:
        """On macOS and Windows, installers find the file in any case."""
        path = posixpath.join(draft.folder, name)
        return path if path in draft.files else spellings.get(path.lower(), path)

    for folder in info_folders:
        attempt(read_core_metadata, f"{folder}/METADATA")
        attempt(read_entry_points, f"{folder}/entry_points.txt")
    is_built = draft.name is not None
    attempt(read_pyproject, here("pyproject.toml"))
    attempt(read_uv_toml, here("uv.toml"))
    attempt(read_setup_cfg, here("setup.cfg"))
    attempt(read_setup_py, here("setup.py"))
    attempt(read_core_metadata, here("PKG-INFO"))
    for folder in info_folders if not draft.requirements else ():
        attempt(read_egg_requirements, f"{folder}/requires.txt")
    draft.buildable &= any(
        posixpath.join(draft.folder, name) in draft.files for name in ("pyproject.toml", "setup.py")
    )
    # Beside declared dependencies, `requirements.txt` is what the author develops with.
    declared = is_built or any(item.extra is None for item in draft.requirements)
    if (here("requirements.txt"), None) not in draft.requirement_files:
        extra = "requirements.txt" if declared else None
        attempt(lambda draft, path: read_requirements(draft, path, extra), here("requirements.txt"))


def _other_requirements(
    root: Path, files: Mapping[str, SnapshotFile], installed: list[Draft]
) -> list[Requirement]:
    """Those of requirements files that are not the project's, such as a server's or the docs'."""
    read = {path for draft in installed for path, _ in draft.requirement_files}
    others = Draft(root, files, "")
    for path in files:
        if path not in read and _REQUIREMENTS_FILE.search(path):
            try:
                read_requirements(others, path, extra=path)
            except Unreadable as error:
                installed[0].gaps.append(_unread(path, error))
    return [item for item in others.requirements if re.match(r"-|[^;]*[/\\]", item.text)]


def _unread(path: str, error: Unreadable) -> Gap:
    reason = f"This packaging file could not be read: {error}."
    return Gap(
        path=path, kind="unread-metadata", reason=reason, remedy="Ask the author to mend it."
    )


def _distinct(requirements: list[Requirement]) -> tuple[Requirement, ...]:
    """An sdist states each requirement twice, in its own words and in `PKG-INFO`."""
    first: dict[tuple[str, str | None], Requirement] = {}
    for item in requirements:
        first.setdefault((re.sub(r"[\s'\"()]", "", item.text), item.extra), item)
    return tuple(first.values())
