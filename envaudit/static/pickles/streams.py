"""A stream of pickles in a row, with the raw arrays that numpy, joblib and torch put among them."""

import ast
import math
import re
import warnings
from collections.abc import Generator, Iterator
from typing import Final

from envaudit.knowledge.pickles import Behaviour, Permission, entry_of
from envaudit.model.inventory import PickleLoader
from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles.findings import RuleId
from envaudit.static.pickles.graph import NestedPickle, ObjectGraph
from envaudit.static.pickles.limits import Ambiguous, ReadError, ReadLimit, ReadQuota, Unreadable
from envaudit.static.pickles.names import NameResolver
from envaudit.static.pickles.objects import CallResult, Global, PartialDict, PartialList
from envaudit.static.pickles.opcodes import Fetches, Machine, Memo

_RESTARTS = Cap(4, Effect.DEFERRED, "The rest of a damaged stream is left to the damage's gap.")
_NPY_HEADER = Cap(256 * 1024, Effect.DEFERRED, "A long .npy header counts as damage.")
_ARRAY_DEPTH = ReadLimit(16, "object arrays are nested more than {limit} deep")

_START_COST: Final = 12  # Starting on a pickle takes about as long as this many opcodes.
_PUTS_BY_CHANCE: Final = 2  # Other data can spell this many memo entries in order.
_NOT_PADDING = re.compile(rb"[^\s\0]")
_PICKLE_START = re.compile(rb"\x80[\x02\x03][c(\]}]|\x80[\x04\x05]\x95|c[\w.]{1,99}\n[\w.]{1,99}\n")
_PROTOCOL = re.compile(rb"\x80[\x00-\x05]")

# The magic, the version, and the length of the header. Version 1 has two bytes for that.
_NPY_START = re.compile(rb"\x93NUMPY(?:\x01.(..)|(.).(....))?", re.DOTALL)
_TYPE_CODE = re.compile(r"[<>|=]?([biufcmMSUVO])(\d{0,10})(?:\[\w+\])?")
_HOLDS_OBJECTS: Final = 0x01  # In the flags of a dtype.
_NUMPY_DIMENSIONS: Final = 64
_INT64_END: Final = 1 << 63

# A legacy torch file is this number, three more pickles, the keys of its storages, and their bytes.
_TORCH_MAGIC: Final = 0x1950A86A20F9469CFC6C
_TORCH_PICKLES_AFTER_MAGIC: Final = 4
_TORCH_COUNT_SIZE: Final = 8
_STORAGE_ITEM_SIZES = {
    f"{kind}Storage": size
    for size, kinds in {
        1: "Untyped Byte Char Bool QInt8 QUInt8 QUInt4x2 QUInt2x4",
        2: "Short Half BFloat16",
        4: "Int Float QInt32",
        8: "Long Double ComplexFloat",
        16: "ComplexDouble",
    }.items()
    for kind in kinds.split()
}


class Stream:
    """Reads bytes as each kind of loader would, since they do not all see the same opcodes."""

    def __init__(self, data: memoryview, names: NameResolver, quota: ReadQuota) -> None:
        self._data, self._names = data, names
        self._inputs = (data, names, quota, Fetches(data))
        self.reading = Reading(*self._inputs)
        """The usual loader's, with what the others add. It is complete once `read` has ended."""

    def read(self) -> Iterator[NestedPickle]:
        """Yields each nested pickle as it is met, so that only one is in memory at a time."""
        yield from self.reading.read()
        if self.reading.later_pickle_fetches and self.reading.loader is PickleLoader.PICKLE:
            # One `Unpickler` keeps its memo from pickle to pickle. `pickle.load` starts afresh.
            other = Reading(*self._inputs, one_memo=True)
            yield from other.read()
            if self.reading.errors and not other.errors:
                self.reading, other = other, self.reading
            self.reading.merge(other)
        reading = self.reading
        if reading.loader is PickleLoader.JOBLIB:
            # To `pickle.load`, the bytes of joblib's arrays are opcodes.
            other = Reading(*self._inputs, knows_joblib=False)
            yield from other.read()
            reading.merge(other)
        # Code can seek past what is damaged, so look for a pickle that starts later.
        stopped_at, restarts = reading.stopped_at if reading.is_pickle else None, 1
        while stopped_at is not None and not _RESTARTS.exceeded(restarts):
            if not (later := _PICKLE_START.search(self._data, stopped_at + 1)):
                break
            other = Reading(*self._inputs)
            yield from other.read(later.start())
            reading.merge(other)
            stopped_at, restarts = other.stopped_at, restarts + 1
        if reading.summary.modules and not reading.is_pickle:
            reading.is_pickle = self._names.has_known_loader()


class Reading:
    """One pass over the bytes, as one kind of loader makes it."""

    def __init__(
        self,
        data: memoryview,
        names: NameResolver,
        quota: ReadQuota,
        fetches: Fetches,
        *,
        one_memo: bool = False,
        knows_joblib: bool = True,
    ) -> None:
        self._data, self._quota, self._fetches = data, quota, fetches
        self._graph = ObjectGraph(names)
        self._shared_memo = Memo(fetches) if one_memo else None
        self._knows_joblib = knows_joblib
        self._array_depth = 0
        self._anomaly: Unreadable | None = None
        self.summary = self._graph.summary
        self.loader = PickleLoader.PICKLE
        self.is_pickle = self.is_npy = self.later_pickle_fetches = False
        self.errors: list[ReadError] = []
        self.pickles = 0
        """How many were read to their end."""
        self.stopped_at: int | None = None
        """The start of the pickle that could not be read."""

    def read(self, position: int = 0) -> Iterator[NestedPickle]:
        try:
            while following := _NOT_PADDING.search(self._data, position):
                position = following.start() if position else 0
                if npy := _NPY_START.match(self._data, position):
                    self.is_npy = True
                    self.loader = self.loader if position else PickleLoader.NUMPY
                    position = yield from self._array(*_npy_array(self._data, npy))
                    continue
                end, result = yield from self._pickle(position, self._shared_memo)
                is_torch = type(result) is int and result == _TORCH_MAGIC
                position = (yield from self._torch(end)) if is_torch else end
                if self._shared_memo is None:
                    self._graph.close_memo()
            self._graph.close_memo()
            # Plenty of short texts are a pickle that does nothing, such as "N.".
            self.is_pickle |= self.pickles > 0 and bool(self.summary.modules)
        except ReadError as error:
            self.errors.append(error.detached())
            self.stopped_at = position
            if not self._knows_joblib:  # No gap is reported for this reading.
                self._graph.close_memo()
        if self._anomaly:
            self.errors.append(self._anomaly)
        self.is_pickle |= self.summary.is_convincing

    def merge(self, other: "Reading") -> None:
        """Add what another loader would do, less the nonsense that it makes of an honest file.

        With the wrong memo, a pickle takes the wrong module for a name and calls the wrong objects.
        """
        for key, draft in other.summary.drafts.items():
            if draft.rule is RuleId.UNKNOWN_GLOBAL:
                is_new = draft.subject.rpartition(".")[2] not in self.summary.last_names
                counts = bool(draft.api and is_new and re.fullmatch(r"[\w.]+", draft.subject))
            elif draft.rule is RuleId.UNCHECKED_CALL:
                counts = not other._knows_joblib and _is_checked(draft.api or "")
            else:
                counts = draft.rule is not RuleId.CAPABILITY or draft.api is not None
            if counts:
                self.summary.drafts.setdefault(key, draft)
                self.is_pickle = True
        self.summary.own_paths |= other.summary.own_paths
        self.errors += [error for error in other.errors if isinstance(error, Ambiguous)]

    def _pickle(
        self, start: int, memo: Memo | None = None
    ) -> Generator[NestedPickle, None, tuple[int, object]]:
        """Returns the position after the pickle, and its result."""
        self._quota.opcodes.spend(_START_COST)
        graph, position, is_later = self._graph, start, self.pickles > 0
        machine = Machine(self._data, graph, memo or Memo(self._fetches), self._quota)
        outer_start, graph.pickle_start = graph.pickle_start, start
        try:
            while not machine.stopped:
                position = machine.run(position)
                while graph.pending:
                    item = graph.pending.pop(0)
                    if isinstance(item, NestedPickle):
                        yield item
                    elif self._knows_joblib:
                        self.loader = PickleLoader.JOBLIB
                        end = yield from self._array(
                            *_joblib_array(self._data, item.state, position)
                        )
                        if end != position:
                            machine.skip_array(position)
                        position = end
        finally:
            if machine.anomaly and not isinstance(self._anomaly, Ambiguous):
                self._anomaly = machine.anomaly
            self.later_pickle_fetches |= is_later and machine.has_fetched
            graph.pickle_start = outer_start
            self.is_pickle |= _looks_written(machine, start)
        self.pickles += 1
        return position, machine.result

    def _array(self, start: int, size: int | None) -> Generator[NestedPickle, None, int]:
        """Returns the position after an array. One of objects has no size: it is a pickle."""
        if size is not None:
            if start + size > len(self._data):
                raise Unreadable("an array is cut short", start)
            return start + size
        self.is_pickle = True
        self._array_depth += 1
        _ARRAY_DEPTH.enforce(self._array_depth)
        end, _ = yield from self._pickle(start)
        self._array_depth -= 1
        return end

    def _torch(self, position: int) -> Generator[NestedPickle, None, int]:
        """Returns the position after a legacy torch file, given that after its first pickle."""
        self.loader = PickleLoader.TORCH
        storages = self._graph.storages
        storages.clear()
        keys: object = None
        for _ in range(_TORCH_PICKLES_AFTER_MAGIC):
            position, keys = yield from self._pickle(position)
        if type(keys) is not PartialList:
            raise Unreadable("torch's list of storages is missing", position)
        # torch writes every storage that the pickle names, sorted by key: a count, then the items.
        if keys.first != sorted(storages)[: len(keys.first)]:
            raise Unreadable("torch's list of storages does not match its pickle", position)
        for _, cls in sorted(storages.items()):
            if cls not in _STORAGE_ITEM_SIZES:
                raise Unreadable("a torch storage has an unknown type", position)
            items = position + _TORCH_COUNT_SIZE
            size = int.from_bytes(self._data[position:items], "little") * _STORAGE_ITEM_SIZES[cls]
            if items + size > len(self._data):
                raise Unreadable("a torch storage is cut short", position)
            position = items + size
        return position


def _is_checked(api: str) -> bool:
    entries = (entry_of(api[: dot.start()], api[dot.end() :]) for dot in re.finditer(r"\.", api))
    return any(
        entry.permission is Permission.CHECKED
        and entry.behaviour is not Behaviour.STATE_JOBLIB_ARRAY
        for entry in filter(None, entries)
    )


def _looks_written(machine: Machine, start: int) -> bool:
    """Whether what was read bears two marks of a pickler, which other data seldom does."""
    whole = machine.stopped and not machine.stack
    if _PROTOCOL.match(machine.data, start):
        return whole or machine.has_frame or machine.orderly_puts > 0
    return machine.orderly_puts > (0 if whole else _PUTS_BY_CHANCE)


def _npy_array(data: memoryview, npy: re.Match[bytes]) -> tuple[int, int | None]:
    """The start and size of the array after a `.npy` header."""
    length = int.from_bytes(npy[1] or npy[3] or b"", "little")
    start = npy.end() + length
    if not length or start > len(data) or _NPY_HEADER.exceeded(length):
        raise Unreadable("its .npy header is cut short or too long", npy.start())
    text = str(data[npy.end() : start], "utf-8" if npy[2] == b"\x03" else "latin-1", "replace")
    try:
        with warnings.catch_warnings(action="ignore"):
            fields = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))  # Python 2 wrote `3L`.
        item_size = _described_size(fields["descr"])
        return start, None if item_size is None else item_size * _count(fields["shape"])
    except (SyntaxError, ValueError, TypeError, LookupError, MemoryError, RecursionError):
        raise Unreadable("its .npy header is not one that numpy writes", start) from None


def _joblib_array(data: memoryview, state: object, at: int) -> tuple[int, int | None]:
    """The start and size of the array that a `NumpyArrayWrapper` with this state stands for."""
    try:
        if not isinstance(state, PartialDict) or not state.complete:
            raise ValueError("not a wrapper's state")
        item_size = _pickled_size(state.known["dtype"])
        if item_size is None:
            return at, None
        if state.known.get("numpy_array_alignment_bytes") is not None:
            at += 1 + data[at]
        return at, item_size * _count(state.known["shape"])
    except (ValueError, LookupError):
        raise Unreadable("the length of a joblib array cannot be worked out", at) from None


def _described_size(description: object) -> int | None:
    if isinstance(description, str):
        kind, size = _type_code(description)
        return None if kind == "O" else size
    if not isinstance(description, list):
        raise ValueError("not a dtype")
    total = 0
    for _, field_type, *shape in description:
        field_size = _described_size(field_type)
        if field_size is None:
            return None
        total += field_size * (_count(shape[0]) if shape else 1)
    return total


def _type_code(code: object) -> tuple[str, int]:
    match = _TYPE_CODE.fullmatch(code) if isinstance(code, str) else None
    if not match or not (match[2] or match[1] == "O"):
        raise ValueError("not a type code")
    return match[1], int(match[2] or 0) * (4 if match[1] == "U" else 1)


def _count(shape: object) -> int:
    sizes = shape if isinstance(shape, tuple) and len(shape) <= _NUMPY_DIMENSIONS else (shape,)
    lengths = [size for size in sizes if type(size) is int and 0 <= size < _INT64_END]
    if len(lengths) != len(sizes):
        raise ValueError("not a shape")
    return math.prod(lengths)


def _pickled_size(dtype: object) -> int | None:
    """numpy takes some facts from a dtype's code and some from its state, so both must agree."""
    match dtype:
        case CallResult(
            callee=Global(module="numpy", name="dtype"),
            arguments=(code, *_),
            state=(_, _, None, _, _, int(stated_size), _, int(flags), *_),
        ):
            kind, size = _type_code(code)
            if flags & _HOLDS_OBJECTS and kind in "OV":
                return None
            if not flags & _HOLDS_OBJECTS and kind != "O" and stated_size in (-1, size):
                return size
        case CallResult(callee=Global(name="_convert_to_stringdtype_kwargs")):
            return None
    raise ValueError("not a dtype")
