"""Finds the code that an environment uses elsewhere in its repository, and adds it to the snapshot.

The snapshot is not made yet, so this is a coarse reading that errs towards taking a file.
"""

import ast
import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from envaudit.intake import syntax
from envaudit.intake.checkout.references import EXTENDS_IMPORTS
from envaudit.intake.digest import FolderDigest
from envaudit.intake.folder import open_regular, read_small
from envaudit.intake.names import storable
from envaudit.intake.tree import Tree
from envaudit.knowledge.apis import has_derived_apis, is_known_package
from envaudit.knowledge.dependencies import known_libraries
from envaudit.model.limits import MIB
from envaudit.model.names import normal_name
from envaudit.model.snapshot import SHARED

_MODULE = re.compile(r"(.*?)(?:/__init__|(?:__pycache__/)?([^/.]+))(?:\.[^/]*)?\.(?:py|pyc|so|pyd)")
_SOURCE = (".py", ".pyw", ".ipynb")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_CAN_RUN = re.compile(r".*\.(py|pyw|pyc|so|pyd|sh|bash|pkl|pickle|joblib|pt|pth)")
_IMPORTS_BY_NAME = re.compile(rb"import_module|__import__|iter_modules|walk_packages|runpy")
_NAME_IN_TEXT = re.compile(r"(\.*)(\w+(?:\.\w+)*)(\.|:[\w.]+)?")
_STATEMENT = re.compile(r"(?:\bfrom\s+(\.*)([\w.]*)\s+)?\bimport\b[ \t]*(\([^()]*|(?:\\\n|.)*)")


_Import = tuple[int, tuple[str, ...]]
"""How many dots it starts with, and its names. A last `*` is whatever lies below."""


@dataclass
class Shared:
    """What one environment takes from its repository. Paths start at the repository's root."""

    files: set[str] = field(default_factory=set)
    roots: set[str] = field(default_factory=set)
    """The folders that the imports start from."""
    own_names: set[str] = field(default_factory=set)
    """The dotted names by which the environment's folder is imported from those."""
    package: str | None = None
    """The one of them that it needs, because a relative import leaves the folder."""


@dataclass(frozen=True)
class _Source:
    imports: list[_Import]
    guesses: list[_Import]
    """Strings that may be the names of modules."""
    words: set[str]
    """The parts of its strings, which paths may be made from."""
    changes_path: bool
    imports_by_name: bool


class WorkingTree:
    """The files that a repository tracks."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root, self.paths = root.resolve(), set(paths)
        self._sources: dict[str, _Source] = {}

    def shared_by(self, place: str, own: Iterable[str] = ()) -> Shared:
        """For the file or folder at `place`. `own` are its files that git may not track."""
        return _Search(self, place, {*own, *self.below(place)}).run() if place else Shared()

    def below(self, folder: str) -> list[str]:
        return [path for path in self.paths if _is_in(path, folder)]

    @cached_property
    def modules(self) -> dict[str, list[str]]:
        """The files that importing each path can load. A link or submodule may be a package."""
        found = defaultdict(list)
        for path in self.paths:
            if module := _MODULE.fullmatch(path):
                found[module[1] + (module[2] or "")].append(path)
            elif "." not in posixpath.basename(path) and os.path.isdir(self.root / path):
                found[path].append(path)
        return dict(found)

    @cached_property
    def by_name(self) -> dict[str, set[str]]:
        """Each file, module and folder, by its last name."""
        found: dict[str, set[str]] = defaultdict(set)
        for path in (*self.paths, *self.modules):
            while path and path not in found[name := posixpath.basename(path)]:
                found[name].add(path)
                path = posixpath.dirname(path)
        return dict(found)

    def location(self, path: str) -> Path | None:
        """None for a link, a submodule, or a file that is not checked out."""
        file = self.root / path
        return file if os.path.realpath(file) == str(file) and file.is_file() else None

    def read(self, path: str) -> bytes:
        with suppress(OSError, ValueError):
            if file := self.location(path):
                return read_small(file, 64 * MIB)
        return b""

    def source(self, path: str) -> _Source:
        if path not in self._sources:
            self._sources[path] = _read_source(self.read(path), is_python=path.endswith(".py"))
        return self._sources[path]


class _Search:
    def __init__(self, tree: WorkingTree, place: str, own: set[str]) -> None:
        self._tree, self._place, self._own = tree, place, own
        self._shared = Shared()
        self._named: set[str] = set()
        """The folders that the code may put on `sys.path`."""
        packaging = b" ".join(tree.read(f"{place}/{name}") for name in _PACKAGING)
        self._declared = set(map(normal_name, re.findall(r"[\w.-]+", packaging.decode("latin-1"))))
        project = re.search(rb'(?m)^name = "([\w.-]+)"', tree.read("pyproject.toml"))
        self._project = normal_name(project[1].decode()) if project else ""

    def run(self) -> Shared:
        shared, seen = self._shared, None
        # A file that is found late may put a folder on the path for those before it.
        while seen != (seen := (len(shared.files), len(shared.roots), len(self._named))):
            for path in sorted(self._own | shared.files):
                if path.endswith(_SOURCE):
                    self._follow(path, self._tree.source(path))
        return shared

    def _follow(self, path: str, source: _Source) -> None:
        tree, above = self._tree, _folders_above(path)
        if source.changes_path:
            self._named.update(above)
        for other in {other for word in source.words for other in tree.by_name.get(word, ())}:
            # As in `Path(__file__).parents[2] / "tools" / "run.py"`.
            start = next(folder for folder in above if _is_in(other, folder))
            if source.words.issuperset(other[len(start) :].strip("/").split("/")):
                if other not in tree.paths:
                    self._named.update([other] if source.changes_path else [])
                elif self._may_be_meant(other, start, path, source):
                    self._add([other])
        if source.imports_by_name:
            named = {f for f in self._named if posixpath.basename(f) in source.words}
            for folder in {above[0], *named} - set(_folders_above(self._place)):
                inside = (stem for stem in tree.modules if posixpath.dirname(stem) == folder)
                self._add(file for stem in inside for file in tree.modules[stem])
        for level, names in (*source.imports, *source.guesses):
            if level == 0:
                for root in self._roots_for(names[0], above, (0, names) in source.imports):
                    self._import(root, names)
            elif level <= len(above) and (start := above[level - 1]):
                if path in self._own and not _is_in(start, self._place):
                    self._shared.package = self._place.replace("/", ".")
                    self._import("", (*self._place.split("/"),))
                self._import(start, names, is_root=False)

    def _may_be_meant(self, other: str, start: str, path: str, source: _Source) -> bool:
        """Whether `path` uses `other`, whose names from the folder `start` it has written."""
        folder, name = posixpath.split(other)
        if path not in self._own and start == posixpath.dirname(path):
            return True
        has_own = not self._own.isdisjoint(self._tree.by_name[name])
        may_mean_own = has_own and folder == start and ".." not in source.words
        return bool(_CAN_RUN.fullmatch(name)) and not may_mean_own

    def _roots_for(self, name: str, above: list[str], is_certain: bool) -> set[str]:
        tree, place = self._tree, self._place
        holders = {posixpath.dirname(path) for path in tree.by_name.get(name, ())}
        # What lies in a folder on the path comes before any library.
        roots = holders & (self._named | self._shared.roots)
        if not holders or _is_library(name):
            is_framework = self._project.startswith(normal_name(name))  # In its own repository.
            return roots - {"", "src"} if is_framework else roots
        near = {*above, *(posixpath.join(folder, "src") for folder in above)} & holders
        is_own = any(_is_in(path, place) for path in near if self._has_module(path, name))
        if is_own or any(self._has_module(root, name) for root in roots):
            return roots
        if not is_certain or any(self._has_module(root, name) for root in near):
            return roots | near
        # It is installed from the repository, or is on PYTHONPATH.
        if normal_name(name) in self._declared:
            others = {f for f in holders if self._is_project(f.removesuffix("/src"))}
        else:  # The inside of another environment is not what it means.
            parent = posixpath.dirname(place)
            others = {f for f in holders if not (parent and _is_in(f, parent))}
        if any(_is_in(folder, place) for folder in holders):
            return roots | near
        return (
            roots
            | near
            | {f for f in others if f not in tree.modules and self._has_module(f, name)}
        )

    def _has_module(self, folder: str, name: str) -> bool:
        return posixpath.join(folder, name) in self._tree.modules

    def _is_project(self, folder: str) -> bool:
        return any(posixpath.join(folder, name) in self._tree.paths for name in _PACKAGING)

    def _import(self, root: str, names: tuple[str, ...], *, is_root: bool = True) -> None:
        if _is_in(root, self._place):
            return
        found, stem, is_own = [], root, False
        for count, name in enumerate(names, 1):
            if name == "*":
                is_whole = stem != root and not _is_in(self._place, stem)
                found += [p for p in self._tree.below(stem) if is_whole and p.endswith(".py")]
            elif is_own := (stem := posixpath.join(stem, name)) == self._place:
                # Its own name alone is more often that of its main module, or of a library.
                self._shared.own_names.update([".".join(names[:count])] * (is_root and count > 1))
                break
            else:
                found += self._tree.modules.get(stem, ())
        found = [path for path in found if path not in self._own]
        self._add(found)
        if is_root and (found or (is_own and stem != posixpath.join(root, names[0]))):
            self._shared.roots.add(root)

    def _add(self, paths: Iterable[str]) -> None:
        self._shared.files.update(path for path in paths if not _is_in(path, self._place))


def add_shared(tree: Tree, repository: WorkingTree, files: Iterable[str], own_digest: str) -> str:
    """Copy `files` into the snapshot, and give the digest of all that it now holds."""
    digest = FolderDigest()
    digest.add_file(".", own_digest, executable=False)
    for path in sorted(files):
        stored = storable(f"{SHARED}/{path}")
        if (file := repository.location(path)) is None:
            reason = f"It uses {path} of its repository, which is a link, a submodule or missing."
            tree.add_gap(None, "unread-shared-code", reason, "Commit the files themselves.")
            continue
        status = file.stat()
        executable = os.name != "nt" and bool(status.st_mode & 0o100)
        with open_regular(file) as content:
            sha256 = tree.add_file(stored, content, status.st_size, executable=executable)
        digest.add_file(stored, sha256, executable=executable)
    return digest.hexdigest()


def _read_source(content: bytes, *, is_python: bool) -> _Source:
    by_name = bool(_IMPORTS_BY_NAME.search(content))
    if module := syntax.parse(content) if is_python else None:
        nodes = list(ast.walk(module))
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        imports = list(_imports(nodes))
    else:  # Too large, a notebook, or for a newer Python.
        text = content.decode("utf-8", "replace").replace("\\n", "\n").replace('\\"', '"')
        texts = re.findall(r"""(?<=["'])[^"'\n]{1,300}(?=["'])""", text)
        imports = [
            (len(dots), (*filter(None, start.split(".")), *name.split(".")))
            for dots, start, names in _STATEMENT.findall(text.replace(";", "\n"))
            for name in re.findall(r"\w+(?:\.\w+)*|\*", names)
        ]
    # An entry point, or an argument of `import_module`. One that ends in a dot is a prefix.
    guesses = [
        (len(match[1]), (*match[2].split("."), *["*"] * (match[3] == ".")))
        for match in map(_NAME_IN_TEXT.fullmatch, texts)
        if match and (by_name or ":" in match[0])
    ]
    words = {word for text in texts if "\n" not in text for word in re.split(r"[/\\\s]+", text)}
    return _Source(imports, guesses, words, bool(EXTENDS_IMPORTS.search(content)), by_name)


def _imports(nodes: list[ast.AST]) -> Iterator[_Import]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, tuple(alias.name.split("."))) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = node.module.split(".") if node.module else []
            yield from ((node.level, (*start, alias.name)) for alias in node.names)


def _is_library(name: str) -> bool:
    is_listed = name in sys.stdlib_module_names or normal_name(name) in known_libraries()
    return is_listed or is_known_package(name) or has_derived_apis(name)


def _folders_above(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in reversed(range(len(parts)))]


def _is_in(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
