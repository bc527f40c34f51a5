"""Reading the pages of an index, in the JSON form (PEP 691) and the HTML form (PEP 503).

A login page or an error page also parses as HTML with no links to files. Taken for a project
without releases, it would become a gap of the submission. So an empty page must look like an
index's.
"""

import functools
import re
from contextlib import suppress
from datetime import UTC, datetime
from html.parser import HTMLParser
from typing import Literal
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envaudit.model.record import Record

PLAIN_FILENAME = re.compile(r"\w[\w.+!-]{0,240}", re.ASCII)
# The strongest first, with the number of hexadecimal digits of each.
HASH_LENGTHS = {"sha512": 128, "sha384": 96, "sha256": 64, "sha224": 56, "sha1": 40, "md5": 32}

_HEXADECIMAL = re.compile(r"[0-9a-f]+")
_WHEEL_TAIL = r"(?P<wheel>[^-]+)(?:-\d[^-]*)?(?:-[^-]+){3}\.whl"
_SDIST_TAIL = r"(?P<sdist>.+?)\.(?:tar\.gz|zip|tar\.bz2|tar\.xz|tgz|tar)"
_ACTIVE_TAGS = ("script", "form", "frame", "iframe", "img")
# How index servers, and web servers that list a folder, head the page.
_HEADING = re.compile(r"(?:links for|index of|directory listing for) (\S+)", re.IGNORECASE)


class NotAnIndexPage(Exception):
    """The text completes "The index sent ..."."""


class IndexFile(Record, frozen=True, kw_only=True):
    """A wheel or a source distribution, as an index lists it."""

    project: str
    """In normal form."""
    version: str
    filename: str
    kind: Literal["wheel", "sdist"]
    url: str
    """Without credentials, in all that `Index` returns."""
    hashes: dict[str, str]
    requires_python: str | None = None
    yanked: bool = False
    uploaded: datetime | None = None
    size: int | None = None
    metadata_hashes: dict[str, str] | None = None
    """The hashes, if any, of the METADATA file beside it (PEP 658). None if there is no file."""
    priority: int = 0
    """Under `unsafe-first-match`, its index's position: a release of a lower one is preferred."""

    def supports(self, python_version: str) -> bool:
        return _allows(self.requires_python or "", python_version)


def project_files(project: str, page: bytes, url: str) -> list[IndexFile]:
    """The wheels and sdists on a project's page, which came from `url`."""
    try:
        links = _json_links(project, page) if _is_json(page) else _html_links(project, page, url)
        pattern = re.compile(f"{_name_pattern(project)}-(?:{_WHEEL_TAIL}|{_SDIST_TAIL})")
        return [file for link in links if (file := _file(project, pattern, link, url))]
    except ValueError:
        raise NotAnIndexPage("a page that is damaged, or is not an index page") from None


def listed_projects(page: bytes) -> set[str] | None:
    """The names on an index's root page, or on its start. None if it is some other page."""
    if _is_json(page):
        names = re.findall(r'"name"\s*:\s*"([^"]+)"', page.decode(errors="replace"))
        return set(map(canonicalize_name, names)) if b'"projects"' in page else None
    try:
        html = _Html(page)
        projects: set[str] = {
            name
            for anchor in html.anchors
            if (name := canonicalize_name(anchor.text.strip().rstrip("/")))
            and name == canonicalize_name(_last_segment(anchor.href.rstrip("/")))
        }
    except ValueError:
        return None
    if html.asks_for_password or projects == {"simple"}:  # The latter is one folder too high.
        return None
    return projects if projects or html.is_blank or _HEADING.search(html.text) else None


def is_cut_short(page: bytes) -> bool:
    """For an answer that did not state its length."""
    if _is_json(page):
        return not page.rstrip().endswith(b"}")
    return b"<html" in page[:1024].lower() and b"</html>" not in page[-4096:].lower()


class _Link(msgspec.Struct, rename="kebab"):
    """One file on a page, with the JSON form's names."""

    filename: str
    url: str
    hashes: dict[str, str] | None = None
    requires_python: str | None = None
    yanked: bool | str | None = None
    upload_time: str | None = None
    size: int | None = None
    core_metadata: bool | dict[str, str] | None = None
    dist_info_metadata: bool | dict[str, str] | None = None  # Its name before PEP 714.


class _JsonPage(msgspec.Struct):
    files: list[_Link]
    name: str | None = None
    meta: dict[str, object] = {}


def _is_json(page: bytes) -> bool:
    """By its content, because a static server knows no better type than the file's name gives."""
    return page[:256].lstrip().startswith(b"{")


def _json_links(project: str, page: bytes) -> list[_Link]:
    try:
        parsed = msgspec.json.decode(page, type=_JsonPage, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError from error
    _check_api_version(str(parsed.meta.get("api-version", "1")))
    if canonicalize_name(parsed.name or project) != project:
        raise NotAnIndexPage("the page of another project")
    return parsed.files


def _html_links(project: str, page: bytes, page_url: str) -> list[_Link]:
    html = _Html(page)
    _check_api_version(html.api_version or "1")
    is_own = re.compile(rf"{_name_pattern(project)}-v?\d.*\.\w+").fullmatch
    base = urljoin(page_url, html.base)
    links = []
    for anchor in html.anchors:
        if filename := next(
            filter(is_own, (_last_segment(anchor.href), anchor.text.strip())), None
        ):
            url, _, fragment = anchor.href.partition("#")
            data = anchor.attributes
            metadata = data.get("data-core-metadata", data.get("data-dist-info-metadata", "false"))
            link = _Link(
                filename,
                urljoin(base, url) if html.base else url,
                _hash_in(fragment),
                requires_python=data.get("data-requires-python"),
                yanked="data-yanked" in data,
                upload_time=data.get("data-upload-time"),
                core_metadata=metadata != "false" and _hash_in(metadata or ""),
            )
            links.append(link)
    if not links and not _is_empty_project(project, html):
        what = "a login page" if html.asks_for_password else "some other page"
        raise NotAnIndexPage(f"{what} in place of an index page")
    return links


def _is_empty_project(project: str, html: "_Html") -> bool:
    if html.asks_for_password or not html.has_tags:
        return False
    if heading := _HEADING.search(html.text):
        return canonicalize_name(heading[1].rstrip("/").rpartition("/")[2]) == project
    says_only_its_name = {canonicalize_name(word) for word in html.text.split()} == {project}
    return html.is_blank or (not html.anchors and bool(html.api_version or says_only_its_name))


def _check_api_version(version: str) -> None:
    if version.partition(".")[0] != "1":
        raise NotAnIndexPage("a page in a newer form than envaudit can read")


def _file(project: str, pattern: re.Pattern[str], link: _Link, page_url: str) -> IndexFile | None:
    """None for what no installer would take, such as an egg."""
    named = PLAIN_FILENAME.fullmatch(link.filename) and pattern.fullmatch(link.filename)
    if not named or not (version := _normal_version(named["wheel"] or named["sdist"])):
        return None
    url = link.url.partition("#")[0]
    if not url.startswith(("https://", "http://")):  # Joining is slow, and seldom needed.
        url = urljoin(page_url, url)
        is_in_folder = url.startswith("file:") and page_url.startswith("file:")
        if not (is_in_folder or url.startswith(("https://", "http://"))):
            raise NotAnIndexPage(f"a link to {link.filename} that is not an http or https URL")
    metadata = link.dist_info_metadata if link.core_metadata is None else link.core_metadata
    return IndexFile(
        project=project,
        version=version,
        filename=link.filename,
        kind="wheel" if named["wheel"] else "sdist",
        url=url,
        hashes=_usable_hashes(link.hashes or {}),
        requires_python=link.requires_python or None,
        yanked=link.yanked not in (None, False),
        uploaded=_moment(link.upload_time),
        size=link.size or None,  # Some servers state 0 for a file that they have yet to mirror.
        metadata_hashes=(
            _usable_hashes(metadata) if isinstance(metadata, dict) else {} if metadata else None
        ),
    )


def _name_pattern(project: str) -> str:
    """Matches each spelling of a name that is given in normal form."""
    return f"(?i:{project.replace('-', '[-_.]+')})"


def _last_segment(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _hash_in(text: str) -> dict[str, str]:
    algorithm, _, digest = text.partition("&")[0].partition("=")
    return {algorithm: digest}


def _usable_hashes(stated: dict[str, str]) -> dict[str, str]:
    hashes = {}
    for algorithm, digest in stated.items():
        if digest and (length := HASH_LENGTHS.get(algorithm := algorithm.lower())):
            if len(digest) != length or not _HEXADECIMAL.fullmatch(digest := digest.lower()):
                raise NotAnIndexPage(f"a page with a malformed {algorithm} hash")
            hashes[algorithm] = digest
    return hashes


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@functools.lru_cache(maxsize=4096)
def _normal_version(text: str) -> str | None:
    with suppress(ValueError):
        return str(Version(text))
    return None


@functools.lru_cache(maxsize=4096)
def _allows(requires_python: str, python_version: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python_version, prereleases=True)
    except InvalidSpecifier:
        return True  # As pip has it.


class _Anchor(msgspec.Struct):
    href: str
    attributes: dict[str, str | None]
    text: str = ""


class _Html(HTMLParser):
    """A page's links, and the signs of what kind of page it is."""

    def __init__(self, page: bytes) -> None:
        super().__init__()
        self.anchors: list[_Anchor] = []
        self.base = ""
        self.api_version: str | None = None
        self.asks_for_password = False
        self.has_tags = False
        self._is_active = False
        self._is_in_anchor = False
        self._texts: list[str] = []
        try:
            self.feed(page.decode("utf-8-sig", errors="replace"))
            self.close()
        except AssertionError as error:  # How the parser reports a malformed declaration.
            raise ValueError from error

    @functools.cached_property
    def text(self) -> str:
        return " ".join(" ".join(self._texts).split())

    @property
    def is_blank(self) -> bool:
        """It shows nothing, and would not lead a browser to anything."""
        return not (self.text or self.anchors or self._is_active)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self.has_tags = True
        if tag == "a" and (href := attributes.get("href")):
            self.anchors.append(_Anchor(href.strip(), attributes))
            self._is_in_anchor = True
        elif tag == "base":
            self.base = self.base or attributes.get("href") or ""
        elif tag == "meta" and attributes.get("name") == "pypi:repository-version":
            self.api_version = attributes.get("content")
        elif tag == "input" and (attributes.get("type") or "").lower() == "password":
            self.asks_for_password = True
        elif tag in _ACTIVE_TAGS or (attributes.get("http-equiv") or "").lower() == "refresh":
            self._is_active = True

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._is_in_anchor = False

    def handle_data(self, data: str) -> None:
        self._texts.append(data)
        if self._is_in_anchor:
            self.anchors[-1].text += data
