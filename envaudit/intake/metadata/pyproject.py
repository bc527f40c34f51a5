"""Reads `pyproject.toml` and `uv.toml`: the standard tables, and those of the common tools."""

import posixpath
import re

from envaudit.intake.metadata.builder import ProjectBuilder, lines_of, table, tables
from envaudit.intake.metadata.core import read_entry_points
from envaudit.intake.metadata.poetry import read_poetry
from envaudit.intake.metadata.requirements import read_named_files
from envaudit.model.names import leading_name

# The back ends that take requirements only from the settings that are read here.
_SETUPTOOLS = re.compile(r"setuptools\.build_meta(?::__legacy__)?|")
_DECLARATIVE = re.compile(
    r"hatchling\.build|poetry(?:\.core)?\.masonry\.api|flit(?:_core)?\.buildapi|uv_build"
    r"|pdm\.(?:backend|pep517\.api)|maturin|mesonpy|scikit_build_core\.build"
    r"|poetry_dynamic_versioning\.backend"
)
# Tables under `tool` in which a value can name a module, or something in one, for the build to use.
_NAMES_CODE = (
    *("setuptools.dynamic", "setuptools_scm", "versioningit", "scikit-build.metadata"),
    *("pdm.version", "hatch.version.raw-options", "flit.module"),
)


def read_pyproject(builder: ProjectBuilder, path: str) -> None:
    document = builder.toml(path)
    build, project, tool = (table(document, key) for key in ("build-system", "project", "tool"))

    builder.require_for_build(lines_of(build.get("requires")), path)
    builder.build_backend = next(iter(lines_of(build.get("build-backend"))), None)
    for folder in lines_of(build.get("backend-path")):
        located = builder.locate(folder)
        builder.backend_path.append(folder if located is None else located)
    not_a_package = (
        table(tool, "uv").get("package") is False
        or table(tool, "poetry").get("package-mode") is False
    )
    builder.buildable |= bool(build or project or table(tool, "poetry")) and not not_a_package

    _read_project(builder, project, path)
    read_poetry(builder, table(tool, "poetry"), path)
    _read_setuptools(builder, table(tool, "setuptools"), path)
    _read_hatch_and_flit(builder, project, tool, path)
    _check_backend(builder, document, path)
    _read_layout(builder, tool)
    _read_build_scripts(builder, tool)
    _read_tool_sources(builder, tool, path)


def _read_project(builder: ProjectBuilder, project: dict[str, object], path: str) -> None:
    builder.describe(project.get("name"), project.get("version"), project.get("requires-python"))
    builder.require(lines_of(project.get("dependencies")), path)
    for extra, items in table(project, "optional-dependencies").items():
        builder.require(lines_of(items), path, extra)
    for group, entries in (
        *table(project, "entry-points").items(),
        ("console_scripts", project.get("scripts")),
        ("gui_scripts", project.get("gui-scripts")),
    ):
        lines = [f"{name}={value}" for name, value in table(entries).items()]
        builder.add_entry_points(group, lines, path)


def _read_setuptools(builder: ProjectBuilder, settings: dict[str, object], path: str) -> None:
    for package, folder in table(settings, "package-dir").items():
        builder.add_package_folder(package, str(folder))
    for folder in lines_of(table(settings, "packages", "find").get("where")):
        builder.add_import_root(folder)
    builder.modules += lines_of(settings.get("py-modules"))
    dynamic = table(settings, "dynamic")
    sources = [
        (None, dynamic.get("dependencies")),
        *table(dynamic, "optional-dependencies").items(),
    ]
    for extra, source in sources:
        read_named_files(builder, lines_of(table(source).get("file")), path, extra)
    for listed in builder.existing(lines_of(table(dynamic, "entry-points").get("file"))):
        read_entry_points(builder, listed)


def _read_hatch_and_flit(
    builder: ProjectBuilder, project: dict[str, object], tool: dict[str, object], path: str
) -> None:
    builder.require(lines_of(table(tool, "flit", "metadata").get("requires")), path)
    hooks = table(tool, "hatch", "metadata", "hooks")
    if "requirements_txt" in hooks:
        hook = table(hooks, "requirements_txt")
        names = hook.get("files", hook.get("filename", "requirements.txt"))
        if "dependencies" in lines_of(project.get("dynamic")):
            read_named_files(builder, lines_of(names), path)
    build = table(tool, "hatch", "build")
    for owner in (build, table(build, "targets", "wheel")):
        for settings in (owner, *table(owner, "hooks").values()):
            builder.require_for_build(lines_of(table(settings).get("dependencies")), path)


def _check_backend(builder: ProjectBuilder, document: dict[str, object], path: str) -> None:
    """Leave a gap if the back end decides the requirements in a way that is not read."""
    project, tool = table(document, "project"), table(document, "tool")
    backend = builder.build_backend or ""
    is_setuptools = _SETUPTOOLS.fullmatch(backend) and not builder.backend_path
    is_declarative = _DECLARATIVE.fullmatch(backend) and not builder.backend_path
    is_dynamic = "dependencies" in lines_of(project.get("dynamic"))
    builder.runs_setup_py = not is_declarative
    builder.states_dependencies = "dependencies" in project and not is_dynamic
    if not is_dynamic:
        # Without `[project]`, the standard leaves every field to the back end.
        is_read = bool(project or is_setuptools or is_declarative)
    elif is_setuptools:
        is_read = "file" in table(tool, "setuptools", "dynamic", "dependencies") or bool(
            builder.existing(["setup.py", "setup.cfg"])
        )
    elif is_declarative and backend.startswith("hatchling"):
        hooks = table(tool, "hatch", "metadata", "hooks").keys() - {"fancy-pypi-readme", "vcs"}
        is_read = hooks == {"requirements_txt"}
    else:
        is_read = bool(is_declarative) and backend.startswith("poetry")
    if not is_read:
        line = builder.line_of("dependencies" if is_dynamic else backend or "backend-path", path)
        builder.add_unread(path, line, "The requirements are left to the build back end.")


def _read_layout(builder: ProjectBuilder, tool: dict[str, object]) -> None:
    hatch = table(tool, "hatch", "build") | table(tool, "hatch", "build", "targets", "wheel")
    packages = [hatch.get("packages"), table(tool, "scikit-build", "wheel").get("packages")]
    for package in (item for setting in packages for item in lines_of(setting)):
        builder.add_import_root(posixpath.dirname(package.rstrip("/")))
    for setting in (
        hatch.get("sources"),
        table(tool, "pdm", "build").get("package-dir"),
        table(tool, "maturin").get("python-source"),
        table(tool, "uv", "build-backend").get("module-root"),
    ):
        for folder in lines_of(setting):
            builder.add_import_root(folder)


def _read_build_scripts(builder: ProjectBuilder, tool: dict[str, object]) -> None:
    hatch, pdm = table(tool, "hatch"), table(tool, "pdm")
    for owner in (
        table(hatch, "metadata"),
        table(hatch, "build"),
        *map(table, table(hatch, "build", "targets").values()),
    ):
        if "custom" in table(owner, "hooks"):
            script = table(owner, "hooks", "custom").get("path", "hatch_build.py")
            builder.add_build_script(str(script))
    if table(hatch, "version").get("source") == "code":
        builder.add_build_script(str(table(hatch, "version").get("path")))
    if (builder.build_backend or "").startswith("pdm."):
        builder.add_build_script(str(table(pdm, "build").get("custom-hook", "pdm_build.py")))
    poetry = table(tool, "poetry").get("build")
    builder.add_build_script(str(table(poetry).get("script", poetry)))

    modules = [(builder.build_backend or "").partition(":")[0]] if builder.backend_path else []
    modules.append(str(table(pdm, "version").get("getter", "")).partition(":")[0])
    for command in table(tool, "setuptools", "cmdclass").values():
        modules.append(re.split(r"[.:](?=\w+$)", str(command))[0])
    for module in modules:
        builder.add_build_module(module)

    pending: list[object] = [table(tool, *keys.split(".")) for keys in _NAMES_CODE]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += value.values()
        elif isinstance(value, str) and re.fullmatch(r"[\w.:]+", value):
            builder.build_imports.append(value)


def _read_tool_sources(builder: ProjectBuilder, tool: dict[str, object], path: str) -> None:
    """The settings that send uv, Poetry and PDM to other indexes and to URLs."""
    read_uv_settings(builder, table(tool, "uv"), path)
    for name in ("poetry", "pdm"):
        _add_indexes(builder, table(tool, name).get("source"), path)


def _add_indexes(builder: ProjectBuilder, indexes: object, path: str) -> None:
    for index in tables(indexes):
        for url in lines_of(index.get("url")):
            builder.add_source("--extra-index-url", url, path)


def read_uv_toml(builder: ProjectBuilder, path: str) -> None:
    read_uv_settings(builder, builder.toml(path), path)


def read_uv_settings(builder: ProjectBuilder, settings: dict[str, object], path: str) -> None:
    for section in (settings, table(settings, "pip")):
        for option in ("index-url", "extra-index-url", "find-links"):
            for url in lines_of(section.get(option)):
                builder.add_source(f"--{option}", url, path)
    _add_indexes(builder, settings.get("index"), path)
    for key in ("override-dependencies", "constraint-dependencies"):
        for text in lines_of(settings.get(key)):
            builder.package_sources.append(builder.requirement(text, path))

    # A source for a package that only developers or an extra need is not used by a plain install.
    declared = [item for item in builder.requirements if not item.extra]
    needed = {leading_name(item.text) for item in (*declared, *builder.build_requirements)}
    for name, choices in table(settings, "sources").items():
        extra = "optional" if declared and leading_name(name) not in needed else None
        for source in tables(choices):
            for key in ("git", "url", "path"):
                for location in lines_of(source.get(key)):
                    builder.add_source(f"{name} @", location, path, extra)
