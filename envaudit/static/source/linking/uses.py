"""Which files each module can bring in: by import, by a computed name, or by naming the file."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.linking.graph import CallGraph, Edge, Link
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.reach import is_main_guard
from envaudit.static.source.linking.values import ROOT

EVERY_MODULE = "*"
_DOTTED = re.compile(r"\w+(\.\w+)+(:[\w./-]+)?|\w+:[\w./-]+")
_PARTS = Cap(4, Effect.CAUTIOUS, "A name of over {limit} known parts is matched by its ends.")


class Uses:
    def __init__(self, graph: CallGraph, paths: Iterable[str]) -> None:
        self._graph, self._program = graph, graph.program
        self.named: dict[Unit, dict[str, None]] = defaultdict(dict)
        """The files that a unit may load, with no edge in the call graph."""
        self.started_guards: set[Unit] = set()
        self._matching: dict[tuple[str, str], list[str]] = {}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            folder, name = posixpath.split(path)
            self._by_name[name].append(path)
            if path not in self._program.by_path and not self._holds_modules(folder):
                self._by_folder[posixpath.basename(folder)].append(path)

    def add_words(self) -> None:
        # A star import can bring another module's `__name__` with it.
        is_renamed = any("__name__" in m.top.scope.bindings for m in self._program.modules)
        for module in self._program.modules:
            for unit in module.units:
                for word in unit.scope.words:
                    self._word(unit, word)
            if is_renamed or _stores_name(module):
                self._run_as_script(module.top, module, 1)

    def add_started(self, unit: Unit, line: int, word: str) -> None:
        """A word of a command, or the path of something that is run."""
        paths = self.files_matching(word, unit.module)
        self.named[unit].update(dict.fromkeys(paths))
        modules = [self._program.by_path[path] for path in paths if path in self._program.by_path]
        if word.replace(".", "").isidentifier():  # As after `python -m`.
            for name in (word, f"{word}.__main__"):
                modules += self._program.find(f.Import(name), unit.module)[0]
        for module in modules:
            self._run_as_script(unit, module, line)

    def add_open_import(self, unit: Unit, name: str) -> None:
        if not name.strip(f"{f.HOLE}."):
            self.named[unit][EVERY_MODULE] = None
            return
        fits = matcher(name.replace(".", "/"))
        for stem, module in self._program.by_stem.items():
            if fits(stem):
                self.named[unit].update(dict.fromkeys(files_of(module)))

    def files_matching(self, text: str, near: Module) -> list[str]:
        """The submission's files that a path can be, whatever the working folder is."""
        key = text, self._program.top_package(near).folder
        if key not in self._matching:
            self._matching[key] = self._search(*key)
        return self._matching[key][:]

    def _search(self, text: str, inside: str) -> list[str]:
        name = text.rpartition("/")[2]
        if f.HOLE in name:
            is_specific = text.startswith(ROOT) or len(name.replace(f.HOLE, "")) > 2
            candidates = self._paths if is_specific else []
        else:
            candidates = self._by_name.get(name, [])
        if not candidates or not text.strip(f"{f.HOLE}{ROOT}/."):
            return []
        tail = re.sub(r"^(\.\.?/|/)+", "", posixpath.normpath(text.replace(ROOT, "")))
        fits = matcher(tail.removeprefix(f"{f.HOLE}/"))
        if text.startswith(ROOT) and tail in candidates and fits(tail):
            return [tail]
        own = [path for path in candidates if path.startswith(inside) and fits(path)]
        return own or list(filter(fits, candidates))

    def by_module(self) -> dict[str, tuple[str, ...]]:
        """A main guard's uses are left out, unless something starts its file."""
        found = {}
        for module in self._program.modules:
            used = dict.fromkeys(module.compiled)
            for unit in module.units:
                if (guard := main_guard_of(unit)) and guard not in self.started_guards:
                    continue
                used |= self.named.get(unit, {})
                for edge in self._graph.edges.get(unit, ()):
                    if edge.link is Link.IMPORT:
                        used.update(dict.fromkeys(self._with_packages(edge.target.module)))
            found[module.top.path] = tuple(used)
        return found

    def with_alternatives(
        self, uses: dict[str, tuple[str, ...]], alternatives: Mapping[Module, Iterable[Module]]
    ) -> dict[str, tuple[str, ...]]:
        """Adds, to the uses of each module, the modules that could be imported in its place."""
        by_stem, uses = self._program.by_stem, dict(uses)
        for module in by_stem.values() if alternatives else ():
            stems = [
                other.stem + module.stem.removeprefix(top.stem)
                for top in self._program.lineage(module)
                for other in alternatives.get(top, ())
            ]
            paths = [path for stem in stems if stem in by_stem for path in files_of(by_stem[stem])]
            for own in files_of(module) if paths else ():
                uses[own] = tuple(dict.fromkeys((*uses.get(own, ()), *paths)))
        return uses

    def _with_packages(self, module: Module) -> Iterator[str]:
        yield from files_of(module)
        if module.path is None:
            yield from (package.top.path for package in self._program.packages_of(module))

    @cached_property
    def _paths(self) -> list[str]:
        return [path for paths in self._by_name.values() for path in paths]

    def _holds_modules(self, folder: str) -> bool:
        return folder in self._program.by_stem and self._program.by_stem[folder].path is not None

    def _word(self, unit: Unit, word: str) -> None:
        is_part, word = word[0] == " ", word.strip().replace("\\", "/")
        name = word.rstrip("/").rpartition("/")[2]
        paths = self.files_matching(word, unit.module) if name in self._by_name else []
        if is_part:  # A message that mentions a script does not load it.
            paths = [path for path in paths if path not in self._program.by_path]
        elif name in self._by_folder:
            inside = self._program.top_package(unit.module).folder
            paths += [path for path in self._by_folder[name] if path.startswith(inside)]
        elif not paths and ("." in word or ":" in word) and _DOTTED.fullmatch(word):
            dotted = word.partition(":")[0]
            for candidate in (dotted, dotted.rpartition(".")[0]):
                if "." in candidate or ":" in word:
                    for module in self._program.find(f.Import(candidate), unit.module)[0]:
                        paths += files_of(module)
        if paths:
            self.named[unit].update(dict.fromkeys(paths))

    def _run_as_script(self, unit: Unit, module: Module, line: int) -> None:
        self._graph.add_import(unit, module, line)
        guards = [guard for guard in module.units if is_main_guard(guard)]
        self.started_guards.update(guards)
        self._graph.edges[unit] += [Edge(guard, line, Link.CALL) for guard in guards]


def files_of(module: Module) -> list[str]:
    return [module.path, *module.compiled] if module.path else module.compiled


def main_guard_of(unit: Unit) -> Unit | None:
    found: Unit | None = unit
    while found and not is_main_guard(found):
        found = found.parent
    return found


def closure(
    starts: Iterable[str], uses: Mapping[str, tuple[str, ...]], modules: Iterable[str]
) -> set[str]:
    found, pending = set(starts), list(starts)
    while pending:
        path = pending.pop()
        following = modules if path == EVERY_MODULE else uses.get(path, ())
        fresh = [other for other in following if other not in found]
        found.update(fresh)
        pending += fresh
    return found - {EVERY_MODULE}


def _stores_name(module: Module) -> bool:
    """Whether the module may change its own `__name__`, and so pass its main guard."""
    top = module.top
    is_stored = any(store.key == "__name__" for store in top.scope.stores)
    is_passed = any("__name__" in call.keywords for call in top.calls())
    return is_stored or is_passed or "__name__" in top.scope.words


def matcher(ending: str) -> Callable[[str], object]:
    """Tests whether a path ends with these names, in which a hole stands for anything."""
    parts = re.split(f"[{f.HOLE}*]+", ending)
    if len(parts) == 1:
        last = f"/{ending}"
        return lambda path: path == ending or path.endswith(last)
    if _PARTS.exceeded(len(parts)):
        parts = [parts[0], parts[-1]]
    pattern = re.compile("(^|/)" + ".*".join(map(re.escape, parts)) + "$")
    longest = max(parts, key=len)
    return lambda path: longest in path and pattern.search(path)
