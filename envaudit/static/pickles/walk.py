"""Going through one file and every container in it, by content, to each pickle."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from envaudit.model.inventory import PickleLoader
from envaudit.static.pickles import archives
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.buffers import collect
from envaudit.static.pickles.compression import Codec, Unpacker, codec_of
from envaudit.static.pickles.concerns import OWN_CODE, Judgement
from envaudit.static.pickles.decompile import Decompiled, Decompiler
from envaudit.static.pickles.errors import Ambiguous, LimitReached, Unreadable
from envaudit.static.pickles.names import Names
from envaudit.static.pickles.serialized import serialized_entries
from envaudit.static.pickles.sniff import (
    code_kind,
    is_named_as_pickle,
    may_start_stream,
    unsupported_container,
)
from envaudit.static.pickles.stream import Reading, read_stream
from envaudit.static.pickles.values import shorten

Route = tuple[str, ...]

_PADDING = re.compile(rb"[\s\0]*\Z")
_MAX_PROBLEMS = 1000
_MAX_DEPTH = 64  # Whatever the policy says, since the walk is recursive.


@dataclass(frozen=True, kw_only=True)
class FoundPickle:
    route: Route
    judgement: Judgement
    decompiled: dict[int, Decompiled]
    """What fickling makes of each pickle that has a concern, by its start."""


@dataclass(frozen=True)
class Problem:
    route: Route
    cause: Unreadable | LimitReached | str
    """A string says what kind of code lies here unexamined."""


@dataclass
class Contents:
    pickles: list[FoundPickle] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


class Walk:
    def __init__(self, names: Names, budget: Budget, decompiler: Decompiler) -> None:
        self.contents = Contents()
        self._names = names
        self._budget = budget
        self._decompiler = decompiler

    def visit(
        self, data: memoryview, route: Route, name: str, *, expected: bool = False
    ) -> PickleLoader | None:
        """Examine `data` as everything that it could be, since one file can be several things.

        `expected` means that something will unpickle it. Returns the loader that reads it.
        """
        if len(route) > 1 and (kind := code_kind(name, data)):
            self._problem(route, kind)
        loader, is_container = self._containers(data, route, name)
        expected = expected or is_named_as_pickle(name, data)
        if is_container and may_start_stream(data):
            with self._second_look() as other:
                other._stream(data, route, expected=False)
        elif not is_container and (expected or may_start_stream(data)):
            loader = self._stream(data, route, expected) or loader
        return loader

    def _containers(
        self, data: memoryview, route: Route, name: str
    ) -> tuple[PickleLoader | None, bool]:
        loader, recognised = None, archives.starts_as_zip(data)
        if archives.is_tar(data):
            loader = _plain_loader(self._members(archives.tar_entries(data), route))
            recognised = True
        elif codec := codec_of(data):
            loader, recognised = self._compressed(data, route, name, codec)
        elif kind := unsupported_container(data):
            self._problem(route, Unreadable(f"envaudit cannot unpack {kind}"))
            recognised = True
        if recognised and not archives.starts_as_zip(data):
            with self._second_look() as other:
                other._members(archives.zip_entries(data), route)
        else:
            loader = _zip_loader(self._members(archives.zip_entries(data), route))
        if self._members(serialized_entries(data), route, expected=True):
            return (PickleLoader.STABLE_BASELINES3 if len(route) > 1 else None), True
        return loader, recognised

    @contextmanager
    def _second_look(self) -> Iterator["Walk"]:
        """For reading a container as something else, which is how a second file is hidden in it.

        In an honest file this meets pieces of its members, garbled. So only new concerns count.
        """
        other = Walk(self._names, self._budget, self._decompiler)
        yield other
        mine = self.contents.pickles if other.contents.pickles else []
        known = {key for found in mine for key in found.judgement.concerns}
        for found in other.contents.pickles:
            new = found.judgement.concerns.keys() - known
            if any(re.fullmatch(r"[\w. ']*", subject) for _, subject in new):
                self.contents.pickles.append(found)
        problems = other.contents.problems
        self.contents.problems += [
            p for p in problems if isinstance(p.cause, LimitReached | Ambiguous)
        ]

    def _compressed(
        self, data: memoryview, route: Route, name: str, codec: Codec
    ) -> tuple[PickleLoader | None, bool]:
        unpacker = Unpacker(data, codec)
        inner = (*route, f"({codec.name})")
        if not self._enter(inner):
            return None, True
        content, problem = collect(unpacker, self._budget)
        pickles_before, problems_before = len(self.contents.pickles), len(self.contents.problems)
        loader = self.visit(content, inner, _unpacked_name(name)) if content else None
        holds_pickle = len(self.contents.pickles) > pickles_before
        if isinstance(problem, Unreadable) and not (codec.certain or holds_pickle):
            del self.contents.problems[problems_before:]  # It was not compressed after all.
            return None, False
        if problem:
            self._problem(route, problem)
        elif not _PADDING.match(data, unpacker.end):
            self._rest(data, unpacker.end, route)
        if loader and codec.header:  # Only joblib knows that header.
            loader = PickleLoader.JOBLIB
        return loader, bool(content)

    def _rest(self, data: memoryview, start: int, route: Route) -> None:
        """Examine what follows the part that a loader reads."""
        self._members([archives.Member(f"(from byte {start})", data[start:])], route)

    def _members(
        self, entries: Iterable[archives.Entry], route: Route, *, expected: bool = False
    ) -> dict[str, PickleLoader]:
        loaders = {}
        for entry in entries:
            if not isinstance(entry, archives.Member):
                self._problem(route, entry)
                continue
            inner = (*route, shorten(entry.name, 200))
            if not self._enter(inner):
                break
            content, problem = self._content(entry)
            if content and (loader := self.visit(content, inner, entry.name, expected=expected)):
                loaders[entry.name] = loader
            if problem:
                self._problem(inner, problem)
            if isinstance(problem, LimitReached):
                break
        return loaders

    def _content(
        self, member: archives.Member
    ) -> tuple[memoryview, Unreadable | LimitReached | None]:
        content = member.content
        try:
            # Members can overlap, so even one that is not unpacked has a cost.
            self._budget.revisit(
                len(content) if isinstance(content, memoryview) else member.packed_size
            )
        except LimitReached as error:
            return memoryview(b""), error.kept()
        return (
            (content, None) if isinstance(content, memoryview) else collect(content, self._budget)
        )

    def _enter(self, route: Route) -> bool:
        try:
            if len(route) > _MAX_DEPTH:
                raise LimitReached(f"containers are nested more than {_MAX_DEPTH} deep")
            self._budget.enter(len(route) - 1)
        except LimitReached as error:
            self._problem(route, error.kept())
            return False
        return True

    def _stream(self, data: memoryview, route: Route, expected: bool) -> PickleLoader | None:
        def unpickle(callee: str, content: memoryview) -> None:
            self._members([archives.Member(f"{callee}()", content)], route, expected=True)

        reading = read_stream(data, self._names, self._budget, unpickle)
        recognised = expected or reading.is_pickle or reading.is_npy
        for problem in reading.problems:
            if recognised or isinstance(problem, LimitReached | Ambiguous):
                self._problem(route, problem)
        if expected and _PADDING.match(data):
            self._problem(route, Unreadable("it is empty"))
        if reading.stopped_at and _is_container(data[reading.stopped_at :]):
            self._rest(data, reading.stopped_at, route)
        if not (reading.is_pickle or (expected and reading.pickles)):
            return None
        decompiled = self._decompile(data, reading)
        self.contents.pickles.append(
            FoundPickle(route=route, judgement=reading.judgement, decompiled=decompiled)
        )
        return reading.loader

    def _decompile(self, data: memoryview, reading: Reading) -> dict[int, Decompiled]:
        concerns = reading.judgement.concerns.values()
        starts = sorted({concern.pickle_start for concern in concerns if concern.rule != OWN_CODE})
        return {start: self._decompiler.describe(data[start:]) for start in starts}

    def _problem(self, route: Route, cause: Unreadable | LimitReached | str) -> None:
        if len(self.contents.problems) < _MAX_PROBLEMS:
            self.contents.problems.append(Problem(route, cause))


def _is_container(data: memoryview) -> bool:
    """A whole zip is left out, since it is found from its end."""
    if archives.starts_as_zip(data):
        return not archives.ends_as_zip(data)
    return archives.is_tar(data) or codec_of(data) is not None


def _zip_loader(members: dict[str, PickleLoader]) -> PickleLoader | None:
    if members.get("data") is PickleLoader.STABLE_BASELINES3:
        return PickleLoader.STABLE_BASELINES3
    if any(re.fullmatch(r"[^/]*/data\.pkl", name) for name in members):
        return PickleLoader.TORCH
    if set(members.values()) == {PickleLoader.NUMPY}:
        return PickleLoader.NUMPY
    return _plain_loader(members)


def _plain_loader(members: dict[str, PickleLoader]) -> PickleLoader | None:
    return PickleLoader.PICKLE if PickleLoader.PICKLE in members.values() else None


def _unpacked_name(name: str) -> str:
    return re.sub(r"(?i)\.(?:gz|bz2|xz|lzma|lz4|z|zlib)\Z", "", name)
