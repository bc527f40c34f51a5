"""A record in the OSV schema: its fields, whether it is about malware, and what it affects."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from envaudit.model.names import normal_name
from envaudit.model.record import Record

_PURL = re.compile(r"pkg:/*pypi/([^@?#/]+)(?:@([^?#]+))?", re.IGNORECASE)
_MALWARE_TITLE = re.compile(r"(?:malware|malicious (?:code|package)) in (\S+)(?: \(pypi\))?", re.I)
_EMBEDDED_MALICIOUS_CODE = "CWE-506"
_EARLIEST = datetime.min.replace(tzinfo=UTC)


class Match(Enum):
    UNAFFECTED = auto()
    UNDECIDED = auto()  # The record names the package, but its versions cannot be compared.
    AFFECTED = auto()


# Every list may be null, because that is how databases written in Go export an empty one.


class _Event(Record, frozen=True, omit_defaults=True):
    introduced: str | None = None
    fixed: str | None = None
    last_affected: str | None = None
    limit: str | None = None


class _Range(Record, frozen=True):
    type: str
    events: tuple[_Event, ...] | None = None


class _Package(Record, frozen=True):
    ecosystem: str | None = None
    name: str | None = None
    purl: str | None = None


class _Affected(Record, frozen=True):
    package: _Package | None = None
    ranges: tuple[_Range, ...] | None = None
    versions: tuple[str, ...] | None = None
    database_specific: dict[str, Any] | None = None


class OsvRecord(Record, frozen=True):
    """The fields that envaudit uses. The schema asks readers to ignore those they do not know."""

    id: str
    modified: str | None = None
    withdrawn: str | None = None
    aliases: tuple[str, ...] | None = None
    summary: str | None = None
    details: str | None = None
    affected: tuple[_Affected, ...] | None = None
    database_specific: dict[str, Any] | None = None

    def modified_at(self) -> datetime:
        return _time(self.modified)

    def is_withdrawn(self) -> bool:
        """The year 1 is how Go writes a time that was never set."""
        return _EARLIEST < _time(self.withdrawn) <= datetime.now(UTC)


class Advisory(Record, frozen=True, kw_only=True, array_like=True):
    """What one record says about one Python package."""

    id: str
    package: str
    aliases: tuple[str, ...]
    summary: str
    is_malware: bool
    """By the record's own marks. An alias can also make it malware."""
    severity: str
    """GitHub's rating, such as `HIGH`, or empty."""
    versions: tuple[str, ...]
    ranges: tuple[_Range, ...]

    def match(self, version: str | None) -> Match:
        if version is not None and any(_is_same(version, listed) for listed in self.versions):
            return Match.AFFECTED
        results = {_match_range(each, version) for each in self.ranges}
        if Match.AFFECTED in results:
            return Match.AFFECTED
        # The schema asks for a full list of versions beside a range that not everyone can read.
        if results == {Match.UNAFFECTED} or (self.versions and version):
            return Match.UNAFFECTED
        return Match.UNDECIDED

    def fixes(self) -> Iterator[Version]:
        for each in self.ranges:
            for event in each.events or ():
                if event.fixed and (fixed := _bound(event.fixed, each.type)):
                    yield fixed


def is_malware_id(identifier: str) -> bool:
    """Whether the id is one of the OpenSSF's Malicious Packages database."""
    return identifier.upper().startswith("MAL-")


def python_advisories(record: OsvRecord) -> Iterator[Advisory]:
    """One for each `affected` entry that is about a Python package."""
    text = (record.summary or record.details or "").strip()
    title = _MALWARE_TITLE.fullmatch(text)
    for entry in record.affected or ():
        name, pinned = _python_package(entry.package or _Package())
        if name is None:
            continue
        yield Advisory(
            id=record.id,
            package=name,
            aliases=record.aliases or (),
            summary=" ".join(text[:1000].split())[:200],
            is_malware=is_malware_id(record.id)
            or _marks_malware(record.database_specific or {})
            or _marks_malware(entry.database_specific or {})
            or (title is not None and normal_name(title[1]) == name),
            severity=str((record.database_specific or {}).get("severity") or "")[:20].upper(),
            versions=(*(entry.versions or ()), *pinned),
            # Commits say nothing about a release, so a GIT range is as if it were not there.
            ranges=tuple(each for each in entry.ranges or () if each.type != "GIT"),
        )


def parse_version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except ValueError:
        return None


def _python_package(package: _Package) -> tuple[str | None, tuple[str, ...]]:
    """The normal form of its name, and the version in its purl if that has one."""
    is_python = (package.ecosystem or "").partition(":")[0].lower() == "pypi"
    purl = _PURL.match(package.purl or "") if is_python or not package.ecosystem else None
    name = (package.name if is_python else None) or (unquote(purl[1]) if purl else None)
    if is_python and not name:
        raise ValueError("an affected package has no name")
    return name and normal_name(name), (unquote(purl[2]),) if purl and purl[2] else ()


def _marks_malware(specific: dict[str, Any]) -> bool:
    """GitHub lists `cwe_ids`. The OpenSSF lists `cwes`, as tables, and always its origins."""
    lists = (specific.get(key) for key in ("cwe_ids", "cwes"))
    weaknesses = [item for items in lists if isinstance(items, list) for item in items]
    ids = [item.get("cweId") if isinstance(item, dict) else item for item in weaknesses]
    return "malicious-packages-origins" in specific or _EMBEDDED_MALICIOUS_CODE in ids


def _time(text: str | None) -> datetime:
    time = datetime.fromisoformat(text) if text else _EARLIEST
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _is_same(version: str, listed: str) -> bool:
    ours, theirs = parse_version(version), parse_version(listed)
    if ours is None or theirs is None:
        return version.strip().lower() == listed.strip().lower()
    return _comparable(ours, theirs) == theirs


def _comparable(version: Version, bound: Version) -> Version:
    """As for `==` in PEP 440, `2.1+cpu` counts as `2.1` unless the bound has a label too."""
    return Version(version.public) if version.local and not bound.local else version


def _bound(text: str, range_type: str) -> Version | None:
    if range_type != "SEMVER":
        return parse_version(text)
    # SemVer ignores what follows `+`, and anything after `-` makes a pre-release. PEP 440 would
    # take `1.0.0-1` for a post-release.
    release, _, label = text.partition("+")[0].partition("-")
    version = parse_version(f"{release}-{label}" if label else release)
    if label and not (version and version.is_prerelease):
        return parse_version(f"{release}.dev0")
    return version


def _match_range(affected: _Range, text: str | None) -> Match:
    """The schema's evaluation: walk the events in order of version, up to this version."""
    events = [
        (kind, bound)
        for event in affected.events or ()
        for kind in _Event.__struct_fields__
        if (bound := getattr(event, kind))
    ]
    if affected.type not in ("ECOSYSTEM", "SEMVER") or "introduced" not in dict(events):
        return Match.UNDECIDED
    if any(kind == "limit" and "*" in bound for kind, bound in events):
        events = [event for event in events if event[0] != "limit"]
    is_open = ("introduced", "0") in events
    version = parse_version(text)
    kinds_at: dict[Version, set[str]] = {}
    for kind, written in set(events) - {("introduced", "0")}:
        if version is None or (bound := _bound(written, affected.type)) is None:
            return Match.UNDECIDED
        kinds_at.setdefault(bound, set()).add(kind)
    if version is None:
        return Match.AFFECTED  # The range starts at 0 and has no end.

    limits = [bound for bound, kinds in kinds_at.items() if "limit" in kinds]
    if limits and version >= max(limits):
        return Match.UNAFFECTED
    for bound, kinds in sorted(kinds_at.items()):
        if version < bound:
            break
        opens, closes = "introduced" in kinds, bool(kinds & {"fixed", "last_affected"})
        if "last_affected" in kinds and _comparable(version, bound) == bound:
            is_open |= opens
        elif opens != closes:  # With both, one span ends where the next starts, or it is empty.
            is_open = opens
    return Match.AFFECTED if is_open else Match.UNAFFECTED
