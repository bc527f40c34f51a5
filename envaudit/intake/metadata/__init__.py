"""Reads a submission's packaging metadata without running any of it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envaudit.intake.metadata.builder import UNREAD_REQUIREMENTS, MetadataError, ProjectBuilder
from envaudit.intake.metadata.core import (
    read_core_metadata,
    read_egg_requirements,
    read_entry_points,
)
from envaudit.intake.metadata.pyproject import read_pyproject, read_uv_toml
from envaudit.intake.metadata.requirements import read_requirements
from envaudit.intake.metadata.roots import import_roots, project_folders
from envaudit.intake.metadata.scripts import read_script, scripts_with_metadata
from envaudit.intake.metadata.setuptools import read_setup_cfg
from envaudit.model.finding import Gap
from envaudit.model.snapshot import Project, Requirement, SnapshotFile

_REQUIREMENTS_FILE = re.compile(r"(?:^|/)[\w.-]{0,40}requirements[\w./-]{0,40}\.txt$", re.I)
_TOOL_FOLDER = re.compile(r"(?:^|/)(?:tests?|docs?|examples?|scripts|tools|benchmarks?|\.\w+)/")
_ELSEWHERE = re.compile(r"-|[^;]*[/\\]")
_INFO_FOLDER = re.compile(r"(?:(.*)/)?[^/]+\.(?:dist|egg)-info(?=/[^/]+$)", re.IGNORECASE)


def read_project(
    root: Path, files: Mapping[str, SnapshotFile], root_name: str, *, is_wheel: bool = False
) -> tuple[Project, tuple[Gap, ...]]:
    """In a folder of several projects, the lists cover them all. Single values are the root's."""
    info_folders: dict[str, list[str]] = {}
    for info, parent in {(m[0], m[1] or "") for path in files if (m := _INFO_FOLDER.match(path))}:
        info_folders.setdefault(parent, []).append(info)
    spellings = {path.lower(): path for path in files}
    folders = project_folders(files)
    builders = [ProjectBuilder(root, files, folder) for folder in folders]
    for builder in builders:
        _read(builder, sorted(info_folders.get(builder.folder, ())), spellings)

    top = builders[0]
    # Projects inside a project are its examples and tools, and are not installed with it.
    installed = [top] if top.name or top.buildable else builders
    _read_scripts(builders)
    sources = [item for builder in installed for item in builder.package_sources]
    sources += _other_requirements(root, files, installed)
    root_package = top.root_package
    if root_package is None and "__init__.py" in files:
        root_package = re.sub(r"\W|^(?=\d)", "_", top.name or root_name)
    entry_points = {(e.group, e.name, e.value): e for b in builders for e in b.entry_points}
    project = Project(
        name=top.name,
        version=top.version,
        requires_python=top.requires_python,
        requirements=_distinct(item for b in installed for item in b.requirements),
        build_requirements=_distinct(item for b in installed for item in b.build_requirements),
        buildable=top.buildable,
        build_backend=top.build_backend,
        backend_path=tuple(path for b in builders for path in b.backend_path),
        build_scripts=tuple(dict.fromkeys(path for b in builders for path in b.build_scripts)),
        build_imports=tuple(name for b in builders for name in b.build_imports),
        modules=tuple(name for b in builders for name in b.modules),
        package_sources=_distinct(sources),
        names=tuple(b.name for b in installed if b.name),
        entry_points=tuple(entry_points.values()),
        import_roots=import_roots(files, folders, (r for b in builders for r in b.import_roots)),
        folder_name=None if top.buildable else root_name,
        root_package=root_package,
    )
    # Installing a wheel builds nothing, so its `METADATA` is all there is.
    gaps = (gap for builder in installed for gap in builder.gaps)
    return project, tuple(gap for gap in gaps if not is_wheel or gap.kind != UNREAD_REQUIREMENTS)


def _read(builder: ProjectBuilder, info_folders: list[str], spellings: Mapping[str, str]) -> None:
    def attempt(reader: Callable[[ProjectBuilder, str], None], path: str) -> None:
        try:
            if path in builder.files:
                reader(builder, path)
        except MetadataError as error:
            builder.gaps.append(_unread(path, error))

    def here(name: str) -> str:
        """On macOS and Windows, installers find the file in any case."""
        path = posixpath.join(builder.folder, name)
        return path if path in builder.files else spellings.get(path.lower(), path)

    for folder in info_folders:
        attempt(read_core_metadata, f"{folder}/METADATA")
        attempt(read_entry_points, f"{folder}/entry_points.txt")
    is_built = builder.name is not None
    attempt(read_pyproject, here("pyproject.toml"))
    attempt(read_uv_toml, here("uv.toml"))
    attempt(read_setup_cfg, here("setup.cfg"))
    if here("setup.py") in builder.files or builder.build_scripts:
        from envaudit.intake.metadata import setup_py  # Slow to import.

        attempt(setup_py.read_setup_py, here("setup.py"))
        if scripts := builder.build_scripts:
            attempt(lambda *_: setup_py.check_build_code(builder, scripts), scripts[0])
    # What an earlier build recorded may add requirements, but closes no gap.
    attempt(read_core_metadata, here("PKG-INFO"))
    is_complete = builder.requirements and not builder.gaps
    for folder in () if is_complete else info_folders:
        attempt(read_egg_requirements, f"{folder}/requires.txt")
    build_files = (posixpath.join(builder.folder, name) for name in ("pyproject.toml", "setup.py"))
    builder.buildable &= any(path in builder.files for path in build_files)
    # Beside declared dependencies, `requirements.txt` is what the author develops with.
    declared = is_built or any(
        item.extra is None and not item.conditional for item in builder.requirements
    )
    if (here("requirements.txt"), None) not in builder.requirement_files:
        extra = "requirements.txt" if declared else None
        count = len(builder.requirements)
        attempt(partial(read_requirements, extra=extra), here("requirements.txt"))
        builder.requirements[count:] = _new(
            builder.requirements[count:], builder.requirements[:count]
        )


def _read_scripts(builders: list[ProjectBuilder]) -> None:
    """A script's inline requirements are the submission's, unless it is a project's tool."""
    top = builders[0]
    projects = tuple(posixpath.join(b.folder, "") for b in builders if b.name or b.buildable)
    for path in scripts_with_metadata(top.root, top.files):
        script = ProjectBuilder(top.root, top.files, posixpath.dirname(path))
        try:
            read_script(script, path)
        except MetadataError as error:
            top.gaps.append(_unread(path, error))
        found = [*script.requirements, *script.package_sources]
        if path.startswith(projects):
            top.package_sources += [
                replace(i, extra=path) for i in found if _ELSEWHERE.match(i.text)
            ]
        elif _TOOL_FOLDER.search(path):
            top.requirements += [replace(item, extra=path) for item in script.requirements]
            top.package_sources += [
                replace(item, extra=path)
                for item in script.package_sources
                if _ELSEWHERE.match(item.text)
            ]
        else:
            top.describe(None, None, script.requires_python)
            top.requirements += script.requirements
            top.package_sources += script.package_sources


def _new(items: list[Requirement], known: list[Requirement]) -> list[Requirement]:
    """Less the lines that a `setup.py` has already taken from the same file."""
    places = {(item.path, item.line) for item in known if item.extra is None}
    return [item for item in items if (item.path, item.line) not in places]


def _other_requirements(
    root: Path, files: Mapping[str, SnapshotFile], installed: list[ProjectBuilder]
) -> list[Requirement]:
    """The URLs, paths and options in other requirements files, such as a server's or the docs'."""
    read = {path for builder in installed for path, _ in builder.requirement_files}
    others = ProjectBuilder(root, files, "")
    for path in files:
        if path not in read and _REQUIREMENTS_FILE.search(path):
            try:
                read_requirements(others, path, extra=path)
            except MetadataError as error:
                installed[0].gaps.append(_unread(path, error))
    known = [item for builder in installed for item in builder.requirements]
    return [item for item in _new(others.requirements, known) if _ELSEWHERE.match(item.text)]


def _unread(path: str, error: MetadataError) -> Gap:
    reason = f"This packaging file could not be read: {error}."
    return Gap(
        path=path,
        line=error.line,
        kind="unread-metadata",
        reason=reason,
        remedy="Ask the author to mend it.",
    )


def _distinct(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """An sdist states each requirement twice, in its build settings and in `PKG-INFO`."""
    first: dict[tuple[str, str | None], Requirement] = {}
    for item in requirements:
        key = (re.sub(r"[\s'\"()]", "", item.text), item.extra)
        # `PKG-INFO` shows only what held on the author's machine.
        is_recorded = item.path.lower().endswith(("pkg-info", "requires.txt"))
        if first.setdefault(key, item).conditional and not (item.conditional or is_recorded):
            first[key] = item
    return tuple(first.values())
