"""Modules of one name in several places, as in a folder that holds several copies of a project.

Following every import to every copy would take quadratic time, and would blame each copy's
environments for what the others do.
"""

import hashlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from envaudit.static.source.linking.program import Module

_FEWEST_COPIES = 3
_MOST_MODULES_TO_FOLLOW = 300


class Twins:
    def __init__(self, by_stem: "Mapping[str, Module]") -> None:
        self._by_stem = by_stem
        self._digests: dict[Module, bytes] = {}
        self.passed_over: dict[Module, dict[Module, None]] = defaultdict(dict)
        """For each module that an import was followed to, the others that it stands for."""
        self.unlike: dict[Module, None] = {}
        """Those that stand for other code than their own, which is a gap."""

    def nearest(self, candidates: "list[Module]", folder: str) -> "list[Module]":
        """Without the copies that are farther from the importer's folder than another."""
        if len(candidates) < _FEWEST_COPIES:
            return candidates
        alike: dict[bytes, list[Module]] = defaultdict(list)
        for module in candidates:
            alike[self._digest(module)].append(module)
        kept = {module for group in alike.values() for module in self._narrow(group, folder)}
        candidates = [module for module in candidates if module in kept]
        if sum(len(self._span(module)) for module in candidates) <= _MOST_MODULES_TO_FOLLOW:
            return candidates
        near = self._narrow(candidates, folder)
        if len(near) < len(candidates):
            self.unlike |= dict.fromkeys(near)
        return near

    def _narrow(self, group: "list[Module]", folder: str) -> "list[Module]":
        if len(group) < _FEWEST_COPIES:
            return group
        depths = {module: _shared_depth(folder, module.stem) for module in group}
        most = max(depths.values())
        near = [module for module in group if depths[module] == most]
        self.passed_over[near[0]] |= {module: None for module in group if depths[module] < most}
        return near

    def _digest(self, top: "Module") -> bytes:
        """Of its code and that of its submodules, without comments."""
        if top not in self._digests:
            digest = hashlib.sha256()
            for module in (top, *(self._by_stem[self._stems[i]] for i in self._span(top))):
                digest.update(f"{module.stem.removeprefix(top.stem)!a}".encode() + _code(module))
            self._digests[top] = digest.digest()
        return self._digests[top]

    def _span(self, top: "Module") -> range:
        """Where its submodules are in `_stems`."""
        after_slash = chr(ord("/") + 1)
        return range(*(bisect_left(self._stems, top.stem + last) for last in ("/", after_slash)))

    @cached_property
    def _stems(self) -> list[str]:
        return sorted(self._by_stem)


def _code(module: "Module") -> bytes:
    try:
        return msgspec.msgpack.encode(module.facts)
    except RecursionError:
        return ascii(module.stem).encode()  # Then it is like no other.


def _shared_depth(folder: str, stem: str) -> int:
    pairs = zip(folder.split("/"), stem.split("/")[:-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
