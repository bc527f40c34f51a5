"""Putting the submission and its dependencies on the path, and importing from them."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import site
import sys
from types import ModuleType
from typing import Any


def extend_path(first: list[str], packages: list[str]) -> None:
    """Put `first` ahead of everything and `packages` last. This runs their `.pth` files."""
    _keep_find_library_quiet()
    _keep_glfw_quiet(packages)
    site.setquit()
    sys.path[:0] = first
    for folder in packages + first:
        site.addsitedir(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(first + packages)  # For Python child processes.


class CheckoutFinder:
    """Imports `root` under each of `names`, ahead of any copy that the framework ships."""

    def __init__(self, names: tuple[str, ...], root: str) -> None:
        self._names, self._root = names, root

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        package = importlib.machinery.ModuleSpec(name, None, is_package=True)
        if name in self._names:
            if os.path.exists(start := f"{self._root}/__init__.py"):
                return importlib.util.spec_from_file_location(name, start)
            package.submodule_search_locations = [self._root]
            return package
        if any(each.startswith(f"{name}.") for each in self._names):
            return importlib.machinery.PathFinder.find_spec(name, path) or package
        return None


def import_source(module: str | None, path: str) -> ModuleType:
    """Import a file by its module name, or by its path where it has no name."""
    folder = os.path.dirname(path)
    if folder not in sys.path and not os.path.exists(os.path.join(folder, "__init__.py")):
        sys.path.append(folder)  # A loose script expects its neighbours to be importable.
    if module and path.endswith(".py"):
        return importlib.import_module(module)
    name = module or os.path.splitext(os.path.basename(path))[0]
    if getattr(sys.modules.get(name), "__file__", None) != path:
        loader = importlib.machinery.SourceFileLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


def load_object(reference: str) -> Any:
    """What `module:name.attribute` names."""
    module, _, attributes = reference.partition(":")
    found: Any = importlib.import_module(module.strip())
    for attribute in filter(None, attributes.split("[")[0].strip().split(".")):
        found = getattr(found, attribute)
    return found


def resolved(entry_point: Any) -> Any:
    return load_object(entry_point) if isinstance(entry_point, str) else entry_point


def reference_to(target: Any) -> str:
    """The `module:name` of a class or function."""
    if isinstance(target, str):
        return target
    target = getattr(target, "func", target)  # functools.partial
    name = getattr(target, "__qualname__", type(target).__qualname__)
    if name.endswith("<lambda>") and hasattr(target, "__code__"):  # All have the same name.
        name += f"@{target.__code__.co_firstlineno}"
    return f"{getattr(target, '__module__', '')}:{name}"


def _keep_find_library_quiet() -> None:
    """Stop `ctypes.util.find_library` from trying a compiler for libraries that are not there."""
    try:
        import ctypes.util
    except ImportError:
        return
    for fallback in ("_findLib_gcc", "_findLib_ld"):
        setattr(ctypes.util, fallback, lambda name: None)


def _keep_glfw_quiet(packages: list[str]) -> None:
    """Name the library that glfw ships. Or it starts Python to ask each one that it can find."""
    for folder in packages:
        for library in (f"{folder}/glfw/x11/libglfw.so", f"{folder}/glfw/libglfw.so"):
            if os.path.exists(library):
                os.environ.setdefault("PYGLFW_LIBRARY", library)
