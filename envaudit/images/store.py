"""Layers as plain tar files, named by their digest. The host never unpacks one: the guest does."""

import gzip
import hashlib
import io
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from envaudit.formats import zstandard
from envaudit.model.limits import MIB
from envaudit.system.temporary import temporary_folder

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class TooLarge(Exception):
    """A layer is over the store's limit."""


class Damaged(Exception):
    """Bytes do not have their digest, or do not decompress."""


class LayerWriter(io.RawIOBase):
    """`path` is set once the layer is whole."""

    path: Path

    def __init__(self, file: IO[bytes], room: int) -> None:
        self._file, self._room = file, room
        self.hash = hashlib.sha256()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._room -= len(data)
        if self._room < 0:
            raise TooLarge
        self.hash.update(data)
        return self._file.write(data)


class LayerStore:
    def __init__(self, folder: Path, largest_mib: int, unused_seconds: float) -> None:
        self.largest_mib, self._folder = largest_mib, folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # An image may be private.
        for file in folder.glob("*.tar"):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > unused_seconds:
                    file.unlink()

    def find(self, sha256: str) -> Path | None:
        path = self._folder / f"{sha256}.tar"
        with suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                os.utime(path)
                return path
        return None

    @contextmanager
    def writer(self, used_bytes: int = 0) -> Iterator[LayerWriter]:
        """`used_bytes` are those of the layers below, which count against the same limit."""
        with temporary_folder("layer", self._folder) as staging:
            with (staging / "layer").open("wb") as file:
                yield (writer := LayerWriter(file, self.largest_mib * MIB - used_bytes))
            (staging / "layer").chmod(0o644)
            writer.path = self._folder / f"{writer.hash.hexdigest()}.tar"
            (staging / "layer").replace(writer.path)

    def add(self, blob: Opener, digest: str | None = None, used_bytes: int = 0) -> Path:
        """Decompress a blob, once it has been checked against `digest`."""
        with temporary_folder("blob", self._folder) as staging:
            with blob() as source, (staging / "blob").open("wb") as file:
                packed = LayerWriter(file, self.largest_mib * MIB - used_bytes)
                while chunk := source.read(MIB):
                    packed.write(chunk)
            if digest not in (None, f"sha256:{packed.hash.hexdigest()}"):
                raise Damaged(f"the layer {digest} does not have that digest")
            return self.add_file(staging / "blob", used_bytes)

    def add_file(self, path: Path, used_bytes: int = 0) -> Path:
        with _decompressed(path) as plain, self.writer(used_bytes) as writer:
            while chunk := plain.read(MIB):
                writer.write(chunk)
        return writer.path


@contextmanager
def _decompressed(path: Path) -> Iterator[IO[bytes]]:
    import bz2
    import lzma

    with path.open("rb") as file:
        head = file.read(4096)
    zstd = zstandard.library()
    openers = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
    opener = next((opens for magic, opens in openers.items() if head.startswith(magic)), open)
    try:
        with (zstd.open if zstandard.starts(head) else opener)(path, "rb") as plain:  # type: ignore[operator]
            yield plain
    except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise Damaged(f"a layer does not decompress: {error}") from error
