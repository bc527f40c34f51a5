"""Lists the public callables of the standard library, and records which have been classified.

    python tools/apis/standard_library.py            # The names that are not in the record
    python tools/apis/standard_library.py --record   # Adds them

Needs only the standard library, so that any Python can run it. Before recording a name, decide
whether it belongs in rules/apis/. `make apis` proposes those that are written in Python.
"""

import importlib
import inspect
import pkgutil
import sys
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

RECORD = Path(__file__).with_name("standard_library.txt")
HEADING = """\
# The public callables of the standard library that have been classified: each is in rules/apis/,
# or hands its caller no capability. A method is under the class that defines it.
# Kept by standard_library.py.
"""
# Importing these opens a window or a browser, or prints. rules/apis/ lists the first three whole.
_PROGRAMS = {"antigravity", "idlelib", "turtledemo", "this", "test", "tests", "__main__"}


def _modules(name: str) -> Iterator[ModuleType]:
    last = name.rpartition(".")[2]
    if last in _PROGRAMS or last.startswith("_"):
        return
    try:
        module = importlib.import_module(name)
    except (ImportError, AssertionError, ValueError):  # It is for another system.
        return
    yield module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        yield from _modules(f"{name}.{inner.name}")


def public_callables() -> set[str]:
    """What a module takes from another public one is listed only there."""
    modules = [module for name in sorted(sys.stdlib_module_names) for module in _modules(name)]
    public = {module.__name__: vars(module) for module in modules}
    found, classes = set(), set()
    for module, members in public.items():
        for name, value in list(members.items()):
            home = getattr(value, "__module__", None) if callable(value) else module
            is_imported = home != module and public.get(home, {}).get(name) is value
            if name.startswith("_") or not callable(value) or is_imported:
                continue
            found.add(f"{module}.{name}")
            for owner in value.__mro__ if inspect.isclass(value) else ():
                is_listed = public.get(owner.__module__, {}).get(owner.__name__) is owner
                if owner is value or not is_listed or owner.__name__.startswith("_"):
                    classes.add((f"{module}.{name}", owner))
    for name, owner in classes:
        methods = (key for key, value in vars(owner).items() if inspect.isroutine(value))
        found.update(f"{name}.{method}" for method in methods if not method.startswith("_"))
    return found


def recorded() -> set[str]:
    found, owner = set(), ""
    for word in RECORD.read_text("utf-8").removeprefix(HEADING).split():
        if word.endswith(":"):
            owner = word.removesuffix(":")
        else:
            found.add(f"{owner}.{word}")
    return found


def record(names: set[str]) -> None:
    by_owner = defaultdict(list)
    for name in sorted(names):
        owner, _, last = name.rpartition(".")
        by_owner[owner].append(last)
    rows = (" ".join([f"{owner}:", *lasts]) for owner, lasts in sorted(by_owner.items()))
    lines = (textwrap.fill(row, 100, subsequent_indent="    ") for row in rows)
    RECORD.write_text(HEADING + "".join(f"{line}\n" for line in lines), "utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    new = public_callables() - recorded()
    if sys.argv[1:] == ["--record"]:
        record(recorded() | new)
    else:
        print(*sorted(new), sep="\n", end="\n" if new else "")
