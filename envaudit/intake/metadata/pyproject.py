"""Reads `pyproject.toml`: the standard tables, and where the common back ends find packages."""

import posixpath
import re

from envaudit.intake.metadata.core import read_entry_points
from envaudit.intake.metadata.draft import Draft, lines_of, table
from envaudit.intake.metadata.poetry import read_poetry
from envaudit.intake.metadata.requirements import read_requirements
from envaudit.intake.metadata.sources import read_tool_sources


def read_pyproject(draft: Draft, path: str) -> None:
    document = draft.toml(path)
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
    _read_build_scripts(draft, tool)
    read_tool_sources(draft, tool, path)


def _read_project(draft: Draft, project: dict[str, object], path: str) -> None:
    draft.describe(project.get("name"), project.get("version"), project.get("requires-python"))
    draft.require(lines_of(project.get("dependencies")), path)
    for extra, items in table(project, "optional-dependencies").items():
        draft.require(lines_of(items), path, extra)
    for group, entries in (
        *table(project, "entry-points").items(),
        ("console_scripts", project.get("scripts")),
        ("gui_scripts", project.get("gui-scripts")),
    ):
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
        for path in draft.existing(lines_of(table(source).get("file"))):
            read_requirements(draft, path, extra)
    for path in draft.existing(lines_of(table(dynamic, "entry-points").get("file"))):
        read_entry_points(draft, path)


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


def _read_build_scripts(draft: Draft, tool: dict[str, object]) -> None:
    hatch, pdm = table(tool, "hatch"), table(tool, "pdm")
    for owner in (
        table(hatch, "metadata"),
        table(hatch, "build"),
        *map(table, table(hatch, "build", "targets").values()),
    ):
        if "custom" in table(owner, "hooks"):
            draft.add_build_script(
                str(table(owner, "hooks", "custom").get("path", "hatch_build.py"))
            )
    if table(hatch, "version").get("source") == "code":
        draft.add_build_script(str(table(hatch, "version").get("path")))
    if (draft.build_backend or "").startswith("pdm."):
        draft.add_build_script(str(table(pdm, "build").get("custom-hook", "pdm_build.py")))
    poetry = table(tool, "poetry").get("build")
    draft.add_build_script(str(table(poetry).get("script", poetry)))

    modules = [(draft.build_backend or "").partition(":")[0]] if draft.backend_path else []
    modules.append(str(table(pdm, "version").get("getter", "")).partition(":")[0])
    for command in table(tool, "setuptools", "cmdclass").values():
        modules.append(re.split(r"[.:](?=\w+$)", str(command))[0])
    for module in filter(None, modules):
        for start in (*draft.backend_path, *draft.import_roots, draft.folder):
            for ending in (".py", "/__init__.py"):
                draft.add_build_script(module.replace(".", "/") + ending, start)
