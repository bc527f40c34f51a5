"""The syntax of the submission's modules that have been imported."""

from __future__ import annotations

import ast
import sys
from contextlib import suppress

from .frames import Origins


def loaded_source(origins: Origins) -> list[ast.Module]:
    modules = list(sys.modules.values())
    files = {str(getattr(module, "__dict__", {}).get("__file__")) for module in modules}
    trees = []
    for path in sorted(filter(origins.is_submission, files)):
        with suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
            trees.append(ast.parse(file.read()))
    return trees
