"""Regenerates rules/known_imports.toml from installed copies of the known libraries.

    python tools/known_imports.py FOLDER...

Every `*.dist-info` below the folders is considered. Source is parsed, and none of it runs. Names
that are listed already stay, so the libraries can be installed a few at a time.
"""

import ast
import re
import sys
import sysconfig
import textwrap
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

from envaudit.knowledge.dependencies import known_libraries
from envaudit.model.names import normal_name

TABLE = Path(__file__).parents[1] / "rules" / "known_imports.toml"
HEADING = """\
# Top-level modules that the known libraries and the standard library may import unasked. If another
# distribution supplies one, all of that module counts as reached. Made by tools/known_imports.py.
#
# `provided` are the known libraries' own modules. `optional` are those that they try to import as
# they are loaded, and do without if that fails.
"""
NOT_LIBRARY_CODE = re.compile(r"(?:^|/)(?:tests?|testing|examples?|docs?|benchmarks?|scripts)/")


def optional_imports(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        try:
            content = file.read_bytes()
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(content).body if re.search(rb"(?m)^ {0,4}try:", content) else []
        except (OSError, SyntaxError, ValueError):
            continue
        body += [inner for node in body if isinstance(node, ast.If) for inner in node.body]
        for node in (
            n for attempt in body if isinstance(attempt, ast.Try) for n in ast.walk(attempt)
        ):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def main(folders: list[str]) -> None:
    table = {key: set(names) for key, names in tomllib.loads(TABLE.read_text("utf-8")).items()}
    standard = Path(sysconfig.get_path("stdlib"))
    files = [
        file
        for file in standard.rglob("*.py")
        if not re.search(r"-packages/|/(?:idle_)?tests?/", file.as_posix())
    ]
    found = {
        normal_name(info.name.partition("-")[0]): info
        for folder in folders
        for info in sorted(Path(folder).rglob("*.dist-info"))
    }
    for name in found.keys() & known_libraries():
        for file in PathDistribution(found[name]).files or ():
            top = file.parts[0].partition(".")[0]
            if file.suffix in (".py", ".so") and not NOT_LIBRARY_CODE.search(file.as_posix()):
                table["provided"] |= {top} if top.isidentifier() else set()
                files += [Path(file.locate())] if file.suffix == ".py" else []
    table["optional"] |= set(optional_imports(files))
    table["optional"] -= table["provided"] | sys.stdlib_module_names
    text = HEADING
    for key, names in table.items():
        words = " ".join(f'"{name}",' for name in sorted(names))
        text += f"\n{key} = [\n{textwrap.indent(textwrap.fill(words, 96), '    ')}\n]\n"
    TABLE.write_text(text, "utf-8")
    print(f"Read {len(found.keys() & known_libraries())} of {len(known_libraries())} libraries.")


if __name__ == "__main__":
    main(sys.argv[1:])
