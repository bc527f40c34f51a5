"""Models of the operators, methods and functions that scripts use to make lists of requirements.

A model raises one of `NOT_MODELLED` for arguments that it does not cover, and the result is then
unknown. Nothing here reaches outside the snapshot, or takes time that is not counted.
"""

import ast
import json
import operator
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any

from envaudit.formats.toml import parse_toml
from envaudit.intake.metadata.builder import MetadataError, ProjectBuilder, lines_of
from envaudit.intake.metadata.setup_script.values import (
    ABSENT,
    ROOT,
    Either,
    Lazy,
    Method,
    OpenFile,
    PathObject,
    Pattern,
    Unknown,
    Unordered,
    both,
    is_exact,
    is_settled,
    maybe,
    options,
    reachable,
)

NOT_MODELLED = (
    TypeError,
    ValueError,
    ArithmeticError,
    LookupError,
    AttributeError,
    MetadataError,
    re.error,
)

_FIRST_STEPS = 30_000
_STEPS_FOR_A_BYTE = 3
_MAX_STEPS = 300_000
_MAX_ITEMS = 5000
_MAX_TEXT = 1_000_000
_TEXT_METHOD = re.compile(
    r"[lr]?strip|r?split|splitlines|r?partition|r?find|index|count|(starts|ends)with|lower|upper"
    r"|remove(prefix|suffix)|is(space|digit|alpha|alnum)"
)
_READER = re.compile(r"read|load|parse|Extension$")
_ENCODING = re.compile(r"utf[-_]?8([-_]sig)?|ascii|latin-?1|iso-8859-1", re.IGNORECASE)
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class TooMuchWork(Exception):
    """Following the script takes more steps than its size can explain."""


class MissingFile(Exception):
    """The script opens a file that the submission does not have."""


class Library:
    """What a script can do to values and files, and the state that this depends on."""

    def __init__(self, builder: ProjectBuilder, path: str) -> None:
        self._builder = builder
        self.line = 1
        self.condition: Unknown | None = None
        """What must hold for the current line to run."""
        self.unknowns = 0
        """How many operations were not followed. Any of them may have raised an exception."""
        self.changes = 0
        self.files_read: dict[str, str] = {}
        self.missing_files: dict[int, str] = {}
        """By the line that opens them."""
        self.handed_out: dict[str, int] = {}
        """Strings given to code that is not followed, by line. It may write the files they name."""
        self._has_moved = False
        self._steps = 0
        self._allowed = _FIRST_STEPS + _STEPS_FOR_A_BYTE * builder.files[path].size

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > min(self._allowed, _MAX_STEPS):
            raise TooMuchWork

    def unknown(self, *inputs: Any) -> Unknown:
        parts = self.parts(inputs)
        on_platform = [part.is_platform for part in parts if isinstance(part, Unknown)]
        on_platform += [part.condition.is_platform for part in parts if isinstance(part, Either)]
        is_platform = bool(on_platform) and all(on_platform)
        self.unknowns += not is_platform
        return Unknown(self.line, inputs, is_platform)

    def parts(self, value: Any) -> list[Any]:
        found = reachable(value)
        held = sum(len(part) for part in found if isinstance(part, list | tuple | dict))
        self.spend((len(found) + held) // 4)
        return found

    def options(self, value: Any) -> list[tuple[Any, Unknown | None]]:
        if isinstance(value, Either):
            self.spend(len(self.parts(value)) // 4)
        return options(value)

    def counted(self, value: Any) -> Any:
        """Charge for a new value by its size."""
        if isinstance(value, str | bytes):
            self.spend(len(value) // 2000)
            return value if len(value) <= _MAX_TEXT else self.unknown()
        if isinstance(value, list | tuple | dict):
            self.spend(len(value) // 10)
            return value if len(value) <= _MAX_ITEMS else self.unknown(value)
        return self.unknown() if isinstance(value, int) and abs(value) > 2**63 else value

    def lazy(self, items: Iterable[Any]) -> Lazy:
        result = Lazy(items)
        result.changes_before = self.changes
        return result

    # Collections.

    def items(self, value: Any) -> list[Any]:
        """What iterating over the value gives."""
        found: list[Any] = []
        for option, condition in self.options(value):
            if isinstance(option, OpenFile) and isinstance(option.content, str):
                each: Iterable[Any] = re.findall(r".*\n|.+", option.content)
            elif isinstance(option, dict):
                each = [maybe(key, _presence(item)) for key, item in option.items()]
            elif isinstance(option, Lazy) and option.changes_before != self.changes:
                each = [*option, self.unknown()]
            elif isinstance(option, list | tuple) or (isinstance(option, str) and is_exact(option)):
                each = option
            else:
                each = [option if isinstance(option, Unknown) else self.unknown(option)]
            found += [maybe(item, condition) for item in each]
            self.spend(len(found) // 4)
        return found

    def lookup(self, mapping: dict[Any, Any], key: Any, default: Any = ABSENT) -> Any:
        self.spend(len(mapping) // 50)
        value = mapping.get(key, default)
        if default is not ABSENT:
            value = maybe(value, _presence(value), default)
        for other in reversed(mapping):
            if isinstance(other, Unknown):  # It may be this key.
                return Either((value, Unknown(other.line, (mapping[other],))), Unknown(other.line))
        return value

    def subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, dict | list | tuple) and isinstance(key, Unknown):
            return Either(tuple(owner.values() if isinstance(owner, dict) else owner), key)
        if isinstance(owner, dict):
            _require(is_exact(key) and (value := self.lookup(owner, key)) is not ABSENT)
            return value
        is_sequence = type(owner) in (list, tuple) and is_settled(owner)
        _require(is_sequence or is_exact(owner))
        return owner[key]

    def store(self, owner: Any, key: Any, value: Any) -> None:
        _require(isinstance(owner, dict))
        self.changes += 1
        for option, condition in self.options(key):
            if not (isinstance(option, str | int) and is_exact(option)):
                option = Unknown(option.line if isinstance(option, Unknown) else self.line)
            owner[option] = maybe(value, both(self.condition, condition), owner.get(option, ABSENT))

    def merged(self, *sources: Any) -> dict[Any, Any]:
        """A new dictionary, from dictionaries and lists of pairs."""
        result: dict[Any, Any] = {}
        for source in sources:
            for option, condition in self.options(source):
                pairs = list(option.items()) if isinstance(option, dict) else self.items(option)
                self.spend(len(pairs))
                for pair, also in (each for item in pairs for each in options(item)):
                    if not (isinstance(pair, list | tuple) and len(pair) == 2):
                        pair = (pair if isinstance(pair, Unknown) else self.unknown(pair),) * 2
                    for key, further in self.options(pair[0]):
                        key = key if isinstance(key, str | int | Unknown) else self.unknown()
                        needs = both(both(condition, also), both(further, _presence(pair[1])))
                        result[key] = maybe(pair[1], needs, result.get(key, ABSENT))
        return result

    def _list_method(self, owner: list[Any], name: str, *arguments: Any) -> Any:
        if name in ("copy", "union"):
            return type(owner)([*owner, *(item for each in arguments for item in self.items(each))])
        if name in ("append", "add", "insert", "extend", "update"):
            is_many = name in ("extend", "update")
            added = (
                [i for each in arguments for i in self.items(each)] if is_many else arguments[-1:]
            )
            position = arguments[0] if name == "insert" else len(owner)
            owner[position:position] = [maybe(item, self.condition) for item in added]
        elif name in ("remove", "discard"):
            position = owner.index(*arguments)
            kept = [maybe(owner[position], self.condition)] if self.condition else []
            owner[position : position + 1] = kept
        else:
            _require(name in ("sort", "reverse") and is_exact(owner) and not self.condition)
            getattr(owner, name)()
        self.spend(len(owner) // 100)
        self.changes += 1
        return None

    def _dict_method(
        self, owner: dict[Any, Any], name: str, /, *arguments: Any, **named: Any
    ) -> Any:
        if name in ("keys", "values", "items"):
            views = {"keys": owner, "values": owner.values(), "items": owner.items()}
            pairs = zip(views[name], owner.items(), strict=True)
            return self.lazy(
                maybe(item, key if isinstance(key, Unknown) else _presence(value))
                for item, (key, value) in pairs
            )
        if name == "copy":
            return dict(owner)
        if name == "update":
            for key, value in self.merged(*arguments, named).items():
                self.store(owner, maybe(key, _presence(value)), value)
            return None
        key, default = (*arguments, None)[:2]
        if name == "get" and isinstance(key, Unknown):
            return Either((*owner.values(), default), key)
        _require(name in ("get", "setdefault", "pop") and is_exact(key))
        value = self.lookup(owner, key, default)
        if name == "setdefault" and owner.get(key, ABSENT) is not value:
            self.store(owner, key, value)
        elif name == "pop":
            self.store(owner, key, ABSENT)
            if owner[key] is ABSENT:
                del owner[key]
        return value

    # Operators.

    def binary(self, kind: ast.operator, left: Any, right: Any) -> Any:
        match kind, left, right:
            case (ast.Add(), list() | tuple(), _) | (ast.Add(), Unknown(), list() | tuple()):
                joined = [*self.items(left), *self.items(right)]
                return tuple(joined) if isinstance(left, tuple) else joined
            case (ast.Add(), str(), str()) | (ast.Add(), int(), int()):
                return left + right
            case ast.Sub(), int(), int():
                return left - right
            case ast.Mult(), list(), Unknown(is_platform=True):
                return [maybe(item, right) for item in left]
            case ast.Div(), PathObject() | str(), PathObject() | str():
                return PathObject(posixpath.join(_path(left), _path(right)))
            case ast.Mod(), str(), _:
                _require("%" not in left.replace("%s", ""))
                return left % self._texts(right if isinstance(right, tuple) else [right])
            case ast.BitOr(), dict(), _:
                return self.merged(left, right)
            case ast.BitOr(), Unordered(), _:
                return Unordered([*left, *self.items(right)])
            case ast.Sub(), Unordered() | Lazy(), Unordered():
                _require(is_exact(kept := self.items(left)) and is_exact(list(right)))
                self.spend(len(kept) * len(right) // 100)
                return Unordered(item for item in kept if item not in right)
        raise TypeError

    def compare(self, kind: ast.cmpop, left: Any, right: Any) -> bool:
        if isinstance(kind, ast.Is | ast.IsNot):
            _require(right is None and not isinstance(left, Unknown))
            return (left is None) == isinstance(kind, ast.Is)
        self.parts((left, right))
        if isinstance(kind, ast.In | ast.NotIn):
            among = self.items(right) if isinstance(right, dict | list) else right
            _require(is_exact(left) and is_exact(among))
            self.counted(among)
            return (left in among) == isinstance(kind, ast.In)
        _require(is_exact(left) and is_exact(right))
        return bool(_COMPARISONS[type(kind)](left, right))

    def truth(self, value: Any) -> bool | Unknown:
        found: list[bool | Unknown] = []
        depends_on = None
        for option, condition in self.options(value):
            depends_on = both(depends_on, condition)
            if isinstance(option, list | tuple | dict) and not isinstance(option, Lazy):
                items = self.items(option)
                is_sure = not items or any(is_settled([item]) for item in items)
                found.append(bool(items) if is_sure else self.unknown(items))
            elif isinstance(option, Method | Lazy):
                found.append(self.unknown())
            else:
                found.append(option if isinstance(option, Unknown) else bool(option))
        if set(found) in ({True}, {False}):
            return found[0]
        for each in found:
            depends_on = both(depends_on, each if isinstance(each, Unknown) else None)
        return Unknown(self.line, is_platform=bool(depends_on and depends_on.is_platform))

    # Attributes and methods.

    def attribute(self, owner: Any, name: str) -> Any:
        match owner, name:
            case PathObject(text), "parent":
                return PathObject(_parent(text))
            case PathObject(text), "parents":
                return [PathObject(_parent(text))]
            case str(), "req" | "requirement":  # Of what pip's `parse_requirements` gives.
                return owner
        return Method(owner, name)

    def method(self, owner: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
        match owner, name:
            case list(), _:
                return self._list_method(owner, name, *arguments, **named)
            case dict(), _:
                return self._dict_method(owner, name, *arguments, **named)
            case str() | bytes(), _:
                return self._text_method(owner, name, *arguments, **named)
            case OpenFile(content), "read" | "readlines" | "close" if not arguments:
                return self.items(owner) if name == "readlines" else content
            case Pattern(text), _:
                return self._regex(name, text, *arguments, **named)
            case PathObject(text), "read_text":
                return self._open(text, "r", -1, *arguments, **named).content
            case PathObject(text), "open":
                return self._open(text, *arguments, **named)
            case PathObject(text), "exists" | "is_file":
                return self._exists(text)
            case PathObject(text), "resolve" | "absolute":
                return PathObject(self._absolute(text))
            case PathObject(text), "joinpath" | "with_name":
                start = text if name == "joinpath" else _parent(text)
                return PathObject(posixpath.join(start, *map(_path, arguments)))
        raise TypeError

    def _text_method(self, owner: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
        self.spend(len(owner) // 200)
        if name == "format":
            _require(not re.search(r"[{}]", re.sub(r"\{\w*\}", "", owner)))
            texts = dict(zip(named, self._texts(named.values()), strict=True))
            longest = max(map(len, [*self._texts(arguments), *texts.values(), ""]))
            _require(owner.count("{") * longest < _MAX_TEXT)
            return owner.format(*self._texts(arguments), **texts)
        if name == "join":
            items = self._texts(self.items(*arguments))
            _require(len(owner) * len(items) < _MAX_TEXT)
            return owner.join(items)
        _require(is_exact(owner) and is_exact([*arguments, *named.values()]))
        if name in ("encode", "decode"):
            _require(all(_ENCODING.fullmatch(each) for each in (*arguments, *named.values())))
        elif name == "replace":
            _require(owner.count(arguments[0]) * len(arguments[1]) < _MAX_TEXT)
        else:
            _require(_TEXT_METHOD.fullmatch(name) and len(repr(arguments)) < 1000)
        return getattr(owner, name)(*arguments, **named)

    def _texts(self, values: Iterable[Any]) -> tuple[str, ...]:
        texts = tuple(str(each) if isinstance(each, int) else _path(each) for each in values)
        _require(sum(map(len, texts)) < _MAX_TEXT)
        return texts

    def _regex(self, name: str, pattern: str, *arguments: str) -> Any:
        """Only small patterns on single lines, because matching can take exponential time."""
        _require(name in ("match", "search", "fullmatch", "split", "sub") and is_exact(arguments))
        _require(len(arguments) == 1 + (name == "sub") and max(map(len, arguments)) <= 300)
        repeats, choices = (len(re.findall(signs, pattern)) for signs in ("[*+]", "[?|]"))
        _require(len(pattern) <= 80 and repeats <= 2 and choices <= 4)
        _require(not re.search(r"\)[*+]|\{|\(\?[^:]|\[\[|--|&&|~~|\|\|", pattern))
        self.spend(len(arguments[-1]) ** (repeats + 1) // 20_000)
        result = getattr(re, name)(pattern, *arguments)
        return (
            Pattern(pattern) if isinstance(result, re.Match) else result
        )  # Only its truth counts.

    # Functions.

    def function(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        module, _, last = name.rpartition(".")
        if module == "builtins":
            return self._builtin(last, *arguments, **named)
        if module in ("os", "os.path", "posixpath", "pathlib", "pathlib.Path"):
            return self._path_function(last, *map(_path, arguments))
        match name, arguments:
            case "io.open", _:
                return self._open(*arguments, **named)
            case "codecs.open", [file, *rest]:
                return self._open(file, *rest[:1], *([-1, *rest[1:]] if rest[1:] else []), **named)
            case "re.compile", [str(text)] if not named:
                return Pattern(text)
            case _ if module == "re":
                return self._regex(last, *arguments, **named)
            case "itertools.chain" | "itertools.chain.from_iterable", _:
                lists = arguments if last == "chain" else self.items(*arguments)
                return self.lazy(item for each in lists for item in self.items(each))
            case "collections.OrderedDict", _:
                return self.merged(*arguments, named)
            case "packaging.requirements.Requirement" | "pkg_resources.Requirement.parse", [str()]:
                return arguments[0]
            case _, [source, *_] if last == "parse_requirements":
                return self._parse_requirements(module, source)
            case _, [source] if last in ("load", "loads") and not named:
                parse = {"json": json.loads} | dict.fromkeys(
                    ("tomllib", "tomli", "toml"), parse_toml
                )
                source = (
                    self._open(source) if name == "toml.load" and type(source) is str else source
                )
                content = source.content if isinstance(source, OpenFile) else source
                self.spend(len(content) // 10)
                return parse[module](content.decode() if isinstance(content, bytes) else content)
        raise TypeError

    def _parse_requirements(self, module: str, source: Any) -> list[Any]:
        _require(module.partition(".")[0] in ("pkg_resources", "pip"))
        source = self._open(source) if module.startswith("pip") else source
        items = [source] if isinstance(source, str) else self.items(source)
        return [
            line for item in items for line in (lines_of(item) if type(item) is str else [item])
        ]

    def _builtin(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        match name, arguments:
            case "open", _:
                return self._open(*arguments, **named)
            case "dict", _:
                return self.merged(*arguments, named)
            case "list" | "tuple" | "set" | "frozenset" | "sorted", [] | [_]:
                items = self.items(*arguments) if arguments else []
                if (
                    name.endswith("set")
                    or name == "sorted"
                    or isinstance([*arguments, 0][0], Unordered)
                ):
                    return Unordered(items)
                return items if name == "list" else tuple(items)
            case "sum", [lists, list(start)]:
                return [*start, *(item for each in self.items(lists) for item in self.items(each))]
            case "str", [value]:
                return self._texts([value])[0]
            case "len", [value] if is_exact(value):
                return len(value)
            case "bool", [value]:
                return self.truth(value)
            case "any" | "all", [values]:
                truths = [self.truth(item) for item in self.items(values)]
                _require(is_settled(truths) and is_settled(self.items(values)))
                return any(truths) if name == "any" else all(truths)
            case "isinstance", [str() | list() | dict() as value, Unknown(name="builtins.str")]:
                return isinstance(value, str)
            case "enumerate", [values] if is_settled(items := self.items(values)) and not named:
                return self.lazy(enumerate(items))
        raise TypeError

    # Files.

    def _path_function(self, name: str, *paths: str) -> Any:
        match name:
            case "Path" | "PurePath":
                return PathObject(posixpath.join("", *paths))
            case "join" | "fspath":
                return posixpath.join(*paths)
            case "dirname":
                return _parent(*paths)
            case "abspath" | "realpath" | "normpath":
                return self._absolute(*paths)
            case "getcwd":
                return self._absolute("")
            case "cwd":
                return PathObject(self._absolute(""))
            case "exists" | "isfile":
                return self._exists(*paths)
            case "chdir":
                _require(self._absolute(*paths) == self._absolute(""))
                return None
        raise TypeError

    def hand_out(self, callee: str, values: Iterable[Any]) -> None:
        """Note what code that is not followed may do to files."""
        self._has_moved |= callee.endswith("chdir")
        for value in values if callee and not _READER.search(callee) else ():
            text = value.text if isinstance(value, PathObject) else value
            if isinstance(text, str) and len(text) < 300:
                self.handed_out.setdefault(text, self.line)

    def line_that_may_write(self, path: str) -> int | None:
        name = posixpath.basename(path)
        return next((line for text, line in self.handed_out.items() if name in text), None)

    def _absolute(self, path: str) -> str:
        _require(path.startswith("/") or not self._has_moved)
        parts: list[str] = []
        for part in posixpath.join(ROOT, self._builder.folder, path).split("/"):
            if part == "..":
                parts.pop()
            elif part not in ("", "."):
                parts.append(part)
        _require(parts[:1] == [ROOT[1:]])
        return "/" + "/".join(parts)

    def _locate(self, file: Any) -> str | None:
        path = self._absolute(_path(file)).removeprefix(f"{ROOT}/")
        self.spend(len(self.handed_out) // 20)
        _require(self.line_that_may_write(path) is None)
        return path if path in self._builder.files else None

    def _exists(self, path: str) -> bool:
        """A file that the snapshot lacks may be there when the script runs."""
        _require(self._locate(path))
        return True

    def _open(
        self,
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: Any = None,
        errors: Any = None,
    ) -> OpenFile:
        _require(mode in ("r", "rt", "rb", "rU") and _ENCODING.fullmatch(encoding or "utf-8"))
        if (path := self._locate(file)) is None:
            self.missing_files[self.line] = _path(file).removeprefix(f"{ROOT}/")[:200]
            raise MissingFile
        text = self._builder.text(path)
        if path not in self.files_read:
            self.files_read[path] = text
            self._allowed += _STEPS_FOR_A_BYTE * len(text)
        self.spend(len(text) // 200)
        return OpenFile(text.encode() if mode == "rb" else text)


def _require(is_covered: object) -> None:
    if not is_covered:
        raise ValueError


def _presence(value: Any) -> Unknown | None:
    """The condition for a dictionary's value to be there at all."""
    while isinstance(value, Either) and value.options:
        if value.options[-1] is ABSENT or value.options[0] is ABSENT:
            return value.condition
        value = value.options[-1]
    return None


def _path(value: Any) -> str:
    if not isinstance(value, str | PathObject):
        raise TypeError
    return value if isinstance(value, str) else value.text


def _parent(path: str) -> str:
    _require(path != ROOT)
    return posixpath.dirname(path)
