"""Working out strings, paths and numbers that the code computes from constants.

Only the pure functions that are listed here are ever called, and on values of bounded size.
"""

import base64
import binascii
import codecs
import itertools
import operator
import posixpath
import re
import shlex
import zlib
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from envaudit.static.caps import Cap, Effect
from envaudit.static.source.facts import HOLE
from envaudit.static.source.linking.values import (
    PRECISION,
    ROOT,
    TRUNCATED,
    UNKNOWN,
    DictValue,
    ListValue,
    PathValue,
    Unknown,
    Values,
    is_truncated,
    list_of,
    text_of,
    union,
    unmarked,
)

_TEXT = Cap(1 << 16, Effect.DEFERRED, "A computed text is kept up to {limit} characters.")
_ALL_TEXT = Cap(1 << 22, Effect.DEFERRED, "One operation gives {limit} characters in all.")
_FIELD = Cap(4096, Effect.DEFERRED, "A field of `format` is kept up to {limit} characters.")
_BITS = Cap(128, Effect.DEFERRED, "A computed number of over {limit} bits is rounded.")
_PARENTS = Cap(6, Effect.DEFERRED, "{limit} parents of a path are worked out.")
_FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, zlib.error)
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-#0 +]*\d*(?:\.\d+)?([a-zA-Z%])")
_BRACE_FIELD = re.compile(r"\{\{|\}\}|\{(\w*)([^{}]*)\}")
_TEXT_METHODS = {
    *("lower", "upper", "casefold", "swapcase", "title", "capitalize", "strip", "lstrip", "rstrip"),
    *("removeprefix", "removesuffix", "split", "rsplit", "partition", "rpartition", "hex"),
}
_CODECS = {"utf8", "ascii", "latin1", "utf16", "rot13", "hex", "base64", "unicodeescape"}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "BitXor": operator.xor,
    "BitOr": operator.or_,
    "BitAnd": operator.and_,
    "RShift": operator.rshift,
    "LShift": lambda left, right: int(left * 2.0**right),
    "Pow": lambda left, right: type(left)(float(left) ** right),
}


class _Truncated(Exception):
    """A cap was hit. The argument, if there is one, is the part of the result that is known."""


def fold(function: Callable[..., Any], arguments: list[Values]) -> Values:
    """Apply a pure function to each combination of the arguments' values."""
    results: list[Any] = []
    cases, characters = PRECISION.get().constants, 0
    is_cut = any(map(is_truncated, arguments))
    groups = [unmarked(group) or UNKNOWN for group in arguments]
    may_be_large = _TEXT.exceeded(sum([max(map(_size, group)) for group in groups]) / 2)
    for number, case in enumerate(itertools.product(*groups), 1):
        if cases.exceeded(number) or _ALL_TEXT.exceeded(characters):
            results += TRUNCATED
            break
        try:
            if may_be_large:
                _check_size(sum(map(_size, case)) / 2)  # Decoding can halve the length.
            result = function(*case)
            if type(result) is str:  # By far the commonest.
                _check_size(size := len(result))
            else:
                size = len(text_of(result := _as_value(result)))
            results.append(result)
            characters += size
        except _Truncated as cut:
            results += [*(cut.args or UNKNOWN), Unknown.TRUNCATED]
        except _FAILURES:
            results.append(Unknown.ANYTHING)
    return union([(*results, Unknown.TRUNCATED) if is_cut else tuple(results)])


def _check_size(characters: float) -> None:
    if _TEXT.exceeded(characters):
        raise _Truncated


def _size(value: Any) -> int:
    if type(value) is str:
        return len(value)
    if type(value) is ListValue:
        return sum(len(text_of(cell[0])) for cell in value.cells if cell)
    return len(text_of(value))


def _as_value(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return list_of(result)
    if isinstance(result, str | bytes | PathValue):
        _check_size(len(text_of(result)))
    is_large = isinstance(result, int) and _BITS.exceeded(result.bit_length())
    return float(result) if is_large else result


def binary(name: str, left: Any, right: Any) -> Any:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return OPERATORS[name](left, right)
    if name == "Add":
        return _add(left, right)
    if name == "Div" and (isinstance(left, PathValue) or isinstance(right, PathValue | str)):
        return PathValue(_join(left, right))
    if name == "Mod" and isinstance(left, str):
        cells = iter(_cells(right) if isinstance(right, ListValue) else [right])
        return _PERCENT_FIELD.sub(lambda field: _percent(field[1], cells), left)
    if name == "Mult" and isinstance(left, str | bytes):
        _check_size(len(left) * right)
        return left * right
    return Unknown.ANYTHING


def concatenate(*parts: Any) -> str:
    return "".join([part if type(part) is str else text_of(part) for part in parts])


def sliced(value: Any, *bounds: Any) -> Any:
    if isinstance(value, ListValue):
        if not value.rest and all(isinstance(bound, int | None) for bound in bounds):
            return ListValue(value.cells[slice(*bounds)])
        return ListValue((), union([*value.cells, value.rest]))
    return _whole(value)[slice(*bounds)]


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, ListValue) or isinstance(right, ListValue):
        first, second = (
            row if isinstance(row, ListValue) else ListValue((), UNKNOWN) for row in (left, right)
        )
        is_long = PRECISION.get().items.exceeded(len(first.cells))
        if first.rest or is_long:
            return ListValue(first.cells, union([first.rest, *second.cells, second.rest]), is_long)
        return ListValue(first.cells + second.cells, second.rest)
    if isinstance(left, bytes) and isinstance(right, bytes):
        return left + right
    is_text = isinstance(left, str | bytes) or isinstance(right, str | bytes)
    return concatenate(left, right) if is_text else Unknown.ANYTHING


def _percent(kind: str, cells: Any) -> str:
    if kind == "%":
        return "%"
    value = next(cells, Unknown.ANYTHING)
    if kind == "c" and isinstance(value, int):
        return chr(value)
    return text_of(value) if kind in "sdic" else HOLE


def _cells(value: Any) -> list[Any]:
    """The items of a sequence, each as one value."""
    if not isinstance(value, ListValue):
        return list(_whole(value))
    cells = [cell[0] if len(cell) == 1 else Unknown.ANYTHING for cell in value.cells]
    return [*cells, Unknown.ANYTHING] if value.rest else cells


def _whole(value: Any) -> Any:
    if isinstance(value, bytes) or (isinstance(value, str) and HOLE not in value):
        return value
    raise TypeError


def _join(*parts: Any) -> str:
    joined = ""
    for text in map(text_of, parts):
        joined = text if text.startswith(ROOT) else posixpath.join(joined, text)
    return joined


def _parent(path: Any) -> str:
    text = text_of(path)
    return HOLE if text.endswith(HOLE) else posixpath.dirname(text) or "."


def _same(value: Any, *_: Any) -> Any:
    return value.text if isinstance(value, PathValue) else value if type(value) is str else HOLE


def _bytes(value: Any, *encoding: Any) -> bytes:
    return _whole(value).encode() if encoding else bytes(_cells(value))


def _transcode(convert: Callable[[Any, str], Any]) -> Callable[..., Any]:
    def transcode(value: Any, codec: str = "utf8", *_: Any) -> Any:
        if re.sub("[-_]|codec", "", codec.lower()) not in _CODECS:
            raise LookupError
        return convert(_whole(value), codec)

    return transcode


def _expand_variables(path: Any) -> str:
    return re.sub(r"\$\{?\w+\}?", HOLE, re.sub(r"^\$\{?HOME\}?", "~", text_of(path)))


def _reversed(value: Any) -> Any:
    return sliced(value, None, None, -1) if isinstance(value, ListValue) else _cells(value)[::-1]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.chr": chr,
    "builtins.ord": ord,
    "builtins.int": int,
    "builtins.len": lambda value: len(_whole(value)),
    "builtins.pow": lambda left, right: binary("Pow", left, right),
    "builtins.str": lambda value, *codec: value.decode() if codec else text_of(value),
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.bytes.fromhex": bytes.fromhex,
    "builtins.bytearray.fromhex": bytes.fromhex,
    "builtins.reversed": _reversed,
    "binascii.unhexlify": binascii.unhexlify,
    "binascii.a2b_base64": binascii.a2b_base64,
    "codecs.decode": _transcode(codecs.decode),
    "codecs.encode": _transcode(codecs.encode),
    "zlib.decompress": lambda data: zlib.decompressobj().decompress(data, _TEXT.setting + 1),
    "urllib.parse.unquote": unquote,
    "urllib.parse.urljoin": lambda base, rest: f"{text_of(base)}/{text_of(rest)}",
    "shlex.split": lambda text: shlex.split(_same(text)),
    "os.walk": lambda top: ListValue((), (ListValue(((_same(top),), UNKNOWN, UNKNOWN)),)),
    "sysconfig.get_paths": lambda *_: DictValue({}, (f"{HOLE}/site-packages",)),
    "sysconfig.get_path": lambda *_: f"{HOLE}/site-packages",
    "os.path.join": _join,
    "os.path.dirname": _parent,
    "os.path.split": lambda path: (_parent(path), posixpath.basename(text_of(path))),
    "os.path.expandvars": _expand_variables,
    "os.getcwd": lambda: ".",
    "tempfile.gettempdir": lambda: "/tmp",
    "tempfile.mkdtemp": lambda *_: f"/tmp/{HOLE}",
    "site.getsitepackages": lambda: [f"{HOLE}/site-packages"],
    "site.getusersitepackages": lambda: f"{HOLE}/site-packages",
    "pathlib.Path": lambda *parts: PathValue(_join(*parts) or "."),
    "pathlib.Path.home": lambda: PathValue("~"),
    "pathlib.Path.cwd": lambda: PathValue("."),
    **{
        f"base64.{name}decode": getattr(base64, f"{name}decode")
        for name in ("b64", "urlsafe_b64", "standard_b64", "b32", "b16", "b85", "a85")
    },
    **dict.fromkeys(("os.fspath", "os.fsdecode", "textwrap.dedent", "sys.intern"), _same),
    **{f"os.path.{name}": _same for name in ("abspath", "realpath", "normpath", "expanduser")},
    "urllib.request.Request": _same,
}

PATH_METHODS: dict[str, Callable[..., Any]] = {
    "joinpath": lambda *parts: PathValue(_join(*parts)),
    "with_name": lambda path, name: PathValue(_join(_parent(path), name)),
    "with_suffix": lambda path, end: PathValue(posixpath.splitext(path.text)[0] + text_of(end)),
    "as_posix": text_of,
    **dict.fromkeys(("resolve", "absolute", "expanduser"), lambda path, *_: path),
    **dict.fromkeys(
        ("glob", "rglob", "iterdir"),
        lambda path, name=HOLE: ListValue((), (PathValue(_join(path, name)),)),
    ),
}


def path_attribute(path: PathValue, name: str) -> Any:
    if name == "parent":
        return PathValue(_parent(path))
    if name == "parents":
        parents = [_parent(path)]
        while not _PARENTS.exceeded(len(parents) + 1):
            parents.append(_parent(parents[-1]))
        more = (Unknown.TRUNCATED,) if _parent(parents[-1]) != parents[-1] else ()
        return ListValue(tuple((PathValue(text),) for text in parents), more)
    return posixpath.basename(path.text) if name == "name" else None


def text_method(name: str, keywords: dict[str, Values], text: Any, *arguments: Any) -> Any:
    if name == "join":
        cells = _cells(arguments[0])
        _check_size(len(text) * len(cells))
        return text.join(cells if isinstance(text, bytes) else map(text_of, cells))
    if name == "format":
        return _format(text, arguments, keywords)
    if name == "replace":
        _check_size(text.count(arguments[0]) * len(text_of(arguments[1])))
        old, new, *count = arguments
        return text.replace(old, new if isinstance(text, bytes) else text_of(new), *count)
    if name in ("encode", "decode"):
        return FUNCTIONS[f"codecs.{name}"](text, *arguments)
    return getattr(text, name)(*arguments) if name in _TEXT_METHODS else Unknown.ANYTHING


def _format(template: str, arguments: tuple[Any, ...], keywords: dict[str, Values]) -> str:
    numbers, lengths = itertools.count(), [0]

    def fill(field: re.Match[str]) -> str:
        if field[1] is None:
            return field[0][0]
        if field[1] and not field[1].isdigit():
            values = unmarked(keywords.get(field[1], ()))
        else:
            values = arguments[int(field[1]) if field[1] else next(numbers) :][:1]
        text = text_of(values[0]) if len(values) == 1 and not field[2] else HOLE
        lengths.append(len(text))
        return _FIELD.first(text)

    filled = _BRACE_FIELD.sub(fill, template)
    if _FIELD.exceeded(max(lengths)) or any(map(is_truncated, keywords.values())):
        raise _Truncated(_as_value(filled))
    return filled
