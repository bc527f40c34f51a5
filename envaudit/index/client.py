"""The operator's package index: lists a project's files and downloads one. Runs none of them."""

import hashlib
import logging
import os
import re
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
import urllib3
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from envaudit.index.errors import IndexFault, UnknownProject, UnusableFile
from envaudit.index.errors import TooLarge as TooLarge
from envaudit.index.setting import index_setting
from envaudit.model.limits import MIB
from envaudit.model.record import Record
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
_HASHES = ("sha512", "sha384", "sha256", "sha1", "md5")
_SILENCE_SECONDS = 60
_DOWNLOAD_SECONDS = 1800
_PLAIN_FILENAME = re.compile(r"\w[\w.+!-]{0,200}", re.ASCII)
_REMEDY = "Check the network, and the index that UV_DEFAULT_INDEX or PIP_INDEX_URL names."


class IndexFile(Record, frozen=True, kw_only=True):
    project: str
    version: str
    filename: str
    kind: Literal["wheel", "sdist"]
    url: str
    hashes: dict[str, str]
    requires_python: str | None = None
    yanked: bool = False
    uploaded: datetime | None = None
    size: int | None = None

    def supports(self, python_version: str) -> bool:
        try:
            return SpecifierSet(self.requires_python or "").contains(
                python_version, prereleases=True
            )
        except InvalidSpecifier:
            return True


class Index:
    """The configured indexes, with a cache of their files."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._files: dict[str, list[IndexFile]] = {}

    def files(self, project: str) -> list[IndexFile]:
        if project not in self._files:
            self._files[project] = list_files(project)
        return self._files[project]

    def metadata(self, wheel: IndexFile) -> bytes:
        try:
            with zipfile.ZipFile(self.fetch(wheel, 4096 * MIB)) as archive:
                pattern = re.compile(r"[^/]+\.dist-info/METADATA")
                (name,) = filter(pattern.fullmatch, archive.namelist())
                return archive.read(name)
        except (zipfile.BadZipFile, ValueError) as error:
            raise UnusableFile(f"{wheel.filename} is not a valid wheel.") from error

    def fetch(self, file: IndexFile, max_bytes: int) -> Path:
        self._cache.mkdir(parents=True, exist_ok=True)
        with temporary_folder("download", self._cache) as folder:
            saved = download(file, folder, max_bytes)
            entry = self._cache / hashlib.sha256(saved.read_bytes()).hexdigest()
            entry.mkdir(exist_ok=True)
            return saved.replace(entry / file.filename)

    def sha256(self, file: IndexFile, max_bytes: int) -> str:
        return file.hashes.get("sha256") or self.fetch(file, max_bytes).parent.name


def list_files(project: str) -> list[IndexFile]:
    """Every wheel and sdist of a project, oldest release first."""
    try:
        name = canonicalize_name(project, validate=True)
    except InvalidName as error:
        raise UnknownProject(f"{project!r} is not a valid project name.") from error
    try:
        packages = _project_page(name).packages
    except (pypi_simple.NoSuchProjectError, FileNotFoundError) as error:
        message = f"The package index has no project named {project!r}."
        raise UnknownProject(message, "Check the spelling.") from error
    except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise _failure(f"The releases of {project} could not be listed", error) from error
    files = [file for package in packages if (file := _usable(name, package))]
    return sorted(files, key=lambda file: (Version(file.version), file.filename))


def newest_release(files: Iterable[IndexFile], specifier: SpecifierSet) -> list[IndexFile]:
    """The files of the newest release that fits. A yanked file counts only when it is pinned."""
    pinned = any(item.operator in ("==", "===") and "*" not in item.version for item in specifier)
    usable = [file for file in files if pinned or not file.yanked]
    newest = max(specifier.filter({Version(file.version) for file in usable}), default=None)
    release = [file for file in usable if Version(file.version) == newest]
    return [file for file in release if not file.yanked] or release


def download(file: IndexFile, folder: Path, max_bytes: int) -> Path:
    """Save the file in `folder`, checked against the index's hash. A failure leaves nothing."""
    algorithm = next((name for name in _HASHES if name in file.hashes), None)
    digest = hashlib.new(algorithm or "sha256", usedforsecurity=False)
    destination = folder / file.filename
    log.debug("Downloading %s", file.filename)
    deadline = time.monotonic() + _DOWNLOAD_SECONDS
    try:
        with destination.open("wb") as saved, _chunks(file.url) as chunks:
            for chunk in chunks:
                if saved.tell() + len(chunk) > max_bytes:
                    raise TooLarge(f"{file.filename} is larger than {max_bytes / MIB:,.0f} MiB.")
                if time.monotonic() > deadline:
                    raise IndexFault(f"{file.filename} took too long to download.", _REMEDY)
                digest.update(chunk)
                saved.write(chunk)
        if algorithm and digest.hexdigest() != file.hashes[algorithm].lower():
            raise IndexFault(
                f"{file.filename} does not have the {algorithm} hash that the index states.",
                "Try again. If it still differs, tell whoever runs the index.",
            )
    except BaseException as error:
        destination.unlink(missing_ok=True)
        if isinstance(error, OSError | ValueError | urllib3.exceptions.HTTPError):
            raise _failure(f"{file.filename} could not be downloaded", error) from error
        raise
    return destination


def is_public_index(url: str) -> bool:
    """Whether this is the index that installers use when they are told nothing."""
    return url.rstrip("/") == pypi_simple.PYPI_SIMPLE_ENDPOINT.rstrip("/")


def _index_url() -> str:
    chosen = index_setting()
    url = re.sub(r"^[\w.-]+=", "", chosen or pypi_simple.PYPI_SIMPLE_ENDPOINT)  # uv's NAME=URL.
    return url if "://" in url else Path(url).absolute().as_uri()


def _project_page(name: str) -> pypi_simple.ProjectPage:
    index = _index_url()
    if index.startswith("file:"):
        page = _local_path(index) / name / "index.html"
        return pypi_simple.ProjectPage.from_html(name, page.read_bytes(), page.as_uri())
    with pypi_simple.PyPISimple(index, session=_session(index)) as client:
        return client.get_project_page(name, timeout=_SILENCE_SECONDS)


@contextmanager
def _chunks(url: str) -> Iterator[Iterable[bytes]]:
    if url.startswith("file:") and _index_url().startswith("file:"):
        with _local_path(url).open("rb") as file:
            yield iter(lambda: file.read(MIB), b"")
        return
    headers = {"Accept-Encoding": "identity"}
    with (
        _session(url) as session,
        session.get(url, stream=True, timeout=_SILENCE_SECONDS, headers=headers) as response,
    ):
        response.raise_for_status()
        # Some servers call a `.tar.gz` gzip-encoded. The hash is of the bytes as they are sent.
        yield response.raw.stream(64 * 1024, decode_content=False)


def _session(url: str) -> requests.Session:
    session = requests.Session()
    session.verify = next(filter(None, map(os.environ.get, _CERTIFICATE_VARIABLES)), True)
    adapter = requests.adapters.HTTPAdapter(max_retries=2)
    session.mount("https://", adapter)
    session.mount("http://", adapter)
    index, wanted = urlsplit(_index_url()), urlsplit(url)
    origins = {(part.scheme, part.hostname, part.port) for part in (index, wanted)}
    if index.username and len(origins) == 1:
        session.auth = (unquote(index.username), unquote(index.password or ""))
    return session


def _local_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _usable(name: str, package: pypi_simple.DistributionPackage) -> IndexFile | None:
    if package.package_type not in ("wheel", "sdist"):
        return None
    if not _PLAIN_FILENAME.fullmatch(package.filename):
        return None
    try:
        version = Version(package.version or "")
    except InvalidVersion:
        return None
    return IndexFile(
        project=name,
        version=str(version),
        filename=package.filename,
        kind="wheel" if package.package_type == "wheel" else "sdist",
        url=re.sub(r"//[^/]*@", "//", package.url),
        uploaded=package.upload_time,
        size=package.size,
        hashes=package.digests,
        requires_python=package.requires_python,
        yanked=package.is_yanked,
    )


def _failure(what: str, error: BaseException) -> IndexFault:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        cause = f"the server answered {error.response.status_code} {error.response.reason}"
    elif isinstance(error, requests.exceptions.SSLError):
        cause = "the server's certificate was not accepted (SSL_CERT_FILE names a bundle)"
    elif isinstance(error, requests.ConnectionError | requests.Timeout):
        cause = "the server could not be reached"
    else:
        cause = re.sub(r"//[^/\s]*@", "//", str(error))[:200]
    return IndexFault(f"{what}: {cause}.", _REMEDY)
