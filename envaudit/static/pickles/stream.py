"""A run of pickles, with the raw arrays that numpy, joblib and torch put among them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from envaudit.knowledge.pickles import Behaviour, Permission, allowlist
from envaudit.model.inventory import PickleLoader
from envaudit.static.pickles import arrays
from envaudit.static.pickles.budget import Budget
from envaudit.static.pickles.concerns import CAPABILITY, UNCHECKED_CALL, UNKNOWN_GLOBAL, Judgement
from envaudit.static.pickles.errors import Ambiguous, LimitReached, Unreadable
from envaudit.static.pickles.judge import Judge
from envaudit.static.pickles.machine import Machine
from envaudit.static.pickles.memo import Fetches, Memo
from envaudit.static.pickles.names import Names
from envaudit.static.pickles.opcodes import HANDLERS
from envaudit.static.pickles.values import Global, Items, Result

_NOT_PADDING = re.compile(rb"[^\s\0]")
_PICKLE_START = re.compile(rb"\x80[\x02\x03][c(\]}]|\x80[\x04\x05]\x95|c[\w.]{1,99}\n[\w.]{1,99}\n")
_MAX_RESTARTS = 4
_PROTOCOL = re.compile(rb"\x80[\x00-\x05]")
_START_COST = 12  # Starting on a pickle takes about as long as this many opcodes.
_TORCH_PICKLES = 5
_MAX_INLINE_DEPTH = 16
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

Unpickle = Callable[[str, memoryview], None]


@dataclass(kw_only=True)
class Reading:
    judgement: Judgement
    pickles: int = 0
    """How many were read to their end."""
    is_pickle: bool = False
    is_npy: bool = False
    loader: PickleLoader = PickleLoader.PICKLE
    problems: list[Unreadable | LimitReached] = field(default_factory=list)
    stopped_at: int | None = None
    """The start of the pickle that could not be read."""


def read_stream(data: memoryview, names: Names, budget: Budget, unpickle: Unpickle) -> Reading:
    """Read `data` as each kind of loader would, since they do not all see the same opcodes."""
    fetches = Fetches(data)

    def stream(*, one_memo: bool = False, inline_arrays: bool = True) -> _Stream:
        judge = Judge(names, unpickle)
        return _Stream(data, judge, budget, fetches, one_memo, inline_arrays)

    usual = stream()
    reading = usual.read()
    if usual.later_pickle_fetches and reading.loader is PickleLoader.PICKLE:
        # One `Unpickler` keeps its memo from pickle to pickle. `pickle.load` starts afresh.
        other = stream(one_memo=True).read()
        if reading.problems and not other.problems:
            reading, other = other, reading
        _merge(reading, other)
    if reading.loader is PickleLoader.JOBLIB:
        # To `pickle.load`, the bytes of joblib's arrays are opcodes.
        _merge(reading, stream(inline_arrays=False).read(), checks=True)
    # Code can seek past what is damaged, so look for a pickle that starts later.
    stopped_at = reading.stopped_at if reading.is_pickle else None
    for _ in range(_MAX_RESTARTS):
        if stopped_at is None or not (later := _PICKLE_START.search(data, stopped_at + 1)):
            break
        other = stream().read(later.start())
        _merge(reading, other)
        stopped_at = other.stopped_at
    if reading.judgement.modules and not reading.is_pickle:
        reading.is_pickle = names.has_known_loader()
    reading.judgement.conclude()
    return reading


def _merge(reading: Reading, other: Reading, *, checks: bool = False) -> None:
    """Add what another loader would do, less the nonsense that it would make of an honest file.

    With the wrong memo, a pickle takes the wrong module for a name and calls the wrong objects.
    """
    ours = reading.judgement
    for concern in other.judgement.concerns.values():
        if concern.rule == UNKNOWN_GLOBAL:
            counts = bool(concern.api) and concern.subject.rpartition(".")[2] not in ours.last_names
            counts = counts and re.fullmatch(r"[\w.]+", concern.subject) is not None
        elif concern.rule == UNCHECKED_CALL:
            counts = checks and concern.api in _checked_callables()
        else:
            counts = concern.rule != CAPABILITY or concern.api is not None
        if counts:
            ours.add(concern)
            reading.is_pickle = True
    ours.own_paths |= other.judgement.own_paths
    reading.problems += [p for p in other.problems if isinstance(p, LimitReached | Ambiguous)]


def _checked_callables() -> set[str]:
    return {
        f"{module}.{name}"
        for (module, name), entry in allowlist().items()
        if entry.permission is Permission.CHECKED
        and entry.behaviour is not Behaviour.STATE_JOBLIB_ARRAY
    }


class _Stream:
    """The machine's observer. It leaves judging to `Judge`, and follows the file's layout."""

    def __init__(
        self,
        data: memoryview,
        judge: Judge,
        budget: Budget,
        fetches: Fetches,
        one_memo: bool,
        inline_arrays: bool,
    ) -> None:
        self._data = data
        self._judge = judge
        self._budget = budget
        self._fetches = fetches
        self._memo = Memo(fetches) if one_memo else None
        self._inline_arrays = inline_arrays
        self._inline_depth = 0
        self._storages: dict[str, int | None] = {}
        self._reading = Reading(judgement=judge.judgement)
        self._oddity: Unreadable | None = None
        self.later_pickle_fetches = False
        self.imported, self.unresolved = judge.imported, judge.unresolved
        self.called, self.changed = judge.called, judge.changed

    def read(self, position: int = 0) -> Reading:
        data, reading = self._data, self._reading
        try:
            while following := _NOT_PADDING.search(data, position):
                position = following.start() if position else 0
                if data[position : position + 6] == arrays.NPY_MAGIC:
                    position = self._npy(position)
                    continue
                end, result = self._pickle(position, self._memo)
                position = self._torch(end) if _is_torch_magic(result) else end
                if self._memo is None:
                    self._judge.settle()
            self._judge.settle()
            # Plenty of short texts are a pickle that does nothing, such as "N.".
            reading.is_pickle |= reading.pickles > 0 and bool(reading.judgement.modules)
        except (Unreadable, LimitReached) as error:
            reading.problems.append(error.kept())
            reading.stopped_at = position
            if not self._inline_arrays:  # No gap is reported for this reading.
                self._judge.settle()
        if self._oddity:
            reading.problems.append(self._oddity)
        reading.is_pickle |= reading.judgement.convincing
        return reading

    def _pickle(self, start: int, memo: Memo | None = None) -> tuple[int, object]:
        self._budget.read_opcodes(_START_COST)
        machine = Machine(self._data, self, memo or Memo(self._fetches), self._budget.read_opcodes)
        outer_start, self._judge.pickle_start = self._judge.pickle_start, start
        later = self._reading.pickles > 0
        try:
            end = machine.run(start, HANDLERS)
        finally:
            if machine.oddity and not isinstance(self._oddity, Ambiguous):
                self._oddity = machine.oddity
            self.later_pickle_fetches |= later and machine.fetched
            self._judge.pickle_start = outer_start
            self._reading.is_pickle |= _looks_written(machine, start)
        self._reading.pickles += 1
        return end, machine.result

    def _npy(self, start: int) -> int:
        self._reading.is_npy = True
        if start == 0:
            self._reading.loader = PickleLoader.NUMPY
        return self._array(arrays.npy_array(self._data, start))

    def _array(self, array: arrays.Array) -> int:
        if array.size is not None:
            if array.start + array.size > len(self._data):
                raise Unreadable("an array is cut short", array.start)
            return array.start + array.size
        self._reading.is_pickle = True
        if self._inline_depth >= _MAX_INLINE_DEPTH:
            raise LimitReached(f"object arrays are nested more than {_MAX_INLINE_DEPTH} deep")
        self._inline_depth += 1
        end, _ = self._pickle(array.start)
        self._inline_depth -= 1
        return end

    def _torch(self, position: int) -> int:
        self._reading.loader = PickleLoader.TORCH
        self._storages.clear()
        keys: object = None
        for _ in range(_TORCH_PICKLES - 1):
            position, keys = self._pickle(position)
        if type(keys) is not Items:
            raise Unreadable("torch's list of storages is missing", position)
        # torch writes every storage that the pickle names, sorted by key.
        if keys.first != sorted(self._storages)[: len(keys.first)]:
            raise Unreadable("torch's list of storages does not match its pickle", position)
        sizes = [size for _, size in sorted(self._storages.items())]
        return arrays.torch_storages_end(self._data, position, sizes)

    def built(self, target: object, state: object, offset: int) -> int:
        self._judge.built(target, state, offset)
        is_array = self._judge.behaviour_of(target) is Behaviour.STATE_JOBLIB_ARRAY
        if not (is_array and self._inline_arrays):
            return offset + 1
        self._reading.loader = PickleLoader.JOBLIB
        return self._array(arrays.joblib_array(self._data, state, offset + 1))

    def persistent(self, identifier: object) -> object:
        match identifier:
            case ("module", Global() as cls, *_):  # Legacy torch saves a class with its source.
                return cls
            case ("storage", Global() as kind, str(key), *_):
                self._storages.setdefault(key, _STORAGE_ITEM_SIZES.get(kind.name))
        return Result()


def _looks_written(machine: Machine, start: int) -> bool:
    """Whether what was read bears two marks of a pickler, which other data seldom does."""
    whole = machine.end > 0 and not machine.stack
    if _PROTOCOL.match(machine.data, start):
        return whole or machine.framed or machine.orderly_puts > 0
    return machine.orderly_puts > (0 if whole else 2)


def _is_torch_magic(result: object) -> bool:
    return type(result) is int and result == arrays.TORCH_MAGIC
