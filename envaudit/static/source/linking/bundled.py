"""Constants that the code reads from the submission's own data files."""

import configparser
import csv
import io
import json
import mmap
import posixpath
import re
from collections.abc import Callable
from typing import Any

from envaudit.formats.toml import parse_toml
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, Snapshot
from envaudit.model.text import decode_submitted, encodable
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.linking.bindings import given
from envaudit.static.source.linking.evaluation import Evaluator, Frame
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.program import Module
from envaudit.static.source.linking.uses import matcher
from envaudit.static.source.linking.values import (
    NARROW,
    ROOT,
    TRUNCATED,
    UNKNOWN,
    DictValue,
    External,
    ListValue,
    Unknown,
    Values,
    is_known_text,
    is_truncated,
    items_of,
    list_of,
    text_of,
    union,
)

_BYTES = Cap(2 * MIB, Effect.DEFERRED, "Constants are read from {limit} bytes of data files.")
_SLOW_BYTES = Cap(MIB // 8, Effect.DEFERRED, "{limit} bytes of YAML and INI are parsed.")
_MAY_MATTER = re.compile(rb":\\?/\\?/|~\\?/|/\.\w|/(?:etc|proc|var)\b|\\(?:u00|x)[2-7]|\0")
"""An address, a path that could be a sensitive one, or an encoding that could hide either."""


def _json(text: str) -> Values:
    return _from_data(json.loads(text))


def _toml(text: str) -> Values:
    return _from_data(parse_toml(text))


def _ini(text: str) -> Values:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(re.sub(r"[^\S\n]{40,}", " ", text))  # Runs of spaces take quadratic time.
    return _from_data({name: dict(section) for name, section in parser.items()})


def _rows(text: str) -> Values:
    return _from_data(list(csv.reader(io.StringIO(text))))


def _records(text: str) -> Values:
    return _from_data(list(csv.DictReader(io.StringIO(text), restkey="")))


def _yaml(text: str) -> Values:
    """From the nodes, each converted once, since aliases let a small file stand for a huge one."""
    import yaml  # Slow to import, and seldom needed.

    done: dict[int, Values] = {}

    def convert(node: Any) -> Values:
        if id(node) not in done:
            done[id(node)] = UNKNOWN
            if isinstance(node, yaml.MappingNode):
                entries = {key: convert(v) for k, v in node.value for key in convert(k)}
                merged = entries.pop("<<", ())
                for base in (*merged, *items_of(tuple(m for m in merged if type(m) is ListValue))):
                    entries = getattr(base, "entries", {}) | entries
                done[id(node)] = (DictValue(entries),)
            elif isinstance(node, yaml.SequenceNode):
                done[id(node)] = (ListValue(tuple(map(convert, node.value))),)
            elif node is not None and not node.tag.endswith(":null"):
                is_number = node.tag.endswith(":int") and node.value.isdecimal()
                filled = re.sub(r"\$\{[^{}]*\}", f.HOLE, encodable(node.value))  # By OmegaConf.
                done[id(node)] = _from_data(int(node.value)) if is_number else (filled,)
        return done[id(node)]

    try:
        return convert(yaml.compose(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise ValueError from error


def _from_data(data: Any) -> Values:
    if isinstance(data, dict):
        return (DictValue({encodable(key): _from_data(value) for key, value in data.items()}),)
    if isinstance(data, list):
        return (ListValue(tuple(map(_from_data, data))),)
    if isinstance(data, str):
        return (encodable(data),)
    is_small = isinstance(data, int) and abs(data) < f.ROUNDED_FROM
    return (data,) if is_small or data is None else UNKNOWN


_PARSERS: dict[str, Callable[[str], Values]] = {
    **dict.fromkeys(("json", "ujson", "orjson", "simplejson", "json5"), _json),
    **dict.fromkeys(("tomllib", "tomli", "toml", "tomlkit"), _toml),
    **dict.fromkeys(("yaml", "omegaconf"), _yaml),
}
_LOADS = {"load", "loads", "safe_load", "full_load", "unsafe_load", "parse"}
_RESOURCES = {"get_data", "resource_string", "resource_stream", "open_text", "open_binary"}
_READS = {"read", "read_text", "read_bytes", "read_binary", "get_data", "resource_string"}
_OF_A_FILE = {"open", "readlines", "readline", *_RESOURCES, *_READS}
_INI_PARSERS = {"ConfigParser", "RawConfigParser"}
_TABLES = {"reader": _rows, "DictReader": _records}
_INI_READS = {"read", "read_file", "read_string"}
_MODELLED = {
    "get",
    "decode",
    "splitlines",
    "SimpleNamespace",
    *_INI_PARSERS,
    *_TABLES,
    *_LOADS,
    *_OF_A_FILE,
}


class BundledFiles:
    """Reads and parses each file once, when a value first depends on it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.paths = {file.path: None for file in snapshot.of_kind(FileKind.TEXT) if file.size}
        self._bytes = self._slow_bytes = 0
        self._opened: dict[str, Values] = {}
        self._parsed: dict[tuple[object, str], Values] = {}
        self.texts: dict[ListValue, str] = {}
        """An open file is the list of its lines. This has the whole text of each."""
        self._may_matter = False
        """Whether a file that was asked for could hold an address or a sensitive path."""

    @property
    def were_read(self) -> bool:
        return bool(self._opened)

    def may_hide(self, values: Values) -> bool:
        """Whether the size of the data, and not the code around it, cut these values short."""
        is_cut = TRUNCATED in (*self._opened.values(), *self._parsed.values())
        is_large = is_cut or NARROW.constants.exceeded(len(values))
        return self._may_matter and is_large and is_truncated(values)

    def open(self, text: str, near: Module) -> Values:
        path = posixpath.normpath(text.removeprefix(f"{ROOT}/"))
        if not text.startswith(ROOT):  # Then it depends on the working folder.
            found = [p for p in (path, posixpath.join(near.folder, path)) if p in self.paths]
        elif f.HOLE in path or "*" in path:
            has_suffix = posixpath.splitext(path)[1][1:].isalnum()
            found = list(filter(matcher(path), self.paths)) if has_suffix else []
        else:
            return self._lines(path) if path in self.paths else UNKNOWN
        return union([*map(self._lines, found), UNKNOWN])

    def _lines(self, path: str) -> Values:
        if path not in self._opened:
            self._opened[path], size = TRUNCATED, self._snapshot.files[path].size
            with (
                (self._snapshot.root / path).open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view,
            ):
                self._may_matter = self._may_matter or bool(_MAY_MATTER.search(view))
                if not _BYTES.exceeded(self._bytes + size):
                    self._bytes += size
                    text = decode_submitted(view[:])
                    lines = list_of(text.splitlines(keepends=True))
                    self.texts[lines], self._opened[path] = text, (lines,)
        return self._opened[path]

    def parse(self, parser: Callable[[str], Values], source: Any) -> Values:
        text = self.texts.get(source) if isinstance(source, ListValue) else source
        if text is None or not is_known_text(text):
            return TRUNCATED if source is Unknown.TRUNCATED else UNKNOWN
        if (parser, text) not in self._parsed:
            size = len(text) if parser in (_yaml, _ini) else 0
            values = TRUNCATED
            if not _SLOW_BYTES.exceeded(self._slow_bytes + size):
                self._slow_bytes += size
                try:
                    values = parser(text)
                except (ValueError, configparser.Error, csv.Error):
                    values = UNKNOWN
                except RecursionError:
                    values = TRUNCATED
            self._parsed[parser, text] = values
        return self._parsed[parser, text]


class BundledEvaluator(Evaluator):
    """Also knows what bundled files hold. It is kept apart, so that no fingerprint rests on it."""

    def __init__(self, graph: CallGraph, files: BundledFiles) -> None:
        super().__init__(graph.program, (graph.members, graph.callers_of))
        self._graph, self._files = graph, files

    def afresh(self) -> Evaluator:
        return BundledEvaluator(self._graph, self._files)

    def _result(self, frame: Frame, node: f.CallResult) -> Values:
        call, key = frame.unit.module.facts.calls[node.call], -1 - node.call
        name = f.last_name(call.function)
        if name in _MODELLED and key not in frame.memory:
            frame.memory[key] = UNKNOWN
            if values := self._modelled(frame, call, name):
                frame.memory[key] = values
            else:
                del frame.memory[key]
        return super()._result(frame, node)

    def _attribute_of_one(self, owner: Any, name: str, guess: bool) -> Values:
        if type(owner) is DictValue and name in owner.entries:  # As in OmegaConf.
            return owner.entries[name]
        return super()._attribute_of_one(owner, name, guess)

    def _given(self, frame: Frame, call: f.Call, *ways: int | str) -> Values:
        return union([self.within(frame, value) for value in given(call, ways)])

    def _opened(self, frame: Frame, paths: Values) -> Values:
        """Each path as an open file. What is open already stays as it is."""
        return union(
            (path,)
            if path in self._files.texts or path is Unknown.TRUNCATED
            else self._files.open(text_of(path), frame.unit.module)
            for path in paths
        )

    def _modelled(self, frame: Frame, call: f.Call, name: str) -> Values:
        """Nothing, if this call has no part in reading a file."""
        files, owners = self._files, self._given(frame, call, "self")
        if name == "splitlines":
            return tuple(list_of(o.splitlines()) if is_known_text(o) else o for o in owners)
        if name == "decode":  # Bytes that were read are kept as text.
            return owners if any(type(owner) is str for owner in owners) else ()
        if name == "get":  # `get(section, option)` of a `ConfigParser`.
            tables = [o for o in owners if type(o) is DictValue and "DEFAULT" in o.entries]
            for position in (0, 1):
                keys = self._given(frame, call, position) if tables else ()
                tables = [v for table in tables for v in self.item_by_key(frame, table, keys)]
            return tuple(tables)
        callees = self.within(frame, call.function)
        libraries = {c.name.partition(".")[0] for c in callees if isinstance(c, External)}
        if name == "SimpleNamespace":
            return self.within(frame, call.keywords["**"]) if "**" in call.keywords else ()
        if name in _INI_PARSERS:
            reads = [c for c in frame.unit.calls() if f.last_name(c.function) in _INI_READS]
            sources = union([self._given(frame, read, 0) for read in reads])
            rows = tuple(s for s in sources if type(s) is ListValue and s not in files.texts)
            opened = self._opened(frame, (*sources, *items_of(rows)))
            return union([files.parse(_ini, source) for source in (*sources, *opened)])
        if name in _TABLES:
            return union([files.parse(_TABLES[name], s) for s in self._given(frame, call, 0)])
        if name in _LOADS:
            parsers = [_PARSERS[library] for library in libraries if library in _PARSERS]
            sources = self._given(frame, call, 0, "stream", "fp") if parsers else ()
            if name == "load" and libraries & {"toml", "omegaconf"}:
                sources = self._opened(frame, sources)
            return union([files.parse(parser, source) for parser in parsers for source in sources])
        if libraries & {"pkgutil", "pkg_resources", "importlib"}:
            anchors = self._given(frame, call, 0, "package")
            modules = (*anchors, *self.modules_named(anchors, frame.unit.module))
            names = self._given(frame, call, 1, "resource")
            folders = [module.folder for module in modules if isinstance(module, Module)]
            owners = tuple(posixpath.join(ROOT, a, text_of(b)) for a in folders for b in names)
        elif libraries & {"builtins", "codecs"} and name == "open":
            owners = self._given(frame, call, 0, "file")
        opened = self._opened(frame, owners)
        if all(value is Unknown.ANYTHING for value in opened):
            return ()
        if name == "readline":
            return items_of(opened)
        return tuple(files.texts.get(v, v) for v in opened) if name in _READS else opened
