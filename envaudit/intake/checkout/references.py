"""Notices when the files that were kept reach into a folder that was left out."""

import posixpath
import re
from collections.abc import Collection

from envaudit.intake.names import reportable
from envaudit.intake.tree import Tree
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind

_INSIDE = rb"(?:bin|Scripts|[Ll]ib|lib64|[Ii]nclude|share|etc|man)\b"
EXTENDS_IMPORTS = re.compile(
    rb"sys\.path\b|from sys import|addsitedir|__path__|spec_from_file|FileLoader|FileFinder"
    rb"|zipimport|PYTHONPATH|package_dir"
)
_PACKAGE_LOCATION = re.compile(
    rb"\b(?:package[-_]dir|where|packages|sources|backend-path|from) *(=.*(?:\n[ \t].*)*)"
)
_PACKAGING_FILES = ("pyproject.toml", "setup.cfg")


def note_references(tree: Tree, hidden: Collection[str]) -> None:
    patterns = {folder: _Reference(posixpath.basename(folder)) for folder in sorted(hidden)}
    for file in tree.files.values():
        is_code = file.kind in (FileKind.PYTHON, FileKind.NOTEBOOK)
        is_path_file = file.kind is FileKind.TEXT and file.path.endswith(".pth")
        is_packaging = posixpath.basename(file.path) in _PACKAGING_FILES
        if not patterns or file.size > 64 * MIB or not (is_code or is_path_file or is_packaging):
            continue
        content = (tree.root / file.path).read_bytes()
        for folder, reference in list(patterns.items()):
            if (
                reference.in_packaging(content)
                if is_packaging
                else reference.in_code(content, extends_imports=is_path_file)
            ):
                del patterns[folder]
                tree.add_gap(
                    file.path,
                    "left-out-code",
                    f"This file refers to {folder}/, which was left out as a tool's folder.",
                    "Add --leave-nothing-out to examine it too.",
                )


class _Reference:
    def __init__(self, name: str) -> None:
        self._name = reportable(name).encode()
        self._word = re.escape(self._name)

    def in_code(self, content: bytes, *, extends_imports: bool) -> bool:
        word = self._word
        if self._name not in content:
            return False
        imported = (
            rb"(?:\bimport\s|\bfrom\s|,\s|['\"])\s{0,9}(?:\w*\.){0,9}%b(?:\.|\s+import\s+\(?\s*)%b"
        )
        if self._name.decode().isidentifier() and re.search(imported % (word, _INSIDE), content):
            return True
        if extends_imports:
            return re.search(rb"(?m)(?:^|['\"/\\])%b(?:$|['\"/\\])" % word, content) is not None
        # RL code is full of "env", so a plain word counts only as the start of a longer path.
        deeper = rb"(?:[/\\]+|['\"]\s*[,/]\s*['\"])" + _INSIDE
        after = rb"['\"/\\]" if self._name.startswith(b".") else deeper
        named = re.search(rb"['\"/\\]%b%b" % (word, after), content)
        return bool(named and EXTENDS_IMPORTS.search(content))

    def in_packaging(self, content: bytes) -> bool:
        """A setting that says where the packages are. Settings that exclude a folder are common."""
        named = re.compile(rb"""["'\s/=]%b(?:["'/\s]|$)""" % self._word)
        values = _PACKAGE_LOCATION.findall(content)
        return any(named.search(value.partition(b"exclude")[0]) for value in values)
