"""Finds the OSV records in a folder, a zip, a file or a URL. Whatever is damaged is an error."""

import codecs
import ipaddress
import logging
import lzma
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import msgspec
import requests
import yaml

from envaudit.dependencies.osv import OsvRecord
from envaudit.model.errors import EnvauditError, UsageError
from envaudit.model.limits import MIB
from envaudit.model.text import encodable
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 64 * MIB
MAX_DOWNLOAD_BYTES = 1024 * MIB
MAX_TOTAL_BYTES = 8192 * MIB
RETRY_PAUSES = (1.0, 4.0)
_SILENCE_SECONDS = 30
_DOWNLOAD_SECONDS = 900
_MAX_REDIRECTS = 5
_MAX_YAML_NODES = 2_000_000
_MAX_YAML_DEPTH = 100
_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_READ = (".json", ".yaml", ".yml")
# These may well hold records, so passing over them would pass over advisories.
_UNREAD = (".zip", ".jsonl", ".ndjson", ".json.gz", ".tar", ".tar.gz", ".tgz")
_NAMED_AS_RECORD = re.compile(r"(?:^|/)[A-Z]{2,}-\w+-[^/]+$")
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|\.\.[^/]|__MACOSX/)")
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


class AdvisoryError(EnvauditError):
    """The advisories could not be read. That is no verdict, and never "no advisories"."""


def shown_location(location: str) -> str:
    """Less a URL's user, password and query, any of which may be a credential."""
    if not (scheme := _URL.match(location)):
        return encodable(location)
    # Split at the last `@`, because a password that was not escaped can hold `/`, `?` or `#`.
    before, _, address = location[scheme.end() :].rpartition("@")
    if re.search(r"/.*\?", before):  # The `@` may as well be in the query.
        return f"{scheme[0]}..."
    return encodable(scheme[0] + re.split(r"[?#]", address)[0])


def read_records(location: str) -> Iterator[tuple[str, OsvRecord]]:
    """Each record, with the name of its file. Only one file is in memory at a time."""
    total = 0
    for name, content, is_alone in _files(location):
        total += len(content)
        if total > MAX_TOTAL_BYTES:
            raise damaged(location, name, f"the files pass {MAX_TOTAL_BYTES // MIB:,} MiB in all")
        try:
            for record in _records(name, content, is_alone):
                yield name, record
        except (ValueError, msgspec.MsgspecError, yaml.YAMLError, RecursionError) as error:
            raise damaged(location, name, str(error)) from error


def damaged(location: str, name: str, cause: str) -> AdvisoryError:
    where = f"{encodable(name)}: " if name else ""
    cause = " ".join(cause.split())[:200].rstrip(".")
    return AdvisoryError(
        f"The advisories at {shown_location(location)} cannot be read: {where}{cause}.",
        "Fetch them again, or give --advisories the folder that holds only the records.",
    )


# Finding the files.


def _files(location: str) -> Iterator[tuple[str, bytes, bool]]:
    """Each file's name and content, and whether it is all that the location holds."""
    try:
        if _URL.match(location):
            with temporary_folder("advisories") as folder:
                _download(location, folder / "download")
                yield from _file_or_zip(folder / "download", "", is_alone=True)
        elif not location or not os.path.exists(location):
            raise UsageError(
                f"There are no advisories at {shown_location(location)!r}.",
                "Give --advisories a folder, a zip, a file or a URL of OSV records.",
            )
        elif os.path.isdir(location):
            for name in _walk(Path(location)):
                yield from _file_or_zip(Path(location, name), name, is_alone=False)
        else:
            yield from _file_or_zip(Path(location), "", is_alone=True)
    except OSError as error:
        raise damaged(location, "", str(error)) from error


def _walk(root: Path) -> Iterator[str]:
    pending, seen = [""], set()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(root / folder)) in seen:  # Links can make a circle.
            continue
        seen.add(real)
        with os.scandir(real) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir():
                    if not _HIDDEN.match(f"{entry.name}/"):
                        pending.append(f"{folder}{entry.name}/")
                elif _may_hold_records(entry.name):
                    yield folder + entry.name


def _may_hold_records(name: str) -> bool:
    return name.lower().endswith(_READ + _UNREAD) and not _HIDDEN.search(name)


def _file_or_zip(path: Path, name: str, *, is_alone: bool) -> Iterator[tuple[str, bytes, bool]]:
    if not path.is_file():
        raise OSError(f"{name or 'it'} is not a regular file")
    with path.open("rb") as file:
        if file.peek(4)[:4] not in (b"PK\x03\x04", b"PK\x05\x06"):
            yield name, _content(file, name), is_alone
            return
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if _may_hold_records(member.filename):
                        inner = f"{name}/{member.filename}".lstrip("/")
                        with archive.open(member) as packed:
                            yield inner, _content(packed, inner), False
        except _ZIP_ERRORS as error:
            raise OSError(f"{name or 'it'} is a damaged zip ({error})") from error


def _content(file: IO[bytes], name: str) -> bytes:
    if name.lower().endswith(_UNREAD):
        raise OSError(f"{name} may hold records, in a form that is not read")
    parts: list[bytes] = []
    while part := file.read(MIB):
        parts.append(part)
        if len(parts) * MIB > MAX_FILE_BYTES:
            raise OSError(f"{name or 'it'} is larger than {MAX_FILE_BYTES // MIB} MiB")
    return b"".join(parts)


# Parsing one file.


def _records(name: str, content: bytes, is_alone: bool) -> Iterator[OsvRecord]:
    """A file holds a record, a list of them, or the `{"vulns": [...]}` of OSV's query API."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    is_json = text.lstrip().startswith(("{", "[")) if is_alone else name.lower().endswith(".json")
    for document in [msgspec.json.decode(text)] if is_json else _yaml_documents(text):
        listed = document.get("vulns") if isinstance(document, dict) else document
        items = listed if isinstance(listed, list) else [document]
        if not (is_alone or _NAMED_AS_RECORD.search(name) or any(map(_is_record, items))):
            log.debug("%s is not an OSV record", name)
            continue
        for item in items:
            if not _is_record(item):
                raise ValueError("it is not an OSV record")
            if item.get("id"):
                yield msgspec.convert(item, OsvRecord)
            elif "unmergable" not in name.split("/"):  # The OpenSSF's reports that it left out.
                raise ValueError("a record has no id")


def _is_record(item: object) -> bool:
    return isinstance(item, dict) and ("affected" in item or {"id", "modified"} <= item.keys())


def _yaml_documents(text: str) -> list[Any]:
    """The documents, with every scalar but null as text, so that version 1.10 is not 1.1.

    Built from the parser's events, because libyaml's own builder crashes on deep nesting and
    does not bound what aliases expand to.
    """
    stack: list[tuple[list[Any], str | None, int]] = [([], None, 0)]
    anchors: dict[str | None, tuple[Any, int]] = {}
    nodes = 0
    for event in yaml.parse(text, _YAML_LOADER):
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null")
            value, anchor, size = None if is_null else event.value, event.anchor, 1
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(([], event.anchor, nodes))
            nodes += 1
            if len(stack) > _MAX_YAML_DEPTH:
                raise ValueError("it is nested too deeply")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value, anchor, start = stack.pop()
            size = nodes - start
            if isinstance(event, yaml.MappingEndEvent):
                pairs = zip(value[::2], value[1::2], strict=True)
                value = {key: item for key, item in pairs if isinstance(key, str)}
                if "<<" in value:
                    value = (value["<<"] if isinstance(value["<<"], dict) else {}) | value
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError("an alias has no anchor")
            (value, size), anchor = anchors[event.anchor], None
            nodes += size
        else:
            continue
        if nodes > _MAX_YAML_NODES:
            raise ValueError("it holds too many values")
        anchors[anchor] = value, size
        stack[-1][0].append(value)
    if not stack[0][0]:
        raise ValueError("it is empty")
    return stack[0][0]


# Downloading.


class _DownloadFailure(Exception):
    """Its text is fit to show. That of the libraries' errors is not, because it quotes the URL."""

    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """`_fetch` follows redirects itself, to check each address before it is asked."""


def _download(url: str, destination: Path) -> None:
    shown = shown_location(url)
    if not _is_protected(url):
        raise UsageError(
            f"Advisories are not fetched from {shown}.",
            "Use an https URL, or http on loopback. Escape any / ? # or @ in a password.",
        )
    for pause in (*RETRY_PAUSES, None):
        log.debug("Downloading advisories from %s", shown)
        try:
            _fetch(url, destination)
            return
        except _DownloadFailure as failure:
            if pause is None or not failure.may_pass:
                raise AdvisoryError(
                    f"The advisories at {shown} could not be downloaded: {failure}.",
                    "Check the URL and the network, or give --advisories a local copy.",
                ) from None
            time.sleep(pause)


def _is_protected(url: str) -> bool:
    """Whether nobody on the way can take a record out."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or "\\" in parts.netloc:
            return False
        return parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname))
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _fetch(url: str, destination: Path) -> None:
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            with _Session() as session:
                session.trust_env = not _is_loopback(urlsplit(url).hostname or "")  # No proxy.
                bundle = next(filter(None, map(os.environ.get, _CERTIFICATE_VARIABLES)), None)
                with session.get(
                    url, stream=True, timeout=_SILENCE_SECONDS, verify=bundle or True
                ) as response:
                    if not response.is_redirect:
                        return _save(response, destination)
                    # The user and password carry over only to a relative address.
                    previous, url = url, urljoin(url, response.headers["Location"])
            is_downgrade = (urlsplit(previous).scheme, urlsplit(url).scheme) == ("https", "http")
            if is_downgrade or not _is_protected(url):
                raise _DownloadFailure("the server redirects to an address that is not https")
        raise _DownloadFailure("the server redirects too often")
    except requests.exceptions.SSLError:
        cause = "the server's certificate was not accepted (SSL_CERT_FILE names a bundle)"
        raise _DownloadFailure(cause) from None
    except ValueError:
        raise _DownloadFailure("the address is not valid") from None
    except requests.RequestException:
        cause = "the server could not be reached, or broke off"
        raise _DownloadFailure(cause, may_pass=True) from None


def _save(response: requests.Response, destination: Path) -> None:
    if (status := response.status_code) != 200:
        may_pass = status >= 500 or status in (408, 429)
        raise _DownloadFailure(f"the server answered {status}", may_pass=may_pass)
    deadline = time.monotonic() + _DOWNLOAD_SECONDS
    with destination.open("wb") as saved:
        for chunk in response.iter_content(16 * 1024):
            if saved.tell() + len(chunk) > MAX_DOWNLOAD_BYTES:
                raise _DownloadFailure(f"they are larger than {MAX_DOWNLOAD_BYTES // MIB:,} MiB")
            if time.monotonic() > deadline:
                raise _DownloadFailure("it took too long")
            saved.write(chunk)
