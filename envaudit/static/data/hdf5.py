"""What an HDF5 file holds besides numbers: text, pickles, and the names of other files.

The HDF5 library is native code, so it reads each file in a process of its own.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

import msgspec

from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.hazards import Item, LinkedFile, Part, Unread
from envaudit.system.isolated import limit_memory, python_command

_SECONDS = Cap(120, Effect.CAUTIOUS, "After {limit} s the reader is ended, which is a gap.")
_MEMORY = Cap(2048 * MIB, Effect.CAUTIOUS, "Past {limit} bytes the reader fails, which is a gap.")
_REPLY = Cap(256 * MIB, Effect.CAUTIOUS, "Past {limit} bytes the reader stops, which is a gap.")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FIRST_USER_BLOCK: Final = 512
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (LinkedFile, Part, Unread)}


def is_hdf5(data: memoryview) -> bool:
    """The signature may follow a user block, whose size is a power of two."""
    offset = 0
    while offset < len(data) and data[offset : offset + len(_SIGNATURE)] != _SIGNATURE:
        offset = offset * 2 or _FIRST_USER_BLOCK
    return offset < len(data)


def hdf5_items(data: memoryview) -> list[Item]:
    # "::" turns off the loading of filter plugins. Each thread of OpenBLAS reserves memory.
    variables = os.environ | {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        try:
            reply = subprocess.run(
                python_command(__name__, "serve"),
                stdin=file,
                capture_output=True,
                env=variables,
                timeout=_SECONDS.setting,
                check=True,
            )
            return [_KINDS[kind](*fields) for kind, fields in msgspec.msgpack.decode(reply.stdout)]
        except (subprocess.SubprocessError, msgspec.DecodeError):
            return [Unread("the process that read its HDF5 crashed, or ran out of time or memory")]


def serve() -> None:
    """The worker. Since h5py is given an open file and no name, it can open no other."""
    limit_memory(_MEMORY.setting)
    import h5py

    items: dict[object, Item] = {}
    size = 0
    try:
        with h5py.File(sys.stdin.buffer, "r") as file:
            for item in _file_items(file):
                key = item[1:] if isinstance(item, Part) else item  # Many attributes are alike.
                size += len(item.content) if isinstance(item, Part) and key not in items else 0
                if _REPLY.exceeded(size):
                    raise ValueError("it holds too much text or too many pickles")
                items.setdefault(key, item)
    except Exception as error:  # h5py raises many kinds on a damaged file.
        items[None] = Unread(f"its HDF5 could not be followed ({error!a})")
    reply = [(type(item).__name__, tuple(item)) for item in items.values()]
    sys.stdout.buffer.write(msgspec.msgpack.encode(reply))


def _file_items(file: Any) -> Iterator[Item]:
    import h5py

    links: list[tuple[bytes, int]] = [(b"/", h5py.h5l.TYPE_HARD)]
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for path, kind in links:
        name = path.decode("utf-8", "replace")
        try:
            if kind == h5py.h5l.TYPE_EXTERNAL:
                yield _linked(file.id.links.get_val(path)[0])
            elif kind == h5py.h5l.TYPE_HARD:
                node = file[path]
                yield from _attribute_items(name, node.attrs)
                if isinstance(node, h5py.Dataset):
                    yield from _dataset_items(name, node)
        except Exception as error:
            yield Unread(f"{name} could not be read ({error!a})")


def _attribute_items(name: str, attributes: Any) -> Iterator[Item]:
    """PyTables unpickles a string that ends with a full stop. Keras keeps its JSON in one."""
    for key in attributes:
        if attributes.get_id(key).dtype.kind in "SOV":
            value = attributes[key]
            for content in map(_as_bytes, getattr(value, "flat", [value])):
                if content.endswith(b".") or content.startswith(_PICKLE_STARTS) or b"{" in content:
                    yield Part(f"{name} ({key!a})".replace("'", ""), content)


def _dataset_items(name: str, dataset: Any) -> Iterator[Item]:
    others = [entry[0] for entry in dataset.external or ()]
    if dataset.is_virtual:
        others += [source.file_name for source in dataset.virtual_sources()]
    yield from map(_linked, others)
    if others or not dataset.size:
        return
    marks = {
        key: _as_bytes(dataset.attrs[key])
        for key in ("PSEUDOATOM", "FLAVOR", "__data_type__")
        if key in dataset.attrs
    }
    if marks.get("PSEUDOATOM") == b"object" or marks.get("FLAVOR") == b"Object":  # PyTables
        yield from (Part(name, row.tobytes(), is_unpickled=True) for row in dataset)
    elif marks.get("__data_type__", b"ndarray") not in (b"ndarray", b"Tensor"):  # Tianshou
        yield Part(name, _as_bytes(dataset[()]), is_unpickled=True)
    elif dataset.size == 1 and dataset.dtype.kind in "SOV" and not dataset.chunks:
        value = dataset[()]
        content = _as_bytes(next(iter(getattr(value, "flat", [value]))))
        if content.endswith(b".") or content.startswith(b"{"):
            yield Part(name, content)
    elif dataset.ndim == dataset.dtype.itemsize == 1:
        with suppress(OSError):  # A filter such as Blosc. Nothing marks these bytes as a pickle.
            if dataset[:2].tobytes() in _PICKLE_STARTS:
                yield Part(name, dataset[()].tobytes())


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    return bytes(value) if isinstance(value, bytes) else getattr(value, "tobytes", bytes)()


def _linked(path: str | bytes) -> LinkedFile:
    return LinkedFile(_as_bytes(path).decode("utf-8", "replace"))
