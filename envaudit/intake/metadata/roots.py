"""Works out which folders go on `sys.path`, where the packaging files do not say."""

import posixpath
import re
from collections.abc import Collection, Iterable

_PROJECT_FILE = re.compile(r"(?:(.*)/)?(?:pyproject\.toml|setup\.py|[^/]+\.dist-info/METADATA)")
_WHEEL_LIBRARY = re.compile(r"(.*\.data/(?:purelib|platlib))/")


def project_folders(paths: Collection[str]) -> list[str]:
    """The root, then every folder with packaging of its own that is not inside a package."""
    found = {match[1] for path in paths if (match := _PROJECT_FILE.fullmatch(path)) and match[1]}
    return ["", *sorted(folder for folder in found if not _is_subpackage(folder, paths))]


def import_roots(
    paths: Collection[str], projects: Iterable[str], declared: Iterable[str]
) -> tuple[str, ...]:
    folders = _folders_with_code(paths)
    roots = [*declared]
    for project in projects:
        source = posixpath.join(project, "src")
        if f"{source}/__init__.py" not in paths:
            roots.append(source)
        if f"{project}/__init__.py" not in paths or f"{project}/pyproject.toml" in paths:
            roots.append(project)
    roots += sorted({match[1] for path in paths if (match := _WHEEL_LIBRARY.match(path))})
    found = dict.fromkeys(roots)
    # A package that no dotted name leads to, such as `my-envs/maze`, is imported from beside it.
    for package in sorted(folder for folder in folders if f"{folder}/__init__.py" in paths):
        parent = posixpath.dirname(package)
        if f"{parent}/__init__.py" not in paths and not _has_name(parent, found):
            found[parent] = None
    return tuple(root for root in found if root in folders)


def _has_name(folder: str, roots: Collection[str]) -> bool:
    while folder not in roots:
        folder, name = posixpath.split(folder)
        if not name.isidentifier():
            return False
    return True


def _is_subpackage(folder: str, paths: Collection[str]) -> bool:
    """`pkg/setup.py` beside an `__init__.py` is only a module."""
    return f"{folder}/__init__.py" in paths and f"{folder}/pyproject.toml" not in paths


def _folders_with_code(paths: Iterable[str]) -> set[str]:
    folders = {""}
    for path in paths:
        if path.lower().endswith((".py", ".pyc", ".so", ".pyd", ".pth")):
            while (path := posixpath.dirname(path)) not in folders:
                folders.add(path)
    return folders
