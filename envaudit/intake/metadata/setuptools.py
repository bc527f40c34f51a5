"""Reads `setup.cfg`, and those arguments of `setup()` in `setup.py` that are written out."""

import ast
import configparser
import re
from collections.abc import Mapping

from envaudit.intake import syntax
from envaudit.intake.metadata.builder import MetadataError, ProjectBuilder, lines_of, table
from envaudit.intake.metadata.core import add_entry_point_sections, read_entry_points
from envaudit.intake.metadata.requirements import read_requirements

_SECTIONS = (
    "metadata",
    "options",
    "options.extras_require",
    "options.entry_points",
    "options.packages.find",
    "easy_install",
)
_MAX_CFG_LENGTH = 64 * 1024
_MAX_STEPS = 50_000
_DIRECT_URL = re.compile(r"[\w.-]+(?:\[[\w ,.-]*\])? *@ *[a-z+]+://")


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
    if str(options.get("version")).startswith(("attr:", "file:")):
        del options["version"]
    pairs = (line.rpartition("=") for line in lines_of(options.get("package_dir")))
    options["package_dir"] = {package.strip(): folder.strip() for package, _, folder in pairs}
    options["extras_require"] = table(sections, "options.extras_require")
    _apply(builder, options, path)
    _add_entry_points(builder, table(sections, "options.entry_points"), path)
    for key, value in table(sections, "easy_install").items():
        if (option := key.replace("_", "-")) in ("index-url", "find-links"):
            for location in lines_of(value):
                builder.add_source(f"--{option}", location, path)
    for folder in lines_of(table(sections, "options.packages.find").get("where")):
        builder.add_import_root(folder)


def read_setup_py(builder: ProjectBuilder, path: str) -> None:
    builder.buildable = True
    if builder.files[path].size > syntax.MAX_BYTES:
        raise MetadataError(f"it is larger than {syntax.MAX_BYTES // 1024} KiB")
    module = syntax.parse((builder.root / path).read_bytes())
    if module is None:  # The source analysis can read newer syntax, so it may not report this.
        raise MetadataError("the Python that runs envaudit cannot parse it")
    literals = _Literals(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and _called_name(node) == "setup":
            _apply(builder, literals.keywords(node), path)
    # A list that the script builds step by step is unknown, but a URL meant for it still shows.
    known = {
        item.text.partition(";")[0].strip()
        for item in (*builder.requirements, *builder.build_requirements)
    }
    for node in ast.walk(module):
        text = node.value if isinstance(node, ast.Constant) else None
        if (
            isinstance(text, str)
            and _DIRECT_URL.match(text)
            and text.partition(";")[0].strip() not in known
        ):
            builder.package_sources.append(builder.requirement(text, path))


def _apply(builder: ProjectBuilder, options: Mapping[str, object], path: str) -> None:
    builder.describe(options.get("name"), options.get("version"), options.get("python_requires"))
    _require(builder, options.get("install_requires"), path, None)
    for key, items in table(options.get("extras_require")).items():
        extra, _, marker = key.partition(":")
        marked = [f"{item}; {marker}" for item in lines_of(items)] if marker else items
        _require(builder, marked, path, extra or None)
    builder.require_for_build(lines_of(options.get("setup_requires")), path)
    for link in lines_of(options.get("dependency_links")):
        builder.add_source("--find-links", link, path)
    _add_entry_points(builder, options.get("entry_points"), path)
    for package, folder in table(options.get("package_dir")).items():
        if isinstance(folder, str):
            builder.add_package_folder(package, folder)


def _require(builder: ProjectBuilder, value: object, path: str, extra: str | None) -> None:
    if names := _file_directive(value):
        for listed in builder.existing(names):
            read_requirements(builder, listed, extra)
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


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


class _Literals:
    """The values of expressions made of literals, and of names assigned from them."""

    def __init__(self, module: ast.Module) -> None:
        self._steps = 0
        self._assigned: dict[str, ast.expr] = {}
        self._reassigned: set[str] = set()
        for node in ast.walk(module):
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    if self._assigned.setdefault(name, value) is not value:
                        self._reassigned.add(name)

    def keywords(self, call: ast.Call, depth: int = 0) -> dict[str, object]:
        found: dict[str, object] = {}
        for keyword in call.keywords:
            if keyword.arg == "version" and getattr(keyword.value, "id", "") in self._reassigned:
                continue  # Its first value is only a placeholder.
            value = self._value(keyword.value, depth)
            found |= {keyword.arg: value} if keyword.arg else table(value)
        return found

    def _value(self, node: ast.expr | None, depth: int) -> object:
        """None for what only running the script would tell."""
        self._steps += 1
        depth += 1
        if depth > 30 or self._steps > _MAX_STEPS:
            return None
        match node:
            case ast.Constant(str(text)):
                self._steps += len(text) // 20
                return text
            case ast.Name(name):
                return self._value(self._assigned.get(name), depth)
            case ast.Starred(inner):
                return self._value(inner, depth)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [line for item in items for line in lines_of(self._value(item, depth))]
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {str(self._value(k, depth)): self._value(v, depth) for k, v in pairs if k}
            case ast.BinOp(left, ast.Add(), right):
                sides = self._value(left, depth), self._value(right, depth)
                return [item for side in sides if isinstance(side, list) for item in side] or None
            case ast.Subscript(container, key):
                return table(self._value(container, depth)).get(str(self._value(key, depth)))
            case ast.Call() if _called_name(node) == "dict":
                return self.keywords(node, depth)
        return None
