"""The cache of packages from the index. Nothing that a submission builds is ever put in it."""

import hashlib
import logging
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from envaudit.dependencies.uv import Uv
from envaudit.index.setting import index_setting
from envaudit.model.progress import Progress
from envaudit.model.record import Record
from envaudit.system.files import write_atomically
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

DAY = 24 * 3600
RESOLUTION_SECONDS = DAY
UNUSED_SECONDS = 30 * DAY
PARALLEL_INSTALLS = 4


class Pin(Record, frozen=True, kw_only=True):
    name: str
    version: str
    built_wheel: str | None = None
    """The file under `wheels/`, for a release that had to be built."""


class Resolution(Record, frozen=True, kw_only=True):
    pins: tuple[Pin, ...] = ()
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """A sentence for each dependency that could not be had."""


class PackageCache:
    def __init__(self, cache: Path) -> None:
        self.uv = Uv(cache / "uv")
        # Two indexes can hold different files under one name and version.
        python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
        self._root = cache / f"{python}-{_digest(index_setting())[:8]}"
        self.wheels = self._root / "wheels"
        for name in ("resolutions", "packages", "sets", "wheels"):
            (self._root / name).mkdir(parents=True, exist_ok=True)

    def load_resolution(self, key: object, *, however_old: bool = False) -> Resolution | None:
        file = self._root / "resolutions" / _digest(key)
        with suppress(OSError, msgspec.DecodeError):
            if however_old or time.time() - file.stat().st_mtime < RESOLUTION_SECONDS:
                resolution = msgspec.json.decode(file.read_bytes(), type=Resolution)
                built = [pin.built_wheel for pin in resolution.pins if pin.built_wheel]
                return resolution if all((self.wheels / w).exists() for w in built) else None
        return None

    def save_resolution(self, key: object, resolution: Resolution) -> None:
        file = self._root / "resolutions" / _digest(key)
        write_atomically(file, msgspec.json.encode(resolution))

    def folder_with(self, pins: tuple[Pin, ...], progress: Progress) -> Path:
        """One folder that holds these packages, as hard links to their own folders."""

        def assemble(target: Path) -> None:
            progress(f"Installing {len(pins)} packages")
            self._remove_unused()
            pool = ThreadPoolExecutor(PARALLEL_INSTALLS)
            try:
                for package in pool.map(self._package, pins):
                    _link_tree(package, target)
            finally:
                pool.shutdown(cancel_futures=True)

        return _made_once(self._root / "sets" / _digest(pins), assemble)

    def _package(self, pin: Pin) -> Path:
        source = self.wheels / pin.built_wheel if pin.built_wheel else f"{pin.name}=={pin.version}"
        folder = self._root / "packages" / f"{pin.name}={pin.version}"
        return _made_once(folder, lambda target: self.uv.install(str(source), target))

    def _remove_unused(self) -> None:
        for entry in _entries(self._root / "sets", self._root / "packages"):
            with suppress(OSError):
                if time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
                    # Renamed first, so that a half-removed folder is never taken for a whole one.
                    shutil.rmtree(entry.rename(entry.with_name(f".old-{os.urandom(6).hex()}")))


def _made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """The folder appears whole or not at all, also when two runs make it at once."""
    is_cached = folder.is_dir()
    log.debug("Cache %s: %s", "hit" if is_cached else "miss", folder)
    if not is_cached:
        with temporary_folder("staging", folder.parent) as staging:
            made = Path(staging, "made")
            made.mkdir()
            made.chmod(0o755)
            make(made)
            try:
                made.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
    with suppress(OSError):
        folder.touch()
    return folder


def _link_tree(source: Path, target: Path) -> None:
    for folder, _, names in os.walk(source):
        destination = str(target) + folder[len(str(source)) :]
        os.makedirs(destination, exist_ok=True)
        os.chmod(destination, 0o755)
        for name in names:
            original, link = os.path.join(folder, name), os.path.join(destination, name)
            try:
                os.link(original, link, follow_symlinks=False)
            except FileExistsError:
                pass  # Namespace packages share files.
            except OSError:
                shutil.copy2(original, link, follow_symlinks=False)


def _entries(*folders: Path) -> Iterable[Path]:
    return [entry for folder in folders for entry in folder.iterdir()]


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]
