"""Task: load a pickle, and send its data to the host as JSON or as a zip of plain arrays.

The result holds one line of JSON, the remarks, and then the file.
"""

from __future__ import annotations

import importlib
import importlib.util
import io
import json
import math
import sys
import zipfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from urllib.parse import quote

from .channel import begin, say
from .frames import Origins
from .importing import extend_path
from .pickles import load
from .pipes import send_result
from .plain import Remarks, Simplifier, Where, is_a
from .scenario import PickleToConvert


def work(file: PickleToConvert) -> None:
    begin("import")
    extend_path([], file["packages"])
    try:
        _supply_missing_classes(file["optional_modules"])
        for module in file["modules"]:  # Here they have the longer deadline of an import.
            importlib.import_module(module)
        begin("load")
        objects = load(file["path"], file["loader"])
        begin("load")
        remarks = Remarks()
        if len(objects) > 1:
            remarks.add(f"{len(objects)} pickles, as one list", (), lost=False)
        data = Simplifier(remarks).plain(objects[0] if len(objects) == 1 else objects)
        del objects
        begin("load")
        content = (_npz if file["format"] == "npz" else _json)(data, remarks)
    except BaseException as error:
        say("failed", subject="load", problem=Origins([], file["packages"]).describe(error))
    else:
        send_result(json.dumps(list(remarks.entries.values())).encode() + b"\n")
        send_result(content)
        say("produced", name=file["format"])
    say("done")


class _Fields:
    """Stands for a class whose code is not here, and keeps whatever the pickle gives it."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        self = super().__new__(cls)
        vars(self).update(keywords, **({"arguments": arguments} if arguments else {}))
        return self

    def __setstate__(self, state: Any) -> None:
        with_slots = isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict)
        for part in state if with_slots else (state,):
            if part is not None:
                vars(self).update(part if isinstance(part, dict) else {"state": part})

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self).setdefault("items", {})[key] = value

    def append(self, item: Any) -> None:
        vars(self).setdefault("elements", []).append(item)


def _supply_missing_classes(modules: list[str]) -> None:
    """Make up the classes that are not installed: their objects' data loads without them."""
    missing = [name for name in modules if name != "__main__" and not _is_installed(name)]
    packages = {name.rsplit(".", up)[0] for name in missing for up in range(name.count(".") + 1)}
    for name in packages:
        sys.modules[name] = ModuleType(name)
    for name in (*packages, "__main__"):
        vars(sys.modules[name])["__getattr__"] = _class_maker(name)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module.partition(".")[0]) is not None
    except ValueError:
        return False


def _class_maker(module: str) -> Any:
    def make(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        made = vars(sys.modules[module])[name] = type(name, (_Fields,), {"__module__": module})
        return made

    return make


def _json(data: Any, remarks: Remarks) -> bytes:
    return json.dumps(_for_json(data, (), remarks), allow_nan=False).encode() + b"\n"


def _for_json(value: Any, where: Where, remarks: Remarks) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(item, (*where, key), remarks) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item, (*where, n), remarks) for n, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        remarks.add("NaN or an infinity, as a string", where, lost=False)
        return json.dumps(value)
    if not is_a(value, "numpy", "ndarray"):
        return value
    kind = value.dtype.kind
    if kind == "f":
        value = value.astype(float)
    if kind in "biu" or (kind == "f" and sys.modules["numpy"].isfinite(value).all()):
        return value.tolist()
    if kind in "mM":
        remarks.add("a numpy date or duration, as text", where, lost=False)
        return value.astype(str).tolist()
    items = (value.astype(complex) if kind == "c" else value).tolist()
    return _for_json(Simplifier(remarks).plain(items, where), where, remarks)


def _npz(data: Any, remarks: Remarks) -> bytes:
    numpy = importlib.import_module("numpy")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for where, values in _arrays(numpy, data, (), remarks):
            name = "/".join(_file_name(str(key)) for key in where) or "arr_0"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                numpy.lib.format.write_array(member, values, allow_pickle=False)
    return content.getvalue()


def _file_name(key: str) -> str:
    """The key, escaped so that it cannot act as a path."""
    if not key.strip("."):
        return "%" + key.replace(".", "%2E")
    return "".join(c if c.isalnum() else quote(c, safe=" ,[]()=+") for c in key)


def _arrays(numpy: Any, value: Any, where: Where, remarks: Remarks) -> Iterator[tuple[Where, Any]]:
    whole = _as_one_array(numpy, value)
    if whole is not None:
        yield where, whole
    elif isinstance(value, (dict, list)) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(numpy, item, (*where, key), remarks)
    elif isinstance(value, int):
        remarks.add("an integer of more than 64 bits, as text", where, lost=False)
        yield where, numpy.asarray(str(value))
    else:
        remarks.add("None or an empty dict, which no array can hold", where, lost=True)


def _as_one_array(numpy: Any, value: Any) -> Any:
    """None unless every item has the same shape and kind, since numpy would coerce them."""
    if not isinstance(value, list):
        whole = None if value is None or isinstance(value, dict) else numpy.asarray(value)
        return None if whole is None or whole.dtype.hasobject else whole
    parts: list[Any] = []
    for item in value:
        part = _as_one_array(numpy, item)
        if part is None or (parts and _form(part) != _form(parts[0])):
            return None
        parts.append(part)
    return numpy.stack(parts) if parts else numpy.zeros(0)


def _form(values: Any) -> tuple[Any, ...]:
    small_integer = values.dtype.kind == "i" and values.shape == () and abs(int(values)) < 2**53
    return values.shape, "f" if small_integer else values.dtype.kind
