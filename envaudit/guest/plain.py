"""Turning any object into plain data: dicts with string keys, lists, scalars and simple arrays."""

from __future__ import annotations

import array
import base64
import collections
import datetime
import decimal
import enum
import fractions
import functools
import inspect
import json
import pathlib
import random
import sys
import uuid
from collections.abc import Mapping
from typing import Any, Tuple

MOST_REMARKS = 40
DEEPEST = 100
_SEQUENCES = (list, tuple, set, frozenset, range, collections.deque, array.array)
_WRITTEN_AS_TEXT = (
    decimal.Decimal,
    fractions.Fraction,
    pathlib.PurePath,
    uuid.UUID,
    datetime.tzinfo,
)
_TEXT_TYPES = {"torch": ("device", "dtype"), "numpy": ("dtype",), "pandas": ("Period", "Interval")}

Where = Tuple[Any, ...]
"""The keys and indices that lead to a value."""


class Remarks:
    """What did not come through as it was. One entry for each kind, with its first place."""

    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Any]] = {}

    def add(self, what: str, where: Where, *, lost: bool) -> None:
        what = (
            what[:200]
            if len(self.entries) < MOST_REMARKS or what in self.entries
            else "other things"
        )
        place = "/".join(map(str, where))[:200]
        entry = self.entries.setdefault(what, {"what": what, "where": place, "count": 0})
        entry["count"] += 1
        entry["lost"] = lost or entry.get("lost", False)


def is_a(value: Any, module: str, *names: str) -> bool:
    """A library that is not imported yet has made no objects, so this imports none."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, n) for n in names))


class Simplifier:
    def __init__(self, remarks: Remarks) -> None:
        self.remarks = remarks
        self._open: set[int] = set()

    def plain(self, value: Any, where: Where = ()) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        if type(value) is str:
            return value.encode("utf-8", "backslashreplace").decode()
        if id(value) in self._open:
            return self._lose("a reference to something that contains it", where)
        if len(where) > DEEPEST:
            return self._lose(f"data nested more than {DEEPEST} deep", where)
        self._open.add(id(value))
        try:
            simpler = self._simpler(value, where)
            if is_a(simpler, "numpy", "ndarray") and _is_simple(simpler):
                return simpler
            if type(simpler) is list:
                return [self.plain(item, (*where, n)) for n, item in enumerate(simpler)]
            if type(simpler) is dict:
                return self._mapping(simpler, where)
            return self.plain(simpler, where)
        except MemoryError:
            raise
        except Exception as error:
            return self._lose(f"{_name(value)}, which raised {type(error).__name__}", where)
        finally:
            self._open.discard(id(value))

    def _lose(self, what: str, where: Where) -> Any:
        self.remarks.add(what, where, lost=True)
        return None

    def _changed(self, what: str, where: Where, result: Any) -> Any:
        self.remarks.add(what, where, lost=False)
        return result

    def _mapping(self, value: dict[Any, Any], where: Where) -> Any:
        keys = [self._key(key, where) for key in value]
        if len(set(keys)) < len(keys):
            pairs = self.plain([list(pair) for pair in value.items()], where)
            return self._changed("a dict whose keys clash as text, as pairs", where, pairs)
        return {key: self.plain(item, (*where, key)) for key, item in zip(keys, value.values())}

    def _key(self, key: Any, where: Where) -> str:
        simple = self.plain(key, where)
        if isinstance(simple, str):
            return simple
        text: str = json.dumps(simple, default=lambda item: item.tolist())
        self.remarks.add("a key that is not a string, as its JSON text", where, lost=False)
        return text

    def _simpler(self, value: Any, where: Where) -> Any:
        """One step towards plain data."""
        for step in (self._library_value, self._scalar, self._container):
            simpler = step(value, where)
            if simpler is not NotImplemented:
                return simpler
        if isinstance(value, type) and value.__module__ != "__main__":
            name = f"{value.__module__}.{value.__qualname__}"
            return self._changed("a class, as its name", where, name)
        if inspect.isroutine(value) or isinstance(value, (type, functools.partial, type(sys))):
            return self._lose("a function or other code", where)
        fields = _fields(value)
        if not fields and not hasattr(value, "__dict__"):
            return self._lose(_name(value), where)
        fields = {"__class__": _name(value), **fields}
        return self._changed(f"{_name(value)}, as its fields", where, fields)

    def _scalar(self, value: Any, where: Where) -> Any:
        if isinstance(value, enum.Enum):
            return self._changed(f"{_name(value)}, as its value", where, value.value)
        for kind in (int, float, str):
            if isinstance(value, kind):
                return kind(value)
        if isinstance(value, (bytes, bytearray)):
            return self._changed("bytes, as base64", where, base64.b64encode(value).decode())
        if isinstance(value, complex):
            return self._changed("a complex number, as a pair", where, [value.real, value.imag])
        if isinstance(value, (datetime.date, datetime.time)):
            return self._changed("a date or time, as ISO 8601", where, value.isoformat())
        if isinstance(value, datetime.timedelta):
            return self._changed("a duration, as seconds", where, value.total_seconds())
        if isinstance(value, _WRITTEN_AS_TEXT) or any(
            is_a(value, module, *names) for module, names in _TEXT_TYPES.items()
        ):
            return self._changed(f"{_name(value)}, as text", where, str(value))
        return NotImplemented

    def _container(self, value: Any, where: Where) -> Any:
        if isinstance(value, (dict, list)) and any(
            not name.startswith("_") for name in getattr(value, "__dict__", ()) if name not in value
        ):
            self._lose(f"the attributes of {_name(value)}", where)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return dict(zip(value._fields, value))
        if isinstance(value, Mapping):
            if getattr(value, "default_factory", None):
                self._lose("the factory of a defaultdict", where)
            return dict(value)
        if isinstance(value, _SEQUENCES):
            return list(value)
        if isinstance(value, slice):
            return {"start": value.start, "stop": value.stop, "step": value.step}
        if isinstance(value, random.Random):
            return self._changed("a random generator, as its state", where, value.getstate())
        return NotImplemented

    def _library_value(self, value: Any, where: Where) -> Any:
        if is_a(value, "torch", "Tensor"):
            tensor = value.detach().cpu().to_dense()
            tensor = tensor.dequantize() if tensor.is_quantized else tensor
            if "numpy" not in sys.modules:
                return tensor.tolist()
            return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
        if is_a(value, "pandas", "DataFrame"):
            columns = [(name, column.array) for name, column in value.items()]
            unique = dict(columns) if value.columns.is_unique else columns
            return {"index": value.index, "columns": unique}
        if is_a(value, "pandas", "Series"):
            return {"index": value.index, "values": value.array}
        if is_a(value, "pandas", "Index") or is_a(value, "pandas.api.extensions", "ExtensionArray"):
            # numpy would turn integers with a missing value into floats.
            exact = value.dtype.kind in "iub" and value.isna().any()
            return list(value) if exact else value.to_numpy()
        if "pandas" in sys.modules and any(
            value is getattr(sys.modules["pandas"], name) for name in ("NA", "NaT")
        ):
            return None
        if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value):
            cells = value.tocoo()
            return {"shape": cells.shape, "row": cells.row, "col": cells.col, "data": cells.data}
        return self._numpy_value(value, where)

    def _numpy_value(self, value: Any, where: Where) -> Any:
        if is_a(value, "numpy.ma", "MaskedArray"):
            return {"data": value.data, "mask": sys.modules["numpy.ma"].getmaskarray(value)}
        if is_a(value, "numpy", "ndarray", "generic"):
            values = sys.modules["numpy"].asarray(value)
            if values.dtype.names:
                return {name: values[name] for name in values.dtype.names}
            return values if _is_simple(values) else values.tolist()
        if is_a(value, "numpy.random", "Generator"):
            state = value.bit_generator.state
            return self._changed("a random generator, as its state", where, state)
        if is_a(value, "numpy.random", "RandomState"):
            return self._changed("a random generator, as its state", where, value.get_state())
        return NotImplemented


def _is_simple(values: Any) -> bool:
    return type(values).__name__ == "ndarray" and values.dtype.kind in "biufcmMSU"


def _fields(value: Any) -> dict[str, Any]:
    fields = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items():
            if (
                inspect.ismemberdescriptor(slot)
                and not name.startswith("__")
                and hasattr(value, name)
            ):
                fields[name] = getattr(value, name)
    return fields


def _name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".replace("builtins.", "")
