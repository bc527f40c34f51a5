"""What the readers of packaging files share: the files, and what has been read so far."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envaudit.formats.toml import parse_toml
from envaudit.intake.names import is_absolute, reportable
from envaudit.model.finding import Gap
from envaudit.model.limits import MIB
from envaudit.model.snapshot import EntryPoint, Requirement, SnapshotFile
from envaudit.model.text import decode_submitted

_MAX_BYTES = 2 * MIB
_MAX_ITEM_LENGTH = 2000
_MAX_ITEMS = 10_000
_MAX_GAPS = 20
_MAX_SEARCHED = 256 * MIB  # After searching this much text, give no more line numbers.

UNREAD_REQUIREMENTS = "unread-requirements"


class MetadataError(Exception):
    """A packaging file is too large, or does not have the shape that its format asks for."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class ProjectBuilder:
    """Collects one project's metadata from its files. Paths are from the snapshot's root."""

    root: Path
    files: Mapping[str, SnapshotFile]
    folder: str
    name: str | None = None
    version: str | None = None
    requires_python: str | None = None
    requirements: list[Requirement] = field(default_factory=list)
    build_requirements: list[Requirement] = field(default_factory=list)
    buildable: bool = False
    build_backend: str | None = None
    runs_setup_py: bool = True
    """False under a back end, such as Poetry's, that takes no requirements from the script."""
    states_dependencies: bool = False
    """`[project]` lists `dependencies`, which setuptools then puts before `install_requires`."""
    backend_path: list[str] = field(default_factory=list)
    build_scripts: list[str] = field(default_factory=list)
    build_imports: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    package_sources: list[Requirement] = field(default_factory=list)
    entry_points: list[EntryPoint] = field(default_factory=list)
    import_roots: list[str] = field(default_factory=list)
    root_package: str | None = None
    gaps: list[Gap] = field(default_factory=list)
    requirement_files: set[tuple[str, str | None]] = field(default_factory=set)
    _searched: int = 0
    _texts: dict[str, str] = field(default_factory=dict)

    def locate(self, relative: str, start: str | None = None) -> str | None:
        """The snapshot's path for one that a packaging file gives. None if it leaves the root."""
        start = self.folder if start is None else start
        path = posixpath.normpath(posixpath.join(start, relative.replace("\\", "/")))
        if is_absolute(relative) or path.partition("/")[0] == "..":
            return None
        return "" if path == "." else reportable(path)

    def existing(self, relatives: Iterable[str]) -> list[str]:
        """The snapshot's paths for those of these files that it has."""
        return [path for path in map(self.locate, relatives) if path and path in self.files]

    def text(self, path: str) -> str:
        if path not in self._texts:
            if self.files[path].size > _MAX_BYTES:
                raise MetadataError(f"it is larger than {_MAX_BYTES // MIB} MiB")
            self._texts[path] = decode_submitted((self.root / path).read_bytes())
        return self._texts[path]

    def toml(self, path: str) -> dict[str, object]:
        try:
            return parse_toml(self.text(path))
        except ValueError as error:
            raise MetadataError(str(error)) from error

    def describe(self, name: object, version: object, requires_python: object) -> None:
        """The first file to state a value wins."""
        self.name = self.name or _short_text(name)
        self.version = self.version or _short_text(version)
        self.requires_python = self.requires_python or _short_text(requires_python)

    def requirement(
        self,
        text: str,
        path: str,
        extra: str | None = None,
        *,
        written_as: str | None = None,
        line: int | None = None,
    ) -> Requirement:
        count = len(self.requirements) + len(self.build_requirements) + len(self.package_sources)
        if len(text) > _MAX_ITEM_LENGTH or count > _MAX_ITEMS:
            raise MetadataError("its requirements are implausibly long")
        line = line or self.line_of(written_as or text, path)
        extra = extra and reportable(extra)
        return Requirement(text=reportable(text), path=path, line=line, extra=extra)

    def line_of(self, written: str, path: str) -> int | None:
        if self._searched >= _MAX_SEARCHED:
            return None
        self._searched += len(self.text(path))
        return _line_of(written, self.text(path))

    def add_unread(self, path: str, line: int | None, reason: str) -> None:
        """Record that there may be more requirements than could be read."""
        places = [(gap.path, gap.line) for gap in self.gaps if gap.kind == UNREAD_REQUIREMENTS]
        if (path, line) not in places and len(places) < _MAX_GAPS:
            gap = Gap(
                path=path,
                line=line,
                kind=UNREAD_REQUIREMENTS,
                reason=f"{reportable(reason)} There may be requirements that were not checked.",
                remedy="Vet a built wheel, or ask the author to write the requirements out, with "
                "environment markers for those that only some platforms need.",
            )
            self.gaps.append(gap)

    def require(self, texts: Iterable[str], path: str, extra: str | None = None) -> None:
        for text in texts:
            self.requirements.append(self.requirement(text, path, extra))

    def require_for_build(self, texts: Iterable[str], path: str) -> None:
        for text in texts:
            self.build_requirements.append(self.requirement(text, path))

    def add_source(self, prefix: str, location: str, path: str, extra: str | None = None) -> None:
        """`prefix` is an option such as `--index-url`, or `NAME @`."""
        source = self.requirement(f"{prefix} {location}", path, extra, written_as=location)
        self.package_sources.append(source)

    def add_build_script(self, relative: str, start: str | None = None) -> None:
        if (path := self.locate(relative, start)) and path in self.files:
            self.build_scripts.append(path)

    def add_build_module(self, module: str) -> None:
        for start in (*self.backend_path, *self.import_roots, self.folder) if module else ():
            for ending in (".py", "/__init__.py"):
                self.add_build_script(module.replace(".", "/") + ending, start)

    def add_entry_points(self, group: str, lines: Iterable[str], path: str) -> None:
        """Each line is `name = value`."""
        for line in lines:
            name, equals, value = reportable(line).partition("=")
            if len(self.entry_points) > _MAX_ITEMS:
                raise MetadataError("it has implausibly many entry points")
            if equals:
                self.entry_points.append(
                    EntryPoint(
                        group=reportable(group), name=name.strip(), value=value.strip(), path=path
                    )
                )

    def add_import_root(self, relative: str) -> None:
        if (path := self.locate(relative)) is not None:
            self.import_roots.append(path)

    def add_package_folder(self, package: str, relative: str) -> None:
        """Take in one item of setuptools' `package_dir`."""
        path, tail = self.locate(relative), package.replace(".", "/")
        if path is None:
            return
        if not package:
            self.import_roots.append(path)
        elif path == tail or path.endswith(f"/{tail}"):
            self.import_roots.append(path.removesuffix(tail).rstrip("/"))
        elif path == "" and package.isidentifier():
            self.root_package = package


def lines_of(value: object) -> list[str]:
    """The items of a setting that is a list, or a text with one item a line, less comments."""
    items = value if isinstance(value, list | tuple | set) else [value]
    lines = (line for item in items if isinstance(item, str) for line in item.splitlines())
    return [line for raw in lines if (line := re.split(r"(?:^|\s)#", raw, maxsplit=1)[0].strip())]


def tables(value: object) -> list[dict[str, object]]:
    """The tables of a setting that is one table or a list of them."""
    return [table(item) for item in (value if isinstance(value, list) else [value])]


def table(value: object, *keys: str) -> dict[str, object]:
    """The table under these keys. Empty if there is none, or if something else is there."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, dict):
        return {}
    return {key: item for key, item in value.items() if isinstance(key, str)}


def _short_text(value: object) -> str | None:
    lines = lines_of(value) if isinstance(value, str) else []
    return reportable(lines[0].strip("'\"")[:200]) if lines else None


def _line_of(item: str, text: str) -> int | None:
    for form in (f'"{item}"', f"'{item}'", f"{item}\n", item):
        if (position := text.find(form)) >= 0:
            return text.count("\n", 0, position + len(form) - 1) + 1
    return None
