"""Parsing a large literal table a piece at a time.

A syntax tree takes about 800 bytes a node, so a few MiB of numbers would take GiB. Each long run
of literals is cut out of the text, and is parsed only while its facts are being taken.
"""

import ast
import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

_WORTH_CUTTING: Final = 1 << 10
_PIECE_CHARACTERS: Final = 1 << 16
_NESTING: Final = 4
"""Of the brackets inside one item. In a deeper item, runs are looked for further in."""
_MARK = "_envaudit_table_"
_SPACE = r"(?:\s|#.*+)*+"
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_ATOM = rf"""(?:[-+]?\.?\d(?:[eE][-+]|[\w.])*+|[bru]?{_STRING}(?!["'])|True|False|None)"""
_VALUE = _ATOM
for _ in range(_NESTING):
    _VALUE = rf"(?:{_ATOM}|[\[({{](?:[\s,:]|#.*+|{_VALUE})*+[\])}}])"
_ITEM = rf"{_SPACE}{_VALUE}{_SPACE}"
_RUN = rf"(?:{_ITEM},)++|(?P<pairs>(?:{_ITEM}:{_ITEM},)++)"
_LONG_STRING = r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"""'''
_TOKEN = "|".join(
    ("#.*", _LONG_STRING, _LONG_STRING.replace('"', "'"), _STRING, r"(?P<before_item>[\[({,])")
)


class _Run(NamedTuple):
    text: str
    line: int


class Tables:
    """`outline` is the text with a `*name` or `**name` for each run, and no other code moved."""

    def __init__(self, text: str, first_line: int) -> None:
        self._runs: dict[str, _Run] = {}
        tokens, runs = re.compile(_TOKEN), re.compile(_RUN)
        parts, copied, at, line = [], 0, len(text) if _MARK in text else 0, first_line
        while token := tokens.search(text, at):
            at = token.end()
            run = token["before_item"] and runs.match(text, at, at + _PIECE_CHARACTERS)
            if run and (at := run.end()) - run.start() >= _WORTH_CUTTING:
                name, breaks = f"{_MARK}{len(self._runs)}", run[0].count("\n")
                line += text.count("\n", copied, run.start())
                self._runs[name] = _Run(f"{{{run[0]}}}" if run["pairs"] else f"[{run[0]}]", line)
                mark = ("**" if run["pairs"] else "*") + f"{name},"
                width = len(run[0].rpartition("\n")[2].encode("utf-8", "replace"))
                blank = mark + "\n" * breaks + " " * width if breaks else mark.ljust(width)
                parts += [text[copied : run.start()], blank]
                copied, line = at, line + breaks
        self.outline = "".join([*parts, text[copied:]])

    def restore(self, tree: ast.Module) -> bool:
        """Put the runs back into the outline's tree. False if one was not part of a literal."""
        missing = set(self._runs)
        for node in list(ast.walk(tree)) if missing else ():
            if isinstance(node, ast.Dict):
                names, fields = [getattr(v, "id", "") for v in node.values], ["keys", "values"]
            elif isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and hasattr(node, "elts"):
                starred = [getattr(item, "value", None) for item in node.elts]
                names, fields = [getattr(name, "id", "") for name in starred], ["elts"]
            else:
                continue
            for field in fields if missing.intersection(names) else ():
                pairs = zip(names, getattr(node, field), strict=True)
                setattr(node, field, _Items([self._runs.get(n, item) for n, item in pairs], field))
            missing.difference_update(names)
        return not missing


class _Items:
    """Stands for a node's list of children. It is no list, so `ast.walk` passes over it."""

    def __init__(self, parts: list[Any], field: str) -> None:
        self._parts, self._field = parts, field

    def __iter__(self) -> Iterator[Any]:
        for part in self._parts:
            if type(part) is _Run:
                literal = ast.parse(part.text, mode="eval").body
                if "'" in part.text or '"' in part.text:  # Only the lines of strings are kept.
                    ast.increment_lineno(literal, part.line - 1)
                yield from getattr(literal, self._field)
            else:
                yield part
