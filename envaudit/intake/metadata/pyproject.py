"""Reads `pyproject.toml`: the standard tables, and where the common back ends find packages."""

import posixpath
import tomllib

from envaudit.intake.metadata.draft import Draft, Unreadable, lines_of, table
from envaudit.intake.metadata.poetry import read_poetry
from envaudit.intake.metadata.requirements import read_requirements


def read_pyproject(draft: Draft, path: str) -> None:
    try:
        document = tomllib.loads(draft.text(path))
    except (ValueError, RecursionError) as error:
        raise Unreadable(str(error)) from error
    build, project, tool = (table(document, key) for key in ("build-system", "project", "tool"))

    draft.require_for_build(lines_of(build.get("requires")), path)
    draft.build_backend = next(iter(lines_of(build.get("build-backend"))), None)
    for folder in lines_of(build.get("backend-path")):
        located = draft.locate(folder)
        draft.backend_path.append(folder if located is None else located)
    not_a_package = (
        table(tool, "uv").get("package") is False
        or table(tool, "poetry").get("package-mode") is False
    )
    draft.buildable |= bool(build or project or table(tool, "poetry")) and not not_a_package

    _read_project(draft, project, path)
    read_poetry(draft, table(tool, "poetry"), path)
    _read_setuptools(draft, table(tool, "setuptools"))
    _read_layout(draft, tool)


def _read_project(draft: Draft, project: dict[str, object], path: str) -> None:
    draft.describe(project.get("name"), project.get("version"), project.get("requires-python"))
    draft.require(lines_of(project.get("dependencies")), path)
    for extra, items in table(project, "optional-dependencies").items():
        draft.require(lines_of(items), path, extra)
    groups = table(project, "entry-points") | {
        "console_scripts": project.get("scripts"),
        "gui_scripts": project.get("gui-scripts"),
    }
    for group, entries in groups.items():
        lines = [f"{name}={value}" for name, value in table(entries).items()]
        draft.add_entry_points(group, lines, path)


def _read_setuptools(draft: Draft, settings: dict[str, object]) -> None:
    for package, folder in table(settings, "package-dir").items():
        draft.add_package_folder(package, str(folder))
    for folder in lines_of(table(settings, "packages", "find").get("where")):
        draft.add_import_root(folder)
    dynamic = table(settings, "dynamic")
    sources = [
        (None, dynamic.get("dependencies")),
        *table(dynamic, "optional-dependencies").items(),
    ]
    for extra, source in sources:
        for name in lines_of(table(source).get("file")):
            if (path := draft.locate(name)) and path in draft.files:
                read_requirements(draft, path, extra)


def _read_layout(draft: Draft, tool: dict[str, object]) -> None:
    hatch = table(tool, "hatch", "build") | table(tool, "hatch", "build", "targets", "wheel")
    packages = [hatch.get("packages"), table(tool, "scikit-build", "wheel").get("packages")]
    for package in (item for setting in packages for item in lines_of(setting)):
        draft.add_import_root(posixpath.dirname(package.rstrip("/")))
    for setting in (
        hatch.get("sources"),
        table(tool, "pdm", "build").get("package-dir"),
        table(tool, "maturin").get("python-source"),
        table(tool, "uv", "build-backend").get("module-root"),
    ):
        for folder in lines_of(setting):
            draft.add_import_root(folder)
