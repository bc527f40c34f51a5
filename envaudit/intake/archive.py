"""Decides by content whether a file is an archive to unpack, and unpacks it."""

import bz2
import errno
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from envaudit.formats import zstandard
from envaudit.intake.names import leaves_root
from envaudit.intake.quota import Quota
from envaudit.intake.tars import parse_header, unpack_tar
from envaudit.intake.tree import Tree
from envaudit.intake.zips import open_zip, unpack_zip
from envaudit.model.errors import TargetError

_DECOMPRESSORS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_UNSUPPORTED = {b"7z\xbc\xaf\x27\x1c": "7-Zip", b"Rar!\x1a\x07": "RAR"}
_ARCHIVE_SUFFIX = re.compile(r"\.(whl|egg|zip|tar|tgz|tbz2?|txz|tzst|tar\.\w+)$", re.IGNORECASE)
_REPACK = (
    "envaudit reads zip and tar (plain, gzip, bzip2, xz or zstd). "
    "Get a fresh copy, or unpack it and scan the folder."
)
_CODE_SUFFIXES = (".py", ".pyw", ".pyc", ".pth", ".ipynb", ".so", ".pyd", ".sh", ".toml", ".cfg")
_INSTALLABLE = re.compile(r"(?:\.dist-info|egg-info)/", re.IGNORECASE)
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    ValueError,
    IndexError,
    OverflowError,
    RuntimeError,  # An encrypted member, an unknown compression, or endless tar headers.
)


def unpack(file: Path, name: str, tree: Tree) -> bool:
    """Unpack the file into the tree. False if it is to be examined as one file instead."""
    try:
        return _unpack(file, name, tree)
    except _DAMAGE as error:
        raise _damaged(name, str(error) or "it ends early") from error
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):  # bz2's errors have no number.
            raise
        raise _damaged(name, str(error)) from error


def _unpack(file: Path, name: str, tree: Tree) -> bool:
    limits = tree.quota.limits
    with file.open("rb") as stream:
        start = stream.peek(8)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with open_zip(stream, Quota(limits)) as archive:
                if _is_saved_data(archive.namelist()):
                    return False
                unpack_zip(stream, archive, tree, Quota(limits, file.stat().st_size))
            return True

    with _decompressed(file, start) as content:
        block = content.read(tarfile.BLOCKSIZE)
        if parse_header(block):
            content.seek(0)
            unpack_tar(content, tree)
            return True

    for magic, format_name in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise TargetError(f"{name!r} is a {format_name} archive.", _REPACK)
    # A failed download is not approved as data. But `checkpoint.pth.tar` is usually a pickle.
    if _ARCHIVE_SUFFIX.search(name) and not _starts_as_pickle(block):
        raise TargetError(f"{name!r} is named as an archive, but is damaged or is none.", _REPACK)
    return False


@contextmanager
def _decompressed(file: Path, start: bytes) -> Iterator[BufferedIOBase]:
    if zstandard.starts(start):
        zstd = zstandard.library()
        try:
            with zstd.ZstdFile(file) as content:
                yield content
        except zstd.ZstdError as error:
            raise ValueError(error) from error
    else:
        opener = next((o for magic, o in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        with opener(file) if opener else file.open("rb") as content:
            yield content


def _starts_as_pickle(start: bytes) -> bool:
    """Whether it starts as a pickle does: with its protocol, or with a global to import."""
    return (
        re.match(rb"\x80[\x02-\x05]|[(\]}]{0,4}[\s\S]{0,8}?[ci][\w.]+\n[\w.]+\n", start) is not None
    )


def _is_saved_data(names: list[str]) -> bool:
    """Whether a zip is what numpy, torch, Stable-Baselines3 or Keras saves, and no more."""
    members = set(names)
    if any(leaves_root(name) or _INSTALLABLE.search(name) for name in members):
        return False
    if members and all(name.endswith(".npy") for name in members):
        return True
    folder = names[0].partition("/")[0] if names else ""
    if f"{folder}/data.pkl" in members and members & {
        f"{folder}/version",
        f"{folder}/.data/version",
    }:
        # TorchScript keeps its own language, which only looks like Python, under `code/`.
        others = {name for name in members if not name.startswith(f"{folder}/code/")}
    elif "data" in members and members & {"_stable_baselines3_version", "policy.pth", "parameters"}:
        others = {name for name in members if "/" in name or not name.endswith(".pth")}
    elif members >= {"config.json", "metadata.json", "model.weights.h5"}:
        others = members
    else:
        return False
    return not any(name.lower().endswith(_CODE_SUFFIXES) for name in others)


def _damaged(name: str, cause: str) -> TargetError:
    return TargetError(
        f"{name!r} cannot be unpacked: {cause[:200].rstrip('.')}.",
        "It may be cut short, damaged or encrypted. Get a fresh copy and try again.",
    )
