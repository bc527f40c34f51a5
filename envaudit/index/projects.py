"""Asking the configured indexes for a project's files, and deciding what a 404 means.

A wrong URL, a missing login and an outage can each make a server answer 404 to everything. So
"no such project" is believed only of an index that shows that it works.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec.structs import replace
from packaging.version import Version

from envaudit.index import pages
from envaudit.index.cache import DownloadCache
from envaudit.index.errors import IndexFault, UnconfirmedAbsence
from envaudit.index.pages import IndexFile, NotAnIndexPage
from envaudit.index.setting import IndexSetting, index_strategy, public_index_url
from envaudit.index.transport import (
    CHECK_THE_LOGIN,
    CHECK_THE_URL,
    BadStatus,
    RequestFailure,
    Response,
    Transport,
    origin_of,
)
from envaudit.model.limits import MIB

log = logging.getLogger(__name__)

_MAX_PAGE_BYTES = 128 * MIB
_MAX_ROOT_BYTES = MIB  # A mirror's root page is huge, and its start shows what it is.
_ON_EVERY_MIRROR = "pip"
_HEADERS = {
    "Accept": (
        "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, "
        "text/html;q=0.1"
    ),
    "Accept-Encoding": "gzip",
}


class ProjectFinder:
    """Combines the indexes as UV_INDEX_STRATEGY says. A failure of any one ends the search."""

    def __init__(
        self, settings: Sequence[IndexSetting], transport: Transport, cache: DownloadCache
    ) -> None:
        self._strategy = index_strategy()
        self._indexes = [
            _FolderIndex(setting) if setting.is_folder else _WebIndex(setting, transport, cache)
            for setting in settings
        ]

    def find(self, project: str) -> list[IndexFile] | None:
        """The files, oldest release first. None if the indexes work and none has the project."""
        found: list[IndexFile] | None = None
        for position, index in enumerate(self._indexes):
            files = index.files(project)
            if files is None:
                if len(self._indexes) > 1:
                    index.check_still_works()
                continue
            log.debug("Index %d lists %d files of %s", position + 1, len(files), project)
            if self._strategy == "unsafe-first-match":
                files = [replace(file, priority=position) for file in files]
            if found:  # A release comes whole from the first index that has it.
                earlier = set(_versions(found).values())
                versions = _versions(files)
                files = found + [file for file in files if versions[file.version] not in earlier]
            found = files
            if self._strategy == "first-index":
                break
        if found is None:
            for index in self._indexes:
                index.check_works()
            return None
        ranks = {text: rank for rank, text in enumerate(sorted(_versions(found), key=Version))}
        return sorted(found, key=lambda file: (ranks[file.version], file.filename))


def local_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _versions(files: list[IndexFile]) -> dict[str, Version]:
    return {text: Version(text) for text in sorted({file.version for file in files})}


class _FolderIndex:
    def __init__(self, setting: IndexSetting) -> None:
        self._folder = local_path(setting.url)

    def files(self, project: str) -> list[IndexFile] | None:
        page = self._folder / project / "index.html"
        try:
            if not page.parent.exists():
                return None
            return pages.project_files(project, page.read_bytes(), page.as_uri())
        except OSError as error:
            raise RequestFailure(
                f"{page} cannot be read: {error.strerror}", CHECK_THE_URL
            ) from None
        except NotAnIndexPage as error:
            raise RequestFailure(f"{page} holds {error}", CHECK_THE_URL) from None

    def check_works(self) -> None:
        with suppress(OSError):
            if self._folder.is_dir():
                return
        raise RequestFailure(f"there is no folder {self._folder}", CHECK_THE_URL)

    check_still_works = check_works


class _WebIndex:
    def __init__(self, setting: IndexSetting, transport: Transport, cache: DownloadCache) -> None:
        self._setting = setting
        self._transport = transport
        self._cache = cache
        self._has_worked = False  # In this object's life.
        # The cache has the name of a project that it served, to ask for again when in doubt.
        self._served_key = f"served by {setting.url}"

    def files(self, project: str) -> list[IndexFile] | None:
        try:
            files = self._project_page(project)
        except BadStatus as failure:
            if failure.is_not_found or self._is_absent_from_bucket(project, failure):
                return None
            raise
        if not self._has_worked:
            self._has_worked = True
            with suppress(IndexFault):
                self._cache.keep_record(self._served_key, project.encode())
        return files

    def check_still_works(self) -> None:
        """Before another index is trusted in its place.

        One that has never served a project gets the benefit of the doubt, as it does from uv: a
        static server with no root page has no way to show that it works.
        """
        if not self._has_worked and self._cache.record(self._served_key):
            self.check_works()
            self._has_worked = True

    def check_works(self) -> None:
        served = self._cache.record(self._served_key)
        for project in dict.fromkeys([(served or b"").decode(), _ON_EVERY_MIRROR]):
            try:
                if project:
                    self._project_page(project)
                    return
            except RequestFailure as failure:
                if failure.transient:
                    raise
        cause = f"{origin_of(self._url(''))} has no page for it, and no sign of being an index"
        remedy = f"{CHECK_THE_URL} If it is right, check the credentials, or give the index a root"
        remedy += " page that links to its projects."
        try:
            if self._setting.url and self._root_page()[0] is not None:
                return
        except BadStatus as failure:
            if failure.status == 403:  # A static server has the folder, and will not list it.
                return
            if not failure.is_not_found:
                raise
            if not served:
                message = f"A project's releases could not be listed: {cause}."
                raise UnconfirmedAbsence(message, remedy) from None
        raise RequestFailure(cause, remedy)

    def _is_absent_from_bucket(self, project: str, failure: BadStatus) -> bool:
        """S3 answers 403 for a missing key. A root page without the name settles which it is."""
        if failure.status == 403 and b"<Code>AccessDenied</Code>" in failure.body:
            with suppress(BadStatus):
                names, is_whole = self._root_page()
                return bool(names and is_whole and project not in names)
        return False

    def _project_page(self, project: str) -> list[IndexFile]:
        def read(response: Response) -> list[IndexFile]:
            page = response.read(_MAX_PAGE_BYTES)
            if len(page) > _MAX_PAGE_BYTES:
                raise RequestFailure(f"{response.origin} sent a page that is too large")
            if not response.has_known_end and pages.is_cut_short(page):
                raise RequestFailure(f"the answer from {response.origin} broke off", transient=True)
            try:
                return pages.project_files(project, page, response.url)
            except NotAnIndexPage as error:
                remedy = f"{CHECK_THE_URL} {CHECK_THE_LOGIN}"
                raise RequestFailure(f"{response.origin} sent {error}", remedy) from None

        return self._transport.get(self._url(f"{project}/"), _HEADERS, read)

    def _root_page(self) -> tuple[set[str] | None, bool]:
        """The projects that it lists, and whether all of it was read."""
        page = self._transport.get(self._url(""), _HEADERS, lambda r: r.read(_MAX_ROOT_BYTES))
        return pages.listed_projects(page), len(page) <= _MAX_ROOT_BYTES

    def _url(self, path: str) -> str:
        query = f"?{self._setting.query}" if self._setting.query else ""
        return f"{self._setting.url or public_index_url()}{path}{query}"
