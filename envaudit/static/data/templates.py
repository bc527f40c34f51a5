"""Templates that reach Python's internals. They are parsed, and no part of one is evaluated."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from envaudit.knowledge.apis import capability_of
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.hazards import EmbeddedCode

_PARSED = Cap(500_000, Effect.CAUTIOUS, "A template of over {limit} characters is only searched.")
_FOLDED = Cap(1000, Effect.CAUTIOUS, "A text of over {limit} characters counts as a hidden name.")

# These lead from any object to modules and built-in functions, so even a string of one counts.
_WAYS_OUT = "__(?:globals|builtins|subclasses|import)__|f_globals|f_builtins"
_WAY_OUT = re.compile(rf"\b(?:{_WAYS_OUT})\b")
# Templates for API documentation compare names with some of these, so only a lookup counts.
_INTERNAL = re.compile(
    rf"{_WAYS_OUT}|__(?:base|mro|getattribute|reduce|reduce_ex|code|closure|self|func|loader|spec)__"
    r"|(?:gi|cr|ag|tb)_frame|_TemplateReference__context"
)
_TAG = re.compile(r"\{[{%](?:(?![}%]\}).)*+", re.DOTALL)
# Without one of these a template looks up nothing but plain names, and Jinja need not be imported.
_WORTH_PARSING = re.compile(
    r"""__|attr|_frame|\bf_|\\[xuUN0-7]|[\w)\]'"]\s*+\[(?!(?:-?\d+|["'][a-z]\w*["'])\])"""
)
_JINJA_GLOBALS = {"lipsum", "cycler", "joiner", "namespace", "range", "dict", "self"}
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}")  # Of Transformers.
# Apart, each starts with a literal, and is found ten times sooner.
_MAKO_CODE = {
    "<%": re.compile(r"<%[!\s](?:(?!%>).)*+", re.DOTALL),
    "${": re.compile(r"\$\{[^}\n]*+"),
}
_MAKO_IMPORT = re.compile(
    r"\b__import__\b|\b(?:import|from) +(?:subprocess|socket|ctypes|importlib)\b"
)
_DOTTED_CALL = re.compile(r"(?<![\w.])((?:os|subprocess)\.\w+)\(")


def code_in_template(text: str) -> Iterator[EmbeddedCode]:
    reached = _jinja(text) if "{" in text and _is_worth_parsing(text) else []
    reached += _mako(text)
    if reached:
        yield EmbeddedCode("template-runs-code", f"gives a template that reaches {reached[0]}")


def _is_worth_parsing(text: str) -> bool:
    for tag in _TAG.finditer(text):
        # With a string or a dictionary in it, a tag can go on past where it seems to end.
        if re.search(r"""["'{]""", tag[0][2:]):
            return _WORTH_PARSING.search(text, tag.start()) is not None
        if _WORTH_PARSING.search(tag[0]):
            return True
    return False


def _mako(text: str) -> Iterator[str]:
    """Mako's tags hold plain Python. Other languages use the same marks, so few names count."""
    patterns = [p for mark, p in _MAKO_CODE.items() if mark[0] in text and mark[1] in text]
    for _, code in sorted((tag.start(), tag[0]) for p in patterns for tag in p.finditer(text)):
        names = _WAY_OUT.findall(code) + _MAKO_IMPORT.findall(code)
        names += [name for name in _DOTTED_CALL.findall(code) if capability_of(name)]
        yield from (f"`{name.split()[-1]}`" for name in names)


def _jinja(text: str) -> list[str]:
    from jinja2 import TemplateSyntaxError

    if not _PARSED.exceeded(len(text)):
        failures = suppress(TemplateSyntaxError, RecursionError, ValueError)
        with failures, warnings.catch_warnings(action="ignore"):
            tree = _environment().parse(_GENERATION_TAG.sub("", text))
            return sorted(_Lookups().within(tree), key=lambda what: not _WAY_OUT.search(what))
    # It may be meant for an environment with further tags. Quotes and joins are passed over.
    tags = (re.sub(r"""["']\s*[~+]?\s*["']""", "", tag) for tag in _TAG.findall(text))
    return [f"`{name}`" for tag in tags for name in _WAY_OUT.findall(tag)]


@cache
def _environment() -> Any:
    from jinja2 import Environment

    return Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", "jinja2.ext.i18n"])


class _Lookups:
    """Jinja's own folding of constants runs filters and lookups, so a few are folded here."""

    def __init__(self) -> None:
        self._variables: dict[str, Any] = {}
        self._values: dict[int, Any] = {}
        """By node. None where it depends on the input, and `...` where it is too hard to fold."""

    def within(self, node: Any) -> Iterator[str]:
        for child in node.iter_child_nodes():
            yield from self.within(child)
        kind = type(node).__name__
        value = self._values[id(node)] = self._fold(node, kind)
        if kind == "Assign" and hasattr(node.target, "name"):
            self._variables[node.target.name] = self._values[id(node.node)]
        if isinstance(value, str) and (found := _WAY_OUT.search(value)):
            yield f"`{found[0]}`"
        if kind == "Getattr":
            key = node.attr
        elif kind == "Getitem" and type(node.arg).__name__ != "Slice":
            key = self._values[id(node.arg)]
        elif kind == "Filter" and node.name == "attr" and node.args:
            key = self._values[id(node.args[0])]
        else:
            return
        is_of_global = getattr(node.node, "name", None) in _JINJA_GLOBALS - self._variables.keys()
        if isinstance(key, str) and _INTERNAL.fullmatch(key):
            yield f"`{key}`"
        elif key is ... or (key is None and is_of_global):
            yield "an attribute whose name it hides"

    def _fold(self, node: Any, kind: str) -> Any:
        if kind == "Const":
            return node.value
        if kind == "Name":
            return self._variables.get(node.name)
        parts = [self._values[id(child)] for child in node.iter_child_nodes()]
        if not parts or None in parts or kind in ("Dict", "Compare", "Test", "CondExpr"):
            return None
        if all(isinstance(part, int | float) for part in parts) and kind not in ("List", "Tuple"):
            return 0  # Which number it is never matters.
        if ... in parts:
            return ...
        value: Any = ...
        if kind in ("List", "Tuple"):
            value = parts if all(isinstance(part, str) for part in parts) else None
        elif kind in ("Concat", "Add") and not any(isinstance(part, list) for part in parts):
            value = "".join(map(str, parts))
        elif kind == "Filter" and node.name == "join" and isinstance(parts[0], list):
            value = "".join(map(str, parts[1:])).join(_FOLDED.first(parts[0]))
        elif kind == "Filter" and node.name in ("lower", "upper", "trim", "string"):
            value = getattr(str(parts[0]), node.name, str(parts[0]).strip)()
        elif kind == "Filter" and node.name in ("length", "count", "int"):
            value = 0
        elif kind == "Getitem" and isinstance(parts[0], list):
            value = None  # One of the strings, each of which was searched.
        return ... if isinstance(value, str) and _FOLDED.exceeded(len(value)) else value
