"""Copies of one module in several places, as in a folder that holds several versions of a project.

Following every import to every copy would take quadratic time, and would blame each copy's
environments for what the others do.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from envaudit.static.source import facts as f

if TYPE_CHECKING:
    from envaudit.static.source.linking.program import Module

_FEWEST_COPIES = 3


class Twins:
    def __init__(self, by_stem: "Mapping[str, Module]") -> None:
        self._by_stem = by_stem
        self._outlines: dict[Module, frozenset[object]] = {}
        self._distinct: dict[frozenset[object], frozenset[object]] = {}
        self.passed_over: dict[Module, dict[Module, None]] = defaultdict(dict)
        """For each module that an import was followed to, the twins that it stands for."""

    def nearest(self, candidates: "list[Module]", folder: str) -> "list[Module]":
        """Without the copies that have a twin nearer to the importer's folder."""
        if len(candidates) < _FEWEST_COPIES:
            return candidates
        groups: dict[frozenset[object], list[Module]] = defaultdict(list)
        for module in candidates:
            groups[self._outline(module)].append(module)
        far: dict[Module, None] = {}
        for group in groups.values():
            shared = [_shared_depth(folder, module.stem) for module in group]
            most = max(shared)
            others = {m: None for m, depth in zip(group, shared, strict=True) if depth < most}
            if len(group) >= _FEWEST_COPIES:
                self.passed_over[group[shared.index(most)]] |= others
                far |= others
        return [module for module in candidates if module not in far]

    def _outline(self, top: "Module") -> frozenset[object]:
        """Its modules, their names and their imports: a twin can pass on nothing else unseen."""
        if top not in self._outlines:
            outline = frozenset(
                (module.stem.removeprefix(top.stem), frozenset(_exports(module)))
                for module in self._with_submodules(top)
            )
            # One object for equal outlines, which then compare at once.
            self._outlines[top] = self._distinct.setdefault(outline, outline)
        return self._outlines[top]

    def _with_submodules(self, top: "Module") -> "list[Module]":
        after_slash = chr(ord("/") + 1)
        start, end = (bisect_left(self._stems, top.stem + last) for last in ("/", after_slash))
        return [top, *(self._by_stem[stem] for stem in self._stems[start:end])]

    @cached_property
    def _stems(self) -> list[str]:
        return sorted(self._by_stem)


def _shared_depth(folder: str, stem: str) -> int:
    pairs = zip(folder.split("/"), stem.split("/")[:-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _exports(module: "Module") -> Iterator[object]:
    for name, bindings in module.top.scope.bindings.items():
        yield name
        yield from ((name, b.value) for b in bindings if type(b.value) is f.Import)
