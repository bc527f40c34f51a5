"""Loading a pickle file with the library that wrote it."""

from __future__ import annotations

import base64
import importlib
import io
import json
import pickle
import sys
import tarfile
import zipfile
import zlib
from typing import IO, Any, Callable

# The module whose `open` reads a compressed file, by the file's first bytes.
COMPRESSED = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b"]\x00\x00": "lzma",
    b'\x04"M\x18': "lz4.frame",
}
PROTOCOL_MARKS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def load(path: str, loader: str) -> list[Any]:
    """Every object in the file: there can be several pickles in a row."""
    with open(path, "rb") as file:
        return _load_stream(file, loader)


def _load_stream(file: IO[bytes], loader: str) -> list[Any]:
    start = file.read(512)
    file.seek(0)
    if loader == "joblib":  # It knows its own compressions.
        return [importlib.import_module("joblib").load(file)]
    for magic, module in COMPRESSED.items():
        if start.startswith(magic):
            return _load_stream(importlib.import_module(module).open(file), loader)
    if start[:4] == b"(\xb5/\xfd" or start[1:4] == b"*M\x18":  # A frame, or a skippable one.
        decompressor = importlib.import_module("zstandard").ZstdDecompressor()
        content = decompressor.stream_reader(file, read_across_frames=True).read()
        return _load_stream(io.BytesIO(content), loader)
    if start[:1] == b"x" and int.from_bytes(start[:2], "big") % 31 == 0:  # A zlib header.
        return _load_stream(io.BytesIO(zlib.decompress(file.read())), loader)
    if loader == "torch":
        torch = importlib.import_module("torch")
        return [torch.load(file, map_location="cpu", weights_only=False)]
    if loader == "stable-baselines3":
        return [_stable_baselines3(file)]
    if loader == "numpy" or start.startswith(b"\x93NUMPY"):
        if start.startswith(b"PK"):
            return [dict(_numpy(file))]
        return _in_a_row(file, _numpy)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            return _members([archive.open(name) for name in archive.namelist()], loader)
    if start[257:262] == b"ustar":
        with tarfile.open(fileobj=file) as tar:
            return _members(list(filter(None, map(tar.extractfile, tar))), loader)
    try:
        return _in_a_row(file, _one_pickle)
    except pickle.UnpicklingError as error:
        if "memo" not in str(error).lower():
            raise
    file.seek(0)
    unpickler = pickle.Unpickler(file)  # One `Pickler` wrote them all, so they share a memo.
    return _in_a_row(file, lambda _: unpickler.load())


def _members(members: list[IO[bytes]], loader: str) -> list[Any]:
    """Skip members that do not load, unless they start like a pickle or nothing loads."""
    objects: list[Any] = []
    failure: Exception = pickle.UnpicklingError("the archive is empty")
    failed_pickles: list[Exception] = []
    for member in members:
        is_pickle = member.read(2) in PROTOCOL_MARKS
        member.seek(0)
        try:
            objects += _load_stream(member, loader)
        except Exception as error:
            failure = error
            if is_pickle:
                failed_pickles.append(error)
    if failed_pickles:
        raise failed_pickles[0]
    if not objects:
        raise failure
    return objects


def _in_a_row(file: IO[bytes], load_one: Callable[[IO[bytes]], Any]) -> list[Any]:
    objects = [load_one(file)]
    while True:
        start = file.tell()
        if not file.read(64).strip(b" \t\r\n\0"):
            return objects
        file.seek(start)
        objects.append(load_one(file))


def _one_pickle(file: IO[bytes]) -> Any:
    start = file.tell()
    try:
        return pickle.load(file)
    except UnicodeDecodeError:  # Written by Python 2.
        file.seek(start)
        return pickle.load(file, encoding="latin1")
    except (AttributeError, ImportError, TypeError):
        file.seek(start)
        if "dill" in sys.modules:  # It has names of its own, such as for a script's globals.
            return sys.modules["dill"].load(file)
        if "pandas" in sys.modules:  # It knows what its earlier versions wrote.
            return sys.modules["pandas"].read_pickle(file)
        raise


def _numpy(file: IO[bytes]) -> Any:
    return importlib.import_module("numpy").load(file, allow_pickle=True, encoding="latin1")


def _stable_baselines3(file: IO[bytes]) -> dict[str, Any]:
    """The steps of its loader that unpickle. No algorithm is built."""
    with zipfile.ZipFile(file) as archive:
        data: dict[str, Any] = json.loads(archive.read("data"))
        for key, value in data.items():
            if isinstance(value, dict) and ":serialized:" in value:
                data[key] = pickle.loads(base64.b64decode(value[":serialized:"]))
        for name in archive.namelist():
            if name.endswith(".pth"):
                torch = importlib.import_module("torch")
                data[name] = torch.load(archive.open(name), map_location="cpu", weights_only=True)
    return data
