"""Reads `setup.cfg`, and takes in the options that it shares with `setup()`."""

import configparser
import re
from collections.abc import Mapping

from envaudit.intake.metadata.builder import MetadataError, ProjectBuilder, lines_of, table
from envaudit.intake.metadata.core import add_entry_point_sections, read_entry_points
from envaudit.intake.metadata.requirements import read_named_files

_SECTIONS = (
    "metadata",
    "options",
    "options.extras_require",
    "options.entry_points",
    "options.packages.find",
    "easy_install",
)
_MAX_CFG_LENGTH = 64 * 1024


def read_setup_cfg(builder: ProjectBuilder, path: str) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    # `configparser` takes quadratic time over long runs of spaces and over many bad lines.
    text = re.sub(r"[^\S\n]{40,}", " " * 40, builder.text(path))
    if len(text) > _MAX_CFG_LENGTH:
        raise MetadataError(f"it is larger than {_MAX_CFG_LENGTH // 1024} KiB")
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise MetadataError(error.message.splitlines()[0]) from error
    sections = {name: dict(parser[name]) for name in _SECTIONS if name in parser}
    options = table(sections, "metadata") | table(sections, "options")
    options = {key.lower().replace("-", "_"): value for key, value in options.items()}
    builder.build_imports += re.findall(r"\battr:\s*([\w.]+)", str(options.get("version")))
    if str(options.get("version")).startswith(("attr:", "file:")):
        del options["version"]
    pairs = (line.rpartition("=") for line in lines_of(options.get("package_dir")))
    options["package_dir"] = {package.strip(): folder.strip() for package, _, folder in pairs}
    options["extras_require"] = table(sections, "options.extras_require")
    apply_options(builder, options, path)
    _add_entry_points(builder, table(sections, "options.entry_points"), path)
    for key, value in table(sections, "easy_install").items():
        if (option := key.replace("_", "-")) in ("index-url", "find-links"):
            for location in lines_of(value):
                builder.add_source(f"--{option}", location, path)
    for line in lines_of(options.get("cmdclass")):
        builder.add_build_module(line.partition("=")[2].strip().rpartition(".")[0])
    for folder in lines_of(table(sections, "options.packages.find").get("where")):
        builder.add_import_root(folder)


def apply_options(builder: ProjectBuilder, options: Mapping[str, object], path: str) -> None:
    builder.describe(options.get("name"), options.get("version"), options.get("python_requires"))
    _require(builder, options.get("install_requires"), path, None)
    for key, items in table(options.get("extras_require")).items():
        extra, _, marker = key.partition(":")
        marked = [f"{item}; {marker}" for item in lines_of(items)] if marker else items
        _require(builder, marked, path, extra or None)
    builder.modules += re.findall(r"\w+", " ".join(lines_of(options.get("py_modules"))))
    builder.require_for_build(lines_of(options.get("setup_requires")), path)
    for link in lines_of(options.get("dependency_links")):
        builder.add_source("--find-links", link, path)
    _add_entry_points(builder, options.get("entry_points"), path)
    for package, folder in table(options.get("package_dir")).items():
        if isinstance(folder, str):
            builder.add_package_folder(package, folder)


def _require(builder: ProjectBuilder, value: object, path: str, extra: str | None) -> None:
    if names := _file_directive(value):
        read_named_files(builder, names, path, extra)
    else:
        builder.require(lines_of(value), path, extra)


def _add_entry_points(builder: ProjectBuilder, value: object, path: str) -> None:
    for listed in builder.existing(_file_directive(value)):
        read_entry_points(builder, listed)
    if isinstance(value, str):
        add_entry_point_sections(builder, value, path)
    for group, lines in table(value).items():
        builder.add_entry_points(group, lines_of(lines), path)


def _file_directive(value: object) -> list[str]:
    """The names in `file: NAME, NAME`, with which `setup.cfg` takes a value from other files."""
    if isinstance(value, str) and value.strip().startswith("file:"):
        return [name.strip() for name in value.strip().removeprefix("file:").split(",")]
    return []
