"""The one way to the operator's package indexes: lists, reads and fetches files, and runs none."""

import hashlib
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from envaudit.index.cache import SHA256, DownloadCache
from envaudit.index.errors import IndexFault, TooLarge, UnknownProject, UnusableFile
from envaudit.index.pages import HASH_LENGTHS, PLAIN_FILENAME, IndexFile
from envaudit.index.projects import ProjectFinder, local_path
from envaudit.index.setting import (
    configured_indexes,
    index_identity,
    is_offline,
    without_credentials,
)
from envaudit.index.transport import (
    CHECK_THE_LOGIN,
    CHECK_THE_URL,
    BadStatus,
    RequestFailure,
    Response,
    Transport,
)
from envaudit.index.wheel_metadata import (
    MAX_METADATA_BYTES,
    PART_BYTES,
    RangesUnusable,
    RemoteFile,
    read_metadata,
)
from envaudit.model.limits import MIB

__all__ = ["Index", "IndexFile", "newest_release", "uploaded_by"]

log = logging.getLogger(__name__)

_MAX_WHEEL_BYTES = 4096 * MIB  # When it is fetched only for its METADATA.
_HAS_NAME_FIELD = re.compile(rb"^name:", re.IGNORECASE | re.MULTILINE)


class Index:
    """The configured indexes as one, with a cache in the folder `cache`. Thread-safe.

    Any method raises IndexFault if an index, the network or the cache fails.
    """

    def __init__(self, cache: Path) -> None:
        self._settings = configured_indexes()
        self._identity = index_identity()
        self._cache = DownloadCache(cache)
        self._transport = Transport(self._settings)
        self._finder = ProjectFinder(self._settings, self._transport, self._cache)
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._listings: dict[str, list[IndexFile] | None] = {}
        # These two are by a file's URL and name.
        self._secret_urls: dict[tuple[str, str], str] = {}
        self._computed_sha256: dict[tuple[str, str], str] = {}
        self._cache.remove_unused()

    def files(self, project: str) -> list[IndexFile]:
        """Every wheel and sdist of a project, oldest release first. Raises UnknownProject."""
        try:
            name = canonicalize_name(project, validate=True)
        except InvalidName:
            raise UnknownProject(f"{project!r} is not a valid project name.") from None
        with self._only_thread("list", name), _fault(f"The releases of {name} could not be listed"):
            if name not in self._listings:
                self._listings[name] = self._list(name)
        if (files := self._listings[name]) is None:
            message = f"The package index has no project named {project!r}."
            raise UnknownProject(message, "Check the spelling.")
        return list(files)

    def metadata(self, wheel: IndexFile) -> bytes:
        """The wheel's METADATA file, by the cheapest way there is. Raises UnusableFile."""
        sha256 = self._known_sha256(wheel)
        if sha256 and (cached := self._cache.record(_metadata_key(sha256))) is not None:
            return cached
        with _fault(f"The metadata of {wheel.filename} could not be read"):
            metadata = None
            if not (is_offline() or wheel.url.startswith("file:")):
                metadata = self._metadata_file(wheel) or self._metadata_by_ranges(wheel)
        if metadata is None:
            # Only the whole wheel can be checked against its hash, so only it can be to blame.
            path = self.fetch(wheel, _MAX_WHEEL_BYTES)
            try:
                metadata = read_metadata(path, wheel.filename)
            except OSError as error:
                message = f"The cached {wheel.filename} cannot be read: {error.strerror}."
                raise IndexFault(message, "Try again.") from None
        if sha256:
            self._cache.keep_record(_metadata_key(sha256), metadata)
        return metadata

    def fetch(self, file: IndexFile, max_bytes: int) -> Path:
        """The file in the cache, checked against its hash. Do not change it. Raises TooLarge."""
        if not PLAIN_FILENAME.fullmatch(file.filename):
            raise UnusableFile(f"{file.filename!r} is not the name of a distribution.")
        if (file.size or 0) > max_bytes:
            raise _too_large(file, max_bytes)
        with self._only_thread("fetch", file.filename):
            sha256 = self._known_sha256(file)
            if sha256 and (path := self._cache.file(sha256, file.filename)):
                log.debug("%s is in the cache", file.filename)
                if path.stat().st_size > max_bytes:
                    raise _too_large(file, max_bytes)
                return path
            if sha256:
                file = replace(file, hashes=file.hashes | {"sha256": sha256})
            log.debug("Downloading %s", file.filename)
            with _fault(f"{file.filename} could not be downloaded"):
                try:
                    path = self._download(file, max_bytes)
                except _OtherBytes:
                    # Cached METADATA may have been read, in parts, from these same wrong bytes.
                    self._cache.drop_record(_metadata_key(sha256 or ""))
                    raise
            self._computed_sha256[file.url, file.filename] = path.parent.name
            return path

    def sha256(self, file: IndexFile, max_bytes: int) -> str:
        """The hash that the index states, or else that of the bytes which it serves now."""
        return self._known_sha256(file) or self.fetch(file, max_bytes).parent.name

    def _only_thread(self, action: str, name: str) -> threading.Lock:
        """Threads that want the same thing wait for the first, and find its result."""
        return self._locks.setdefault((action, name), threading.Lock())

    def _known_sha256(self, file: IndexFile) -> str | None:
        if (stated := file.hashes.get("sha256")) is None:
            return self._computed_sha256.get((file.url, file.filename))
        if not SHA256.fullmatch(stated.lower()):
            raise IndexFault(f"The sha256 hash that is stated for {file.filename} is malformed.")
        return stated.lower()

    def _list(self, name: str) -> list[IndexFile] | None:
        """A listing is cached only for use offline. Online, a new release counts at once."""
        key = f"files of {name} on {self._identity}"
        is_remote = not all(setting.is_folder for setting in self._settings)
        if is_remote and is_offline() and (cached := self._cache.record(key)):
            with suppress(msgspec.DecodeError):
                return msgspec.msgpack.decode(cached, type=list[IndexFile])
        files = self._finder.find(name)
        if files is None:
            self._cache.drop_record(key)
            return None
        files = [self._without_credentials(file) for file in files]
        if is_remote:
            with suppress(IndexFault):
                self._cache.keep_record(key, msgspec.msgpack.encode(files))
        return files

    def _without_credentials(self, file: IndexFile) -> IndexFile:
        if (url := without_credentials(file.url)) == file.url:
            return file
        self._secret_urls[url, file.filename] = file.url
        return replace(file, url=url)

    def _address(self, file: IndexFile) -> str:
        """The URL as the page gave it, with any credentials."""
        return self._secret_urls.get((file.url, file.filename), file.url)

    def _metadata_file(self, wheel: IndexFile) -> bytes | None:
        if (hashes := wheel.metadata_hashes) is None:
            return None

        def read(response: Response) -> bytes | None:
            content = response.read(MAX_METADATA_BYTES)
            if len(content) > MAX_METADATA_BYTES:
                return None
            if not hashes:
                is_sound = response.has_known_end and _HAS_NAME_FIELD.search(content)
                return content if is_sound and not _is_web_page(content) else None
            check = _HashCheck(hashes)
            check.update(content)
            check.finish(may_be_cut=not response.has_known_end)
            return content

        path, mark, query = self._address(wheel).partition("?")
        try:
            return self._transport.get(f"{path}.metadata{mark}{query}", {}, read)
        except BadStatus as failure:
            if failure.transient:
                raise
            return None  # Some mirrors copy the page, but not these files.

    def _metadata_by_ranges(self, wheel: IndexFile) -> bytes | None:
        if wheel.size and wheel.size <= PART_BYTES:
            return None  # The whole costs no more, and can be checked.
        try:
            remote = RemoteFile(self._transport, self._address(wheel), wheel.size)
            return read_metadata(remote, wheel.filename)
        except BadStatus as failure:
            if failure.transient and failure.status != 501:
                raise
        except (RangesUnusable, UnusableFile):
            pass
        log.debug("%s cannot be read in parts", wheel.filename)
        return None

    def _download(self, file: IndexFile, max_bytes: int) -> Path:
        if file.url.startswith("file:"):
            return self._save(file, self._local_chunks(file), max_bytes, may_be_cut=False)

        def read(response: Response) -> Path:
            # Some servers call a `.tar.gz` gzip-encoded. The hash is of the bytes as they are sent.
            chunks = response.chunks(decode=False)
            return self._save(file, chunks, max_bytes, may_be_cut=not response.has_known_end)

        address, headers = self._address(file), {"Accept-Encoding": "identity"}
        try:
            return self._transport.get(address, headers, read)
        except BadStatus as failure:
            if failure.transient:
                raise
            # A URL from a lock has lost any signature, and the project's page has a fresh one.
            with suppress(IndexFault, UnknownProject):
                self.files(file.project)
            if self._address(file) == address:
                raise
        return self._transport.get(self._address(file), headers, read)

    def _local_chunks(self, file: IndexFile) -> Iterator[bytes]:
        """Of the pages, only those of an index in a folder can give a `file:` URL."""
        path = local_path(file.url)
        has_folder = any(setting.is_folder for setting in self._settings)
        is_here = urlsplit(file.url).netloc in ("", "localhost")
        if not (has_folder and is_here and path.name == file.filename):
            raise RequestFailure("it is not a file of an index in a folder", CHECK_THE_URL)
        try:
            if not path.is_file():
                raise RequestFailure(f"there is no file {path}")
            with path.open("rb") as opened:
                yield from iter(lambda: opened.read(MIB), b"")
        except OSError as error:
            raise RequestFailure(f"{path} cannot be read: {error.strerror}") from None

    def _save(
        self, file: IndexFile, chunks: Iterable[bytes], max_bytes: int, *, may_be_cut: bool
    ) -> Path:
        check, size, start = _HashCheck(file.hashes), 0, b""
        with self._cache.incoming() as path:
            with path.open("wb") as saved:
                for chunk in chunks:
                    start = start or chunk[:256]
                    size += len(chunk)
                    if size > (file.size or max_bytes):
                        break
                    check.update(chunk)
                    saved.write(chunk)
            is_as_stated = bool(file.hashes) and not check.differing()
            if _is_web_page(start) and not is_as_stated:
                raise _OtherBytes("the index sent a web page in its place", CHECK_THE_LOGIN)
            if size > max_bytes and not file.size:
                raise _too_large(file, max_bytes)
            sha256 = check.finish(may_be_cut=may_be_cut)
            if size != (file.size or size) or not (size or is_as_stated):
                cause = "it does not have the size that the index states"
                raise _OtherBytes(cause, transient=may_be_cut)
            return self._cache.keep(path, sha256, file.filename)


def uploaded_by(files: list[IndexFile], day: date | None) -> list[IndexFile]:
    """Those that were there at the end of that day, in UTC."""
    if day is None:
        return files
    if files and not any(file.uploaded for file in files):
        raise IndexFault(
            f"The index does not say when the files of {files[0].project} were uploaded.",
            "Leave out --as-of, or use an index that gives upload times.",
        )
    return [f for f in files if f.uploaded and f.uploaded.astimezone(UTC).date() <= day]


def newest_release(files: Iterable[IndexFile], specifier: SpecifierSet) -> list[IndexFile]:
    """The files of the newest release that fits. A yanked file counts only when it is pinned."""
    pinned = any(item.operator in ("==", "===") and "*" not in item.version for item in specifier)
    usable = [file for file in files if pinned or not file.yanked]
    priorities = {Version(file.version): file.priority for file in usable}
    newest = max(specifier.filter(priorities), key=lambda v: (-priorities[v], v), default=None)
    release = [file for file in usable if Version(file.version) == newest]
    return [file for file in release if not file.yanked] or release


class _OtherBytes(RequestFailure):
    """What was sent is not what the index states."""


class _HashCheck:
    """Computes the sha256 of what it is given, and the strongest hash that is stated."""

    def __init__(self, stated: dict[str, str]) -> None:
        self._stated = stated
        strongest = next((name for name in HASH_LENGTHS if name in stated), "sha256")
        self._digests = {
            name: hashlib.new(name, usedforsecurity=False) for name in ("sha256", strongest)
        }

    def update(self, chunk: bytes) -> None:
        for digest in self._digests.values():
            digest.update(chunk)

    def differing(self) -> str | None:
        for name, digest in self._digests.items():
            if name in self._stated and digest.hexdigest() != self._stated[name]:
                return name
        return None

    def finish(self, *, may_be_cut: bool) -> str:
        """The sha256."""
        if name := self.differing():
            cause = f"what was sent does not have the stated {name} hash"
            raise _OtherBytes(cause, transient=may_be_cut)
        return self._digests["sha256"].hexdigest()


@contextmanager
def _fault(what: str) -> Iterator[None]:
    try:
        yield
    except RequestFailure as failure:
        raise IndexFault(f"{what}: {failure.cause}.", failure.remedy) from None


def _metadata_key(sha256: str) -> str:
    return f"metadata of {sha256}"


def _is_web_page(start: bytes) -> bool:
    """HTML, XML or JSON. No archive starts like them, and no METADATA file."""
    return start[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<", b"{"))


def _too_large(file: IndexFile, max_bytes: int) -> TooLarge:
    return TooLarge(f"{file.filename} is larger than {max_bytes / MIB:,.0f} MiB.")
