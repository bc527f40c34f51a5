"""Loading a pickle file with the library that wrote it."""

from __future__ import annotations

import base64
import importlib
import io
import json
import pickle
import tarfile
import zipfile
import zlib
from typing import IO, Any

# First bytes: the module whose `open` reads that format.
COMPRESSED = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b'\x04"M\x18': "lz4.frame",
}


def load(path: str, loader: str) -> list[Any]:
    """Every object in the file: there can be several pickles in a row."""
    if loader == "joblib":
        return [importlib.import_module("joblib").load(path)]
    if loader == "torch":
        torch = importlib.import_module("torch")
        return [torch.load(path, map_location="cpu", weights_only=False)]
    if loader == "stable-baselines3":
        return [_stable_baselines3(path)]
    with open(path, "rb") as file:
        return _load_stream(file, loader)


def _load_stream(file: IO[bytes], loader: str) -> list[Any]:
    start = file.read(512)
    file.seek(0)
    for magic, module in COMPRESSED.items():
        if start.startswith(magic):
            return _load_stream(importlib.import_module(module).open(file), loader)
    if loader == "numpy" or start.startswith(b"\x93NUMPY"):
        loaded = importlib.import_module("numpy").load(file, allow_pickle=True)
        return [dict(loaded) if hasattr(loaded, "files") else loaded]
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            return _members([archive.open(name) for name in archive.namelist()], loader)
    if start[257:262] == b"ustar":
        with tarfile.open(fileobj=file) as tar:
            return _members(list(filter(None, map(tar.extractfile, tar))), loader)
    if start[:1] == b"x" and int.from_bytes(start[:2], "big") % 31 == 0:
        content = zlib.decompress(file.read())
        return _load_stream(io.BytesIO(content), loader)
    return _pickles_in_a_row(file)


def _members(members: list[IO[bytes]], loader: str) -> list[Any]:
    """An archive holds other files too, so it fails only if no member loads."""
    objects: list[Any] = []
    failure: Exception = pickle.UnpicklingError("the archive is empty")
    for member in members:
        try:
            objects += _load_stream(member, loader)
        except Exception as error:
            failure = error
    if not objects:
        raise failure
    return objects


def _pickles_in_a_row(file: IO[bytes]) -> list[Any]:
    objects = [_one_pickle(file)]
    while True:
        start = file.tell()
        if not file.read(64).strip():
            return objects
        file.seek(start)
        objects.append(_one_pickle(file))


def _one_pickle(file: IO[bytes]) -> Any:
    start = file.tell()
    try:
        return pickle.load(file)
    except UnicodeDecodeError:  # Written by Python 2.
        file.seek(start)
        return pickle.load(file, encoding="latin1")


def _stable_baselines3(path: str) -> dict[str, Any]:
    """The steps of its loader that unpickle. No algorithm is built."""
    with zipfile.ZipFile(path) as archive:
        data: dict[str, Any] = json.loads(archive.read("data"))
        for key, value in data.items():
            if isinstance(value, dict) and ":serialized:" in value:
                data[key] = pickle.loads(base64.b64decode(value[":serialized:"]))
        for name in archive.namelist():
            if name.endswith(".pth"):
                torch = importlib.import_module("torch")
                data[name] = torch.load(archive.open(name), map_location="cpu", weights_only=True)
    return data
